//! Runs, and their `max_parallel` slots.

use lastrites_model::api::{self, Key, NamespaceName, Page, RunState};
use lastrites_model::machine::{NodeRef, Run, SlotHolder, Slots};
use lastrites_model::runbook::RunbookName;
use lastrites_model::{Labels, NodeId, RunId};
use lastrites_protocol::PublicKey;

use super::conditions::Conditions;
use super::namespaces::qualified;
use super::paging::{PAGE_SIZE, page, position};
use super::row::{Row, each, json, maybe};
use super::sql::query;
use super::wakeup::Topic;
use super::{Conn, Tx};
use crate::error::{Error, Result};
use crate::telemetry::metrics::FleetGauges;

macro_rules! select_views {
    ($more_columns:literal, $rest:literal) => {
        concat!(
            "SELECT r.record, r.node, n.name, l.link",
            $more_columns,
            " FROM runs r JOIN nodes n ON n.id = r.node JOIN ledgers l ON l.node = r.node ",
            $rest
        )
    };
}

/// What [`read_view`] needs, up to the conditions.
pub(super) const SELECT_VIEWS: &str = select_views!("", "");

/// The value of the `place` column: whether the run has a `max_parallel` slot, still has one after it failed, or
/// waits for one.
pub(crate) fn slot_status(run: &Run) -> Option<&'static str> {
    match (run.has_slot(), run.is_active()) {
        (true, true) => Some("held"),
        (true, false) => Some("broken"),
        (false, _) => run.wants_slot().then_some("wanted"),
    }
}

/// `None` if the run belongs to another node.
pub(crate) async fn of_node(conn: &mut Conn, node: &NodeId, id: &RunId) -> Result<Option<Run>> {
    let found = query("SELECT record FROM runs WHERE id = $1 AND node = $2").bind(id.as_str()).bind(node.as_str());
    maybe(found.fetch_optional(conn).await?, |row| row.json("record"))
}

pub(crate) async fn namespace_of(conn: &mut Conn, id: &RunId) -> Result<Option<NamespaceName>> {
    let found = query("SELECT namespace FROM runs WHERE id = $1").bind(id.as_str());
    maybe(found.fetch_optional(conn).await?, |row| row.parsed("namespace"))
}

pub(crate) async fn with_key(conn: &mut Conn, node: &NodeId, key: &Key) -> Result<Option<Run>> {
    let found =
        query("SELECT record FROM runs WHERE node = $1 AND task_key = $2").bind(node.as_str()).bind(key.as_str());
    maybe(found.fetch_optional(conn).await?, |row| row.json("record"))
}

pub(crate) async fn nodes_with_open_runs(conn: &mut Conn) -> Result<Vec<NodeId>> {
    each(query("SELECT DISTINCT node FROM runs WHERE is_open = 1").scan(conn).await?, |row| row.parsed("node"))
}

/// The keys of the offline nodes that have a run in progress, with the oldest runs first.
pub(crate) async fn awaited_keys(conn: &mut Conn, limit: i64) -> Result<Vec<PublicKey>> {
    let found = query(
        "SELECT (SELECT n.public_key FROM nodes n WHERE n.id = r.node) AS public_key FROM runs r
         WHERE r.is_open = 1 AND r.state IN ('queued', 'waiting', 'running')
            AND (SELECT l.link FROM ledgers l WHERE l.node = r.node) IS NULL
         ORDER BY r.created_at + 0 LIMIT $1",
    );
    let keys = each(found.bind(limit).scan(conn).await?, |row| row.bytes("public_key"))?;
    Ok(keys.into_iter().flat_map(TryInto::try_into).map(PublicKey).collect())
}

/// `before` is the run as it is stored, or `None` if it is new.
pub(crate) fn save(
    tx: &mut Tx<'_>,
    namespace: &NamespaceName,
    node: &NodeId,
    before: Option<&Run>,
    run: &Run,
) -> Result<()> {
    let runbook = qualified(namespace, &run.definition().runbook);
    let slot = |run: &Run| slot_status(run).map(|status| (qualified(namespace, &run.definition().runbook), status));
    let slots = [before.and_then(slot), slot(run)];
    if slots[0] != slots[1]
        && let Some((unlocked, _)) = slots.iter().flatten().find(|(runbook, _)| !tx.guard.has_locked_slots(runbook))
    {
        return Err(Error::Store(format!("a transaction lacks the lock on the slots of {unlocked}")));
    }
    let write = query(match before {
        Some(_) => {
            "UPDATE runs SET runbook = $2, state = $3, is_open = $4, place = $5, record = $6, changed_at = $7 /*rows*/
             WHERE id = $1"
        }
        None => {
            "INSERT INTO runs (id, runbook, state, is_open, place, record, changed_at, node, kind, task_key, created_at,
                               namespace, output_after)
             SELECT $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, 0 /*rows*/"
        }
    });
    let write = write.bind(run.id().as_str()).bind(runbook).bind(run.state().as_str()).bind(i64::from(run.is_open()));
    let mut write = write.bind(slot_status(run).map(str::to_owned)).bind(json(run)).bind(tx.now().as_millis());
    if before.is_none() {
        write = write.bind(node.as_str()).bind(run.kind().as_str()).bind(run.key().map(Key::to_string));
        write = write.bind(run.created_at().as_millis()).bind(namespace.as_str());
    }
    tx.wake(Topic::Run(run.id().clone()));
    write.defer_needing_row(tx)
}

