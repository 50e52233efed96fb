//! Locates a controller's data directory and database, for the commands that run on the controller's host.

use std::env;
use std::path::PathBuf;

use clap::Args;
use lastrites_controller::{StartError, Storage};
use lastrites_model::Secret;
use lastrites_model::api::Problem;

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
