//! Finds and deletes old records, in small batches. A search reads its table once, page by page, so it never
//! rereads the rows that are kept.

use lastrites_model::Time;

use super::row::Row;
use super::sql::query;
use super::{Conn, Tx};
use crate::error::Result;

const PAGE: i64 = 500;
const PRUNED: &str = "[lastrites: this output was pruned]\n";

/// What to prune, with the cutoff time.
#[derive(Clone, Copy)]
pub(crate) enum Expired {
    /// The output of runs that ended before the cutoff.
    Output(Time),
    /// Torn-down nodes that have not been seen or used since the cutoff, and that have no candidate.
    Nodes(Time),
}

pub(crate) struct Found {
    pub(crate) ids: Vec<String>,
    /// Where the search continues. `None` at the end of the table.
    pub(crate) next: Option<String>,
}

impl Expired {
    /// Searches one page of runs or nodes.
    pub(crate) async fn find(self, conn: &mut Conn, after: &str) -> Result<Found> {
        let evaluated = self.evaluate(conn, ">", after).await?;
        let next = evaluated.last().map(|(id, _)| id.clone());
        Ok(Found { ids: evaluated.into_iter().filter_map(|(id, is_old)| is_old.then_some(id)).collect(), next })
    }

    /// Checks again under the write lock, because the record may have been used since it was found.
    pub(crate) async fn is_still_expired(self, tx: &mut Tx<'_>, id: &str) -> Result<bool> {
        Ok(self.evaluate(tx, "=", id).await?.iter().any(|(_, is_old)| *is_old))
    }

    /// The SQL avoids `EXISTS`, for which PostgreSQL may read the whole other table for each page.
    async fn evaluate(self, conn: &mut Conn, compared: &str, id: &str) -> Result<Vec<(String, bool)>> {
        let (table, condition, before) = match self {
            Self::Output(before) => (
                "runs",
                "is_open = 0 AND changed_at < $3
                 AND (SELECT o.seq FROM output o WHERE o.run = t.id AND o.data <> $4 ORDER BY o.seq LIMIT 1) IS NOT NULL",
                before,
            ),
            Self::Nodes(before) => (
                "nodes",
                "forgotten = 0 AND (SELECT l.link_changed_at FROM ledgers l
                    WHERE l.node = t.id AND l.state = 'torn-down' AND l.link IS NULL) < $3
                 AND (SELECT COUNT(*) FROM runs r WHERE r.node = t.id AND (r.is_open = 1 OR r.changed_at >= $3)) = 0
                 AND (SELECT COUNT(*) FROM nodes c WHERE c.conflicts_with = t.id AND c.forgotten = 0) = 0",
                before,
            ),
        };
        let found = query(format!(
            "SELECT id, CAST(CASE WHEN {condition} THEN 1 ELSE 0 END AS BIGINT) AS is_old
             FROM {table} t WHERE id {compared} $1 ORDER BY id LIMIT $2"
        ));
        let rows = found.bind(id).bind(PAGE).bind(before.as_millis()).bind(PRUNED.as_bytes()).scan(conn).await?;
        rows.iter().map(|row| Ok((row.text("id")?, row.flag("is_old")?))).collect()
    }
}

/// Deletes at most `most` pieces of the run's output, and returns how many. Fewer than `most` means that it is
/// done. The last piece is replaced by a notice, so that a later pass continues the numbering.
pub(crate) async fn prune_output(tx: &mut Tx<'_>, run: &str, most: u32) -> Result<u64> {
    let sql = "DELETE FROM output WHERE run = $1 AND seq < (SELECT MAX(seq) FROM output WHERE run = $1)
        AND seq < (SELECT MIN(seq) FROM output WHERE run = $1) + $2";
    let deleted = query(sql).bind(run).bind(i64::from(most)).execute_slowly(tx).await?;
    if deleted < most.into() {
        query("UPDATE output SET data = $2 WHERE run = $1").bind(run).bind(PRUNED.as_bytes()).execute(tx).await?;
    }
    Ok(deleted)
}

/// Deletes about `most` rows of a node's output and runs, and returns how many. Fewer than `most` means that only
/// the teardown is left, which is needed to load the node's runtime state.
pub(crate) async fn delete_some_runs(tx: &mut Tx<'_>, node: &str, most: u32) -> Result<u64> {
    let runs = query(
        "SELECT r.id, l.teardown FROM runs r JOIN ledgers l ON l.node = r.node WHERE r.node = $1
         ORDER BY r.created_at, r.id LIMIT $2",
    );
    let mut deleted = 0;
    for row in runs.bind(node).bind(i64::from(most) + 1).fetch_all(tx).await? {
        let run = row.text("id")?;
        let sql = "DELETE FROM output WHERE run = $1 AND seq < (SELECT MIN(seq) FROM output WHERE run = $1) + $2";
        deleted += query(sql).bind(run.as_str()).bind(i64::from(most)).execute_slowly(tx).await?;
        if deleted >= most.into() {
            break;
        }
        query("DELETE FROM step_notes WHERE run = $1").bind(run.as_str()).execute(tx).await?;
        if row.optional("teardown", Row::text)?.as_ref() != Some(&run) {
            deleted += query("DELETE FROM runs WHERE id = $1").bind(run).execute(tx).await?;
        }
    }
    Ok(deleted)
}

/// Deletes the runs that [`delete_some_runs`] left.
pub(crate) async fn delete_runs(tx: &mut Tx<'_>, node: &str) -> Result<()> {
    query("DELETE FROM runs WHERE node = $1").bind(node).execute(tx).await.map(drop)
}
