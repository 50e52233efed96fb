//! `lastrites backup`, `restore` and `move`, which are run where the data folder is.

use std::env;
use std::path::PathBuf;

use clap::Args;
use lastrites_controller::{Home, StartError};
use lastrites_model::api::Problem;
use lastrites_model::{Secret, printable};
use serde_json::json;

use super::{Exit, client};
use crate::screen::Screen;
use crate::words;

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

#[derive(Args)]
pub(crate) struct Backup {
    /// A new file. Whoever can read it is root on every node
    file: PathBuf,
    /// The controller's data folder
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    #[command(flatten)]
    database: DatabaseFlag,
}

impl Backup {
    pub(super) async fn execute(self, screen: &Screen) -> Exit {
        self.database.with(self.data_dir).back_up(&self.file).await.map_err(refused)?;
        let file = self.file.to_string_lossy();
        screen.result(&json!({ "file": file }), || format!("Backed up to {}, with the keys.", printable(&file)));
        Ok(0)
    }
}

#[derive(Args)]
#[command(override_usage = "lastrites restore [OPTIONS] <FILE> --data-dir <DIR>\n       lastrites restore --confirm")]
pub(crate) struct Restore {
    /// From `lastrites backup`
    #[arg(required_unless_present = "confirm", requires = "data_dir")]
    file: Option<PathBuf>,
    /// A new or empty folder
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    #[command(flatten)]
    database: DatabaseFlag,
    /// Afterwards, tell the controller that every live node has dialled in, so that --missing-ok works again
    #[arg(long, conflicts_with_all = ["file", "data_dir"])]
    confirm: bool,
}

impl Restore {
    pub(super) async fn execute(self, screen: &Screen) -> Exit {
        let Some((file, data_dir)) = self.file.zip(self.data_dir) else {
            let confirmed = client(screen)?.confirm_restore().await?;
            screen.result(&confirmed, || match confirmed.restored_at {
                Some(at) => format!("The restore of {at} is confirmed."),
                None => "No restore was waiting to be confirmed.".to_owned(),
            });
            return Ok(0);
        };
        let open = self.database.with(data_dir).restore(&file).await.map_err(refused)?;
        screen.result(&json!({ "nodes_with_open_runs": open }), || {
            format!("Restored. The runs that were open, on {}, have an unknown outcome.", words::count(open, "node"))
        });
        screen.warn("keys and tokens that were revoked after the backup work again, as do nodes that were forgotten");
        screen.note(
            "Make sure that the old controller is stopped, start this one, and revoke them anew. Once every live node \
             has dialled in, run `lastrites restore --confirm`: until then --missing-ok is refused.",
        );
        Ok(0)
    }
}

#[derive(Args)]
pub(crate) struct Move {
    /// The data folder of a controller that is stopped
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    #[command(flatten)]
    database: DatabaseFlag,
}

impl Move {
    pub(super) async fn execute(self, screen: &Screen) -> Exit {
        let kept = self.database.with(self.data_dir).move_to_postgres().await.map_err(refused)?;
        let kept = kept.to_string_lossy();
        screen.result(&json!({ "old_database": kept }), || {
            format!("Moved. Serve it with the same database URL. The old records are in {}.", printable(&kept))
        });
        Ok(0)
    }
}
