//! Keeps a controller working when SQLite's disk fills up.
//!
//! First, the output of steps is dropped. Then a reserve file is deleted, to make space for results. A second
//! reserve file is deleted only to start the controller and to prune, because pruning frees space.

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
/// Below this much free space, the reserve for results is deleted.
pub(super) const MIN_FREE: u64 = 1 << 20;
/// Below this much free space, output is dropped.
const MIN_FREE_FOR_OUTPUT: u64 = 16 << 20;
/// Above this much free space, the reserves are created.
const MIN_FREE_FOR_RESERVES: u64 = 32 << 20;
/// SQLite restarts its write-ahead log at 1,000 pages.
const LOG_SIZE: u64 = 5 << 20;

pub(super) struct DiskSpace {
    directory: PathBuf,
    log: PathBuf,
    /// How many bytes of the reserve for pruning have been released.
    released: AtomicU64,
}

impl DiskSpace {
    pub(super) fn new(directory: &Path, database: &Path) -> Self {
        let mut log = database.as_os_str().to_owned();
        log.push("-wal");
        Self { directory: directory.to_owned(), log: log.into(), released: 0.into() }
    }

    pub(super) fn free(&self) -> u64 {
        statvfs(&self.directory).map_or(u64::MAX, |disk| disk.blocks_available().saturating_mul(disk.fragment_size()))
    }

    pub(super) fn is_full(&self) -> bool {
        self.free() < MIN_FREE
    }

    /// Even reading the database needs a second file, so a start on a full disk releases a reserve.
    pub(super) fn prepare_for_start(&self) {
        self.maintain_reserves();
        if self.is_full() {
            self.release_reserve();
        }
    }

    /// Call this before each batch. Maintains the reserves, and returns how many bytes of output may be stored.
    pub(super) async fn output_budget(&self, conn: &mut Conn) -> Result<u64> {
        let free = self.maintain_reserves();
        // Output is written twice: to the write-ahead log, and from there to the database.
        let on_disk = free.saturating_sub(MIN_FREE_FOR_OUTPUT) / 2;
        if free > MIN_FREE_FOR_RESERVES {
            return Ok(on_disk);
        }
        // A database file that cannot shrink can still reuse the pages that pruning has freed.
        let inside = Size::of(conn).await?.unused.saturating_sub(MIN_FREE_FOR_OUTPUT);
        let in_log = (free + length(&self.log)).saturating_sub(LOG_SIZE) / 2;
        Ok(on_disk.max(inside.min(in_log)))
    }

    /// Creates or deletes reserves as needed. Returns the free space from before.
    fn maintain_reserves(&self) -> u64 {
        let free = self.free();
        if free < MIN_FREE && fs::remove_file(self.directory.join(FOR_RESULTS)).is_ok() {
            tracing::error!(
                "the disk of {} is full, and its reserve is in use: free some space",
                self.directory.display()
            );
        }
        if free > MIN_FREE_FOR_RESERVES {
            [FOR_RESULTS, FOR_PRUNING].into_iter().for_each(|name| self.reserve(name, RESERVE_SIZE));
        }
        free
    }

    /// Deletes the reserve for pruning if the disk is nearly full. [`Self::restore_reserve`] creates it again.
    pub(super) fn release_reserve(&self) {
        let file = self.directory.join(FOR_PRUNING);
        let size = length(&file);
        if self.free() < RESERVE_SIZE && fs::remove_file(file).is_ok() {
            self.released.fetch_add(size, Ordering::Relaxed);
        }
    }

    /// Restores as much of the reserve as fits, so that a later pruning with other settings also works.
    pub(super) fn restore_reserve(&self) {
        let released = self.released.swap(0, Ordering::Relaxed).min(RESERVE_SIZE);
        self.reserve(FOR_PRUNING, released.min(self.free().saturating_sub(MIN_FREE)));
    }

    fn reserve(&self, name: &str, size: u64) {
        let path = self.directory.join(name);
        if length(&path) < size
            && let Ok(file) = OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(path)
            && let Err(error) = posix_fallocate(&file, 0, number(size))
        {
            tracing::debug!(%error, "cannot reserve disk space");
        }
    }
}

fn length(file: &Path) -> u64 {
    file.metadata().map_or(0, |metadata| metadata.len())
}
