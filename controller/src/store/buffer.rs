//! Lets the changes of one batch share their round trips to the database.
//!
//! A change that only reads what its batch has loaded, and [defers](Query::defer) its writes, sends no statement of
//! its own. Any other statement first sends the writes that it could depend on, so a change always reads what it has
//! written. A change gets a savepoint only when one of its own writes is sent.

use std::collections::HashMap;
use std::mem::take;
use std::sync::Arc;

use lastrites_model::NodeId;

use super::locks::Lock;
use super::postgres::Pace;
use super::row::Row;
use super::sql::{Conn, Query};
use crate::error::{Error, Result};

pub(super) struct Buffer {
    /// The current change's.
    lock: Lock,
    /// Whether a change may read what an earlier change of the batch has written.
    is_ordered: bool,
    /// The unsent writes of the changes that have been committed to the batch.
    earlier: Vec<Write>,
    /// The unsent writes of the current change.
    current: Vec<Write>,
    has_savepoint: bool,
    /// If set, the contents of the transaction are unknown, and the batch cannot be committed.
    error: Option<String>,
    cached: HashMap<Query, Option<Arc<Row>>>,
    nodes: HashMap<NodeId, Arc<Row>>,
}

/// A statement whose result nobody waits for.
pub(super) struct Write {
    pub(super) query: Query,
    /// The batch fails if the statement changes no row.
    pub(super) needs_row: bool,
}

impl Buffer {
    /// `nodes` are the rows that [`Query::fetch_node`] would return for the nodes that the batch has locked.
    pub(super) fn new(is_ordered: bool, nodes: HashMap<NodeId, Arc<Row>>) -> Box<Self> {
        let (earlier, current, has_savepoint, error, cached) = Default::default();
        Box::new(Self { lock: Lock::Shared, is_ordered, earlier, current, has_savepoint, error, cached, nodes })
    }

    fn check(&self) -> Result<()> {
        self.error.clone().map_or(Ok(()), |why| Err(Error::Store(why)))
    }

    fn forget_own_node(&mut self) {
        self.lock.node().and_then(|node| self.nodes.remove(node));
    }
}

impl Conn {
    fn buffer(&mut self) -> &mut Buffer {
        self.buffer.as_mut().expect("only a batch has changes")
    }

    /// `None` outside a change.
    pub(super) fn lock(&self) -> Option<&Lock> {
        self.buffer.as_ref().map(|buffer| &buffer.lock)
    }

    /// Call this after changing a node that the current change has not locked.
    pub(super) fn forget_node(&mut self, node: &NodeId) {
        self.buffer().nodes.remove(node);
    }

    pub(super) async fn begin_change(&mut self, lock: Lock) -> Result<()> {
        self.discard_change().await.map(|()| self.buffer().lock = lock)
    }

    pub(super) async fn keep_change(&mut self) -> Result<()> {
        self.end_savepoint("RELEASE change").await?;
        let buffer = self.buffer();
        buffer.earlier.append(&mut buffer.current);
        Ok(())
    }

    /// Sends all writes that were kept, together with `last`. Only `COMMIT` may follow.
    pub(super) async fn end_batch(&mut self, last: Vec<Query>) -> Result<()> {
        self.discard_change().await?;
        let mut writes = take(&mut self.buffer().earlier);
        writes.extend(last.into_iter().map(|query| Write { query, needs_row: false }));
        self.flush(writes).await.map(|()| self.buffer = None)
    }

    /// Does nothing if the last change was kept.
    async fn discard_change(&mut self) -> Result<()> {
        let buffer = self.buffer();
        buffer.current.clear();
        buffer.forget_own_node();
        if buffer.has_savepoint {
            buffer.cached.clear();
        }
        // This also fails if SQLite has rolled back the whole transaction, which it may do on a full disk.
        self.end_savepoint("ROLLBACK TO change; RELEASE change").await
    }

    async fn end_savepoint(&mut self, statements: &'static str) -> Result<()> {
        self.buffer().check()?;
        if take(&mut self.buffer().has_savepoint) {
            self.endanger()?;
            let ended = self.run(statements).await;
            self.settle(ended)?;
        }
        Ok(())
    }

