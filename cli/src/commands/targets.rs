//! The arguments that name the nodes on which a command starts runs.

use std::collections::BTreeMap;
use std::time::Duration;

use clap::Args;
use lastrites_client::{Client, NodeIdentifier, Purpose, Selection, Selector, Target};
use lastrites_model::api::{Node, Problem};
use lastrites_model::printable;

use crate::screen::Screen;
use crate::{format, values};

#[derive(Args, Default)]
#[group(required = true, multiple = false)]
pub(super) struct NodeArgs {
    /// A node id, an instance id or a name.
    ///
    /// A later host can reuse a name, so scripts should use ids. A node that is named twice runs once. If an
    /// identifier matches no node, that is exit 3 and the other nodes continue. If it is empty or matches two
    /// nodes in service, that is exit 2 and nothing is started.
    #[arg(value_name = "NODE")]
    pub(super) identifiers: Vec<NodeIdentifier>,
    /// Select the nodes that have all of these labels. Repeat the flag, or separate labels with commas.
    ///
    /// An empty key or value is exit 2, and never means all nodes. No match is exit 3. A value that contains a
    /// comma cannot be selected.
    #[arg(long = "selector", value_name = "K=V")]
    pub(super) selectors: Vec<Selector>,
}

impl NodeArgs {
    /// Resolves the nodes before anything is started. The result is empty only with `missing_ok`.
    pub(super) async fn find(
        &self,
        client: &Client,
        screen: &Screen,
        purpose: Purpose,
        wait: Option<Duration>,
        missing_ok: bool,
    ) -> Result<Vec<Target>, Problem> {
        let Some(selector) = values::combine_selectors(&self.selectors)? else {
            return client.resolve_all(&self.identifiers, wait).await;
        };
        let selection = client.select(&selector, purpose).await?;
        print_selection(screen, &selector, &selection);
        if !missing_ok {
            selection.require_match(&selector)?;
        } else if selection.nodes.is_empty() {
            let selector = selector.to_string();
            screen.warn(format_args!("no node matches {}, which --missing-ok allows", printable(&selector)));
        }
        Ok(selection.nodes.into_iter().map(Target::from).collect())
    }
}

fn print_selection(screen: &Screen, selector: &Selector, Selection { nodes, skipped_torn_down }: &Selection) {
    if !nodes.is_empty() {
        let mut text = format!("{} matches {}:", printable(&selector.to_string()), format::count(nodes.len(), "node"));
        for node in nodes.iter().take(format::LIST_LIMIT) {
            text += &format!("\n  {}  {}", format::node(node), status(node));
        }
        let mut rest = BTreeMap::<_, usize>::new();
        nodes.iter().skip(format::LIST_LIMIT).for_each(|node| *rest.entry(status(node)).or_default() += 1);
        text.extend(rest.iter().map(|(status, count)| format!("\n  and {count} more  {status}")));
        screen.note(text);
    }
    if !skipped_torn_down.is_empty() {
        let (count, names) = (
            format::count(skipped_torn_down.len(), "node"),
            format::short_list(skipped_torn_down.iter().map(format::node)),
        );
        screen.warn(format_args!("skipping {count} already torn down: {names}"));
    }
}

fn status(node: &Node) -> String {
    format!("{}, {}", node.state, if node.connected { "connected" } else { "not connected" })
}
