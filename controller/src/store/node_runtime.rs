//! Each node's runtime state, in the `ledgers` table: its link, its timer, and a version number for
//! compare-and-swap.

use lastrites_model::api::NamespaceName;
use lastrites_model::machine::{ControllerId, IdentityStatus, Link, LinkId, NodeRef, NodeRuntime};
use lastrites_model::{Monotonic, NodeId, RunId};

use super::row::{Row, each, json, maybe, number};
use super::sql::query;
use super::wakeup::Topic;
use super::{Conn, Tx, runs};
use crate::error::{Error, Result};

/// A node's runtime state as it was read, with the columns that are stored next to it.
pub(crate) struct StoredRuntime {
    pub(crate) node: NodeId,
    pub(crate) namespace: NamespaceName,
    pub(crate) name: String,
    pub(crate) identity: IdentityStatus,
    pub(crate) runtime: NodeRuntime,
    pub(crate) due_at: Option<Monotonic>,
    /// How many times a second connection has challenged this node's link.
    pub(crate) challenges: u64,
    /// The number of the last challenge that the link replied to.
    pub(crate) answered: u64,
    version: i64,
}

impl StoredRuntime {
    pub(crate) fn node_ref(&self) -> NodeRef<'_> {
        NodeRef { id: &self.node, name: &self.name }
    }

    pub(crate) fn link(&self) -> Option<&LinkId> {
        self.runtime.link.as_ref().map(|link| &link.id)
    }
}

pub(crate) async fn insert(tx: &mut Tx<'_>, node: &NodeId) -> Result<()> {
    let runtime = NodeRuntime::default();
    query(
        "INSERT INTO ledgers (node, version, state, link_changed_at, challenges, answered, changed_by, record)
         VALUES ($1, 0, $2, $3, 0, 0, $4, $5)",
    )
    .bind(node.as_str())
    .bind(runtime.state().as_str())
    .bind(tx.now().as_millis())
    .bind(tx.actor())
    .bind(json(&runtime))
    .execute(tx)
    .await?;
    Ok(())
}

/// Includes the node's teardown, its last drain and resume, and its open runs.
/// The node must exist, but may be forgotten.
pub(crate) async fn load(conn: &mut Conn, node: &NodeId) -> Result<StoredRuntime> {
    let row = query(
        "SELECT l.*, n.namespace, n.name, n.conflicts_with, n.doubted,
            (SELECT MIN(c.id) FROM nodes c WHERE c.conflicts_with = n.id AND c.forgotten = 0) AS candidate,
            (SELECT MIN(o.id) FROM nodes o JOIN ledgers x ON x.node = o.id
             WHERE o.may_be = n.id AND o.forgotten = 0 AND x.state <> 'torn-down') AS other
         FROM ledgers l JOIN nodes n ON n.id = l.node WHERE l.node = $1",
    )
    .bind(node.as_str())
    .fetch_one(&mut *conn)
    .await?;
    let mut runtime: NodeRuntime = row.json("record")?;
    if let Some(id) = row.optional("link", Row::parsed)? {
        runtime.link =
            Some(Link { id, controller: row.parsed("link_controller")?, since: row.time("link_changed_at")? });
    }
    runtime.reconnect_by = row.optional("redial_by", monotonic)?;
    let teardown: Option<RunId> = row.optional("teardown", Row::parsed)?;
    runtime.runs = runs::open(conn, node, teardown.as_ref()).await?;
    for id in runtime.drain_runs().filter(|id| runtime.run(id).is_none()).cloned().collect::<Vec<_>>() {
        runtime.runs.extend(runs::of_node(conn, node, &id).await?);
    }
    let identity = match (row.optional("conflicts_with", Row::parsed)?, row.optional("candidate", Row::parsed)?) {
        (Some(current), _) => IdentityStatus::Candidate { current },
        (None, Some(candidate)) => IdentityStatus::HasCandidate { candidate },
        (None, None) => match row.optional("other", Row::parsed)? {
            None if !row.flag("doubted")? => IdentityStatus::Unique,
            other => IdentityStatus::PossiblyRejoined { other },
        },
    };
    Ok(StoredRuntime {
        node: node.clone(),
        namespace: row.parsed("namespace")?,
        name: row.text("name")?,
        identity,
        runtime,
        due_at: row.optional("due_at", monotonic)?,
        challenges: row.number("challenges")?,
        answered: row.number("answered")?,
        version: row.number("version")?,
    })
}

