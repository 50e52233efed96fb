//! Runs SQL statements on SQLite or PostgreSQL, behind one interface.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use sqlx::{AssertSqlSafe, Executor};

use super::buffer::{Buffer, Write};
use super::postgres::{self, Lookups, Pace, Statement, arrays};
use super::row::{Row, Value, each, required};
use super::sqlite;
use crate::error::{Error, Result};

pub(super) enum Pool {
    Sqlite(Arc<sqlite::Pool>),
    Postgres(Arc<postgres::Pool>),
}

/// A connection, which returns to its pool when dropped. During a transaction it is closed instead, which rolls
/// the transaction back.
pub(crate) struct Conn {
    kind: Kind,
    is_in_transaction: bool,
    /// Set while the connection has a batch of changes.
    pub(super) buffer: Option<Box<Buffer>>,
}

enum Kind {
    Sqlite(sqlite::Conn),
    Postgres(postgres::Conn),
    Lookups(Arc<Lookups>),
}

#[must_use]
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Query {
    pub(super) sql: Cow<'static, str>,
    pub(super) values: Vec<Value>,
}

/// Parameters are `$1`, `$2` and so on. Never put outside input into `sql`.
pub(super) fn query(sql: impl Into<Cow<'static, str>>) -> Query {
    Query { sql: sql.into(), values: Vec::new() }
}

impl Pool {
    pub(super) async fn acquire(&self) -> Result<Conn> {
        let kind = match self {
            Self::Sqlite(pool) => Kind::Sqlite(pool.acquire().await?),
            Self::Postgres(pool) => Kind::Postgres(pool.acquire().await?),
        };
        Ok(Conn { kind, is_in_transaction: false, buffer: None })
    }

    /// How long to wait for a database that does not respond, or that another process has locked.
    pub(super) fn timeout(&self) -> Duration {
        match self {
            Self::Sqlite(_) => sqlite::BUSY_TIMEOUT,
            Self::Postgres(pool) => pool.timeout(),
        }
    }

    /// Waits until the connections that are in use are returned.
    pub(super) async fn close(&self) {
        match self {
            Self::Sqlite(pool) => pool.close().await,
            Self::Postgres(pool) => pool.close().await,
        }
    }
}

impl Conn {
    pub(super) fn for_lookups(lookups: Arc<Lookups>) -> Self {
        Self { kind: Kind::Lookups(lookups), is_in_transaction: false, buffer: None }
    }

    pub(super) fn is_sqlite(&self) -> bool {
        matches!(self.kind, Kind::Sqlite(_))
    }

    /// PostgreSQL would reject a NUL in text, and with it the statements of others that share the round trip.
    pub(super) fn accepts(&self, query: &Query) -> Result<()> {
        let has_nul = |value: &Value| matches!(value, Value::Text(Some(text)) if text.contains('\0'));
        match !self.is_sqlite() && query.values.iter().any(has_nul) {
            true => Err(Error::Store("PostgreSQL cannot store a NUL character".to_owned())),
            false => Ok(()),
        }
    }

    pub(super) async fn send_writes(&mut self, writes: Vec<Write>) -> Result<()> {
        match &mut self.kind {
            Kind::Sqlite(conn) => writes.into_iter().try_for_each(|Write { query, needs_row }| {
                if conn.execute(&query.sql, &query.values)? == 0 && needs_row { Err(Error::Raced) } else { Ok(()) }
            }),
            Kind::Postgres(conn) => arrays::write_all(conn, writes).await,
            Kind::Lookups(_) => Err(only_for_lookups()),
        }
    }

    /// For statements that only PostgreSQL has.
    pub(super) fn postgres(&mut self) -> Result<&mut postgres::Conn> {
        let Kind::Postgres(conn) = &mut self.kind else { return Err(Error::Store("it is not PostgreSQL".to_owned())) };
        Ok(conn)
    }

    /// Runs statements that have no parameters and return no rows.
    pub(super) async fn run(&mut self, statements: &'static str) -> Result<()> {
        match &mut self.kind {
            Kind::Sqlite(conn) => statements.split(';').try_for_each(|sql| conn.execute(sql, &[]).map(drop)),
            Kind::Postgres(conn) => conn.exchange(Pace::Quick, |it| it.execute(statements)).await.map(drop),
            Kind::Lookups(_) => Err(only_for_lookups()),
        }
    }

    /// Like [`Self::run`], for statements that run only once and may have a semicolon in a comment.
    pub(super) async fn run_script(&mut self, script: &str) -> Result<()> {
        match &mut self.kind {
            Kind::Sqlite(conn) => conn.run_script(script),
            Kind::Postgres(conn) => {
                conn.exchange(Pace::Slow, |it| it.execute(AssertSqlSafe(script.to_owned()))).await.map(drop)
            }
            Kind::Lookups(_) => Err(only_for_lookups()),
        }
    }