/// Records that all of the run's output so far is from earlier passes.
pub(crate) async fn mark_output(tx: &mut Tx<'_>, id: &RunId) -> Result<()> {
    let sql = "UPDATE runs SET output_after = (SELECT COALESCE(MAX(seq), 0) FROM output WHERE run = $1) WHERE id = $1";
    query(sql).bind(id.as_str()).execute(tx).await?;
    Ok(())
}

/// The `seq` of the last output from earlier passes.
pub(crate) async fn output_mark(conn: &mut Conn, id: &RunId) -> Result<u64> {
    let row = query("SELECT output_after FROM runs WHERE id = $1").bind(id.as_str()).fetch_one(conn).await?;
    row.number("output_after")
}

/// Returns the slots that other nodes than `requester` hold.
pub(crate) async fn slots(
    conn: &mut Conn,
    namespace: &NamespaceName,
    runbook: &RunbookName,
    requester: &NodeId,
) -> Result<Slots> {
    let rows = query(
        "SELECT r.id, r.node, r.place, n.name FROM runs r JOIN nodes n ON n.id = r.node
         WHERE r.runbook = $1 AND r.place IN ('held', 'broken') AND r.place IS NOT NULL AND r.node <> $2
         ORDER BY r.created_at, r.id",
    );
    let holders =
        each(rows.bind(qualified(namespace, runbook)).bind(requester.as_str()).fetch_all(conn).await?, |row| {
            let holder =
                SlotHolder { run: row.parsed("id")?, node_id: row.parsed("node")?, node_name: row.text("name")? };
            Ok((row.text("place")? == "broken").then_some(holder))
        })?;
    Ok(Slots { held: holders.len().try_into().unwrap_or(u32::MAX), broken: holders.into_iter().flatten().next() })
}

/// Returns the `limit` nodes whose runs have waited longest for a slot.
pub(crate) async fn waiting_for_slot(
    conn: &mut Conn,
    namespace: &NamespaceName,
    runbook: &RunbookName,
    limit: i64,
) -> Result<Vec<NodeId>> {
    // Order by id too. Otherwise runs of the same millisecond would be in row order, which a backup does not
    // keep.
    let sql = "SELECT node FROM runs WHERE runbook = $1 AND place = 'wanted' ORDER BY created_at, id LIMIT $2";
    each(query(sql).bind(qualified(namespace, runbook)).bind(limit).fetch_all(conn).await?, |row| row.parsed("node"))
}

pub(crate) async fn view(conn: &mut Conn, id: &RunId) -> Result<Option<api::Run>> {
    maybe(query(select_views!("", "WHERE r.id = $1")).bind(id.as_str()).fetch_optional(conn).await?, read_view)
}

/// Also returns the `seq` of the run's last output, or 0.
pub(crate) async fn progress(conn: &mut Conn, id: &RunId) -> Result<Option<(api::Run, u64)>> {
    let found =
        query(select_views!(", (SELECT COALESCE(MAX(seq), 0) FROM output WHERE run = r.id) AS seq", "WHERE r.id = $1"));
    maybe(found.bind(id.as_str()).fetch_optional(conn).await?, |row| Ok((read_view(row)?, row.number("seq")?)))
}

/// Lists runs, newest first, without rehearsals and readiness checks that have ended. With a `selector`, lists only
/// the runs of nodes that match it.
pub(crate) async fn list(
    conn: &mut Conn,
    namespace: &NamespaceName,
    node: Option<&NodeId>,
    selector: &Labels,
    after: Option<&str>,
) -> Result<Page<api::Run>> {
    let mut conditions = Conditions::default();
    conditions.add_with("r.namespace = ?", namespace.as_str());
    conditions.add("(r.kind NOT IN ('rehearsal', 'readiness-check') OR r.is_open = 1)");
    conditions.add_before("r.created_at, r.id", position(after, i64::MAX)?);
    node.iter().for_each(|node| conditions.add_with("r.node = ?", node.as_str()));
    conditions.add_labels("r.node", selector);
    let found = conditions
        .query(|clause| format!("{SELECT_VIEWS} {clause} ORDER BY r.created_at DESC, r.id DESC LIMIT {PAGE_SIZE}"));
    Ok(page(each(found.scan(conn).await?, read_view)?, |run| (run.created_at, run.id.as_str())))
}

pub(crate) async fn count_open(conn: &mut Conn, gauges: &FleetGauges) -> Result<()> {
    let rows = query("SELECT state, COUNT(*) AS total FROM runs WHERE is_open = 1 GROUP BY state").scan(conn).await?;
    let counts = each(rows, |row| Ok((row.parsed::<RunState>("state")?, row.number("total")?)))?;
    let usual = [RunState::Queued, RunState::Waiting, RunState::Running].map(|state| (state, 0));
    for (state, total) in usual.into_iter().chain(counts) {
        gauges.open_runs.get_or_create(&[("state", state.label())]).set(total);
    }
    Ok(())
}

pub(super) fn read_view(row: &Row) -> Result<api::Run> {
    let (id, name) = (row.parsed("node")?, row.text("name")?);
    let connected = row.optional("link", Row::text)?.is_some();
    Ok(row.json::<Run>("record")?.view(NodeRef { id: &id, name: &name }, connected))
}
