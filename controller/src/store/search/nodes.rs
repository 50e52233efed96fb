//! Searches nodes.

use lastrites_model::api::{NamespaceName, Node, NodeState};
use lastrites_model::runbook::RunbookName;
use lastrites_model::{Labels, NodeId};

use super::{Conditions, PAGE_SIZE};
use crate::error::Result;
use crate::store::Conn;
use crate::store::namespaces::qualified;
use crate::store::nodes::{COLUMNS, read};
use crate::store::row::each;

const TABLES: &str = "nodes n JOIN ledgers l ON l.node = n.id";
const STATE: &str = "CASE WHEN n.conflicts_with IS NULL THEN l.state ELSE 'conflict' END";

#[derive(Default)]
pub(crate) struct NodeSearch {
    /// A part of the name, the instance id, the id or an address.
    pub(crate) text: Option<String>,
    pub(crate) name: Option<String>,
    pub(crate) ids: Option<Vec<NodeId>>,
    pub(crate) selector: Labels,
    pub(crate) runbook: Option<RunbookName>,
    pub(crate) state: StateFilter,
    pub(crate) order: Order,
    pub(crate) is_descending: bool,
    /// How many matches to leave out.
    pub(crate) offset: u32,
}

#[derive(Default, Clone, Copy, PartialEq)]
pub(crate) enum StateFilter {
    #[default]
    Any,
    /// Not both torn down and offline.
    Present,
    /// Offline, and not torn down.
    Offline,
    In(NodeState),
}

#[derive(Default, Clone, Copy, PartialEq)]
pub(crate) enum Order {
    #[default]
    Name,
    State,
    Link,
    Runbook,
    Joined,
}

pub(crate) struct FoundNodes {
    pub(crate) nodes: Vec<Node>,
    /// On all pages.
    pub(crate) total: u64,
}

/// Finds only nodes that also have the labels in `scope`.
pub(crate) async fn find(
    conn: &mut Conn,
    namespace: &NamespaceName,
    scope: &Labels,
    search: &NodeSearch,
) -> Result<FoundNodes> {
    let (mut conditions, is_narrow) = (conditions(namespace, search), search.name.is_some() || search.ids.is_some());
    conditions.add_nodes(conn, namespace, [&search.selector, scope], is_narrow).await?;
    let counted = conditions.query(|clause| format!("SELECT COUNT(*) AS total FROM {TABLES} {clause}"));
    let total = counted.scan(conn).await?.first().map_or(Ok(0), |row| row.number("total"))?;
    let (order, offset) = (order(conn.bytewise(), search), search.offset);
    // Only the ids are sorted, because a whole row may be large.
    let found = conditions.query(|clause| {
        let page = format!("SELECT n.id FROM {TABLES} {clause} ORDER BY {order} LIMIT {PAGE_SIZE} OFFSET {offset}");
        format!("SELECT {COLUMNS} FROM {TABLES} WHERE n.id IN ({page}) ORDER BY {order}")
    });
    Ok(FoundNodes { nodes: each(found.scan(conn).await?, read)?, total })
}

fn conditions(namespace: &NamespaceName, search: &NodeSearch) -> Conditions {
    let mut conditions = Conditions::default();
    match search.state {
        StateFilter::Any => {}
        StateFilter::Present => conditions.add("(l.state <> 'torn-down' OR l.link IS NOT NULL)"),
        StateFilter::Offline => conditions.add("l.state <> 'torn-down' AND l.link IS NULL"),
        StateFilter::In(state) => conditions.add_with(&format!("{STATE} = ?"), state.as_str()),
    }
    if let Some(text) = &search.text {
        // `host` is JSON, whose keys must not match.
        let is_address = text.contains(['.', ':']) && text.contains(|c: char| c.is_ascii_digit());
        conditions.add_text(&["n.name", "n.instance_id", "n.id", "n.host"][..3 + usize::from(is_address)], text);
    }
    search.name.iter().for_each(|name| conditions.add_with("n.name = ?", name.as_str()));
    search.runbook.iter().for_each(|runbook| conditions.add_with("n.runbook = ?", qualified(namespace, runbook)));
    search.ids.iter().for_each(|ids| conditions.add_one_of("n.id", ids.iter().map(NodeId::as_str)));
    conditions
}

fn order(bytewise: &str, search: &NodeSearch) -> String {
    let direction = if search.is_descending { "DESC" } else { "ASC" };
    let first = match search.order {
        Order::Name => format!("n.name {bytewise}"),
        Order::State => STATE.to_owned(),
        Order::Link => "(l.link IS NOT NULL)".to_owned(),
        Order::Runbook => format!("n.runbook {bytewise}"),
        Order::Joined => "n.joined_at".to_owned(),
    };
    format!("{first} {direction}, n.name {bytewise}, n.joined_at DESC, n.id")
}
