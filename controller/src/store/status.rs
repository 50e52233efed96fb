//! Reads what the status needs of the nodes. The database counts them, and only those that may have a finding are
//! loaded.

use std::collections::HashMap;

use lastrites_model::api::{Drain, NamespaceName, NodeState};
use lastrites_model::runbook::RunbookName;
use lastrites_model::{Labels, NodeId, RunId, Time};

use super::Conn;
use super::conditions::Conditions;
use super::namespaces::{qualified, unqualified};
use super::row::{Row, each};
use super::sql::query;
use crate::error::Result;

/// Whether two hosts have the key of the node whose ledger is `l`. That is too rare to need a column.
const IS_DISPUTED: &str = r#"l.record LIKE '%"disputed":true%'"#;
pub(super) const TABLES: &str = "nodes n JOIN ledgers l ON l.node = n.id LEFT JOIN last_rehearsals r ON r.node = n.id";

pub(crate) struct NodeStatus {
    pub(crate) id: NodeId,
    pub(crate) name: String,
    pub(crate) runbook: RunbookName,
    pub(crate) state: NodeState,
    pub(crate) joined_at: Time,
    pub(crate) can_be_rehearsed: bool,
    pub(crate) offline_since: Option<Time>,
    pub(crate) conflicts_with: Option<NodeId>,
    pub(crate) is_disputed: bool,
    pub(crate) teardown: Option<RunId>,
    pub(crate) drain: Option<Drain>,
    pub(crate) rehearsal: Option<LastRehearsal>,
}

pub(crate) struct LastRehearsal {
    pub(crate) run: RunId,
    pub(crate) ended_at: Time,
    pub(crate) failure: Option<String>,
}

/// Nodes that are alike in everything but the last three fields.
pub(crate) struct NodeGroup {
    pub(crate) runbook: RunbookName,
    pub(crate) agent_release: String,
    pub(crate) can_be_rehearsed: bool,
    /// The version of their last rehearsal.
    pub(crate) rehearsed: Option<(RunbookName, u32)>,
    pub(crate) has_failed_rehearsal: bool,
    pub(crate) count: u64,
    pub(crate) example: NodeId,
    /// The earliest of their last rehearsals, or of their joins if they have had none.
    pub(crate) oldest: Time,
}

/// The nodes that match the selectors, and are not torn down.
pub(crate) struct Selection<'a> {
    namespace: &'a NamespaceName,
    conditions: Conditions,
}

impl<'a> Selection<'a> {
    pub(crate) async fn new(conn: &mut Conn, namespace: &'a NamespaceName, selectors: [&Labels; 2]) -> Result<Self> {
        let mut conditions = Conditions::default();
        conditions.add_nodes(conn, namespace, selectors, false).await?;
        conditions.add("l.state <> 'torn-down'");
        Ok(Self { namespace, conditions })
    }

    pub(crate) async fn groups(&self, conn: &mut Conn) -> Result<Vec<NodeGroup>> {
        let (can_be_rehearsed, has_failed) = (flag(&can_be_rehearsed()), flag("r.failure IS NOT NULL"));
        let found = self.conditions.query(|clause| {
            format!(
                "SELECT n.runbook, n.agent_release, {can_be_rehearsed} AS can_be_rehearsed, r.runbook AS rehearsed,
                    r.version, {has_failed} AS has_failed, COUNT(*) AS total, MIN(n.id) AS example,
                    MIN(COALESCE(r.ended_at, n.joined_at)) AS oldest
                 FROM {TABLES} {clause} GROUP BY 1, 2, 3, 4, 5, 6"
            )
        });
        each(found.scan(conn).await?, |row| {
            Ok(NodeGroup {
                runbook: unqualified(row, "runbook")?,
                agent_release: row.text("agent_release")?,
                can_be_rehearsed: row.flag("can_be_rehearsed")?,
                rehearsed: row.optional("rehearsed", |row, name| Ok((row.parsed(name)?, row.number("version")?)))?,
                has_failed_rehearsal: row.flag("has_failed")?,
                count: row.number("total")?,
                example: row.parsed("example")?,
                oldest: row.time("oldest")?,
            })
        })
    }

    /// The nodes that cannot be rehearsed, have failed their last rehearsal, have a candidate, or have one of these
    /// runbooks.
    pub(crate) async fn unusual(
        mut self,
        conn: &mut Conn,
        runbooks: impl Iterator<Item = &RunbookName>,
    ) -> Result<Vec<NodeStatus>> {
        let runbooks: Vec<_> = runbooks.map(|name| qualified(self.namespace, name)).collect();
        let has_runbook = self.conditions.one_of("n.runbook", runbooks.iter().map(String::as_str));
        let can_be_rehearsed = can_be_rehearsed();
        self.conditions.add(&format!(
            "(NOT ({can_be_rehearsed}) OR r.failure IS NOT NULL OR {has_runbook}
                OR n.id IN (SELECT conflicts_with FROM nodes WHERE conflicts_with IS NOT NULL))"
        ));
        let (can_be_rehearsed, is_disputed) = (flag(&can_be_rehearsed), flag(IS_DISPUTED));
        let found = self.conditions.query(|clause| {
            format!(
                "SELECT n.id, n.name, n.runbook, n.joined_at, n.conflicts_with, l.state, l.link, l.link_changed_at,
                    l.teardown, l.drain, r.run, r.ended_at, r.failure, {can_be_rehearsed} AS can_be_rehearsed,
                    {is_disputed} AS is_disputed
                 FROM {TABLES} {clause}"
            )
        });
        each(found.scan(conn).await?, read)
    }
}

/// Whether the node `n`, whose ledger is `l`, is connected and in service, and is neither drained nor in conflict.
pub(super) fn can_be_rehearsed() -> String {
    format!(
        "n.conflicts_with IS NULL AND l.state = 'in-service' AND l.link IS NOT NULL AND l.drain IS NULL
            AND NOT {IS_DISPUTED}"
    )
}

fn flag(condition: &str) -> String {
    format!("CAST(CASE WHEN {condition} THEN 1 ELSE 0 END AS BIGINT)")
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
        Ok(LastRehearsal { run: row.parsed(run)?, ended_at: row.time("ended_at")?, failure })
    };
    Ok(NodeStatus {
        id: row.parsed("id")?,
        name: row.text("name")?,
        runbook: unqualified(row, "runbook")?,
        state: row.parsed("state")?,
        joined_at: row.time("joined_at")?,
        can_be_rehearsed: row.flag("can_be_rehearsed")?,
        offline_since: row.optional("link", Row::text)?.is_none().then_some(row.time("link_changed_at")?),
        conflicts_with: row.optional("conflicts_with", Row::parsed)?,
        is_disputed: row.flag("is_disputed")?,
        teardown: row.optional("teardown", Row::parsed)?,
        drain: row.optional("drain", Row::json)?,
        rehearsal: row.optional("run", rehearsal)?,
    })
}
