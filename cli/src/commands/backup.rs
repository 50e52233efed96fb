//! `lastrites backup`, `restore` and `confirm-restore`.

use std::path::PathBuf;

use clap::Args;
use lastrites_controller::StartError;
use lastrites_model::api::Problem;
use lastrites_model::printable;
use serde_json::json;

use super::home::{DatabaseFlag, refused};
use super::{Exit, client};
use crate::screen::Screen;
use crate::{signals, words};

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
        unless_stopped(self.database.with(self.data_dir).back_up(&self.file)).await?;
        let file = self.file.to_string_lossy();
        screen.result(&json!({ "file": file }), || format!("Backed up to {}, with the keys.", printable(&file)));
        Ok(0)
    }
}

#[derive(Args)]
pub(crate) struct Restore {
    /// From `lastrites backup`
    file: PathBuf,
    /// A new or empty folder
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    #[command(flatten)]
    database: DatabaseFlag,
}

impl Restore {
    pub(super) async fn execute(self, screen: &Screen) -> Exit {
        let open = unless_stopped(self.database.with(self.data_dir).restore(&self.file)).await?;
        screen.result(&json!({ "nodes_with_open_runs": open }), || match open.len() {
            0 => "Restored. No run was open.".to_owned(),
            nodes => format!(
                "Restored. The runs that were open, on {}, have an unknown outcome.",
                words::count(nodes, "node")
            ),
        });
        screen.warn("keys and tokens that were revoked after the backup work again, as do nodes that were forgotten");
        screen.note(
            "Make sure that the old controller is stopped, start this one, and revoke them anew. Once every live node \
             has dialled in, run `lastrites confirm-restore`: until then --missing-ok is refused.",
        );
        Ok(0)
    }
}

/// On a signal the work is dropped, and so clears up after itself.
async fn unless_stopped<T>(work: impl Future<Output = Result<T, StartError>>) -> Result<T, Problem> {
    let stop = signals::stop()?;
    tokio::select! {
        done = work => done.map_err(refused),
        interrupted = stop => Err(interrupted),
    }
}

pub(super) async fn confirm_restore(screen: &Screen) -> Exit {
    let confirmed = client(screen)?.confirm_restore().await?;
    screen.result(&confirmed, || match confirmed.restored_at {
        Some(at) => format!("The restore of {at} is confirmed."),
        None => "No restore was waiting to be confirmed.".to_owned(),
    });
    Ok(0)
}
