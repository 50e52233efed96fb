//! `lastrites node set` and `node forget`, for one node or for those that a selector matches.

use std::collections::HashSet;

use clap::{ArgGroup, Args};
use lastrites_client::{Client, NodeIdentifier};
use lastrites_model::api::{Code, Forgotten, Node, NodeChange, NodeState, Problem};
use lastrites_model::runbook::RunbookName;
use lastrites_model::{NodeId, check_labels_and_vars};
use serde::Serialize;

use super::list::Filters;
use super::print::{node_table, show};
use crate::exit::Exit;
use crate::format;
use crate::screen::Screen;
use crate::values::{self, Pair};

#[derive(Args)]
#[command(group = ArgGroup::new("nodes").args(["node", "selectors", "states"]).required(true).multiple(true))]
pub(crate) struct Targets {
    /// A node id, an instance id or a name
    #[arg(conflicts_with_all = ["selectors", "states"])]
    node: Option<NodeIdentifier>,
    #[command(flatten)]
    filters: Filters,
    /// Show the nodes, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask for confirmation, which --selector and --state need
    #[arg(long, short)]
    yes: bool,
}

#[derive(Args)]
#[command(group = ArgGroup::new("change").required(true).multiple(true))]
#[command(override_usage = "lastrites node set <NODE> <OPTIONS>\n       lastrites node set --selector <K=V> <OPTIONS>")]
pub(crate) struct Set {
    #[command(flatten)]
    targets: Targets,
    /// The runbook that its teardown runs
    #[arg(long, group = "change", value_name = "NAME")]
    runbook: Option<RunbookName>,
    /// Set a label. Can be repeated
    #[arg(long, group = "change", value_name = "K=V", value_parser = values::label)]
    label: Vec<Pair>,
    /// Set a var. Can be repeated
    #[arg(long, group = "change", value_name = "K=V", value_parser = values::pair)]
    var: Vec<Pair>,
    /// Remove a label. Can be repeated
    #[arg(long, group = "change", value_name = "K")]
    unset_label: Vec<String>,
    /// Remove a var. Can be repeated
    #[arg(long, group = "change", value_name = "K")]
    unset_var: Vec<String>,
}

#[derive(Serialize)]
struct NodeResult<T> {
    node: NodeId,
    exit_code: u8,
    result: Option<T>,
    error: Option<Problem>,
}

impl Set {
    pub(super) async fn execute(self, client: &Client, screen: &Screen) -> Exit {
        let change = self.change()?;
        let set = async |node: &Node| client.change_node(&node.id, &change).await;
        let nodes = match &self.targets.node {
            Some(identifier) => vec![client.resolve(identifier).await?.node],
            None => self.targets.matches(client).await?,
        };
        if let [node] = &nodes[..]
            && self.targets.is_single()
        {
            show(screen, &set(node).await?);
            return Ok(0);
        }
        // Fail once, and in a dry run too.
        if let Some(name) = &change.runbook {
            client.runbook(name).await?;
        }
        self.targets.apply(screen, "change", &nodes, set, |node, _| format!("{} is changed.", format::node(node))).await
    }

    fn change(&self) -> Result<NodeChange, Problem> {
        let (labels, vars) = (self.label.iter().cloned().collect(), self.var.iter().cloned().collect());
        check_labels_and_vars(&labels, &vars).map_err(Problem::invalid)?;
        let edits = |what, set: &[Pair], unset: &[String]| {
            let set = set.iter().map(|(key, value)| (key.clone(), Some(value.clone())));
            values::by_key(what, set.chain(unset.iter().map(|key| (key.clone(), None))))
        };
        Ok(NodeChange {
            runbook: self.runbook.clone(),
            labels: edits("label", &self.label, &self.unset_label)?,
            vars: edits("var", &self.var, &self.unset_var)?,
        })
    }
}

