//! `lastrites teardown`: asks for confirmation if needed, and tears nodes down.

use clap::Args;
use lastrites_client::{BatchRequest, Client, Confirmation, Purpose, Target};
use lastrites_model::api::{Problem, TeardownRequest};
use lastrites_model::{NodeId, printable};

use super::results::{self, BatchOptions, NodeResult};
use super::run_flags::RunFlags;
use super::targets::NodeArgs;
use super::{Exit, client};
use crate::format;
use crate::screen::Screen;

/// Run the teardown of nodes, and exit 0 only when it is done.
///
/// Runs each node's runbook, prints the output of the steps, and waits for the result. It is safe to repeat the
/// command with the same node id: a step that is done does not run again. Ctrl-C stops the waiting, but not the
/// run. If the controller restarts, the command waits for it for --wait or 60s, whichever is longer.
///
/// With --json: an array of {node, exit_code, run, error}. `node` is the identifier that you gave, or the id of
/// a selector's match. `error` is null exactly when `exit_code` is 0.
///
/// The exit code is the highest of all nodes. `lastrites --help` lists the codes.
#[derive(Args, Default)]
#[command(
    override_usage = "lastrites teardown [OPTIONS] <NODE>...\n       lastrites teardown [OPTIONS] --selector <K=V>"
)]
pub(crate) struct Teardown {
    #[command(flatten)]
    pub(super) nodes: NodeArgs,
    #[command(flatten)]
    pub(super) flags: RunFlags,
    /// Start from the first step, even if steps were done before.
    ///
    /// With --selector, torn-down nodes that are offline are skipped.
    #[arg(long, conflicts_with = "resume")]
    pub(super) restart: bool,
    /// Count a node that the controller does not know as done.
    ///
    /// This also lets a mistyped identifier, or a selector with no match, succeed. It is refused after a restore,
    /// until `lastrites confirm-restore`.
    #[arg(long)]
    pub(super) missing_ok: bool,
    /// Show what would run, and change nothing. Exit 0 then does not mean done
    #[arg(long)]
    pub(super) dry_run: bool,
    /// Do not ask for confirmation.
    ///
    /// Confirmation is needed for --selector, and for a name or an instance id that an earlier node also had. If
    /// stdin is not a terminal, those exit 2 without this flag.
    #[arg(long, short)]
    pub(super) yes: bool,
}

impl Teardown {
    pub(super) async fn execute(self, screen: &Screen) -> Exit {
        let results = self.run_batch(&client(screen)?, screen).await?;
        results::print_json(screen, &results)
    }

    pub(super) async fn run_batch(&self, client: &Client, screen: &Screen) -> Result<Vec<NodeResult>, Problem> {
        let purpose = if self.restart { Purpose::Restart } else { Purpose::Teardown };
        let targets = self.nodes.find(client, screen, purpose, self.flags.wait, self.missing_ok).await?;
        self.confirm(screen, &targets)?;
        let request = TeardownRequest { options: self.flags.options(), restart: self.restart, dry_run: self.dry_run };
        let options = BatchOptions { missing_ok: self.missing_ok, detach: self.flags.detach };
        results::run_batch(client, screen, BatchRequest::Teardown(request), targets, options).await
    }

    fn confirm(&self, screen: &Screen, targets: &[Target]) -> Result<(), Problem> {
        let successors: Vec<_> = targets.iter().filter_map(Target::successor).collect();
        for successor in &successors {
            let (name, id) = (printable(&successor.node.name), &successor.node.id);
            let earlier = format::short_list(successor.predecessors.iter().map(NodeId::to_string));
            screen.warn(format_args!("{name} is now {id}, which replaced {earlier}"));
        }
        let reason = Confirmation::required_for(targets, !self.nodes.selectors.is_empty());
        let Some(reason) = reason.filter(|_| !self.yes && !self.dry_run) else { return Ok(()) };

        let found: Vec<_> = targets.iter().filter_map(|target| target.found.as_ref().ok()).collect();
        let what = match found.as_slice() {
            [only] => format::node(&only.node),
            all => format::count(all.len(), "node"),
        };
        let restart = if self.restart { ", from the first step" } else { "" };
        match (screen.confirm(&format!("Tear down {what}{restart}?")), reason) {
            (Some(true), _) => Ok(()),
            (Some(false), _) => Err(Problem::invalid("not confirmed, so nothing was started")),
            (None, Confirmation::Selector) => {
                Err(Problem::invalid(format!("there is no terminal to confirm tearing down {what}"))
                    .hint("Add --yes to confirm, or --dry-run to see what would run."))
            }
            (None, Confirmation::Successor) => {
                let nodes = format::short_list(successors.iter().map(|successor| format::node(&successor.node)));
                Err(Problem::invalid(format!("this may be a retry that would tear down a successor: {nodes}"))
                    .hint("Nothing was started. Give the id of the node that you mean, or add --yes."))
            }
        }
    }
}