    /// Call this before sending `query`, and [`Self::settle`] with its result.
    pub(super) async fn prepare_for(&mut self, query: &Query) -> Result<()> {
        let Some(buffer) = &mut self.buffer else { return Ok(()) };
        buffer.check()?;
        let earlier = if buffer.is_ordered { take(&mut buffer.earlier) } else { Vec::new() };
        let (current, is_write) = (take(&mut buffer.current), !query.sql.starts_with("SELECT"));
        if is_write {
            buffer.cached.clear();
            buffer.forget_own_node();
        }
        self.flush(earlier).await?;
        if (is_write || !current.is_empty()) && !self.buffer().has_savepoint {
            self.endanger()?;
            let opened = self.run("SAVEPOINT change").await;
            self.settle(opened)?;
            self.buffer().has_savepoint = true;
        }
        self.flush(current).await?;
        if self.buffer().has_savepoint { Ok(()) } else { self.endanger() }
    }

    async fn flush(&mut self, writes: Vec<Write>) -> Result<()> {
        if writes.is_empty() {
            return Ok(());
        }
        self.endanger()?;
        let sent = self.send_writes(writes).await;
        self.settle(sent)
    }

    /// Marks the batch as failed, unless [`Self::settle`] then gets a success. So it also fails if the future is dropped.
    fn endanger(&mut self) -> Result<()> {
        let buffer = self.buffer();
        buffer.check().map(|()| buffer.error = Some("a change that shared the commit was cancelled".to_owned()))
    }

    pub(super) fn settle<T>(&mut self, result: Result<T>) -> Result<T> {
        if let Some(buffer) = self.buffer.as_mut().filter(|buffer| buffer.error.is_some()) {
            buffer.error = result.as_ref().err().map(Error::cause);
        }
        result
    }
}

impl Query {
    /// Sends the statement later, in one round trip with others. If it fails, so does the whole batch.
    ///
    /// The SQL must have `/*rows*/` where a `FROM` could stand. Between two reads, a change may defer only one write
    /// to each row.
    pub(super) fn defer(self, conn: &mut Conn) -> Result<()> {
        Write { query: self, needs_row: false }.defer(conn)
    }

    /// Like [`Self::defer`], and the batch fails if the statement changes no row.
    pub(super) fn defer_needing_row(self, conn: &mut Conn) -> Result<()> {
        Write { query: self, needs_row: true }.defer(conn)
    }

    /// Reads one row of a table that is written only under [`Lock::Fleet`]. A batch reads it once.
    pub(super) async fn fetch_cached(self, conn: &mut Conn) -> Result<Option<Arc<Row>>> {
        let Some(buffer) = &conn.buffer else { return Ok(self.fetch_optional(conn).await?.map(Arc::new)) };
        if let Some(row) = buffer.cached.get(&self) {
            return Ok(row.clone());
        }
        conn.accepts(&self)?;
        conn.endanger()?;
        let rows = self.clone().send_for_rows(conn, Pace::Quick).await;
        let row = conn.settle(rows)?.pop().map(Arc::new);
        conn.buffer().cached.insert(self, row.clone());
        Ok(row)
    }

    /// Reads the row of [`super::node_runtime::select`]. A change that has locked the node reuses it until it writes.
    pub(super) async fn fetch_node(self, conn: &mut Conn, node: &NodeId) -> Result<Option<Arc<Row>>> {
        let is_locked = conn.lock().and_then(Lock::node) == Some(node);
        if is_locked && let Some(row) = conn.buffer().nodes.get(node) {
            return Ok(Some(row.clone()));
        }
        let row = self.fetch_optional(conn).await?.map(Arc::new);
        if is_locked {
            conn.buffer().nodes.extend(row.clone().map(|row| (node.clone(), row)));
        }
        Ok(row)
    }
}

impl Write {
    fn defer(self, conn: &mut Conn) -> Result<()> {
        conn.accepts(&self.query)?;
        let buffer = conn.buffer();
        buffer.forget_own_node();
        buffer.current.push(self);
        Ok(())
    }
}
