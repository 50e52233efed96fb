//! `lastrites rehearse`: checks that a teardown could run, without running it.

use std::time::Duration;

use clap::Args;
use lastrites_client::{BatchRequest, Purpose};
use lastrites_model::api::RehearsalRequest;
use lastrites_model::{millis, parse_duration};

use super::results::{self, BatchOptions};
use super::targets::NodeArgs;
use super::{Exit, client};
use crate::screen::Screen;

/// Check the link and each step's interpreter, user and `check`, without changing anything.
///
/// No step's script is run. A selector skips nodes that are torn down.
///
/// With --json: an array of {node, exit_code, run, error}, as for `lastrites teardown`.
///
/// The exit code is the highest of all nodes. It is 1 if a check fails.
#[derive(Args)]
#[command(
    override_usage = "lastrites rehearse [OPTIONS] <NODE>...\n       lastrites rehearse [OPTIONS] --selector <K=V>"
)]
pub(crate) struct Rehearse {
    #[command(flatten)]
    nodes: NodeArgs,
    /// How long to wait for a node that is offline [default: 0]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    wait: Option<Duration>,
}

impl Rehearse {
    pub(super) async fn execute(self, screen: &Screen) -> Exit {
        let client = &client(screen)?;
        let targets = self.nodes.find(client, screen, Purpose::Rehearsal, self.wait, false).await?;
        let request = BatchRequest::Rehearsal(RehearsalRequest { wait_ms: self.wait.map(millis) });
        let results = results::run_batch(client, screen, request, targets, BatchOptions::default()).await?;
        let exit_code = results::print_json(screen, &results)?;
        if exit_code == 0 {
            screen.note(
                "No step's script was run: only its syntax, its interpreter, its user and any `check` were checked.",
            );
        }
        Ok(exit_code)
    }
}
