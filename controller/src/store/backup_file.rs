//! The temporary SQLite database in which a backup is built. Its file is unlinked, so nothing is left behind
//! however the process ends.

use std::fs::File;
use std::path::Path;

use super::open::migrations;
use super::sql::{Pool, query};
use super::{Conn, sqlite};
use crate::error::{Result, StartError};

/// sqlx normally creates this table. sqlx can open a database only by its path, so here the table is created by
/// hand.
const MIGRATIONS_TABLE: &str = "CREATE TABLE _sqlx_migrations (version BIGINT PRIMARY KEY, description TEXT NOT NULL,
    installed_on TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP, success BOOLEAN NOT NULL, checksum BLOB NOT NULL,
    execution_time BIGINT NOT NULL)";

pub(crate) struct BackupFile {
    pub(crate) conn: Conn,
    file: File,
}

impl BackupFile {
    /// Creates the empty tables of `format`, and begins a transaction.
    pub(crate) async fn new(directory: &Path, format: usize) -> Result<Self, StartError> {
        let named = tempfile::Builder::new().prefix(".lastrites-").tempfile_in(directory);
        let named = named.map_err(StartError::cannot("write in", directory))?;
        // SQLite can open only a path. The path is unlinked before anything is written.
        let conn = Pool::Sqlite(sqlite::Pool::new(named.path().to_owned(), 1, "")).acquire().await?;
        let mut backup = Self { file: named.into_file(), conn };
        backup.conn.run_script("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF").await?;
        backup.conn.begin("BEGIN").await?;
        backup.conn.run_script(MIGRATIONS_TABLE).await?;
        for migration in migrations().into_iter().take(format) {
            backup.conn.run_script(migration.sql.as_str()).await?;
            let sql = "INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time)
                VALUES ($1, $2, TRUE, $3, 0)";
            let record = query(sql).bind(migration.version).bind(&*migration.description).bind(&*migration.checksum);
            record.execute(&mut backup.conn).await?;
        }
        Ok(backup)
    }

    /// Commits, and returns the file, positioned at its start.
    pub(crate) async fn finish(mut self) -> Result<File> {
        self.conn.commit().await.map(|()| self.file)
    }
}
