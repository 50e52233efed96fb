//! Runs SQL statements on SQLite or PostgreSQL, behind one interface.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use sqlx::postgres::{PgArguments, PgRow};
use sqlx::{AssertSqlSafe, Column, Executor, Postgres, Row as _, TypeInfo};

use super::postgres::{self, Pace};
use super::row::{Row, Value, each};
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
}

enum Kind {
    Sqlite(sqlite::Conn),
    Postgres(postgres::Conn),
}

#[must_use]
#[derive(Clone)]
pub(super) struct Query {
    sql: Cow<'static, str>,
    values: Vec<Value>,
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
        Ok(Conn { kind, is_in_transaction: false })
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
    /// Runs statements that have no parameters and return no rows.
    pub(super) async fn run(&mut self, statements: &'static str) -> Result<()> {
        match &mut self.kind {
            Kind::Sqlite(conn) => statements.split(';').try_for_each(|sql| conn.execute(sql, &[]).map(drop)),
            Kind::Postgres(conn) => conn.exchange(Pace::Quick, |it| it.execute(statements)).await.map(drop),
        }
    }

    /// Like [`Self::run`], for statements that run only once and may have a semicolon in a comment.
    pub(super) async fn run_script(&mut self, script: &str) -> Result<()> {
        match &mut self.kind {
            Kind::Sqlite(conn) => conn.run_script(script),
            Kind::Postgres(conn) => {
                conn.exchange(Pace::Slow, |it| it.execute(AssertSqlSafe(script.to_owned()))).await.map(drop)
            }
        }
    }

    pub(super) async fn tables(&mut self) -> Result<Vec<String>> {
        let sql = match self.kind {
            Kind::Sqlite(_) => "SELECT name FROM sqlite_schema WHERE type = 'table'",
            Kind::Postgres(_) => "SELECT tablename::TEXT AS name FROM pg_tables WHERE schemaname = current_schema()",
        };
        each(query(sql).fetch_all(self).await?, |row| row.text("name"))
    }

    /// The collation that sorts text by its bytes, so that a list has the same order in every database and
    /// locale.
    pub(super) fn bytewise(&self) -> &'static str {
        match self.kind {
            Kind::Sqlite(_) => "COLLATE BINARY",
            Kind::Postgres(_) => r#"COLLATE "C""#,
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
        }
    }
}

impl Drop for Conn {
    fn drop(&mut self) {
        match &mut self.kind {
            _ if !self.is_in_transaction => {}
            Kind::Sqlite(conn) => conn.close(),
            Kind::Postgres(conn) => conn.close(),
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
        match &mut conn.kind {
            Kind::Sqlite(conn) => conn.execute(&self.sql, &self.values),
            Kind::Postgres(conn) => self.execute_on(conn, Pace::Quick).await,
        }
    }

    /// For a statement that changes many rows, or large rows.
    pub(super) async fn execute_slowly(self, conn: &mut Conn) -> Result<u64> {
        match &mut conn.kind {
            Kind::Sqlite(conn) => sqlite::blocking(|| conn.execute(&self.sql, &self.values)),
            Kind::Postgres(conn) => self.execute_on(conn, Pace::Slow).await,
        }
    }

    /// For a statement that reads a few rows by an index.
    pub(super) async fn fetch_all(self, conn: &mut Conn) -> Result<Vec<Row>> {
        match &mut conn.kind {
            Kind::Sqlite(conn) => conn.fetch(&self.sql, &self.values),
            Kind::Postgres(it) => self.fetch_on(it, Pace::Quick, conn.is_in_transaction).await,
        }
    }

    /// For a query whose duration grows with the fleet or its output.
    pub(super) async fn scan(self, conn: &mut Conn) -> Result<Vec<Row>> {
        match &mut conn.kind {
            Kind::Sqlite(conn) => sqlite::blocking(|| conn.fetch(&self.sql, &self.values)),
            Kind::Postgres(it) => self.fetch_on(it, Pace::Slow, conn.is_in_transaction).await,
        }
    }

    pub(super) async fn fetch_optional(self, conn: &mut Conn) -> Result<Option<Row>> {
        Ok(self.fetch_all(conn).await?.into_iter().next())
    }

    pub(super) async fn fetch_one(self, conn: &mut Conn) -> Result<Row> {
        self.fetch_optional(conn).await?.ok_or_else(|| Error::Corrupt("a row is missing".to_owned()))
    }

    async fn execute_on(self, conn: &mut postgres::Conn, pace: Pace) -> Result<u64> {
        Ok(conn.exchange(pace, |it| it.execute(self.for_postgres())).await?.rows_affected())
    }

    /// A read outside a transaction is retried once if its connection is lost.
    async fn fetch_on(self, conn: &mut postgres::Conn, pace: Pace, is_in_transaction: bool) -> Result<Vec<Row>> {
        if !is_in_transaction {
            let result = conn.exchange(pace, |it| it.fetch_all(self.clone().for_postgres())).await;
            if !conn.reopen_reader().await? {
                return from_postgres(&result?);
            }
        }
        from_postgres(&conn.exchange(pace, |it| it.fetch_all(self.for_postgres())).await?)
    }

    fn for_postgres(self) -> sqlx::query::Query<'static, Postgres, PgArguments> {
        self.values.into_iter().fold(sqlx::query(AssertSqlSafe(self.sql)), |query, value| match value {
            Value::Number(number) => query.bind(number),
            Value::Text(text) => query.bind(text),
            Value::Bytes(bytes) => query.bind(bytes),
        })
    }
}

fn from_postgres(rows: &[PgRow]) -> Result<Vec<Row>> {
    let columns = rows.first().map(PgRow::columns).unwrap_or_default();
    let names: Arc<[String]> = columns.iter().map(|column| column.name().to_owned()).collect();
    let read = |row: &PgRow| {
        let values = columns.iter().map(|column| match column.type_info().name() {
            "INT8" => row.try_get(column.ordinal()).map(Value::Number),
            "BYTEA" => row.try_get(column.ordinal()).map(Value::Bytes),
            _ => row.try_get(column.ordinal()).map(Value::Text),
        });
        Ok(Row { names: names.clone(), values: values.collect::<Result<_, _>>()? })
    };
    rows.iter().map(read).collect()
}
