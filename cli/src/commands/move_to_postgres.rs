//! `lastrites move-to-postgres`.

use std::path::PathBuf;

use clap::Args;
use lastrites_model::printable;
use serde_json::json;

use super::Exit;
use super::home::{DatabaseFlag, refused};
use crate::screen::Screen;

#[derive(Args)]
pub(crate) struct MoveToPostgres {
    /// The data folder of a controller that is stopped
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    #[command(flatten)]
    database: DatabaseFlag,
}

impl MoveToPostgres {
    pub(super) async fn execute(self, screen: &Screen) -> Exit {
        let kept = self.database.with(self.data_dir).move_to_postgres().await.map_err(refused)?;
        let kept = kept.to_string_lossy();
        screen.result(&json!({ "old_database": kept }), || {
            format!("Moved. Serve it with the same database URL. The old records are in {}.", printable(&kept))
        });
        Ok(0)
    }
}
