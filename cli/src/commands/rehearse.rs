//! `lastrites rehearse`.

use std::time::Duration;

use clap::Args;
use lastrites_client::{Client, Order, Purpose};
use lastrites_model::api::{Problem, RehearsalRequest};
use lastrites_model::{millis, parse_duration};

use super::fleet::{self, Manner, NodeResult, Nodes};
use super::{Exit, client};
use crate::screen::Screen;

#[derive(Args)]
#[command(
    override_usage = "lastrites rehearse [OPTIONS] <NODE>...\n       lastrites rehearse [OPTIONS] --selector <K=V>"
)]
pub(crate) struct Rehearse {
    #[command(flatten)]
    pub(super) nodes: Nodes,
    /// How long to wait for a node that is not connected [default: not at all]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub(super) wait: Option<Duration>,
}

impl Rehearse {
    pub(super) async fn execute(self, screen: &Screen) -> Exit {
        let results = self.carry_out(&client(screen)?, screen).await?;
        fleet::conclude(screen, &results)
    }

    pub(super) async fn carry_out(&self, client: &Client, screen: &Screen) -> Result<Vec<NodeResult>, Problem> {
        let targets = self.nodes.find(client, screen, Purpose::Rehearsal, self.wait, false).await?;
        let order = Order::Rehearsal(RehearsalRequest { wait_ms: self.wait.map(millis) });
        fleet::carry_out(client, screen, order, targets, Manner::default()).await
    }
}
