//! Reads what the status needs of every node, in one query.

use std::collections::HashMap;

use lastrites_model::api::{Drain, NamespaceName, NodeState};
use lastrites_model::runbook::RunbookName;
use lastrites_model::{Labels, NodeId, RunId, Time};

use super::Conn;
use super::conditions::Conditions;
use super::namespaces::unqualified;
use super::row::{Row, each};
use super::sql::query;
use crate::error::Result;

/// Whether two hosts have the key of the node whose ledger is `l`. That is too rare to need a column.
pub(super) const IS_DISPUTED: &str = r#"l.record LIKE '%"disputed":true%'"#;

pub(crate) struct NodeStatus {
    pub(crate) id: NodeId,
    pub(crate) name: String,
    pub(crate) runbook: RunbookName,
    pub(crate) state: NodeState,
    pub(crate) joined_at: Time,
    pub(crate) agent_release: String,
    pub(crate) offline_since: Option<Time>,
    pub(crate) conflicts_with: Option<NodeId>,
    pub(crate) is_disputed: bool,
    pub(crate) teardown: Option<RunId>,
    pub(crate) drain: Option<Drain>,
    pub(crate) rehearsal: Option<LastRehearsal>,
}

pub(crate) struct LastRehearsal {
    pub(crate) run: RunId,
    pub(crate) version: (RunbookName, u32),
    pub(crate) ended_at: Time,
    pub(crate) failure: Option<String>,
}

/// The nodes that match both selectors, and are not torn down.
pub(crate) async fn nodes(
    conn: &mut Conn,
    namespace: &NamespaceName,
    selectors: [&Labels; 2],
) -> Result<Vec<NodeStatus>> {
    let mut conditions = Conditions::default();
    conditions.add_nodes(conn, namespace, selectors, false).await?;
    conditions.add("l.state <> 'torn-down'");
    let found = conditions.query(|clause| format!(
        "SELECT n.id, n.name, n.runbook, n.joined_at, n.agent_release, n.conflicts_with, l.state, l.link, l.link_changed_at, l.teardown,
            l.drain, r.run, r.runbook AS rehearsed, r.version, r.ended_at, r.failure,
            CASE WHEN {IS_DISPUTED} THEN n.id END AS disputed
         FROM nodes n JOIN ledgers l ON l.node = n.id LEFT JOIN last_rehearsals r ON r.node = n.id
         {clause}"
    ));
    each(found.scan(conn).await?, read)
}

/// For each runbook, a stopped teardown that holds one of its slots, and that teardown's node.
pub(crate) async fn broken_slots(
    conn: &mut Conn,
    namespace: &NamespaceName,
) -> Result<HashMap<RunbookName, (RunId, NodeId)>> {
    let found =
        query("SELECT id, node, runbook FROM runs WHERE place = 'broken' AND place IS NOT NULL AND namespace = $1");
    let rows = found.bind(namespace.as_str()).scan(conn).await?;
    let read = |row: &Row| Ok((unqualified(row, "runbook")?, (row.parsed("id")?, row.parsed("node")?)));
    Ok(each(rows, read)?.into_iter().collect())
}

fn read(row: &Row) -> Result<NodeStatus> {
    let rehearsal = |row: &Row, run: &str| {
        let failure = row.optional("failure", Row::text)?;
        let version = (row.parsed("rehearsed")?, row.number("version")?);
        Ok(LastRehearsal { run: row.parsed(run)?, version, ended_at: row.time("ended_at")?, failure })
    };
    Ok(NodeStatus {
        id: row.parsed("id")?,
        name: row.text("name")?,
        runbook: unqualified(row, "runbook")?,
        state: row.parsed("state")?,
        joined_at: row.time("joined_at")?,
        agent_release: row.text("agent_release")?,
        offline_since: row.optional("link", Row::text)?.is_none().then_some(row.time("link_changed_at")?),
        conflicts_with: row.optional("conflicts_with", Row::parsed)?,
        is_disputed: row.optional("disputed", Row::text)?.is_some(),
        teardown: row.optional("teardown", Row::parsed)?,
        drain: row.optional("drain", Row::json)?,
        rehearsal: row.optional("run", rehearsal)?,
    })
}
