//! Gives the pages that SQLite no longer uses back to the disk. PostgreSQL vacuums by itself.

use std::time::Duration;

use super::room::{LAST_ROOM, Room};
use super::sql::query;
use super::{Conn, Store};
use crate::error::Result;

/// A page that is moved passes through the log, which a full disk has little room for.
const STEP: &str = "PRAGMA incremental_vacuum(256)";
const CHECKPOINT_TRIES: u32 = 20;
const CHECKPOINT_PAUSE: Duration = Duration::from_millis(50);

/// Of the database's file, in bytes.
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
    /// Call it before a change that deletes, and [`Self::shrink`] after it.
    pub(crate) fn lend_reserve(&self) {
        self.writer.room.iter().for_each(Room::lend);
    }

    pub(crate) fn take_reserve_back(&self) {
        self.writer.room.iter().for_each(Room::take_back);
    }

    /// Call it often, since each page costs SQLite a search through all that are unused. Changes go on meanwhile.
    pub(crate) async fn shrink(&self) -> Result<()> {
        while self.writer.room.is_some() {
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

    /// Only this cuts the file short. False if a long read, such as a backup's, stands in the way.
    async fn empty_log(&self) -> Result<bool> {
        for _ in 0..CHECKPOINT_TRIES {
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

    /// A file of format 1 lacks the map of its pages that shrinking needs, and gains it only by being written
    /// anew. That holds up all changes, and waits until the disk has room for it.
    pub(crate) async fn make_shrinkable(&self) -> Result<()> {
        let Some(room) = &self.writer.room else { return Ok(()) };
        let conn = &mut self.writer.pool.acquire().await?;
        let Size { used, unused, can_shrink } = Size::of(conn).await?;
        // One copy goes to the log, and one to the folder for temporary files, which may be on another disk.
        let needed = if unused > used { used } else { 2 * used };
        if can_shrink || room.free() < needed + LAST_ROOM {
            return Ok(());
        }
        tracing::info!("writing the database's {} MiB anew, so that pruning can shrink it", used >> 20);
        conn.run("PRAGMA temp_store = FILE; PRAGMA auto_vacuum = INCREMENTAL").await?;
        let written = query("VACUUM").scan(conn).await;
        conn.run("PRAGMA temp_store = MEMORY").await?;
        query("PRAGMA wal_checkpoint(TRUNCATE)").scan(conn).await?;
        written.map(drop)
    }
}
