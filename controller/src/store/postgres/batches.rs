//! Begins and commits a batch on PostgreSQL.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use lastrites_model::{NodeId, Time};
use tokio::time::sleep;

use super::{CLOCK, Coordinator, Pace, RETRY_PAUSE, Statement, arrays};
use crate::error::{Error, Result};
use crate::store::commit_markers::Marker;
use crate::store::node_runtime;
use crate::store::open::MIGRATIONS;
use crate::store::row::{Row, number, required};
use crate::store::sql::{Conn, Pool, Query, query};
use crate::store::wakeup::Topic;
use crate::store::writer::Lane;

/// Locks the runbooks whose slots the nodes in `$3` could take or free, and then those nodes.
///
/// Which runbooks they are is read before the nodes are locked. That is safe: a node's runbook changes only under
/// the fleet lock, and a new teardown is always of that runbook.
const LOCK_NODES: &str = "WITH limited AS MATERIALIZED (
        SELECT name FROM runbooks
        WHERE has_slots = 1 AND (SELECT TRUE FROM runbooks WHERE has_slots = 1 LIMIT 1) AND name = ANY (ARRAY(
            SELECT runbook FROM nodes WHERE id = ANY ($3)
            UNION ALL SELECT runbook FROM runs WHERE node = ANY ($3) AND is_open = 1
            UNION ALL SELECT r.runbook FROM ledgers l JOIN runs r ON r.id = l.teardown WHERE l.node = ANY ($3)))
        ORDER BY name FOR NO KEY UPDATE)
    SELECT (SELECT string_agg(name, '\n') FROM limited) AS runbooks, COUNT(*) FROM (
        SELECT FROM ledgers WHERE node = ANY ($3) AND (SELECT COUNT(*) FROM limited) >= 0 ORDER BY node FOR UPDATE
    ) nodes";
const LOCK_JOINS: &str = "SELECT NULL::TEXT AS runbooks, COUNT(*) FROM (SELECT FROM fleet FOR UPDATE) joins";
const LOCK_NO_ROW: &str = "SELECT NULL::TEXT AS runbooks";

/// A transaction that has its locks.
pub(in crate::store) struct Locked {
    /// By the database's clock, and after the last lock was granted.
    pub(in crate::store) at: Time,
    pub(in crate::store) runbooks: Vec<String>,
    pub(in crate::store) nodes: HashMap<NodeId, Arc<Row>>,
}

impl Coordinator {
    /// Fails if another controller has cleaned up after this one, or if a newer release has migrated the database.
    ///
    /// Each of the three statements sees what was committed while the one before it waited for a lock.
    pub(in crate::store) async fn begin(&self, conn: &mut Conn, lane: Lane, nodes: &[NodeId]) -> Result<Locked> {
        // Neither mode blocks a read.
        let (begin, lock_rows) = match lane {
            Lane::Fleet => ("BEGIN; LOCK TABLE fleet IN EXCLUSIVE MODE", LOCK_NO_ROW),
            Lane::Joins => ("BEGIN; LOCK TABLE fleet IN ROW SHARE MODE", LOCK_JOINS),
            Lane::Nodes => ("BEGIN; LOCK TABLE fleet IN ROW SHARE MODE", LOCK_NODES),
        };
        conn.begin(begin).await?;
        let holder = self.lease.get().map(|lease| lease.holder.to_string());
        let admit = query(format!(
            "SELECT runbooks, {CLOCK} AS now, (SELECT COUNT(*) FROM controllers WHERE id = $1
                AND NOT EXISTS (SELECT FROM _sqlx_migrations WHERE version > $2)) AS held
             FROM ({lock_rows}) locked"
        ));
        let mut admit = Statement::from(admit.bind(holder.clone()).bind(number(MIGRATIONS.len() as u64)));
        admit.bind(nodes.iter().map(NodeId::to_string).collect::<Vec<_>>());
        let row = required(admit.fetch(conn.postgres()?, Pace::Slow).await?.pop())?;
        if holder.is_some() && !(row.flag("held")? && self.holds_lease()) {
            self.give_up_lease();
            return Err(Error::LeaseLost);
        }
        self.note_time(row.time("now")?);
        if !self.clock.is_set() {
            self.read_others_clocks(conn, std::time::Duration::MAX).await?;
        }
        let runbooks = row.optional("runbooks", Row::text)?.unwrap_or_default().lines().map(str::to_owned).collect();
        let nodes = load(conn, nodes).await?;
        Ok(Locked { at: self.now(), runbooks, nodes })
    }

    /// Commits a batch, whose last writes are `last`. `exclusive` is the pool of [`Lane::Fleet`].
    pub(in crate::store) async fn commit(
        &self,
        (mut conn, exclusive): (Conn, &Pool),
        (lane, writer): (Lane, i64),
        mut last: Vec<Query>,
        topics: &BTreeSet<Topic>,
    ) -> Result<()> {
        let marker = self.lease.get().map(|lease| Marker::new(&lease.holder, writer));
        last.extend(marker.as_ref().map(Marker::write));
        conn.end_batch(last).await?;
        if lane == Lane::Fleet {
            self.notifications.send_on(&mut conn, topics).await?;
        }
        if let Err(error) = conn.commit().await {
            drop(conn);
            self.settle(error, marker, exclusive).await?;
        }
        if lane != Lane::Fleet {
            self.notifications.send_later(topics.iter().cloned());
        }
        Ok(())
    }

    /// If the response to a commit is lost, the commit may still have succeeded, or may succeed later, and no task
    /// would start the steps that it dispatched. So this checks the result until it knows, or until the lease is lost.
    async fn settle(&self, error: Error, marker: Option<Marker>, exclusive: &Pool) -> Result<()> {
        let Some(marker) = marker else { return Err(error) };
        tracing::warn!("{error}; checking whether the commit took effect");
        while self.holds_lease() {
            match self.has_committed(exclusive, &marker).await {
                Ok(true) => return Ok(()),
                Ok(false) => return Err(error),
                Err(_) => sleep(RETRY_PAUSE).await,
            }
        }
        self.give_up_lease();
        Err(Error::LeaseLost)
    }

    async fn has_committed(&self, exclusive: &Pool, marker: &Marker) -> Result<bool> {
        let mut conn = exclusive.acquire().await?;
        // Every batch has the fleet lock in some mode. So when this transaction has it alone, the batch has ended.
        self.begin(&mut conn, Lane::Fleet, &[]).await?;
        let is_there = marker.confirm(&mut conn).await?;
        conn.commit().await.map(|()| is_there)
    }
}

async fn load(conn: &mut Conn, nodes: &[NodeId]) -> Result<HashMap<NodeId, Arc<Row>>> {
    let Some(first) = nodes.first() else { return Ok(HashMap::new()) };
    let executions = nodes.iter().map(|node| node_runtime::select(node).values).collect();
    let rows = arrays::read_each(&node_runtime::select(first).sql, executions).fetch(conn.postgres()?, Pace::Quick);
    rows.await?.into_iter().map(|row| Ok((row.parsed("id")?, Arc::new(row)))).collect()
}
