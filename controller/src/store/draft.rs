//! The SQLite database in which a backup is made. It has no name, so however the process ends, nothing is left.

use std::fs::File;
use std::path::Path;

use super::open::migrations;
use super::sql::{Pool, query};
use super::{Conn, sqlite};
use crate::StartError;
use crate::error::Result;

/// sqlx keeps this table. It can reach a database only by its name, so here it is written by hand.
const MIGRATIONS_TABLE: &str = "CREATE TABLE _sqlx_migrations (version BIGINT PRIMARY KEY, description TEXT NOT NULL,
    installed_on TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP, success BOOLEAN NOT NULL, checksum BLOB NOT NULL,
    execution_time BIGINT NOT NULL)";

pub(crate) struct Draft {
    pub(crate) conn: Conn,
    file: File,
}

impl Draft {
    /// With the empty tables of that format, and a transaction begun.
    pub(crate) async fn new(folder: &Path, format: usize) -> Result<Self, StartError> {
        let named = tempfile::Builder::new().prefix(".lastrites-").tempfile_in(folder);
        let named = named.map_err(StartError::cannot("write in", folder))?;
        // SQLite opens only what has a name. It loses that before it has a byte.
        let conn = Pool::Sqlite(sqlite::Pool::new(named.path().to_owned(), 1, "")).acquire().await?;
        let mut draft = Self { file: named.into_file(), conn };
        draft.conn.run_script("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF").await?;
        draft.conn.begin("BEGIN").await?;
        draft.conn.run_script(MIGRATIONS_TABLE).await?;
        for migration in migrations().into_iter().take(format) {
            draft.conn.run_script(migration.sql.as_str()).await?;
            let sql = "INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time)
                VALUES ($1, $2, TRUE, $3, 0)";
            let record = query(sql).bind(migration.version).bind(&*migration.description).bind(&*migration.checksum);
            record.execute(&mut draft.conn).await?;
        }
        Ok(draft)
    }

    /// To be read from its start.
    pub(crate) async fn finish(mut self) -> Result<File> {
        self.conn.commit().await.map(|()| self.file)
    }
}
