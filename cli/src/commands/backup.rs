//! `lastrites backup`, `restore` and `confirm-restore`.

use std::path::PathBuf;

use clap::Args;
use lastrites_controller::StartError;
use lastrites_model::api::Problem;
use lastrites_model::printable;
use serde_json::json;

use super::Exit;
use super::data_dir::{DatabaseFlag, to_problem};
use crate::screen::Screen;
use crate::{format, signals};

/// Copy a controller's database and keys to a file, even while it is running.
///
/// Run this on the controller's host. It needs no API key. The file has mode 0600. It contains the controller's
/// keys and admin.toml, so anyone who can read it is root on every node. It does not contain the configuration file or
/// the credentials of connections.
///
/// With --json: {file}.
#[derive(Args)]
pub(crate) struct Backup {
    /// The file to create. It must not exist
    file: PathBuf,
    /// The controller's data directory
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    #[command(flatten)]
    database: DatabaseFlag,
}

impl Backup {
    pub(super) async fn execute(self, screen: &Screen) -> Exit {
        unless_interrupted(self.database.storage(self.data_dir).back_up(&self.file)).await?;
        let file = self.file.to_string_lossy();
        screen.result(&json!({ "file": file }), || format!("Backed up to {}, with the keys.", printable(&file)));
        Ok(0)
    }
}

/// Restore a backup into an empty data directory.
///
/// Stop the old controller first, and run this as the controller's user. With a database URL, it fills an empty
/// PostgreSQL database. If it is interrupted, run it again. Afterwards, start the controller, revoke again what
/// was revoked after the backup, and run `lastrites confirm-restore` when every live node has connected.
///
/// With --json: {nodes_with_open_runs}, the nodes whose runs now have an unknown outcome.
#[derive(Args)]
pub(crate) struct Restore {
    /// A file from `lastrites backup`
    file: PathBuf,
    /// The data directory to fill. It must be new or empty
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    #[command(flatten)]
    database: DatabaseFlag,
}

impl Restore {
    pub(super) async fn execute(self, screen: &Screen) -> Exit {
        let open = unless_interrupted(self.database.storage(self.data_dir).restore(&self.file)).await?;
        screen.result(&json!({ "nodes_with_open_runs": open }), || match open.len() {
            0 => "Restored. No run was open.".to_owned(),
            nodes => format!(
                "Restored. The runs that were open, on {}, have an unknown outcome.",
                format::count(nodes, "node")
            ),
        });
        screen.warn("keys and tokens that were revoked after the backup work again, as do nodes that were forgotten");
        screen.note(
            "Make sure that the old controller is stopped, start this one, and revoke them again. Once every live node \
             has connected, run `lastrites confirm-restore`: until then --missing-ok is refused.",
        );
        Ok(0)
    }
}

/// On a signal the work is dropped, which removes its partial files.
async fn unless_interrupted<T>(work: impl Future<Output = Result<T, StartError>>) -> Result<T, Problem> {
    let stop = signals::stop()?;
    tokio::select! {
        done = work => done.map_err(to_problem),
        interrupted = stop => Err(interrupted),
    }
}
