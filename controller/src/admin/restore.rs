//! Fills a data directory and a database from a backup. If a restore is interrupted at any point, it can be run
//! again.

use std::io;
use std::path::Path;

use lastrites_model::NodeId;
use ring::digest::{self, Digest};
use tokio::fs::{File, OpenOptions};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{Storage, begin_in_empty, fleet_in, not_empty, with_store};
use crate::config::data_dir::{Receipt, RestoreTarget, private_file};
use crate::engine::recovery;
use crate::error::StartError;
use crate::store::{Database, Store, copy, fleet, runs};

const SQLITE_MAGIC: &[u8] = b"SQLite format 3\0";
const CHUNK: usize = 1 << 20;

impl Storage {
    /// Restores a backup into an empty data directory and an empty database. Returns the nodes that had an open
    /// run.
    pub async fn restore(&self, file: &Path) -> Result<Vec<NodeId>, StartError> {
        let not_a_backup =
            |why: String| StartError(format!("{} is not a complete backup of lastrites: {why}", file.display()));
        let (mut backup, mut start) = (File::open(file).await.map_err(StartError::cannot("read", file))?, Vec::new());
        let read = (&mut backup).take(SQLITE_MAGIC.len() as u64).read_to_end(&mut start).await;
        read.map_err(StartError::cannot("read", file))?;
        if start != SQLITE_MAGIC {
            return Err(not_a_backup(
                "it does not start with a SQLite header. Give a file from `lastrites backup`".to_owned(),
            ));
        }
        let target = RestoreTarget::begin(&self.data_dir).await?;
        // Work on a copy, because opening a database changes it and may migrate it.
        let digest = copy_rest(backup, &target.working_copy()).await.map_err(StartError::cannot("copy", file))?;
        let working_copy = Database::Sqlite(target.working_copy());
        let open = with_store(&working_copy, async |from| {
            from.migrate(&working_copy).await.map_err(|error| not_a_backup(error.0))?;
            let files = copy::files(&mut from.read().await?).await.map_err(|error| not_a_backup(error.to_string()))?;
            let database = target.dir.database(self.database_url.as_ref())?;
            let open = with_store(&database, async |to| fill(from, to, &database, &target, digest).await).await?;
            target.put_files(&files).map(|()| open)
        })
        .await?;
        target.finish().map(|()| open)
    }
}

async fn fill(
    from: &Store,
    to: &Store,
    database: &Database,
    target: &RestoreTarget,
    digest: Digest,
) -> Result<Vec<NodeId>, StartError> {
    let receipt = |restored_at| Receipt { backup_digest: digest.as_ref(), restored_at };
    if let Some(id) = fleet_in(to, database).await? {
        // An earlier attempt with the same backup may have committed already.
        let is_ours =
            fleet::restored_at(&mut to.read().await?).await?.is_some_and(|at| target.has_receipt(&receipt(at)));
        return if is_ours {
            Ok(runs::nodes_with_open_runs(&mut from.read().await?).await?)
        } else {
            Err(not_empty(&id))
        };
    }
    let mut tx = begin_in_empty(to, database).await?;
    copy::records(from, &mut tx).await?;
    let open = recovery::after_restore(&mut tx).await?;
    if let (Some(_), Some(at)) = (to.coordinator(), fleet::restored_at(&mut tx).await?) {
        target.write_receipt(&receipt(at))?;
    }
    Ok(tx.commit().await.map(|()| open)?)
}

/// Copies a backup whose header was already read, and returns its digest. The backup may be a pipe.
async fn copy_rest(mut backup: File, to: &Path) -> io::Result<Digest> {
    let mut to = OpenOptions::from(private_file()).create_new(true).open(to).await?;
    let (mut digest, mut chunk) = (digest::Context::new(&digest::SHA256), Vec::with_capacity(CHUNK));
    to.write_all(SQLITE_MAGIC).await?;
    while backup.read_buf(&mut chunk).await? > 0 {
        digest.update(&chunk);
        to.write_all(&chunk).await?;
        chunk.clear();
    }
    to.flush().await.map(|()| digest.finish())
}
