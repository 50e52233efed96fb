//! Returns SQLite's unused pages to the file system. PostgreSQL vacuums automatically.

use std::time::Duration;

use super::disk_space::{DiskSpace, MIN_FREE};
use super::sql::query;
use super::{Conn, Store};
use crate::error::Result;

/// Vacuum in small steps: each moved page goes through the write-ahead log, and the disk may be nearly full.
const STEP: &str = "PRAGMA incremental_vacuum(256)";
const CHECKPOINT_ATTEMPTS: u32 = 20;
const CHECKPOINT_PAUSE: Duration = Duration::from_millis(50);

/// The size of the database file, in bytes.
pub(super) struct Size {
    used: u64,
    pub(super) unused: u64,
    can_shrink: bool,
}

impl Size {
    pub(super) async fn of(conn: &mut Conn) -> Result<Self> {
        let row = query(
            "SELECT (page_count - freelist_count) * page_size AS used, freelist_count * page_size AS unused, auto_vacuum
             FROM pragma_page_count, pragma_freelist_count, pragma_page_size, pragma_auto_vacuum",
        );
        let row = row.fetch_one(conn).await?;
        Ok(Self { used: row.number("used")?, unused: row.number("unused")?, can_shrink: row.flag("auto_vacuum")? })
    }
}

impl Store {
    /// Call this before a transaction that deletes, and [`Self::shrink`] after it.
    pub(crate) fn release_reserve(&self) {
        self.writer.disk_space.iter().for_each(DiskSpace::release_reserve);
    }

    pub(crate) fn restore_reserve(&self) {
        self.writer.disk_space.iter().for_each(DiskSpace::restore_reserve);
    }

    /// Call this often, because SQLite searches all unused pages for each page that it moves. Other transactions
    /// continue in the meantime.
    pub(crate) async fn shrink(&self) -> Result<()> {
        while self.writer.disk_space.is_some() {
            let mut conn = self.writer.pool.acquire().await?;
            let size = Size::of(&mut conn).await?;
            if !size.can_shrink || size.unused == 0 {
                break;
            }
            query(STEP).scan(&mut conn).await?;
            drop(conn);
            if !self.empty_log().await? {
                break;
            }
        }
        Ok(())
    }

    /// Only a checkpoint truncates the file. Returns false if a long read, such as a backup, prevents it.
    async fn empty_log(&self) -> Result<bool> {
        for _ in 0..CHECKPOINT_ATTEMPTS {
            let rows = query("PRAGMA wal_checkpoint(PASSIVE)").scan(&mut self.writer.pool.acquire().await?).await?;
            if let [row] = &rows[..]
                && row.number::<i64>("log")? == row.number::<i64>("checkpointed")?
            {
                return Ok(true);
            }
            tokio::time::sleep(CHECKPOINT_PAUSE).await;
        }
        Ok(false)
    }

    /// A database of format 1 lacks the page map that incremental vacuum needs, and gets one only from a full
    /// rewrite. The rewrite blocks all writes. It is skipped until the disk has enough space.
    pub(crate) async fn make_shrinkable(&self) -> Result<()> {
        let Some(disk_space) = &self.writer.disk_space else { return Ok(()) };
        let conn = &mut self.writer.pool.acquire().await?;
        let Size { used, unused, can_shrink } = Size::of(conn).await?;
        // One copy goes to the write-ahead log, and one to the temporary directory, which may be on another disk.
        let needed = if unused > used { used } else { 2 * used };
        if can_shrink || disk_space.free() < needed + MIN_FREE {
            return Ok(());
        }
        tracing::info!("rewriting the database ({} MiB), so that pruning can shrink it", used >> 20);
        conn.run("PRAGMA temp_store = FILE; PRAGMA auto_vacuum = INCREMENTAL").await?;
        let written = query("VACUUM").scan(conn).await;
        conn.run("PRAGMA temp_store = MEMORY").await?;
        query("PRAGMA wal_checkpoint(TRUNCATE)").scan(conn).await?;
        written.map(drop)
    }
}
