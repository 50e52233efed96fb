//! Opens the SQLite database and brings its tables up to date.

use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use sqlx::any::AnyPoolOptions;
use sqlx::migrate::{MigrateError, Migration, MigrationType, Migrator};
use sqlx::{AnyPool, Executor, SqlSafeStr};

use super::Store;
use super::secrets::SealingKey;
use crate::StartError;
use crate::metrics::Metrics;

/// The number of the last one is the database's format version. A released one never changes.
const MIGRATIONS: &[(&str, &str)] = &[("initial", include_str!("../../migrations/0001_initial.sql"))];

/// `synchronous = FULL` syncs each commit: an order must not outlive the record of it.
const WRITER: &str = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL";
const READER: &str = "PRAGMA query_only = ON";
const READERS: u32 = 4;

impl Store {
    pub(crate) async fn open(
        path: &Path,
        metrics: Arc<Metrics>,
        sealing_key: Option<SealingKey>,
    ) -> Result<Self, StartError> {
        sqlx::any::install_default_drivers();
        let url = url(path);
        let writer = pool(&url, 1, WRITER).await.map_err(StartError::cannot("open", path))?;
        let migrations = MIGRATIONS.iter().zip(1..).map(|((name, sql), version)| {
            Migration::new(version, (*name).into(), MigrationType::Simple, sql.into_sql_str(), false)
        });
        if let Err(error) = Migrator::with_migrations(migrations.collect()).run(&writer).await {
            writer.close().await;
            return Err(match error {
                MigrateError::VersionMissing(version) => StartError::cannot("use", path)(format!(
                    "it has format {version}, from a newer release; this one reads up to {}: upgrade lastrites",
                    MIGRATIONS.len()
                )),
                other => StartError::cannot("migrate", path)(other),
            });
        }
        let readers = pool(&url, READERS, READER).await.map_err(StartError::cannot("open", path))?;
        Ok(Self { writer, readers, wakeups: Arc::default(), metrics, sealing_key })
    }
}

async fn pool(url: &str, size: u32, setup: &'static str) -> Result<AnyPool, sqlx::Error> {
    AnyPoolOptions::new()
        .max_connections(size)
        .test_before_acquire(false)
        .idle_timeout(None)
        .max_lifetime(None)
        .after_connect(move |conn, _| Box::pin(async move { conn.execute(setup).await.map(drop) }))
        .connect(url)
        .await
}

fn url(path: &Path) -> String {
    path.as_os_str().as_bytes().iter().fold("sqlite://".to_owned(), |mut url, byte| {
        match byte {
            b'/' | b'.' | b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' => url.push(char::from(*byte)),
            _ => drop(write!(url, "%{byte:02X}")),
        }
        url
    })
}
