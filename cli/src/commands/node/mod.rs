//! `lastrites node`: inspects and changes nodes.

mod change;
mod drain;
mod list;
mod print;
mod prune;
mod upgrade;

use std::time::Duration;

use clap::{Args, Subcommand};
use lastrites_client::NodeIdentifier;
use lastrites_model::api::NodeState;
use lastrites_model::parse_duration;

#[cfg(target_os = "linux")]
pub(super) use self::print::node_table;
use super::{Exit, client};
use crate::format;
use crate::screen::Screen;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// List nodes.
    ///
    /// The table leaves out torn-down nodes that are offline, unless you give --all or --state. Warns about conflicts,
    /// and about torn-down nodes that are still connected.
    ///
    /// With --json: an array of Node, which leaves out no torn-down node.
    List(list::List),
    /// Show one node.
    ///
    /// If only torn-down nodes have the name, this shows the newest of them.
    ///
    /// With --json: a Node.
    Show(NodeArg),
    /// Wait until a node has joined and is connected.
    ///
    /// Keeps waiting through a restart of the controller.
    ///
    /// With --json: a Node.
    ///
    /// At the timeout it exits 3, or 4 if the controller is unreachable, or 5 if the node is in conflict.
    Wait {
        #[command(flatten)]
        target: NodeArg,
        /// How long to wait
        #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = parse_duration)]
        timeout: Duration,
    },
    /// Change the runbook, labels or vars of nodes.
    ///
    /// Give at least one change. With --selector or --state, the command shows the nodes and asks for confirmation.
    ///
    /// With --json: a Node. With --selector, --state or --dry-run: an array of {node, exit_code, result, error}, where
    /// `result` is that Node or null.
    Set(change::Set),
    /// Run the steps that prepare nodes for a reboot or maintenance.
    ///
    /// These are the runbook's steps that have `when = "drain"`. A node stays in service, and shows as drained until
    /// `lastrites node resume`. Until then, its poweroff starts no teardown, and repeating this command runs no step
    /// twice. The nodes are drained at the same time, whatever `max_parallel` says.
    ///
    /// With --json: an array of {node, exit_code, run, error}, as for `lastrites teardown`.
    #[command(
        override_usage = "lastrites node drain [OPTIONS] <NODE>...\n       lastrites node drain [OPTIONS] --selector <K=V>"
    )]
    Drain(drain::DrainFlags),
    /// Run the steps that put drained nodes back to work.
    ///
    /// These are the runbook's steps that have `when = "resume"`. They start once the node responds. A node that is
    /// not drained counts as done.
    ///
    /// With --json: an array of {node, exit_code, run, error}, as for `lastrites teardown`.
    #[command(
        override_usage = "lastrites node resume [OPTIONS] <NODE>...\n       lastrites node resume [OPTIONS] --selector <K=V>"
    )]
    Resume(drain::DrainFlags),
    /// Suspend on_shutdown for up to 24 hours, for a host that will stop and start again.
    ///
    /// During that time, a poweroff does not start a teardown. A node that is offline receives the change when it
    /// reconnects.
    ///
    /// With --json: a Node.
    ExpectStop {
        #[command(flatten)]
        target: NodeArg,
        /// End the suspension, so that on_shutdown applies again
        #[arg(long)]
        over: bool,
    },
    /// Return a node to service, so that its next teardown starts from the first step.
    ///
    /// This does not undo any step. Start the services on the host yourself.
    ///
    /// With --json: a Node.
    ///
    /// Exits 2 if NODE is a name or an instance id that an earlier node also had. Give the node id instead.
    Revive(NodeArg),
    /// Remove nodes and block their keys, without a teardown.
    ///
    /// If another node is in conflict with such a node, it is promoted in its place. With --selector or --state, the
    /// command shows the nodes and asks for confirmation.
    ///
    /// With --json: {id, promoted}. `promoted` is a Node or null. With --selector, --state or --dry-run: an array of
    /// {node, exit_code, result, error}, where `result` is that object or null.
    ///
    /// Exits 2 if NODE is a name or an instance id that an earlier node also had. Give the node id instead.
    #[command(override_usage = "lastrites node forget <NODE>\n       lastrites node forget [OPTIONS] --selector <K=V>")]
    Forget(change::Targets),
    /// Retire nodes that have been offline for long, because their hosts are gone.
    ///
    /// The command shows the nodes and asks for confirmation. For each, it runs the controller's steps, records the
    /// node's own steps as missed, and leaves the node torn down. Nodes that are drained, expected to stop, or
    /// still in a group are left out.
    ///
    /// With --json: an array of {node, exit_code, notice, error}. `notice` is a Notice or null.
    Prune(prune::Prune),
    /// Replace the agents of nodes with the controller's, in batches.
    ///
    /// Each node verifies the signature with its own --release-key, and waits until it has no run. It keeps its agent
    /// unless the new one connects. The command stops after the first batch that has a failure. A node whose agent
    /// belongs to a package is left alone. With --selector or --all, the command shows the nodes and asks for
    /// confirmation.
    ///
    /// With --json: an array of {node, exit_code, upgrade, error}. `upgrade` is an Upgrade or null.
    ///
    /// Exits 1 if a node has kept its agent, 3 if one is offline, and 5 if one has not reported its result.
    Upgrade(upgrade::UpgradeFlags),
}

#[derive(Args)]
pub(crate) struct NodeArg {
    /// A node id, an instance id or a name
    node: NodeIdentifier,
}

impl Command {
    pub(super) async fn execute(self, screen: &Screen) -> Exit {
        let client = &client(screen)?;
        match self {
            Self::List(list) => list.execute(client, screen).await?,
            Self::Show(target) => print::show(screen, &client.find_node(&target.node).await?),
            Self::Wait { target, timeout } => {
                let node = client.wait_for_node(&target.node, timeout).await?;
                screen.result(&node, || format!("{} is connected, and {}.", format::node(&node), node.state));
            }
            Self::Set(set) => return set.execute(client, screen).await,
            Self::Drain(flags) => return flags.drain(client, screen).await,
            Self::Resume(flags) => return flags.resume(client, screen).await,
            Self::ExpectStop { target, over } => {
                let node = client.expect_stop(&client.resolve(&target.node).await?.node.id, !over).await?;
                screen.result(&node, || match node.stop_expected_until {
                    Some(until) => format!("A poweroff of {} starts no teardown until {until}.", format::node(&node)),
                    None => format!("{} follows its runbook's on_shutdown.", format::node(&node)),
                });
                if !node.connected {
                    screen.warn("the node is offline, and receives this change only when it reconnects");
                }
            }
            Self::Revive(target) => {
                let node = client.revive_node(&client.resolve_unless_successor(&target.node).await?.id).await?;
                screen.result(&node, || match node.state {
                    NodeState::InService => format!("{} is in service.", format::node(&node)),
                    state => format!("{} is revived. Its state is {state}.", format::node(&node)),
                });
            }
            Self::Prune(prune) => return prune.execute(client, screen).await,
            Self::Upgrade(flags) => return flags.execute(client, screen).await,
            Self::Forget(targets) => return change::forget(targets, client, screen).await,
        }
        Ok(0)
    }
}
