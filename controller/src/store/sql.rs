//! Runs one statement on either database.

use std::borrow::Cow;
use std::sync::Arc;

use sqlx::pool::PoolConnection;
use sqlx::postgres::{PgArguments, PgRow};
use sqlx::{AssertSqlSafe, Column, PgPool, Postgres, Row as _, TypeInfo};

use super::row::{Row, Value};
use super::sqlite;
use crate::error::{Error, Result};

pub(super) enum Pool {
    Sqlite(Arc<sqlite::Pool>),
    Postgres(PgPool),
}

/// Goes back to its pool when it is dropped. In mid-transaction it is closed instead, which undoes that.
pub(crate) struct Conn {
    kind: Kind,
    is_in_transaction: bool,
}

enum Kind {
    Sqlite(sqlite::Conn),
    Postgres(PoolConnection<Postgres>),
}

#[must_use]
pub(super) struct Query {
    sql: Cow<'static, str>,
    values: Vec<Value>,
}

/// Parameters are `$1` and on. Nothing that came from outside may be part of `sql`.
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

    /// Waits for the connections that are in use.
    pub(super) async fn close(&self) {
        match self {
            Self::Sqlite(pool) => pool.close().await,
            Self::Postgres(pool) => pool.close().await,
        }
    }
}

impl Conn {
    /// Statements that take no parameters and give no rows.
    pub(super) async fn run(&mut self, statements: &'static str) -> Result<()> {
        match &mut self.kind {
            Kind::Sqlite(conn) => statements.split(';').try_for_each(|sql| conn.execute(sql, &[]).map(drop)),
            Kind::Postgres(conn) => Ok(sqlx::raw_sql(statements).execute(&mut **conn).await.map(drop)?),
        }
    }

    pub(super) async fn begin(&mut self, statement: &'static str) -> Result<()> {
        self.is_in_transaction = true;
        self.run_slowly(statement).await
    }

    pub(super) async fn commit(&mut self) -> Result<()> {
        self.run_slowly("COMMIT").await.map(|()| self.is_in_transaction = false)
    }

    /// For what may wait for the disk or for another process.
    async fn run_slowly(&mut self, statement: &'static str) -> Result<()> {
        match &mut self.kind {
            Kind::Sqlite(conn) => sqlite::slowly(|| conn.execute(statement, &[]).map(drop)),
            Kind::Postgres(_) => self.run(statement).await,
        }
    }
}

impl Drop for Conn {
    fn drop(&mut self) {
        match &mut self.kind {
            _ if !self.is_in_transaction => {}
            Kind::Sqlite(conn) => conn.close(),
            Kind::Postgres(conn) => conn.close_on_drop(),
        }
    }
}

impl Query {
    pub(super) fn bind(mut self, value: impl Into<Value>) -> Self {
        self.values.push(value.into());
        self
    }

    /// Returns how many rows it changed.
    pub(super) async fn execute(self, conn: &mut Conn) -> Result<u64> {
        match &mut conn.kind {
            Kind::Sqlite(conn) => conn.execute(&self.sql, &self.values),
            Kind::Postgres(conn) => Ok(self.for_postgres().execute(&mut **conn).await?.rows_affected()),
        }
    }

    /// For a statement that reads a few rows by an index.
    pub(super) async fn fetch_all(self, conn: &mut Conn) -> Result<Vec<Row>> {
        match &mut conn.kind {
            Kind::Sqlite(conn) => conn.fetch(&self.sql, &self.values),
            Kind::Postgres(conn) => from_postgres(&self.for_postgres().fetch_all(&mut **conn).await?),
        }
    }

    /// For one whose time grows with the fleet, or with its output.
    pub(super) async fn scan(self, conn: &mut Conn) -> Result<Vec<Row>> {
        match &mut conn.kind {
            Kind::Sqlite(conn) => sqlite::slowly(|| conn.fetch(&self.sql, &self.values)),
            Kind::Postgres(_) => self.fetch_all(conn).await,
        }
    }

    pub(super) async fn fetch_optional(self, conn: &mut Conn) -> Result<Option<Row>> {
        Ok(self.fetch_all(conn).await?.into_iter().next())
    }

    pub(super) async fn fetch_one(self, conn: &mut Conn) -> Result<Row> {
        self.fetch_optional(conn).await?.ok_or_else(|| Error::Corrupt("a row is missing".to_owned()))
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