    pub(super) async fn tables(&mut self) -> Result<Vec<String>> {
        let sql = match self.kind {
            Kind::Sqlite(_) => "SELECT name FROM sqlite_schema WHERE type = 'table'",
            Kind::Postgres(_) | Kind::Lookups(_) => {
                "SELECT tablename::TEXT AS name FROM pg_tables WHERE schemaname = current_schema()"
            }
        };
        each(query(sql).fetch_all(self).await?, |row| row.text("name"))
    }

    /// The collation that sorts text by its bytes, so that a list has the same order in every database and
    /// locale.
    pub(super) fn bytewise(&self) -> &'static str {
        match self.kind {
            Kind::Sqlite(_) => "COLLATE BINARY",
            Kind::Postgres(_) | Kind::Lookups(_) => r#"COLLATE "C""#,
        }
    }

    pub(super) async fn begin(&mut self, statement: &'static str) -> Result<()> {
        self.is_in_transaction = true;
        self.run_slowly(statement).await
    }

    pub(super) async fn commit(&mut self) -> Result<()> {
        self.run_slowly("COMMIT").await.map(|()| self.is_in_transaction = false)
    }

    /// For a statement that may wait for the disk or for another process.
    async fn run_slowly(&mut self, statement: &'static str) -> Result<()> {
        match &mut self.kind {
            Kind::Sqlite(conn) => sqlite::blocking(|| conn.execute(statement, &[]).map(drop)),
            Kind::Postgres(conn) => conn.exchange(Pace::Slow, |it| it.execute(statement)).await.map(drop),
            Kind::Lookups(_) => Err(only_for_lookups()),
        }
    }
}

impl Drop for Conn {
    fn drop(&mut self) {
        match &mut self.kind {
            _ if !self.is_in_transaction => {}
            Kind::Sqlite(conn) => conn.close(),
            Kind::Postgres(conn) => conn.close(),
            Kind::Lookups(_) => {}
        }
    }
}

impl Query {
    pub(super) fn bind(mut self, value: impl Into<Value>) -> Self {
        self.values.push(value.into());
        self
    }

    /// Returns the number of changed rows.
    pub(super) async fn execute(self, conn: &mut Conn) -> Result<u64> {
        self.execute_at(conn, Pace::Quick).await
    }

    /// For a statement that changes many rows, or large rows.
    pub(super) async fn execute_slowly(self, conn: &mut Conn) -> Result<u64> {
        self.execute_at(conn, Pace::Slow).await
    }

    /// For a statement that reads a few rows by an index.
    pub(super) async fn fetch_all(self, conn: &mut Conn) -> Result<Vec<Row>> {
        self.fetch_at(conn, Pace::Quick).await
    }

    /// For a query whose duration grows with the fleet or its output.
    pub(super) async fn scan(self, conn: &mut Conn) -> Result<Vec<Row>> {
        self.fetch_at(conn, Pace::Slow).await
    }

    pub(super) async fn fetch_optional(self, conn: &mut Conn) -> Result<Option<Row>> {
        Ok(self.fetch_all(conn).await?.into_iter().next())
    }

    pub(super) async fn fetch_one(self, conn: &mut Conn) -> Result<Row> {
        required(self.fetch_optional(conn).await?)
    }

    async fn execute_at(self, conn: &mut Conn, pace: Pace) -> Result<u64> {
        conn.accepts(&self)?;
        conn.prepare_for(&self).await?;
        let changed = match (&mut conn.kind, pace) {
            (Kind::Sqlite(it), Pace::Quick) => it.execute(&self.sql, &self.values),
            (Kind::Sqlite(it), Pace::Slow) => sqlite::blocking(|| it.execute(&self.sql, &self.values)),
            (Kind::Postgres(it), _) => Statement::from(self).execute(it, pace).await,
            (Kind::Lookups(_), _) => Err(only_for_lookups()),
        };
        conn.settle(changed)
    }

    async fn fetch_at(self, conn: &mut Conn, pace: Pace) -> Result<Vec<Row>> {
        conn.accepts(&self)?;
        conn.prepare_for(&self).await?;
        let rows = self.send_for_rows(conn, pace).await;
        conn.settle(rows)
    }

    pub(super) async fn send_for_rows(self, conn: &mut Conn, pace: Pace) -> Result<Vec<Row>> {
        match (&mut conn.kind, pace) {
            (Kind::Sqlite(it), Pace::Quick) => it.fetch(&self.sql, &self.values),
            (Kind::Sqlite(it), Pace::Slow) => sqlite::blocking(|| it.fetch(&self.sql, &self.values)),
            (Kind::Postgres(it), _) if conn.is_in_transaction => Statement::from(self).fetch(it, pace).await,
            (Kind::Postgres(it), _) => Statement::from(self).fetch_or_retry(it, pace).await,
            (Kind::Lookups(lookups), _) => lookups.fetch(self).await,
        }
    }
}

fn only_for_lookups() -> Error {
    Error::Store("a connection for lookups was used for something else".to_owned())
}
