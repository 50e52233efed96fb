//! Opens the database and brings its tables up to date.

use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use lastrites_model::Secret;
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use sqlx::migrate::{MigrateError, Migration, MigrationType, Migrator};
use sqlx::postgres::PgPoolOptions;
use sqlx::{AnyConnection, Connection, Executor, SqlSafeStr};

use super::room::Room;
use super::secrets::SealingKey;
use super::sql::Pool;
use super::writer::Writer;
use super::{Shared, Store, sqlite};
use crate::StartError;
use crate::metrics::Metrics;

/// The number of the last one is the database's format version. A released one never changes.
pub(super) const MIGRATIONS: &[(&str, &str)] = &[
    ("initial", include_str!("../../migrations/0001_initial.sql")),
    ("evidence", include_str!("../../migrations/0002_evidence.sql")),
];

/// Both sync each commit: an order must not outlive the record of it.
const SQLITE_WRITER: &str = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
    PRAGMA temp_store = MEMORY; PRAGMA cache_size = -8000";
/// A controller that is paused in mid-change must not keep the lock from the others.
const POSTGRES_WRITER: &str = "SET synchronous_commit = on; SET idle_in_transaction_session_timeout = '10s';
    SET default_transaction_isolation = 'read committed'";
const READERS: u32 = 4;
const CONNECT_TIME: Duration = Duration::from_secs(30);

pub(crate) enum Database {
    Sqlite(PathBuf),
    Postgres(Secret<String>),
}

impl Database {
    pub(crate) fn postgres(url: &Secret<String>) -> Result<Self, StartError> {
        if ["postgres://", "postgresql://"].iter().any(|scheme| url.expose().starts_with(scheme)) {
            return Ok(Self::Postgres(url.clone()));
        }
        Err(StartError("the database URL must begin with postgres://. For SQLite, give none".to_owned()))
    }

    fn cannot<E: fmt::Display>(&self, verb: &str) -> impl FnOnce(E) -> StartError {
        move |error| StartError(format!("cannot {verb} {self}: {error}"))
    }
}

/// Never the URL, which may hold a password.
impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sqlite(path) => path.display().fmt(f),
            Self::Postgres(_) => f.write_str("the PostgreSQL database"),
        }
    }
}

/// What a controller brings to its store.
pub(crate) struct Serving<'a> {
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) sealing_key: SealingKey,
    pub(crate) data_dir: &'a Path,
}

impl Store {
    pub(crate) async fn open(database: &Database, serving: Option<Serving<'_>>) -> Result<Self, StartError> {
        sqlx::any::install_default_drivers();
        let (url, for_writer, for_readers) = match database {
            Database::Sqlite(path) => (url(path), SQLITE_WRITER, "PRAGMA query_only = ON"),
            Database::Postgres(url) => {
                (url.expose().clone(), POSTGRES_WRITER, "SET default_transaction_read_only = on")
            }
        };
        // Not through a pool, which would try again for long, and then hide the cause.
        let first = tokio::time::timeout(CONNECT_TIME, AnyConnection::connect(&url)).await;
        let mut first = first.map_err(database.cannot("reach"))?.map_err(database.cannot("open"))?;
        first.execute(for_writer).await.map_err(database.cannot("open"))?;
        let migrations = MIGRATIONS.iter().zip(1..).map(|((name, sql), version)| {
            Migration::new(version, (*name).into(), MigrationType::Simple, sql.into_sql_str(), false)
        });
        let migrated = Migrator::with_migrations(migrations.collect()).run(&mut first).await;
        let _ = first.close().await;
        migrated.map_err(|error| match error {
            MigrateError::VersionMissing(version) => database.cannot("use")(format!(
                "it has format {version}, from a newer release; this one reads up to {}: upgrade lastrites",
                MIGRATIONS.len()
            )),
            other => database.cannot("migrate")(other),
        })?;

        let pool = |size, setup| pool(database, size, setup).map_err(database.cannot("open"));
        let (shared, room) = match database {
            Database::Sqlite(_) => (None, serving.as_ref().map(|it| Room { folder: it.data_dir.to_owned() })),
            Database::Postgres(url) => (Some(Shared::new(url.clone(), pool(1, POSTGRES_WRITER)?)), None),
        };
        let (metrics, sealing_key) = serving.map(|it| (it.metrics, it.sealing_key)).unzip();
        let writer = Writer::new(pool(1, for_writer)?, shared, room, metrics.unwrap_or_default());
        Ok(Self { writer, readers: pool(READERS, for_readers)?, sealing_key, uptime: Default::default() })
    }
}

fn pool(database: &Database, size: u32, setup: &'static str) -> Result<Pool, sqlx::Error> {
    match database {
        Database::Sqlite(file) => Ok(Pool::Sqlite(sqlite::Pool::new(file.clone(), size, setup))),
        Database::Postgres(url) => PgPoolOptions::new()
            .max_connections(size)
            // A server that has restarted has dropped them all.
            .test_before_acquire(true)
            .idle_timeout(None)
            .max_lifetime(None)
            .after_connect(move |conn, _| Box::pin(async move { conn.execute(setup).await.map(drop) }))
            .connect_lazy(url.expose())
            .map(Pool::Postgres),
    }
}

fn url(path: &Path) -> String {
    format!("sqlite://{}", percent_encode(path.as_os_str().as_bytes(), NON_ALPHANUMERIC))
}
