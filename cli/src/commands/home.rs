//! Where a controller's keys and records are, for the commands that are run there.

use std::env;
use std::path::PathBuf;

use clap::Args;
use lastrites_controller::{Home, StartError};
use lastrites_model::Secret;
use lastrites_model::api::Problem;

#[derive(Args)]
pub(super) struct DatabaseFlag {
    /// PostgreSQL, in place of SQLite in the data folder. With a password, set LASTRITES_DATABASE_URL instead
    #[arg(long, value_name = "URL", requires = "data_dir")]
    database_url: Option<String>,
}

impl DatabaseFlag {
    pub(super) fn with(self, data_dir: PathBuf) -> Home {
        let url = self.database_url.or_else(|| env::var("LASTRITES_DATABASE_URL").ok().filter(|url| !url.is_empty()));
        Home { data_dir, database_url: url.map(Secret::new) }
    }
}

pub(super) fn refused(error: StartError) -> Problem {
    Problem::invalid(error.to_string())
}
