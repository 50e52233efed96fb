//! `lastrites teardown`.

use clap::Args;
use lastrites_client::{BatchRequest, Client, Purpose, Target};
use lastrites_model::api::{Problem, TeardownRequest};
use lastrites_model::{NodeId, printable};

use super::results::{self, Manner, NodeResult};
use super::run_flags::RunFlags;
use super::targets::Nodes;
use super::{Exit, client};
use crate::screen::Screen;
use crate::words;

#[derive(Args, Default)]
#[command(
    override_usage = "lastrites teardown [OPTIONS] <NODE>...\n       lastrites teardown [OPTIONS] --selector <K=V>"
)]
pub(crate) struct Teardown {
    #[command(flatten)]
    pub(super) nodes: Nodes,
    #[command(flatten)]
    pub(super) flags: RunFlags,
    /// Begin from the top, whatever was done before
    #[arg(long, conflicts_with = "resume")]
    pub(super) restart: bool,
    /// Count a node that the controller does not know as done
    #[arg(long)]
    pub(super) missing_ok: bool,
    /// Show what would run, and change nothing
    #[arg(long)]
    pub(super) dry_run: bool,
    /// Do not ask about a selector, or about a name that an earlier node had too
    #[arg(long, short)]
    pub(super) yes: bool,
}

impl Teardown {
    pub(super) async fn execute(self, screen: &Screen) -> Exit {
        let results = self.run_batch(&client(screen)?, screen).await?;
        results::conclude(screen, &results)
    }

    pub(super) async fn run_batch(&self, client: &Client, screen: &Screen) -> Result<Vec<NodeResult>, Problem> {
        let purpose = if self.restart { Purpose::Restart } else { Purpose::Teardown };
        let targets = self.nodes.find(client, screen, purpose, self.flags.wait, self.missing_ok).await?;
        self.confirm(screen, &targets)?;
        let request = TeardownRequest { options: self.flags.options(), restart: self.restart, dry_run: self.dry_run };
        let manner = Manner { missing_ok: self.missing_ok, detach: self.flags.detach };
        results::run_batch(client, screen, BatchRequest::Teardown(request), targets, manner).await
    }

    fn confirm(&self, screen: &Screen, targets: &[Target]) -> Result<(), Problem> {
        let found: Vec<_> = targets.iter().filter_map(|target| target.found.as_ref().ok()).collect();
        let successors: Vec<_> = found.iter().filter(|found| !found.predecessors.is_empty()).collect();
        for successor in &successors {
            let (name, id) = (printable(&successor.node.name), &successor.node.id);
            let earlier = words::some_of(successor.predecessors.iter().map(NodeId::to_string));
            screen.warn(format_args!("{name} is now {id}, which took the place of {earlier}"));
        }
        let by_selector = !self.nodes.selectors.is_empty() && !found.is_empty();
        if self.yes || self.dry_run || (!by_selector && successors.is_empty()) {
            return Ok(());
        }
        let what = match found.as_slice() {
            [only] => words::node(&only.node),
            all => words::count(all.len(), "node"),
        };
        let again = if self.restart { ", from the top" } else { "" };
        match screen.confirm(&format!("Tear down {what}{again}?")) {
            Some(true) => Ok(()),
            Some(false) => Err(Problem::invalid("not confirmed, so nothing was started")),
            None if by_selector => {
                Err(Problem::invalid(format!("there is no terminal to confirm tearing down {what}"))
                    .hint("Add --yes to go ahead, or --dry-run to see what would run."))
            }
            None => {
                let ids = words::some_of(successors.iter().map(|successor| words::node(&successor.node)));
                Err(Problem::invalid(format!("this may be a retry that is about to hit a successor: {ids}"))
                    .hint("Nothing was started. Give the id of the node that you mean, or add --yes."))
            }
        }
    }
}
