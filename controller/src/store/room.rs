//! Keeps room for results on SQLite's disk: output stops early, and a file of ballast is let go last.

use std::fs::{self, OpenOptions};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use nix::fcntl::posix_fallocate;
use nix::sys::statvfs::statvfs;

const BALLAST: &str = "reserve";
const BALLAST_SIZE: i64 = 8 << 20;
/// With less free than this, the ballast goes.
const LAST_ROOM: u64 = 1 << 20;
/// With less, output is dropped.
const ROOM_FOR_OUTPUT: u64 = 16 << 20;
const ROOM_FOR_BALLAST: u64 = 32 << 20;

pub(super) struct Room {
    pub(super) folder: PathBuf,
}

impl Room {
    /// Call it before each batch of changes. Returns how many bytes of output there is room for.
    pub(super) fn make(&self) -> u64 {
        let Ok(disk) = statvfs(&self.folder) else { return u64::MAX };
        let (free, ballast) = (disk.blocks_available().saturating_mul(disk.fragment_size()), self.folder.join(BALLAST));
        if free < LAST_ROOM && fs::remove_file(&ballast).is_ok() {
            tracing::error!("the disk of {} is full, and its reserve is now in use", self.folder.display());
        }
        if free > ROOM_FOR_BALLAST
            && let Ok(file) = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&ballast)
            && let Err(error) = posix_fallocate(&file, 0, BALLAST_SIZE)
        {
            tracing::warn!(%error, "cannot reserve room for a full disk");
        }
        // It is written twice: to the log, and from there to the database.
        free.saturating_sub(ROOM_FOR_OUTPUT) / 2
    }
}
