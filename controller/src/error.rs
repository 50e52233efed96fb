//! What can go wrong in starting a controller, and in serving a request.

use std::fmt::Display;
use std::path::Path;

use lastrites_model::api::Problem;

/// Why a controller did not start, in words for its operator.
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
    /// The caller's doing. Nothing has changed.
    #[error(transparent)]
    Refused(#[from] Problem),
    #[error("the store failed: {0}")]
    Store(String),
    #[error("the store holds a record that this controller cannot read: {0}")]
    Corrupt(String),
    #[error("another controller changed the node at the same moment")]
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
    /// The text of a [`Self::Store`] that stands for this.
    pub(crate) fn into_cause(self) -> String {
        if let Self::Store(why) = self { why } else { self.to_string() }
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
