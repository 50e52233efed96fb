//! Keeps room on SQLite's disk. Output stops early, one reserve is let go last for results, and another only
//! for a start and for pruning, which are the way out.

use std::fs::{self, OpenOptions};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use nix::fcntl::posix_fallocate;
use nix::sys::statvfs::statvfs;

use super::row::number;
use super::shrink::Size;
use super::sql::Conn;
use crate::error::Result;

const FOR_RESULTS: &str = "reserve";
const FOR_PRUNING: &str = "reserve-for-pruning";
const RESERVE_SIZE: u64 = 8 << 20;
/// With less free than this, the reserve for results goes.
pub(super) const LAST_ROOM: u64 = 1 << 20;
/// With less, output is dropped.
const ROOM_FOR_OUTPUT: u64 = 16 << 20;
const ROOM_FOR_RESERVES: u64 = 32 << 20;
/// SQLite begins its log anew once that has 1,000 pages.
const ROOM_FOR_LOG: u64 = 5 << 20;

pub(super) struct Room {
    folder: PathBuf,
    log: PathBuf,
    /// How much of the reserve for pruning is in use.
    lent: AtomicU64,
}

impl Room {
    pub(super) fn new(folder: &Path, database: &Path) -> Self {
        let mut log = database.as_os_str().to_owned();
        log.push("-wal");
        Self { folder: folder.to_owned(), log: log.into(), lent: 0.into() }
    }

    pub(super) fn free(&self) -> u64 {
        statvfs(&self.folder).map_or(u64::MAX, |disk| disk.blocks_available().saturating_mul(disk.fragment_size()))
    }

    pub(super) fn is_used_up(&self) -> bool {
        self.free() < LAST_ROOM
    }

    /// Even to read the database takes a file beside it.
    pub(super) fn make_for_start(&self) {
        self.keep_reserves();
        if self.is_used_up() {
            self.lend();
        }
    }

    /// Call it before each batch of changes. Returns how many bytes of output there is room for.
    pub(super) async fn make(&self, conn: &mut Conn) -> Result<u64> {
        let free = self.keep_reserves();
        // It is written twice: to the log, and from there to the database.
        let on_disk = free.saturating_sub(ROOM_FOR_OUTPUT) / 2;
        if free > ROOM_FOR_RESERVES {
            return Ok(on_disk);
        }
        // A file that cannot shrink still has the room that pruning has made inside it.
        let inside = Size::of(conn).await?.unused.saturating_sub(ROOM_FOR_OUTPUT);
        let in_log = (free + length(&self.log)).saturating_sub(ROOM_FOR_LOG) / 2;
        Ok(on_disk.max(inside.min(in_log)))
    }

    /// Returns what was free before.
    fn keep_reserves(&self) -> u64 {
        let free = self.free();
        if free < LAST_ROOM && fs::remove_file(self.folder.join(FOR_RESULTS)).is_ok() {
            tracing::error!("the disk of {} is full, and its reserve is now in use", self.folder.display());
        }
        if free > ROOM_FOR_RESERVES {
            [FOR_RESULTS, FOR_PRUNING].into_iter().for_each(|name| self.reserve(name, RESERVE_SIZE));
        }
        free
    }

    /// Lets the reserve for pruning go, if it is needed, until [`Self::take_back`].
    pub(super) fn lend(&self) {
        let file = self.folder.join(FOR_PRUNING);
        let size = length(&file);
        if self.free() < RESERVE_SIZE && fs::remove_file(file).is_ok() {
            self.lent.fetch_add(size, Ordering::Relaxed);
        }
    }

    /// As much as is left of it, so that a later pruning with other settings works too.
    pub(super) fn take_back(&self) {
        let lent = self.lent.swap(0, Ordering::Relaxed).min(RESERVE_SIZE);
        self.reserve(FOR_PRUNING, lent.min(self.free().saturating_sub(LAST_ROOM)));
    }

    fn reserve(&self, name: &str, size: u64) {
        let path = self.folder.join(name);
        if length(&path) < size
            && let Ok(file) = OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(path)
            && let Err(error) = posix_fallocate(&file, 0, number(size))
        {
            tracing::debug!(%error, "cannot reserve room for a full disk");
        }
    }
}

fn length(file: &Path) -> u64 {
    file.metadata().map_or(0, |metadata| metadata.len())
}
