//! SQLite connections. Statements run on the calling thread.
//!
//! Most statements take a few microseconds. Sending each to another thread and back, as sqlx does, takes several
//! times as long.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::types::ValueRef;
use rusqlite::{CachedStatement, Connection, OpenFlags};
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::row::{Row, Value};
use crate::error::{Error, Result};
use crate::lock::lock;

/// How long to wait for a lock that another process holds, such as `lastrites key create --data-dir`.
pub(super) const BUSY_TIMEOUT: Duration = Duration::from_secs(5);
/// The size of the prepared statement cache. It is larger than the number of statements in the store.
const STATEMENT_CACHE_SIZE: usize = 200;

pub(super) struct Pool {
    file: PathBuf,
    setup: &'static str,
    size: u32,
    permits: Arc<Semaphore>,
    idle: Mutex<Vec<Connection>>,
}

pub(super) struct Conn {
    /// `None` only after [`Self::close`], or during `drop`.
    connection: Option<Connection>,
    pool: Arc<Pool>,
    _permit: OwnedSemaphorePermit,
}

impl Pool {
    /// Connections are opened on demand. `setup` runs on each new connection.
    pub(super) fn new(file: PathBuf, size: u32, setup: &'static str) -> Arc<Self> {
        Arc::new(Self { file, setup, size, permits: Semaphore::new(size as usize).into(), idle: Mutex::default() })
    }

    pub(super) async fn acquire(self: &Arc<Self>) -> Result<Conn> {
        let permit = self.permits.clone().acquire_owned().await.map_err(|_| Error::Store("it is closed".to_owned()))?;
        let idle = lock(&self.idle).pop();
        Ok(Conn { connection: Some(idle.map_or_else(|| self.open(), Ok)?), pool: self.clone(), _permit: permit })
    }

    fn open(&self) -> rusqlite::Result<Connection> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = Connection::open_with_flags(&self.file, flags)?;
        connection.busy_timeout(BUSY_TIMEOUT)?;
        connection.set_prepared_statement_cache_capacity(STATEMENT_CACHE_SIZE);
        // Without this, SQLite plans a statement again whenever certain parameters change.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_FKEY, true)?;
        connection.execute_batch(self.setup)?;
        Ok(connection)
    }

    pub(super) async fn close(&self) {
        let _all = self.permits.acquire_many(self.size).await;
        self.permits.close();
        lock(&self.idle).clear();
    }
}

impl Conn {
    pub(super) fn execute(&mut self, sql: &str, values: &[Value]) -> Result<u64> {
        Ok(self.prepare(sql, values)?.raw_execute()? as u64)
    }

    pub(super) fn fetch(&mut self, sql: &str, values: &[Value]) -> Result<Vec<Row>> {
        let mut statement = self.prepare(sql, values)?;
        let (mut found, mut rows) = (statement.raw_query(), Vec::<Row>::new());
        while let Some(row) = found.next()? {
            let names: Arc<[String]> = match rows.first() {
                Some(first) => first.names.clone(),
                None => row.as_ref().column_names().map(str::to_owned).collect(),
            };
            let values = names.iter().enumerate().map(|(at, name)| match row.get_ref(at)? {
                ValueRef::Null => Ok(Value::Text(None)),
                ValueRef::Integer(number) => Ok(number.into()),
                ValueRef::Blob(bytes) => Ok(bytes.into()),
                other => other.as_str().map(Value::from).map_err(|error| Error::Corrupt(format!("{name}: {error}"))),
            });
            rows.push(Row { values: values.collect::<Result<_>>()?, names });
        }
        Ok(rows)
    }

    pub(super) fn run_script(&mut self, sql: &str) -> Result<()> {
        Ok(self.connection.as_ref().expect("it has not been dropped").execute_batch(sql)?)
    }

    pub(super) fn close(&mut self) {
        self.connection = None;
    }

    fn prepare(&mut self, sql: &str, values: &[Value]) -> Result<CachedStatement<'_>> {
        let mut statement = self.connection.as_ref().expect("it has not been dropped").prepare_cached(sql)?;
        // SQLite treats `$2` as a name, and numbers parameters in the order of their first use.
        for index in 1..=statement.parameter_count() {
            let number = statement.parameter_name(index).and_then(|name| name.strip_prefix('$')?.parse::<usize>().ok());
            match number.and_then(|number| values.get(number.checked_sub(1)?)) {
                Some(Value::Number(number)) => statement.raw_bind_parameter(index, number),
                Some(Value::Text(text)) => statement.raw_bind_parameter(index, text),
                Some(Value::Bytes(bytes)) => statement.raw_bind_parameter(index, bytes),
                None => Err(rusqlite::Error::InvalidParameterCount(values.len(), statement.parameter_count())),
            }?;
        }
        Ok(statement)
    }
}

impl Drop for Conn {
    fn drop(&mut self) {
        lock(&self.pool.idle).extend(self.connection.take());
    }
}

/// Runs blocking work, and lets another thread take over this thread's tasks. A single-threaded command has no
/// other thread.
pub(super) fn blocking<T>(work: impl FnOnce() -> T) -> T {
    match Handle::current().runtime_flavor() {
        RuntimeFlavor::MultiThread => tokio::task::block_in_place(work),
        _ => work(),
    }
}
