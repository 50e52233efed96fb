//! Opens the database and runs its migrations.

use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use lastrites_model::api::FleetId;
use lastrites_model::{Secret, millis};
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use sqlx::migrate::{Migration, MigrationType, Migrator};
use sqlx::{Connection, Executor, SqlSafeStr, SqliteConnection};

use super::disk_space::DiskSpace;
use super::postgres::{self, Access, Lookups, Server};
use super::row::number;
use super::secrets::SealingKey;
use super::sql::{Pool, query};
use super::writer::{SHARED_WRITERS, Writer};
use super::{Coordinator, Store, fleet, sqlite};
use crate::error::{Error, Result, StartError};
use crate::telemetry::metrics::Metrics;

/// The number of the last migration is the database's format version. Never change a released migration.
pub(super) const MIGRATIONS: &[(&str, &str)] = &[
    ("initial", include_str!("../../migrations/0001_initial.sql")),
    ("evidence", include_str!("../../migrations/0002_evidence.sql")),
    ("commits", include_str!("../../migrations/0003_commits.sql")),
    ("terraform", include_str!("../../migrations/0004_terraform.sql")),
    ("namespaces", include_str!("../../migrations/0005_namespaces.sql")),
    ("notices", include_str!("../../migrations/0006_notices.sql")),
    ("readiness", include_str!("../../migrations/0007_readiness.sql")),
    ("console", include_str!("../../migrations/0008_console.sql")),
    ("oidc", include_str!("../../migrations/0009_oidc.sql")),
    ("locks", include_str!("../../migrations/0010_locks.sql")),
];

/// Each commit is synced to disk, because a step must never be dispatched without a durable record of it.
const SQLITE_WRITER: &str = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
    PRAGMA temp_store = MEMORY; PRAGMA cache_size = -8000; PRAGMA journal_size_limit = 16777216";
/// A migration may take long, and holds its lock across transactions. Servers before version 14 lack the last
/// setting.
const POSTGRES_MIGRATOR: &str = "SET statement_timeout = 0; SET lock_timeout = 0;
    SELECT set_config(name, current_setting('idle_in_transaction_session_timeout'), FALSE) FROM pg_settings
    WHERE name = 'idle_session_timeout'";
const READERS: u32 = 4;

pub(crate) enum Database {
    Sqlite(PathBuf),
    Postgres(Secret<String>),
}

impl Database {
    pub(crate) fn postgres(url: &Secret<String>) -> Result<Self, StartError> {
        if ["postgres://", "postgresql://"].iter().any(|scheme| url.expose().starts_with(scheme)) {
            return Ok(Self::Postgres(url.clone()));
        }
        Err(StartError("the database URL must begin with postgres://. To use SQLite, give no URL".to_owned()))
    }

    fn cannot(&self, verb: &str) -> impl FnOnce(Error) -> StartError {
        move |error| StartError(format!("cannot {verb} {self}: {}", error.cause()))
    }
}

/// Never shows the URL, which may contain a password.
impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sqlite(path) => path.display().fmt(f),
            Self::Postgres(_) => f.write_str("the PostgreSQL database"),
        }
    }
}

/// What the store needs in a running controller. Administration commands open the store without this.
pub(crate) struct ServeOptions<'a> {
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) sealing_key: SealingKey,
    pub(crate) data_dir: &'a Path,
    /// The fleet that the data directory belongs to, if a controller has started there before.
    pub(crate) known_fleet: Option<FleetId>,
}

impl Store {
    pub(crate) async fn open(database: &Database, options: Option<ServeOptions<'_>>) -> Result<Self, StartError> {
        let known_fleet = options.as_ref().and_then(|options| options.known_fleet.clone());
        let store = Self::new(database, options)?;
        store.writer.disk_space.iter().for_each(DiskSpace::prepare_for_start);
        if let Some(id) = known_fleet
            && store.format(database).await? == 0
        {
            return Err(fleet::missing_from_database(&id));
        }
        store.migrate(database).await?;
        if let Err(error) = store.make_shrinkable().await {
            tracing::warn!("{error}");
        }
        Ok(store)
    }

    /// Opens the database and changes nothing, not even to migrate it. For a caller that only reads, or that may
    /// still refuse the database.
    pub(crate) fn open_unchanged(database: &Database) -> Result<Self, StartError> {
        Self::new(database, None)
    }

