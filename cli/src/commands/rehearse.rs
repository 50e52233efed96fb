//! `lastrites rehearse`.

use std::time::Duration;

use clap::Args;
use lastrites_client::{BatchRequest, Purpose};
use lastrites_model::api::RehearsalRequest;
use lastrites_model::{millis, parse_duration};

use super::results::{self, Manner};
use super::targets::Nodes;
use super::{Exit, client};
use crate::screen::Screen;

#[derive(Args)]
#[command(
    override_usage = "lastrites rehearse [OPTIONS] <NODE>...\n       lastrites rehearse [OPTIONS] --selector <K=V>"
)]
pub(crate) struct Rehearse {
    #[command(flatten)]
    nodes: Nodes,
    /// How long to wait for a node that is not connected [default: not at all]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    wait: Option<Duration>,
}

impl Rehearse {
    pub(super) async fn execute(self, screen: &Screen) -> Exit {
        let client = &client(screen)?;
        let targets = self.nodes.find(client, screen, Purpose::Rehearsal, self.wait, false).await?;
        let order = BatchRequest::Rehearsal(RehearsalRequest { wait_ms: self.wait.map(millis) });
        let results = results::run_batch(client, screen, order, targets, Manner::default()).await?;
        let exit_code = results::conclude(screen, &results)?;
        if exit_code == 0 {
            screen
                .note("No step's script was run or parsed: only its interpreter, its user and any `check` were tried.");
        }
        Ok(exit_code)
    }
}
