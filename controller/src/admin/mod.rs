//! Administration commands that need no API key, because they open the data directory and the database directly.
//! A command that refuses a database leaves it unchanged.

mod backup;
mod move_to_postgres;
mod new_file;
mod restore;

use std::path::PathBuf;

use lastrites_model::Secret;
use lastrites_model::api::{CreatedKey, FleetId, KeyRequest, NamespaceName};

use crate::config::data_dir::{self, existing_database};
use crate::error::StartError;
use crate::service;
use crate::store::{Actor, Database, Lock, Store, Tx, fleet};

/// Where a fleet's keys and records are stored.
#[derive(Debug, Clone)]
pub struct Storage {
    pub data_dir: PathBuf,
    /// The URL of a PostgreSQL database. If `None`, the records are in a SQLite file in the data directory.
    pub database_url: Option<Secret<String>>,
}

impl Storage {
    /// Creates an API key, to recover from a lost admin key. A controller may be running.
    pub async fn create_key(&self, namespace: &NamespaceName, request: &KeyRequest) -> Result<CreatedKey, StartError> {
        let database = existing_database(&self.data_dir, self.database_url.as_ref())?;
        with_store(&database, async |store| {
            self.check_fleet(store, &database).await?;
            store.migrate(&database).await?;
            let mut tx = store.begin(Lock::Fleet, Actor::DataDirectory).await?;
            let created = service::keys::create_in(&mut tx, namespace, request).await?;
            Ok(tx.commit().await.map(|()| created)?)
        })
        .await
    }

    async fn check_fleet(&self, store: &Store, database: &Database) -> Result<(), StartError> {
        let (stored, own_fleet) = (fleet_in(store, database).await?, data_dir::read_fleet_id(&self.data_dir)?);
        if stored.is_some() && stored == own_fleet {
            return Ok(());
        }
        let data_dir = self.data_dir.display();
        Err(StartError(format!("the database does not contain the fleet of {data_dir}: check --database-url")))
    }
}

async fn fleet_in(store: &Store, database: &Database) -> Result<Option<FleetId>, StartError> {
    if store.format(database).await? == 0 {
        return Ok(None);
    }
    Ok(fleet::get(&mut store.read().await?).await?.map(|(id, _)| id))
}

async fn begin_in_empty<'a>(store: &'a Store, database: &Database) -> Result<Tx<'a>, StartError> {
    store.migrate(database).await?;
    let mut tx = store.begin(Lock::Fleet, Actor::DataDirectory).await?;
    // Check again, now that the transaction has the write lock.
    fleet::get(&mut tx).await?.map_or(Ok(tx), |(id, _)| Err(not_empty(&id)))
}

fn not_empty(fleet: &FleetId) -> StartError {
    StartError(format!("the database is not empty: it contains {fleet}. Use an empty database"))
}

async fn with_store<T>(
    database: &Database,
    work: impl AsyncFnOnce(&Store) -> Result<T, StartError>,
) -> Result<T, StartError> {
    let store = Store::open_unchanged(database)?;
    let result = work(&store).await;
    store.close().await;
    result
}
