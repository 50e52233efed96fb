//! Each node's runtime state, in the `ledgers` table: its link, its timer, and a version number for
//! compare-and-swap.

use std::sync::Arc;

use lastrites_model::api::NamespaceName;
use lastrites_model::machine::{ControllerId, IdentityStatus, Link, LinkId, NodeRef, NodeRuntime, Run};
use lastrites_model::{Monotonic, NodeId};

use super::nodes::{self, NodeRecord};
use super::row::{Row, each, json, maybe, number, required};
use super::sql::{Query, query};
use super::wakeup::Topic;
use super::{Conn, Lock, Tx};
use crate::error::Result;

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
    /// The newest node that joined later with the same name.
    pub(crate) successor: Option<NodeId>,
    /// Whether any of the node's alerts is firing.
    pub(crate) has_alerts: bool,
    version: i64,
    row: Arc<Row>,
}

impl StoredRuntime {
    pub(crate) fn record(&self) -> Result<NodeRecord> {
        nodes::read_record(&self.row)
    }

    pub(crate) fn node_ref(&self) -> NodeRef<'_> {
        NodeRef { id: &self.node, name: &self.name }
    }

    pub(crate) fn link(&self) -> Option<&LinkId> {
        self.runtime.link.as_ref().map(|link| &link.id)
    }
}

pub(crate) fn insert(tx: &mut Tx<'_>, node: &NodeId) -> Result<()> {
    let runtime = NodeRuntime::default();
    query(
        "INSERT INTO ledgers (node, version, state, link_changed_at, challenges, answered, changed_by, record)
         SELECT $1, 0, $2, $3, 0, 0, $4, $5 /*rows*/",
    )
    .bind(node.as_str())
    .bind(runtime.state().as_str())
    .bind(tx.now().as_millis())
    .bind(tx.actor())
    .bind(json(&runtime))
    .defer(tx)
}

/// One row with everything about a node that a change usually needs.
pub(super) fn select(node: &NodeId) -> Query {
    let found = query(
        "SELECT n.*, l.state, l.teardown, l.link, l.link_changed_at, l.drain, l.version, l.link_controller, l.redial_by,
            l.due_at, l.challenges, l.answered, l.record,
            (SELECT MIN(c.id) FROM nodes c WHERE c.conflicts_with = n.id AND c.forgotten = 0) AS candidate,
            (SELECT MIN(o.id) FROM nodes o WHERE o.may_be = n.id AND o.forgotten = 0
                AND (SELECT x.state FROM ledgers x WHERE x.node = o.id) <> 'torn-down') AS other,
            (SELECT s.id FROM nodes s WHERE s.name = n.name AND s.joined_at > n.joined_at AND s.forgotten = 0
                AND s.namespace || '' = n.namespace ORDER BY s.joined_at DESC, s.id DESC LIMIT 1) AS successor,
            (SELECT a.id FROM alerts a WHERE a.node = n.id AND a.is_resolved = 0 LIMIT 1) AS alert,
            (SELECT '[' || string_agg(r.record, ',') || ']' FROM runs r WHERE r.node = n.id AND r.is_open = 1) AS open_runs,
            (SELECT r.record FROM runs r WHERE r.id = l.teardown AND r.is_open = 0) AS ended_teardown,
            (SELECT '[' || string_agg(r.record, ',') || ']' FROM runs r
             WHERE r.node = n.id AND r.kind IN ('drain', 'resume') AND r.is_open = 0
                AND l.record LIKE '%' || r.id || '%') AS ended_drains
         FROM ledgers l JOIN nodes n ON n.id = l.node WHERE l.node = $1",
    );
    found.bind(node.as_str())
}

/// Includes the node's teardown, its last drain and resume, and its open runs.
/// The node must exist, but may be forgotten.
pub(crate) async fn load(conn: &mut Conn, node: &NodeId) -> Result<StoredRuntime> {
    let row = required(select(node).fetch_node(conn, node).await?)?;
    let mut runtime: NodeRuntime = row.json("record")?;
    if let Some(id) = row.optional("link", Row::parsed)? {
        runtime.link =
            Some(Link { id, controller: row.parsed("link_controller")?, since: row.time("link_changed_at")? });
    }
    runtime.reconnect_by = row.optional("redial_by", monotonic)?;
    runtime.runs = row.optional("open_runs", Row::json)?.unwrap_or_default();
    runtime.runs.extend(row.optional("ended_teardown", Row::json::<Run>)?);
    let mut drains: Vec<Run> = row.optional("ended_drains", Row::json)?.unwrap_or_default();
    drains.retain(|run| runtime.drain_runs().any(|id| id == run.id()));
    runtime.runs.extend(drains);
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
        successor: row.optional("successor", Row::parsed)?,
        has_alerts: row.optional("alert", Row::text)?.is_some(),
        version: row.number("version")?,
        row,
    })
}

/// Replaces the runtime state, except for its runs. The commit fails if the state has changed since `old` was read.
pub(crate) fn swap(tx: &mut Tx<'_>, old: &StoredRuntime, new: &NodeRuntime, due_at: Option<Monotonic>) -> Result<()> {
    tx.require(&Lock::on(&old.node))?;
    let link = new.link.as_ref();
    query(
        "UPDATE ledgers SET version = version + 1, state = $3, teardown = $4, link = $5, link_controller = $6,
            link_changed_at = COALESCE($7, link_changed_at), due_at = $8, changed_by = $9, record = $10,
            redial_by = $11, drain = $12 /*rows*/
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
    .defer_needing_row(tx)
}

/// Makes the node's timer due now, because something outside its runtime state has changed. Whoever has the
/// node's lock must also have one that the caller has, such as that of the slot that the node waits for.
pub(crate) async fn tick_now(tx: &mut Tx<'_>, node: &NodeId) -> Result<()> {
    let sql = "UPDATE ledgers SET version = version + 1, due_at = $2 WHERE node = $1";
    query(sql).bind(node.as_str()).bind(tx.clocks().monotonic.as_millis()).execute(tx).await?;
    tx.forget_node(node);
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
    .execute_slowly(tx)
    .await?;
    tx.wake(Topic::Due);
    Ok(())
}

fn monotonic(row: &Row, column: &str) -> Result<Monotonic> {
    row.number(column).map(Monotonic::from_millis)
}
