//! The errors of start-up and of serving.

use std::fmt::Display;
use std::path::Path;

use lastrites_model::api::Problem;

/// Why a controller could not start, or an administration command failed. The message is for the operator.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct StartError(pub(crate) String);

impl StartError {
    /// For `map_err`: "cannot `verb` `path`: cause".
    pub(crate) fn cannot<E: Display>(verb: &str, path: &Path) -> impl FnOnce(E) -> Self {
        move |error| Self(format!("cannot {verb} {}: {error}", path.display()))
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    /// The request was refused, and nothing has changed.
    #[error(transparent)]
    Refused(#[from] Problem),
    #[error("the store failed: {0}")]
    Store(String),
    #[error("the store contains a record that this controller cannot read: {0}")]
    Corrupt(String),
    #[error("another controller changed the node at the same time")]
    Raced,
    #[error("this controller has lost its lease on the database")]
    LeaseLost,
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

impl From<Error> for StartError {
    fn from(error: Error) -> Self {
        Self(error.to_string())
    }
}

impl Error {
    /// The message without the "the store failed" prefix, for wrapping in another [`Self::Store`].
    pub(crate) fn cause(&self) -> String {
        if let Self::Store(why) = self { why.clone() } else { self.to_string() }
    }
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        Self::Store(error.to_string())
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        Self::Store(error.to_string())
    }
}
