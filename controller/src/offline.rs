//! What whoever holds the data folder can do with no key.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use lastrites_model::api::{CreatedKey, KeyRequest};
use lastrites_model::{NodeId, Secret};

use crate::StartError;
use crate::data_dir::{self, DataDir, existing_database};
use crate::fleet::{access, recovery};
use crate::store::{Actor, Database, Store, copy, fleet};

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
        with_store(&existing_database(&self.data_dir, self.database_url.as_ref())?, async |store| {
            self.check_fleet(store).await?;
            let mut tx = store.begin(Actor::DataFolder).await?;
            let created = access::create_key(&mut tx, request).await?;
            Ok(tx.commit().await.map(|()| created)?)
        })
        .await
    }

    /// Writes a new file, whole or not at all. A controller may be serving.
    pub async fn back_up(&self, file: &Path) -> Result<(), StartError> {
        let from = existing_database(&self.data_dir, self.database_url.as_ref())?;
        if file.symlink_metadata().is_ok() {
            return Err(StartError::cannot("write", file)("it exists, and a backup replaces nothing"));
        }
        let file = std::path::absolute(file).map_err(StartError::cannot("write", file))?;
        let folder = file.parent().unwrap_or(&file);
        let draft = Draft::new(folder)?;
        with_store(&from, async |from| {
            self.check_fleet(from).await?;
            with_store(&draft.database(), async |to| {
                let mut tx = to.begin(Actor::DataFolder).await?;
                copy::records(from, &mut tx).await?;
                copy::put_files(&mut tx, data_dir::files(&self.data_dir)?).await?;
                tx.commit().await?;
                Ok(to.checkpoint().await?)
            })
            .await
        })
        .await?;
        fs::rename(draft.file(), &file)
            .and_then(|()| File::open(folder)?.sync_all())
            .map_err(StartError::cannot("write", &file))
    }

    /// Fills an empty folder, and an empty database. Returns the nodes that had a run that was open.
    pub async fn restore(&self, file: &Path) -> Result<Vec<NodeId>, StartError> {
        let mut backup = File::open(file).map_err(StartError::cannot("read", file))?;
        let folder = DataDir::open(&self.data_dir).await?;
        if !folder.is_empty() {
            return Err(StartError::cannot("restore into", folder.path())("it is not empty"));
        }
        // Opening a database changes it, and may migrate it.
        let draft = Draft::new(folder.path())?;
        let (magic, mut start) = (b"SQLite format 3\0", Vec::new());
        (&mut backup).take(magic.len() as u64).read_to_end(&mut start).map_err(StartError::cannot("read", file))?;
        let is_no_backup =
            |why: String| StartError(format!("{} is no whole backup of lastrites: {why}", file.display()));
        if start != magic {
            return Err(is_no_backup("it begins otherwise".to_owned()));
        }
        let copied =
            data_dir::private().open(draft.file()).and_then(|mut to| io::copy(&mut start.chain(backup), &mut to));
        copied.map_err(StartError::cannot("copy", file))?;

        let from = Store::open(&draft.database(), None).await.map_err(|error| is_no_backup(error.0))?;
        let restored = async {
            let files = copy::files(&mut from.read().await?).await.map_err(|error| is_no_backup(error.to_string()))?;
            with_store(&folder.database(self.database_url.as_ref())?, async |to| {
                let mut tx = begin_in_empty(to).await?;
                copy::records(&from, &mut tx).await?;
                let open = recovery::after_restore(&mut tx).await?;
                // First, so that what a crash leaves is a folder that no controller starts on.
                folder.put_files(&files)?;
                Ok(tx.commit().await.map(|()| open)?)
            })
            .await
        };
        let restored = restored.await;
        from.close().await;
        restored
    }

    /// From the folder's SQLite to an empty PostgreSQL. Returns where the old database is kept.
    pub async fn move_to_postgres(&self) -> Result<PathBuf, StartError> {
        let url = self.database_url.as_ref().ok_or_else(|| StartError("give --database-url".to_owned()))?;
        let (from, to) = (existing_database(&self.data_dir, None)?, Database::postgres(url)?);
        let folder = DataDir::open(&self.data_dir).await?;
        with_store(&from, async |from| {
            from.checkpoint().await?;
            with_store(&to, async |to| {
                let mut tx = begin_in_empty(to).await?;
                copy::records(from, &mut tx).await?;
                tx.audit(None, "the fleet was moved from SQLite".to_owned());
                // First, so that no crash leaves two that can be served.
                let kept = folder.retire_database()?;
                let doubt =
                    |error| format!("{error}. If PostgreSQL is still empty, give {} its old name", kept.display());
                tx.commit().await.map_err(|error| StartError(doubt(error)))?;
                Ok(kept)
            })
            .await
        })
        .await
    }

    async fn check_fleet(&self, store: &Store) -> Result<(), StartError> {
        let (stored, own) = (fleet::get(&mut store.read().await?).await?, data_dir::fleet(&self.data_dir)?);
        if stored.is_some_and(|(id, _)| Some(id) == own) {
            return Ok(());
        }
        Err(StartError(format!("the database does not hold the fleet of {}", self.data_dir.display())))
    }
}

async fn begin_in_empty(store: &Store) -> Result<crate::store::Tx<'_>, StartError> {
    let mut tx = store.begin(Actor::DataFolder).await?;
    match fleet::get(&mut tx).await? {
        Some((id, _)) => Err(StartError(format!("the database is not empty: it holds {id}"))),
        None => Ok(tx),
    }
}

async fn with_store<T>(
    database: &Database,
    work: impl AsyncFnOnce(&Store) -> Result<T, StartError>,
) -> Result<T, StartError> {
    let store = Store::open(database, None).await?;
    let result = work(&store).await;
    store.close().await;
    result
}

/// An empty, private database, in a folder that goes when this is dropped.
struct Draft(tempfile::TempDir);

impl Draft {
    fn new(parent: &Path) -> Result<Self, StartError> {
        let draft = tempfile::Builder::new().prefix(".lastrites-").tempdir_in(parent).map(Self);
        draft
            .and_then(|draft| data_dir::private().create(true).open(draft.file()).map(|_| draft))
            .map_err(StartError::cannot("write in", parent))
    }

    fn file(&self) -> PathBuf {
        self.0.path().join("draft.db")
    }

    fn database(&self) -> Database {
        Database::Sqlite(self.file())
    }
}
