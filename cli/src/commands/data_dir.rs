//! Locates a controller's data directory and database, for the commands that run on the controller's host.

use std::env;
use std::path::PathBuf;

use clap::Args;
use lastrites_client::Config;
use lastrites_controller::{StartError, Storage};
use lastrites_model::Secret;
use lastrites_model::api::{CreatedKey, KeyRequest, NamespaceName, Problem};

use super::NAMESPACE;

#[derive(Args)]
pub(super) struct DatabaseFlag {
    /// Use this PostgreSQL database instead of SQLite in the data directory.
    ///
    /// If the URL contains a password, set LASTRITES_DATABASE_URL instead, because other users can see arguments.
    /// This flag overrides that variable.
    #[arg(long, value_name = "URL", requires = "data_dir")]
    database_url: Option<String>,
}

impl DatabaseFlag {
    pub(super) fn storage(self, data_dir: PathBuf) -> Storage {
        let url = self.database_url.or_else(|| env::var("LASTRITES_DATABASE_URL").ok().filter(|url| !url.is_empty()));
        Storage { data_dir, database_url: url.map(Secret::new) }
    }
}

pub(super) fn to_problem(error: StartError) -> Problem {
    Problem::invalid(error.to_string())
}

/// The flags of `key create` that need no running controller.
#[derive(Args)]
pub(super) struct KeyFlags {
    /// Write the key directly into this data directory, on the controller's host.
    ///
    /// This needs no API key, so use it if you have lost yours.
    #[arg(long, value_name = "DIR", conflicts_with = "print_config")]
    data_dir: Option<PathBuf>,
    #[command(flatten)]
    database: DatabaseFlag,
}

impl KeyFlags {
    /// `None` without `--data-dir`.
    pub(super) async fn create_key(self, request: &KeyRequest) -> Result<Option<CreatedKey>, Problem> {
        let Some(data_dir) = self.data_dir else { return Ok(None) };
        let created = self.database.storage(data_dir).create_key(&namespace_without_client()?, request).await;
        created.map(Some).map_err(to_problem)
    }
}

/// The configuration file is not read, because it may be for another controller.
fn namespace_without_client() -> Result<NamespaceName, Problem> {
    match (NAMESPACE.get(), std::env::var_os(Config::NAMESPACE_VARIABLE)) {
        (None, Some(name)) => (name.to_string_lossy().parse())
            .map_err(|why| Problem::invalid(format!("cannot use {}: {why}", Config::NAMESPACE_VARIABLE))),
        (flag, _) => Ok(flag.cloned().unwrap_or_default()),
    }
}
