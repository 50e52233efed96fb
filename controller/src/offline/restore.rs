//! Fills a data folder and a database from a backup. Wherever it is stopped, it can be run again.

use std::io;
use std::path::Path;

use lastrites_model::NodeId;
use ring::digest::{self, Digest};
use tokio::fs::{File, OpenOptions};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{Home, begin_in_empty, fleet_in, is_not_empty, with_store};
use crate::StartError;
use crate::data_dir::{Receipt, Restoration, private};
use crate::fleet::recovery;
use crate::store::{Database, Store, copy, fleet, runs};

const SQLITE_MAGIC: &[u8] = b"SQLite format 3\0";
const CHUNK: usize = 1 << 20;

impl Home {
    /// Fills an empty folder, and an empty database. Returns the nodes that had a run that was open.
    pub async fn restore(&self, file: &Path) -> Result<Vec<NodeId>, StartError> {
        let is_no_backup =
            |why: String| StartError(format!("{} is no whole backup of lastrites: {why}", file.display()));
        let (mut backup, mut start) = (File::open(file).await.map_err(StartError::cannot("read", file))?, Vec::new());
        let read = (&mut backup).take(SQLITE_MAGIC.len() as u64).read_to_end(&mut start).await;
        read.map_err(StartError::cannot("read", file))?;
        if start != SQLITE_MAGIC {
            return Err(is_no_backup("it begins otherwise".to_owned()));
        }
        let restoration = Restoration::begin(&self.data_dir).await?;
        // Opening a database changes it, and may migrate it.
        let digest = copy_rest(backup, &restoration.draft()).await.map_err(StartError::cannot("copy", file))?;
        let draft = Database::Sqlite(restoration.draft());
        let open = with_store(&draft, async |from| {
            from.migrate(&draft).await.map_err(|error| is_no_backup(error.0))?;
            let files = copy::files(&mut from.read().await?).await.map_err(|error| is_no_backup(error.to_string()))?;
            let database = restoration.dir.database(self.database_url.as_ref())?;
            let open = with_store(&database, async |to| fill(from, to, &database, &restoration, digest).await).await?;
            restoration.put_files(&files).map(|()| open)
        })
        .await?;
        restoration.finish().map(|()| open)
    }
}

async fn fill(
    from: &Store,
    to: &Store,
    database: &Database,
    restoration: &Restoration,
    digest: Digest,
) -> Result<Vec<NodeId>, StartError> {
    let receipt = |restored_at| Receipt { backup_digest: digest.as_ref(), restored_at };
    if let Some(id) = fleet_in(to, database).await? {
        // An earlier try with this backup got as far as its commit.
        let is_ours = fleet::restored_at(&mut to.read().await?).await?.is_some_and(|at| restoration.has(&receipt(at)));
        return if is_ours {
            Ok(runs::nodes_with_open_runs(&mut from.read().await?).await?)
        } else {
            Err(is_not_empty(&id))
        };
    }
    let mut tx = begin_in_empty(to, database).await?;
    copy::records(from, &mut tx).await?;
    let open = recovery::after_restore(&mut tx).await?;
    if let (Some(_), Some(at)) = (to.shared(), fleet::restored_at(&mut tx).await?) {
        restoration.keep(&receipt(at))?;
    }
    Ok(tx.commit().await.map(|()| open)?)
}

/// Of a backup whose first bytes have been read. It may be a pipe.
async fn copy_rest(mut backup: File, to: &Path) -> io::Result<Digest> {
    let mut to = OpenOptions::from(private()).create_new(true).open(to).await?;
    let (mut digest, mut chunk) = (digest::Context::new(&digest::SHA256), Vec::with_capacity(CHUNK));
    to.write_all(SQLITE_MAGIC).await?;
    while backup.read_buf(&mut chunk).await? > 0 {
        digest.update(&chunk);
        to.write_all(&chunk).await?;
        chunk.clear();
    }
    to.flush().await.map(|()| digest.finish())
}