/// Replaces the runtime state, except for its runs. Fails if the state has changed since `old` was read.
pub(crate) async fn swap(
    tx: &mut Tx<'_>,
    old: &StoredRuntime,
    new: &NodeRuntime,
    due_at: Option<Monotonic>,
) -> Result<()> {
    let link = new.link.as_ref();
    let swapped = query(
        "UPDATE ledgers SET version = version + 1, state = $3, teardown = $4, link = $5, link_controller = $6,
            link_changed_at = COALESCE($7, link_changed_at), due_at = $8, changed_by = $9, record = $10,
            redial_by = $11, drain = $12
         WHERE node = $1 AND version = $2",
    )
    .bind(old.node.as_str())
    .bind(old.version)
    .bind(new.state().as_str())
    .bind(new.teardown().map(|run| run.id().to_string()))
    .bind(link.map(|link| link.id.to_string()))
    .bind(link.map(|link| link.controller.to_string()))
    .bind((new.link != old.runtime.link).then(|| link.map_or(tx.now(), |link| link.since).as_millis()))
    .bind(due_at.map(Monotonic::as_millis))
    .bind(tx.actor())
    .bind(json(new))
    .bind(new.reconnect_by.map(Monotonic::as_millis))
    .bind(new.drain().as_ref().map(json))
    .execute(tx)
    .await?;
    if swapped == 1 { Ok(()) } else { Err(Error::Raced) }
}

/// Makes the node's timer due now, because something outside its runtime state has changed.
pub(crate) async fn tick_now(tx: &mut Tx<'_>, node: &NodeId) -> Result<()> {
    let sql = "UPDATE ledgers SET version = version + 1, due_at = $2 WHERE node = $1";
    query(sql).bind(node.as_str()).bind(tx.clocks().monotonic.as_millis()).execute(tx).await?;
    tx.wake(Topic::Due);
    Ok(())
}

/// Returns the nodes with the earliest timers, whether or not they are due. A node that is linked to another
/// controller is left to that controller: if that controller is dead, a missing reply is not the node's fault.
pub(crate) async fn earliest_timers(
    conn: &mut Conn,
    controller: &ControllerId,
    limit: i64,
) -> Result<Vec<(NodeId, Monotonic)>> {
    let found = query(
        "SELECT node, due_at FROM ledgers WHERE due_at IS NOT NULL AND COALESCE(link_controller, $1) = $1
         ORDER BY due_at LIMIT $2",
    );
    let found = found.bind(controller.as_str()).bind(limit);
    each(found.fetch_all(conn).await?, |row| Ok((row.parsed("node")?, monotonic(row, "due_at")?)))
}

/// Challenges `link` to reply, and returns the challenge's number. `None` if the node no longer has that link.
pub(crate) async fn challenge(tx: &mut Tx<'_>, node: &NodeId, link: &LinkId) -> Result<Option<u64>> {
    let sql = "UPDATE ledgers SET challenges = challenges + 1 WHERE node = $1 AND link = $2 RETURNING challenges";
    let row = query(sql).bind(node.as_str()).bind(link.as_str()).fetch_optional(tx).await?;
    tx.wake(Topic::PendingActions(node.clone()));
    maybe(row, |row| row.number("challenges"))
}

/// Records that `link` replied to a challenge.
pub(crate) async fn answer_challenge(tx: &mut Tx<'_>, node: &NodeId, link: &LinkId, challenge: u64) -> Result<()> {
    let sql = "UPDATE ledgers SET answered = $3 WHERE node = $1 AND link = $2 AND answered < $3";
    query(sql).bind(node.as_str()).bind(link.as_str()).bind(number(challenge)).execute(tx).await?;
    tx.wake(Topic::Link(node.clone()));
    Ok(())
}

/// Removes all links of a dead controller in one statement, and gives a full reconnect period to each node that
/// is expected to reconnect. Apply `Event::ControllerGone` to every node with an open run first.
pub(crate) async fn unlink_all(tx: &mut Tx<'_>, controller: &ControllerId) -> Result<()> {
    let reconnect_by = (tx.clocks().monotonic + tx.listening().reconnect_period).as_millis();
    query(
        "UPDATE ledgers SET version = version + 1, link = NULL, link_controller = NULL, redial_by = $3,
            link_changed_at = CASE WHEN link IS NULL THEN link_changed_at ELSE $2 END,
            due_at = CASE WHEN due_at < $3 THEN due_at ELSE $3 END
         WHERE link_controller = $1 OR (link IS NULL AND redial_by IS NOT NULL)",
    )
    .bind(controller.as_str())
    .bind(tx.now().as_millis())
    .bind(reconnect_by)
    .execute(tx)
    .await?;
    tx.wake(Topic::Due);
    Ok(())
}

fn monotonic(row: &Row, column: &str) -> Result<Monotonic> {
    row.number(column).map(Monotonic::from_millis)
}
