//! Copies all records from one database to another, of either kind. A backup is such a copy in
//! SQLite, with one more table for the files of the data folder.

use futures_util::TryStreamExt;
use sqlx::any::AnyRow;
use sqlx::{AssertSqlSafe, Column, Row, ValueRef, query};

use super::columns::{Columns, each};
use super::{Conn, Store, Tx};
use crate::error::Result;

/// Each comes after those that it refers to.
const TABLES: [&str; 15] = [
    "fleet",
    "controllers",
    "api_keys",
    "audit",
    "secrets",
    "runbooks",
    "runbook_versions",
    "step_bodies",
    "tokens",
    "nodes",
    "node_labels",
    "ledgers",
    "runs",
    "output",
    "step_notes",
];

/// As they were at one moment, whatever changes meanwhile.
pub(crate) async fn records(from: &Store, to: &mut Tx<'_>) -> Result<()> {
    let begin = if from.shared().is_some() { "BEGIN ISOLATION LEVEL REPEATABLE READ" } else { "BEGIN" };
    let mut snapshot = from.readers.begin_with(begin).await?;
    for table in TABLES {
        let mut rows = query(AssertSqlSafe(format!("SELECT * FROM {table}"))).fetch(&mut *snapshot);
        while let Some(row) = rows.try_next().await? {
            insert(to, table, &row).await?;
        }
    }
    Ok(snapshot.rollback().await?)
}

async fn insert(conn: &mut Conn, table: &str, row: &AnyRow) -> Result<()> {
    // A null is left out, since it has no type to be bound with.
    let names = row.columns().iter().map(Column::name);
    let names: Vec<_> = names.filter(|name| row.try_get_raw(*name).is_ok_and(|value| !value.is_null())).collect();
    let slots: Vec<_> = (1..=names.len()).map(|slot| format!("${slot}")).collect();
    let quoted: Vec<_> = names.iter().map(|name| format!("\"{}\"", name.replace('"', "\"\""))).collect();
    let mut insert =
        query(AssertSqlSafe(format!("INSERT INTO {table} ({}) VALUES ({})", quoted.join(", "), slots.join(", "))));
    for name in names {
        insert = match (row.try_get::<i64, _>(name), row.try_get::<String, _>(name)) {
            (Ok(number), _) => insert.bind(number),
            (_, Ok(text)) => insert.bind(text),
            _ => insert.bind(Columns(row).bytes(name)?),
        };
    }
    insert.execute(conn).await?;
    Ok(())
}

pub(crate) async fn put_files(tx: &mut Tx<'_>, files: Vec<(String, String)>) -> Result<()> {
    query("CREATE TABLE files (name TEXT PRIMARY KEY, content TEXT NOT NULL)").execute(&mut **tx).await?;
    for (name, content) in files {
        query("INSERT INTO files (name, content) VALUES ($1, $2)").bind(name).bind(content).execute(&mut **tx).await?;
    }
    Ok(())
}

pub(crate) async fn files(conn: &mut Conn) -> Result<Vec<(String, String)>> {
    each(query("SELECT * FROM files").fetch_all(conn).await?, |row| Ok((row.text("name")?, row.text("content")?)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::open::MIGRATIONS;

    #[test]
    fn no_table_is_left_out_of_a_backup() {
        let lines = MIGRATIONS.iter().flat_map(|(_, sql)| sql.lines());
        let made: Vec<_> = lines.filter_map(|line| line.strip_prefix("CREATE TABLE ")?.split(' ').next()).collect();
        assert_eq!(made, TABLES);
    }
}
