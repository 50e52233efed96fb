//! Finds the node that a notice is about. Only an instance id or a node id counts, because names are reused.

use lastrites_model::api::{Code, NamespaceName, Node, NodeState, Problem};
use lastrites_model::{NodeId, printable};

use super::NewNotice;
use crate::error::Result;
use crate::service::access::Scope;
use crate::store::Conn;
use crate::store::nodes::{self, NodeRecord};

/// The node that has the instance id now, or else the last one that had it.
pub(super) async fn by_instance_id(
    conn: &mut Conn,
    namespace: &NamespaceName,
    instance_id: &str,
    cloud: Option<&str>,
) -> Result<Result<Option<Node>, Problem>> {
    let mut found = with_instance_id(conn, namespace, instance_id, cloud).await?;
    found.retain(|record| !record.forgotten && record.node.state != NodeState::Conflict);
    let live: Vec<_> = found.iter().map(|it| &it.node).filter(|node| node.state != NodeState::TornDown).collect();
    Ok(match live[..] {
        [] => Ok(found.pop().map(|record| record.node)),
        [node] => Ok(Some(node.clone())),
        [first, second, ..] => {
            let (first, second) = (first.node_ref(), second.node_ref());
            Err(Problem::new(
                Code::Ambiguous,
                format!("{first} and {second} have this instance id, in different clouds"),
            )
            .hint("Give the node id, or the cloud."))
        }
    })
}

/// Like [`by_instance_id`], and also accepts a node id. Some platforms reuse instance ids, so a caller's late
/// duplicate could otherwise reach the next host.
pub(super) async fn for_caller(
    conn: &mut Conn,
    scope: &Scope,
    NewNotice { instance_id, cloud, .. }: &NewNotice,
    allow_successor: bool,
) -> Result<Option<Node>> {
    if let Ok(id) = instance_id.parse::<NodeId>() {
        return scope.node(conn, &id).await.map(Some);
    }
    let (namespace, cloud, shown) = (scope.namespace(), cloud.as_deref(), printable(instance_id));
    let all = with_instance_id(conn, namespace, instance_id, cloud).await?;
    let Some(node) = by_instance_id(conn, namespace, instance_id, cloud).await?? else {
        if let Some(earlier) = all.last().filter(|_| !allow_successor) {
            let message = format!("{shown} was {}, which has been forgotten", earlier.node.node_ref());
            return Err(Problem::new(Code::Ambiguous, message)
                .hint("Nothing was started. To wait for a new node with this instance id, add --yes."))?;
        }
        let named = nodes::with_name_or_instance_id(conn, namespace, instance_id).await?.into_iter();
        let Some(named) = named.rev().find(|it| !it.forgotten && !it.node.has_instance_id(instance_id)) else {
            return Ok(None);
        };
        return Err(Problem::invalid(format!("{shown} is a node's name, and a notice needs an id")).hint(format!(
            "That node is {}, with the instance id {}.",
            named.node.id,
            printable(&named.node.instance_id)
        )))?;
    };
    let earlier = all.iter().find(|earlier| earlier.node.joined_at < node.joined_at);
    match earlier.filter(|_| !allow_successor && node.state != NodeState::TornDown) {
        Some(earlier) => {
            let message =
                format!("{shown} is now {}, and this notice may be about {}", node.node_ref(), earlier.node.id);
            Err(Problem::new(Code::Ambiguous, message).hint("Nothing was started. Give the node id, or add --yes."))?
        }
        None => Ok(Some(node)),
    }
}

/// Oldest first. A node that reports no cloud may be in any, and `aws` includes `aws-gov` and `aws-china`.
async fn with_instance_id(
    conn: &mut Conn,
    namespace: &NamespaceName,
    instance_id: &str,
    cloud: Option<&str>,
) -> Result<Vec<NodeRecord>> {
    let is_in_cloud = |node: &Node| {
        node.cloud.as_deref().zip(cloud).is_none_or(|(own, cloud)| own == cloud || own.split('-').next() == Some(cloud))
    };
    let mut found = nodes::with_name_or_instance_id(conn, namespace, instance_id).await?;
    found.retain(|record| record.node.has_instance_id(instance_id) && is_in_cloud(&record.node));
    Ok(found)
}
