//! Copies all records from one database to another. Each may be SQLite or PostgreSQL.
//!
//! A backup is such a copy in SQLite, with an extra table for the files of the data directory.

use super::row::{Row, each};
use super::sql::query;
use super::{Conn, Store};
use crate::error::Result;

/// Small, because a row of output may contain megabytes.
const ROWS_PER_READ: usize = 64;

/// The tables of all formats. Each comes after the tables that it refers to.
const TABLES: [&str; 26] = [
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
    "commits",
    "namespaces",
    "notices",
    "scaling_groups",
    "last_rehearsals",
    "rolls",
    "alerts",
    "deliveries",
    "sessions",
    "submissions",
    "commit_markers",
];

/// Copies a consistent snapshot, even while `from` changes. Both databases must have the same format.
pub(crate) async fn records(from: &Store, to: &mut Conn) -> Result<()> {
    let snapshot = &mut from.read().await?;
    let present = to.tables().await?;
    let tables: Vec<_> = TABLES.into_iter().filter(|table| present.iter().any(|name| name == table)).collect();
    match from.coordinator() {
        Some(_) => from_postgres(snapshot, to, &tables).await?,
        None => from_sqlite(snapshot, to, &tables).await?,
    }
    snapshot.commit().await
}

async fn from_postgres(from: &mut Conn, to: &mut Conn, tables: &[&str]) -> Result<()> {
    from.begin("BEGIN ISOLATION LEVEL REPEATABLE READ").await?;
    for table in tables {
        query(format!("DECLARE of_{table} CURSOR FOR SELECT * FROM {table}")).execute(from).await?;
        while let rows @ [_, ..] = &query(format!("FETCH {ROWS_PER_READ} FROM of_{table}")).scan(from).await?[..] {
            insert(to, table, rows).await?;
        }
    }
    Ok(())
}

async fn from_sqlite(from: &mut Conn, to: &mut Conn, tables: &[&str]) -> Result<()> {
    from.begin("BEGIN").await?;
    for table in tables {
        let sql = format!("SELECT rowid, * FROM {table} WHERE rowid > $1 ORDER BY rowid LIMIT {ROWS_PER_READ}");
        let mut after = i64::MIN;
        while let rows @ [.., last] = &query(sql.clone()).bind(after).fetch_all(from).await?[..] {
            insert(to, table, rows).await?;
            after = last.number("rowid")?;
        }
    }
    Ok(())
}

async fn insert(conn: &mut Conn, table: &str, rows: &[Row]) -> Result<()> {
    // SQLite calls never yield. Without this, the command would not react to a signal until the copy ends.
    tokio::task::yield_now().await;
    for row in rows {
        // Omit null values: SQLite reports no type for them, and PostgreSQL needs a type for each parameter.
        let columns = row.names.iter().zip(&row.values).filter(|(name, value)| *name != "rowid" && !value.is_null());
        let (names, values): (Vec<_>, Vec<_>) = columns.unzip();
        let parameters: Vec<_> = (1..=names.len()).map(|number| format!("${number}")).collect();
        let quoted: Vec<_> = names.iter().map(|name| format!("\"{}\"", name.replace('"', "\"\""))).collect();
        let insert = query(format!("INSERT INTO {table} ({}) VALUES ({})", quoted.join(", "), parameters.join(", ")));
        values.into_iter().fold(insert, |insert, value| insert.bind(value.clone())).execute(conn).await?;
    }
    Ok(())
}

pub(crate) async fn put_files(conn: &mut Conn, files: Vec<(String, String)>) -> Result<()> {
    query("CREATE TABLE files (name TEXT PRIMARY KEY, content TEXT NOT NULL)").execute(conn).await?;
    for (name, content) in files {
        query("INSERT INTO files (name, content) VALUES ($1, $2)").bind(name).bind(content).execute(conn).await?;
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