pub(super) async fn forget(targets: Targets, client: &Client, screen: &Screen) -> Exit {
    let forget = async |node: &Node| client.forget_node(&node.id).await;
    let describe = |node: &Node, Forgotten { promoted, .. }: &Forgotten| {
        let promoted = promoted.as_ref().map(|it| format!(" {} is promoted in its place.", format::node(it)));
        format!("{} is forgotten.{}", format::node(node), promoted.unwrap_or_default())
    };
    let mut nodes = match &targets.node {
        Some(identifier) => vec![client.resolve_unless_successor(identifier).await?],
        None => targets.matches(client).await?,
    };
    if let [node] = &nodes[..]
        && targets.is_single()
    {
        let forgotten = forget(node).await?;
        screen.result(&forgotten, || describe(node, &forgotten));
        return Ok(0);
    }
    // Candidates go first, so that none is promoted only to be forgotten.
    nodes.sort_by_key(|node| node.state != NodeState::Conflict);
    let live: Vec<_> = nodes.iter().filter(|node| node.state != NodeState::TornDown).collect();
    if !live.is_empty() {
        let (count, connected) = (format::count(live.len(), "node"), live.iter().filter(|it| it.connected).count());
        screen.warn(format_args!("{count} will get no teardown, including {connected} connected"));
    }
    let ids: HashSet<_> = nodes.iter().map(|node| &node.id).collect();
    let is_promoted = |it: &Node| !ids.contains(&it.id) && it.conflicts_with.iter().any(|id| ids.contains(id));
    let promoted: Vec<_> = client.nodes(None).await?.into_iter().filter(is_promoted).collect();
    if !promoted.is_empty() {
        let names = format::short_list(promoted.iter().map(format::node));
        screen
            .warn(format_args!("these are in conflict with those nodes, and may be promoted in their place: {names}"));
    }
    targets.apply(screen, "forget", &nodes, forget, describe).await
}

impl Targets {
    /// Whether the command changes one named node, and prints its result alone.
    fn is_single(&self) -> bool {
        self.node.is_some() && !self.dry_run
    }

    async fn matches(&self, client: &Client) -> Result<Vec<Node>, Problem> {
        let nodes = self.filters.find(client).await?;
        let none = || Problem::new(Code::UnknownNode, "no node matches").hint("`lastrites node list` shows the nodes.");
        if nodes.is_empty() { Err(none()) } else { Ok(nodes) }
    }

    /// Shows the nodes, asks for confirmation, and changes exactly those. A failure does not stop the others.
    async fn apply<T: Serialize>(
        &self,
        screen: &Screen,
        verb: &str,
        nodes: &[Node],
        change: impl AsyncFn(&Node) -> Result<T, Problem>,
        describe: impl Fn(&Node, &T) -> String,
    ) -> Exit {
        screen.stream(&node_table(nodes));
        let count = format::count(nodes.len(), "node");
        if self.dry_run {
            screen.note(format_args!("This would {verb} {count}."));
        } else if !self.yes {
            match screen.confirm(&format!("Do you want to {verb} {count}?")) {
                Some(true) => {}
                Some(false) => return Err(Problem::invalid("not confirmed, so nothing was changed")),
                None => {
                    return Err(Problem::invalid(format!("there is no terminal to confirm this for {count}"))
                        .hint(format!("Add --yes to {verb} them.")));
                }
            }
        }
        let (mut results, mut fatal) = (Vec::new(), None::<Problem>);
        for node in nodes {
            let outcome = match &fatal {
                _ if self.dry_run => Ok(None),
                Some(problem) => Err(problem.clone()),
                None => change(node)
                    .await
                    .map(Some)
                    .inspect_err(|problem| screen.problem(format::node(node) + ":", problem)),
            };
            let (result, error) = outcome.map_or_else(|problem| (None, Some(problem)), |result| (result, None));
            result.iter().for_each(|result| screen.note(describe(node, result)));
            // The other nodes would fail in the same way, and each might wait for a timeout.
            fatal = error.clone().filter(|problem| problem.exit_code == Code::ControllerUnreachable.exit_code());
            let exit_code = error.as_ref().map_or(0, |problem| problem.exit_code);
            results.push(NodeResult { node: node.id.clone(), exit_code, result, error });
        }
        if let failed @ 1.. = results.iter().filter(|result| result.error.is_some()).count() {
            screen.warn(format_args!("could not {verb} {failed} of {count}"));
        }
        screen.document(&results);
        Ok(results.iter().map(|result| result.exit_code).max().unwrap_or(0))
    }
}