    fn new(database: &Database, options: Option<ServeOptions<'_>>) -> Result<Self, StartError> {
        let (writer, readers, coordinator, lookups, disk_space) = match database {
            Database::Sqlite(file) => {
                let pool = |size, setup| Pool::Sqlite(sqlite::Pool::new(file.clone(), size, setup));
                let disk_space = options.as_ref().map(|options| DiskSpace::new(options.data_dir, file));
                (pool(1, SQLITE_WRITER), pool(READERS, "PRAGMA query_only = ON"), None, None, disk_space)
            }
            Database::Postgres(url) => {
                let server = Server::new(url.expose()).map_err(database.cannot("open"))?;
                let pool = |size, access| Pool::Postgres(postgres::Pool::new(server.clone(), size, access));
                let (renewer, shared) = (pool(1, Access::Write), pool(SHARED_WRITERS, Access::WriteByKey));
                let coordinator = Coordinator::new(server.clone(), renewer, shared);
                let lookups = Lookups::new(server.clone());
                (pool(1, Access::Write), pool(READERS, Access::Read), Some(coordinator), Some(lookups), None)
            }
        };
        let (metrics, sealing_key) = options.map(|it| (it.metrics, it.sealing_key)).unzip();
        let writer = Writer::new(writer, coordinator, disk_space, metrics.unwrap_or_default());
        let (uptime, last_probe, refusals) = Default::default();
        Ok(Self { writer, readers, lookups, sealing_key, uptime, last_probe, refusals })
    }

    /// Returns the format version, or 0 if the database has no tables. A format from a newer release is an error.
    pub(crate) async fn format(&self, database: &Database) -> Result<usize, StartError> {
        let read = async {
            let conn = &mut self.read().await?;
            if !conn.tables().await?.iter().any(|table| table == "_sqlx_migrations") {
                return Ok(0);
            }
            let sql = "SELECT COALESCE(MAX(version), 0) AS format FROM _sqlx_migrations";
            query(sql).fetch_one(conn).await?.number("format")
        };
        match read.await.map_err(database.cannot("open"))? {
            format if format <= MIGRATIONS.len() => Ok(format),
            format => Err(StartError(format!(
                "cannot use {database}: it has format {format}, from a newer release; this one reads up to {}: \
                 upgrade lastrites",
                MIGRATIONS.len()
            ))),
        }
    }

    pub(crate) async fn migrate(&self, database: &Database) -> Result<(), StartError> {
        let format = self.format(database).await?;
        if format == MIGRATIONS.len() {
            return Ok(());
        }
        let migrated = match database {
            Database::Sqlite(file) => migrate_sqlite(file).await,
            Database::Postgres(url) => self.migrate_postgres(url, format).await,
        };
        migrated.map_err(database.cannot("migrate"))
    }

    /// No timeout suits every migration. Instead, a second connection checks that the server is still working on
    /// it.
    async fn migrate_postgres(&self, url: &Secret<String>, format: usize) -> Result<()> {
        let server = Server::new(url.expose())?;
        let (mut conn, timeout) = (server.connect(Access::Write).await?, server.timeout());
        let introduce = async {
            conn.execute(POSTGRES_MIGRATOR).await?;
            sqlx::query_scalar::<_, i64>("SELECT pg_backend_pid()::BIGINT").fetch_one(&mut conn).await
        };
        let pid = postgres::within(timeout, introduce).await??;
        let watch = async {
            loop {
                tokio::time::sleep(timeout).await;
                let at_work = query(
                    "SELECT pid::BIGINT FROM pg_stat_activity WHERE pid = $1
                     AND (wait_event_type IS DISTINCT FROM 'Client' OR state_change > now() - $2 * INTERVAL '1 ms')",
                );
                let at_work = at_work.bind(pid).bind(number(millis(timeout)));
                if at_work.fetch_optional(&mut self.read().await?).await?.is_none() {
                    return Err(Error::Store("the connection stopped responding".to_owned()));
                }
            }
        };
        let migrator = Migrator::with_migrations(migrations());
        let migrate = async {
            if format == 0 {
                return Ok(migrator.run(&mut conn).await?);
            }
            // Older controllers may be running. Without their lock, a migration could deadlock with their batches.
            let mut tx = conn.begin_with("BEGIN; LOCK TABLE fleet IN EXCLUSIVE MODE").await?;
            migrator.run(&mut *tx).await?;
            tx.commit().await
        };
        tokio::select! {
            migrated = migrate => Ok(migrated?),
            lost = watch => lost,
        }
    }
}

async fn migrate_sqlite(file: &Path) -> Result<()> {
    let url = format!("sqlite://{}", percent_encode(file.as_os_str().as_bytes(), NON_ALPHANUMERIC));
    let mut conn = SqliteConnection::connect(&url).await?;
    // This setting takes effect only in an empty file.
    conn.execute("PRAGMA auto_vacuum = INCREMENTAL").await?;
    conn.execute(SQLITE_WRITER).await?;
    let migrated = Migrator::with_migrations(migrations()).run(&mut conn).await;
    let _ = conn.close().await;
    Ok(migrated.map_err(sqlx::Error::from)?)
}

pub(super) fn migrations() -> Vec<Migration> {
    let numbered = MIGRATIONS.iter().zip(1..).map(|((name, sql), version)| {
        Migration::new(version, (*name).into(), MigrationType::Simple, sql.into_sql_str(), false)
    });
    numbered.collect()
}
