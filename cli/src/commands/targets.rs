//! Which nodes a `teardown` or a `rehearse` means.

use std::collections::BTreeMap;
use std::time::Duration;

use clap::Args;
use lastrites_client::{Client, NodeIdentifier, Purpose, Selection, Selector, Target};
use lastrites_model::api::{Code, Node, Problem};
use lastrites_model::{printable, shell_word};

use crate::screen::Screen;
use crate::{values, words};

#[derive(Args, Default)]
#[group(required = true, multiple = false)]
pub(super) struct Nodes {
    /// A node id, an instance id or a name. Names come round again, so scripts should use ids
    #[arg(value_name = "NODE")]
    pub(super) words: Vec<NodeIdentifier>,
    /// The nodes that have all of these labels. Repeat it, or put commas between them
    #[arg(long = "selector", value_name = "K=V")]
    pub(super) selectors: Vec<Selector>,
}

impl Nodes {
    /// Settles which nodes are meant, before anything is started. Empty only under `missing_ok`.
    pub(super) async fn find(
        &self,
        client: &Client,
        screen: &Screen,
        purpose: Purpose,
        wait: Option<Duration>,
        missing_ok: bool,
    ) -> Result<Vec<Target>, Problem> {
        let Some(selector) = values::all_of(&self.selectors)? else {
            return client.resolve_all(&self.words, wait).await;
        };
        let selection = client.select(&selector, purpose).await?;
        show(screen, &selector, &selection);
        if selection.nodes.is_empty() {
            let message = format!("no node matches {}", printable(&selector.to_string()));
            if !missing_ok {
                let list = format!("lastrites node list --selector {}", shell_word(&selector.to_string()));
                let left_out = !selection.left_torn_down.is_empty();
                return Err(match left_out {
                    true => {
                        Problem::new(Code::UnknownNode, message + ", but those left out").hint(format!("See `{list}`."))
                    }
                    false => {
                        Problem::new(Code::UnknownNode, message).hint("`lastrites node list` shows each node's labels.")
                    }
                });
            }
            screen.warn(message + ", which --missing-ok allows");
        }
        Ok(selection.nodes.into_iter().map(Target::from).collect())
    }
}

fn show(screen: &Screen, selector: &Selector, Selection { nodes, left_torn_down }: &Selection) {
    if !nodes.is_empty() {
        let mut text = format!("{} matches {}:", printable(&selector.to_string()), words::count(nodes.len(), "node"));
        for node in nodes.iter().take(words::NAMED_AT_MOST) {
            text += &format!("\n  {}  {}", words::node(node), condition(node));
        }
        let mut rest = BTreeMap::<_, usize>::new();
        nodes.iter().skip(words::NAMED_AT_MOST).for_each(|node| *rest.entry(condition(node)).or_default() += 1);
        text.extend(rest.iter().map(|(condition, count)| format!("\n  and {count} more  {condition}")));
        screen.note(text);
    }
    if !left_torn_down.is_empty() {
        let (count, names) =
            (words::count(left_torn_down.len(), "node"), words::some_of(left_torn_down.iter().map(words::node)));
        screen.warn(format_args!("leaving out {count} torn down: {names}"));
    }
}

fn condition(node: &Node) -> String {
    format!("{}, {}", node.state, if node.connected { "connected" } else { "not connected" })
}
