//! Enforces an API key's selector: the labels that a node must have for the key to see or change it.

use lastrites_model::NodeId;
use lastrites_model::api::{Code, Node, Problem};

use crate::error::Result;
use crate::store::{Actor, Conn, nodes};

/// Refuses a node that is outside the actor's selector. The code is never `UnknownNode`, which `--missing-ok`
/// would treat as success.
pub(super) fn check(actor: &Actor, node: &Node) -> Result<(), Problem> {
    if actor.selector().iter().all(|(name, value)| node.labels.get(name) == Some(value)) {
        return Ok(());
    }
    Err(Problem::new(Code::Forbidden, format!("{} is outside the selector of {actor}", node.id))
        .hint("Use a key whose selector matches the node's labels."))
}

/// Like [`check`], by id. A forgotten node is checked too. An id that was never a node's passes.
pub(crate) async fn check_id(conn: &mut Conn, actor: &Actor, id: &NodeId) -> Result<()> {
    if actor.selector().is_empty() {
        return Ok(());
    }
    Ok(nodes::get(conn, id).await?.map_or(Ok(()), |record| check(actor, &record.node))?)
}
