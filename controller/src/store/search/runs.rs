//! Searches runs, and counts teardowns by day.

use lastrites_model::api::{NamespaceName, Page, Run, RunKind, RunState};
use lastrites_model::{Labels, Time};

use super::{Conditions, NodeFilter, PAGE_SIZE, short_page};
use crate::error::Result;
use crate::store::Conn;
use crate::store::paging::position;
use crate::store::row::each;
use crate::store::runs::{SELECT_VIEWS, read_view};

/// Both are spelled as in their partial indexes, or SQLite would not use those.
const IS_CHECK: &str = "r.kind IN ('rehearsal', 'readiness-check')";
const IS_NO_CHECK: &str = "r.kind NOT IN ('rehearsal', 'readiness-check')";
const DAY_MS: i64 = 24 * 60 * 60 * 1000;

#[derive(Default)]
pub(crate) struct RunSearch {
    pub(crate) node: Option<NodeFilter>,
    /// Without one, all but rehearsals and readiness checks.
    pub(crate) kind: Option<RunKind>,
    pub(crate) state: Option<RunState>,
    pub(crate) is_in_progress: bool,
    pub(crate) after: Option<String>,
}

/// How many teardowns that were requested on one day, in UTC, are now in one state.
pub(crate) struct DayCount {
    /// Since the Unix epoch.
    pub(crate) day: i64,
    pub(crate) state: RunState,
    pub(crate) count: u64,
}

/// Newest first. Finds only the runs of nodes that have the labels in `scope`.
pub(crate) async fn find(
    conn: &mut Conn,
    namespace: &NamespaceName,
    scope: &Labels,
    search: &RunSearch,
) -> Result<Page<Run>> {
    let mut conditions = Conditions::default();
    // The concatenation keeps the database from reading the whole namespace when a better index applies.
    let is_narrow = search.is_in_progress || search.node.is_some();
    conditions.add_with(if is_narrow { "r.namespace || '' = ?" } else { "r.namespace = ?" }, namespace.as_str());
    let is_check = matches!(search.kind, Some(RunKind::Rehearsal | RunKind::ReadinessCheck));
    conditions.add(if is_check { IS_CHECK } else { IS_NO_CHECK });
    if search.is_in_progress {
        conditions.add("r.is_open = 1 AND r.state IN ('queued', 'waiting', 'running')");
    }
    search.node.iter().for_each(|node| conditions.add_node("r.node", node));
    search.kind.iter().for_each(|kind| conditions.add_with("r.kind = ?", kind.as_str()));
    search.state.iter().for_each(|state| conditions.add_with("r.state = ?", state.as_str()));
    conditions.add_before("r.created_at, r.id", position(search.after.as_deref(), i64::MAX)?);
    conditions.add_labels("r.node", scope);
    let found = conditions.query(|clause| {
        let order = "ORDER BY r.created_at DESC, r.id DESC";
        format!(
            "{SELECT_VIEWS} WHERE r.id IN (SELECT r.id FROM runs r {clause} {order} LIMIT {}) {order}",
            PAGE_SIZE + 1
        )
    });
    Ok(short_page(each(found.scan(conn).await?, read_view)?, |run| (run.created_at, run.id.as_str())))
}

pub(crate) async fn count_teardowns(
    conn: &mut Conn,
    namespace: &NamespaceName,
    scope: &Labels,
    since: Time,
) -> Result<Vec<DayCount>> {
    let mut conditions = Conditions::default();
    conditions.add_with("r.namespace = ?", namespace.as_str());
    conditions.add(&format!("{IS_NO_CHECK} AND r.kind = 'teardown'"));
    conditions.add_with("r.created_at >= ?", since.as_millis());
    conditions.add_labels("r.node", scope);
    let found = conditions.query(|clause| {
        format!("SELECT r.created_at / {DAY_MS} AS day, r.state, COUNT(*) AS total FROM runs r {clause} GROUP BY 1, 2")
    });
    each(found.scan(conn).await?, |row| {
        Ok(DayCount { day: row.number("day")?, state: row.parsed("state")?, count: row.number("total")? })
    })
}
