//! Block devices, as `/sys` describes them, and whether the kernel has let go of one.

use std::fs::{self, OpenOptions};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::{fmt, io};

use nix::libc::{O_EXCL, O_NONBLOCK};
use nix::sys::stat::{major, makedev, minor};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Device(u64);

impl Device {
    /// From `major:minor`.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (major, minor) = text.trim().split_once(':')?;
        Some(Self(makedev(major.parse().ok()?, minor.parse().ok()?)))
    }

    pub(super) fn at(path: &Path) -> Option<Self> {
        path.metadata().ok().filter(|found| found.file_type().is_block_device()).map(|found| Self(found.rdev()))
    }

    /// File systems that are on no device are numbered under major 0.
    pub(super) fn is_block(self) -> bool {
        major(self.0) != 0
    }

    fn folder(self) -> PathBuf {
        format!("/sys/dev/block/{self}").into()
    }

    pub(super) fn path(self) -> PathBuf {
        let event = text(&self.folder().join("uevent"));
        let name = event.lines().find_map(|line| line.strip_prefix("DEVNAME="));
        name.map_or_else(|| format!("/dev/block/{self}"), |name| format!("/dev/{name}")).into()
    }

    pub(super) fn with_partitions(self) -> Vec<Self> {
        let partitions = entries(&self.folder()).into_iter().filter(|entry| entry.join("partition").exists());
        partitions.filter_map(|entry| Self::parse(&text(&entry.join("dev")))).chain([self]).collect()
    }

    /// The names of the LVM, dm-crypt or RAID devices that are built on it.
    pub(super) fn above(self) -> Vec<String> {
        self.neighbours("holders")
    }

    /// The names of the devices that it is built on.
    pub(super) fn below(self) -> Vec<String> {
        self.neighbours("slaves")
    }

    fn neighbours(self, side: &str) -> Vec<String> {
        let name = |entry: &PathBuf| match text(&entry.join("dm/name")).trim() {
            "" => format!("/dev/{}", entry.file_name().unwrap_or_default().display()),
            name => format!("/dev/mapper/{name}"),
        };
        entries(&self.folder().join(side)).iter().map(name).collect()
    }

    /// An exclusive open fails while any namespace has it mounted, even a mount that no table lists.
    pub(super) fn is_claimed(self) -> bool {
        let path = self.path();
        let open = || OpenOptions::new().read(true).custom_flags(O_EXCL | O_NONBLOCK).open(&path);
        Self::at(&path) == Some(self) && open().is_err_and(|error| error.kind() == io::ErrorKind::ResourceBusy)
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", major(self.0), minor(self.0))
    }
}

/// Empty if it cannot be read: things come and go in `/proc` and `/sys`.
pub(super) fn text(file: &Path) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into_owned()
}

/// Likewise.
pub(super) fn entries(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}
