//! `lastrites move-to-postgres`: moves a controller's database from SQLite to PostgreSQL.

use std::path::PathBuf;

use clap::Args;
use lastrites_model::printable;
use serde_json::json;

use super::Exit;
use super::data_dir::{DatabaseFlag, to_problem};
use crate::screen::Screen;

/// Move a stopped controller's database from SQLite to PostgreSQL.
///
/// Give an empty PostgreSQL database with --database-url or LASTRITES_DATABASE_URL. The SQLite file is kept as
/// lastrites.db.moved. If the command is interrupted, run it again.
///
/// With --json: {old_database}.
#[derive(Args)]
pub(crate) struct MoveToPostgres {
    /// The controller's data directory
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    #[command(flatten)]
    database: DatabaseFlag,
}

impl MoveToPostgres {
    pub(super) async fn execute(self, screen: &Screen) -> Exit {
        let old_database = self.database.storage(self.data_dir).move_to_postgres().await.map_err(to_problem)?;
        let old_database = old_database.to_string_lossy();
        screen.result(&json!({ "old_database": old_database }), || {
            format!(
                "Moved. Run `lastrites serve` with the same database URL. The old database is {}.",
                printable(&old_database)
            )
        });
        Ok(0)
    }
}
