//! What whoever holds the data folder can do with no key. A database that is refused is left as it was.

mod new_file;
mod restore;

use std::path::{Path, PathBuf};

use lastrites_model::Secret;
use lastrites_model::api::{CreatedKey, FleetId, KeyRequest};

use crate::StartError;
use crate::data_dir::{self, DataDir, existing_database};
use crate::fleet::access;
use crate::store::draft::Draft;
use crate::store::{Actor, Database, Store, Tx, copy, fleet};

/// Where a fleet's keys and records are.
#[derive(Debug, Clone)]
pub struct Home {
    pub data_dir: PathBuf,
    /// Of PostgreSQL. If none, the records are in the folder, in SQLite.
    pub database_url: Option<Secret<String>>,
}

impl Home {
    /// The way back from a lost admin key. A controller may be serving.
    pub async fn create_key(&self, request: &KeyRequest) -> Result<CreatedKey, StartError> {
        let database = existing_database(&self.data_dir, self.database_url.as_ref())?;
        with_store(&database, async |store| {
            self.check_fleet(store, &database).await?;
            store.migrate(&database).await?;
            let mut tx = store.begin(Actor::DataFolder).await?;
            let created = access::create_key(&mut tx, request).await?;
            Ok(tx.commit().await.map(|()| created)?)
        })
        .await
    }

    /// Writes a new file, whole or not at all. A controller may be serving, also one of an earlier release: the
    /// database is only read, and the backup has its format.
    pub async fn back_up(&self, file: &Path) -> Result<(), StartError> {
        let database = existing_database(&self.data_dir, self.database_url.as_ref())?;
        if file.symlink_metadata().is_ok() {
            return Err(StartError::cannot("write", file)("it exists, and a backup replaces nothing"));
        }
        let file = std::path::absolute(file).map_err(StartError::cannot("write", file))?;
        let folder = file.parent().unwrap_or(&file);
        let content = with_store(&database, async |from| {
            self.check_fleet(from, &database).await?;
            let (files, format) = (data_dir::files(&self.data_dir)?, from.format(&database).await?);
            let mut draft = Draft::new(folder, format).await?;
            copy::records(from, &mut draft.conn).await?;
            if from.format(&database).await? != format {
                return Err(StartError(format!("{database} was migrated meanwhile: try again")));
            }
            copy::put_files(&mut draft.conn, files).await?;
            Ok(draft.finish().await?)
        })
        .await?;
        new_file::write(content, folder, &file).await.map_err(StartError::cannot("write", &file))
    }

    /// From the folder's SQLite to an empty PostgreSQL. Returns where the old database is kept. Wherever it is
    /// stopped, it can be run again.
    pub async fn move_to_postgres(&self) -> Result<PathBuf, StartError> {
        let url = self.database_url.as_ref().ok_or_else(|| StartError("give --database-url".to_owned()))?;
        let (target, set_aside) = (Database::postgres(url)?, data_dir::database_set_aside(&self.data_dir));
        let was_begun = set_aside.is_some();
        let source = set_aside.map_or_else(|| existing_database(&self.data_dir, None), Ok)?;
        let folder = DataDir::open(&self.data_dir).await?;
        with_store(&target, async |to| match fleet_in(to, &target).await? {
            Some(_) if was_begun => self.check_fleet(to, &target).await,
            Some(id) => Err(is_not_empty(&id)),
            None => {
                let tx = with_store(&source, async |from| {
                    self.check_fleet(from, &source).await?;
                    let mut tx = begin_in_empty(to, &target).await?;
                    from.migrate(&source).await?;
                    from.checkpoint().await?;
                    copy::records(from, &mut tx).await?;
                    tx.audit(None, "the fleet was moved from SQLite".to_owned());
                    Ok(tx)
                })
                .await?;
                // First, so that no crash leaves two that can be served.
                if !was_begun {
                    folder.set_database_aside()?;
                }
                tx.commit().await.map_err(|error| StartError(format!("{error}. Run the same command again")))
            }
        })
        .await?;
        folder.retire_database()
    }

    async fn check_fleet(&self, store: &Store, database: &Database) -> Result<(), StartError> {
        let (stored, own) = (fleet_in(store, database).await?, data_dir::fleet(&self.data_dir)?);
        if stored.is_some() && stored == own {
            return Ok(());
        }
        Err(StartError(format!("the database does not hold the fleet of {}", self.data_dir.display())))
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
    let mut tx = store.begin(Actor::DataFolder).await?;
    // Again, now that it has the lock.
    fleet::get(&mut tx).await?.map_or(Ok(tx), |(id, _)| Err(is_not_empty(&id)))
}

fn is_not_empty(fleet: &FleetId) -> StartError {
    StartError(format!("the database is not empty: it holds {fleet}"))
}

async fn with_store<T>(
    database: &Database,
    work: impl AsyncFnOnce(&Store) -> Result<T, StartError>,
) -> Result<T, StartError> {
    let store = Store::as_it_is(database)?;
    let result = work(&store).await;
    store.close().await;
    result
}
