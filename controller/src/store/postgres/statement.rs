//! Sends one statement to PostgreSQL, and converts its parameters and rows.

use std::borrow::Cow;
use std::sync::Arc;

use sqlx::postgres::{PgArguments, PgRow};
use sqlx::{Arguments, AssertSqlSafe, Column, Encode, Executor, Postgres, Row as _, Type, TypeInfo};

use super::{Conn, Pace};
use crate::error::Result;
use crate::store::row::{Row, Value};
use crate::store::sql::Query;

#[derive(Clone, Default)]
pub(in crate::store) struct Statement {
    pub(super) sql: Cow<'static, str>,
    arguments: PgArguments,
}

impl From<Query> for Statement {
    fn from(Query { sql, values }: Query) -> Self {
        let mut statement = Self { sql, arguments: PgArguments::default() };
        for value in values {
            match value {
                Value::Number(number) => statement.bind(number),
                Value::Text(text) => statement.bind(text),
                Value::Bytes(bytes) => statement.bind(bytes),
            };
        }
        statement
    }
}

impl Statement {
    /// Returns the parameter's number.
    pub(super) fn bind(&mut self, value: impl for<'q> Encode<'q, Postgres> + Type<Postgres>) -> usize {
        self.arguments.add(value).expect("no value or batch is as large as 2 GiB");
        self.arguments.len()
    }

    pub(in crate::store) async fn execute(self, conn: &mut Conn, pace: Pace) -> Result<u64> {
        Ok(conn.exchange(pace, |it| it.execute(self.into_query())).await?.rows_affected())
    }

    pub(in crate::store) async fn fetch(self, conn: &mut Conn, pace: Pace) -> Result<Vec<Row>> {
        convert(&conn.exchange(pace, |it| it.fetch_all(self.into_query())).await?)
    }

    /// For a read outside a transaction, which is retried once if its connection is lost.
    pub(in crate::store) async fn fetch_or_retry(self, conn: &mut Conn, pace: Pace) -> Result<Vec<Row>> {
        let rows = self.clone().fetch(conn, pace).await;
        if conn.reopen_reader().await? { self.fetch(conn, pace).await } else { rows }
    }

    fn into_query(self) -> sqlx::query::Query<'static, Postgres, PgArguments> {
        sqlx::query_with(AssertSqlSafe(self.sql), self.arguments)
    }
}

fn convert(rows: &[PgRow]) -> Result<Vec<Row>> {
    let columns = rows.first().map(PgRow::columns).unwrap_or_default();
    let names: Arc<[String]> = columns.iter().map(|column| column.name().to_owned()).collect();
    let read = |row: &PgRow| {
        let values = columns.iter().map(|column| match column.type_info().name() {
            "INT8" => row.try_get_unchecked(column.ordinal()).map(Value::Number),
            "BYTEA" => row.try_get_unchecked(column.ordinal()).map(Value::Bytes),
            "TEXT" => row.try_get_unchecked(column.ordinal()).map(Value::Text),
            _ => row.try_get(column.ordinal()).map(Value::Text),
        });
        Ok(Row { names: names.clone(), values: values.collect::<Result<_, _>>()? })
    };
    rows.iter().map(read).collect()
}
