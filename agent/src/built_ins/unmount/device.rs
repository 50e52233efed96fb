//! Reads block devices from `/sys`, and checks whether the kernel has released a device.

use std::fs::{self, OpenOptions};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::{fmt, io};

use nix::libc::{O_EXCL, O_NONBLOCK};
use nix::sys::stat::{major, makedev, minor};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Device(u64);

impl Device {
    /// Parses `major:minor`.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (major, minor) = text.trim().split_once(':')?;
        Some(Self(makedev(major.parse().ok()?, minor.parse().ok()?)))
    }

    pub(super) fn at(path: &Path) -> Option<Self> {
        path.metadata()
            .ok()
            .filter(|metadata| metadata.file_type().is_block_device())
            .map(|metadata| Self(metadata.rdev()))
    }

    /// File systems without a block device have the major number 0.
    pub(super) fn is_block(self) -> bool {
        major(self.0) != 0
    }

    fn sysfs_dir(self) -> PathBuf {
        format!("/sys/dev/block/{self}").into()
    }

    pub(super) fn path(self) -> PathBuf {
        let uevent = read_or_empty(&self.sysfs_dir().join("uevent"));
        let name = uevent.lines().find_map(|line| line.strip_prefix("DEVNAME="));
        name.map_or_else(|| format!("/dev/block/{self}"), |name| format!("/dev/{name}")).into()
    }

    pub(super) fn with_partitions(self) -> Vec<Self> {
        let partitions = list_or_empty(&self.sysfs_dir()).into_iter().filter(|entry| entry.join("partition").exists());
        partitions.filter_map(|entry| Self::parse(&read_or_empty(&entry.join("dev")))).chain([self]).collect()
    }

    /// The names of the LVM, dm-crypt or RAID devices that are built on this device.
    pub(super) fn upper_devices(self) -> Vec<String> {
        self.related_devices("holders")
    }

    /// The names of the devices that this device is built on.
    pub(super) fn lower_devices(self) -> Vec<String> {
        self.related_devices("slaves")
    }

    fn related_devices(self, relation: &str) -> Vec<String> {
        let name = |entry: &PathBuf| match read_or_empty(&entry.join("dm/name")).trim() {
            "" => format!("/dev/{}", entry.file_name().unwrap_or_default().display()),
            name => format!("/dev/mapper/{name}"),
        };
        list_or_empty(&self.sysfs_dir().join(relation)).iter().map(name).collect()
    }

    /// An exclusive open fails while the device is mounted in any namespace, even if no mount table lists the mount.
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

/// Returns an empty string on any error, because entries of `/proc` and `/sys` can disappear at any time.
pub(super) fn read_or_empty(file: &Path) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into_owned()
}

/// Returns an empty list on any error, for the same reason as [`read_or_empty`].
pub(super) fn list_or_empty(dir: &Path) -> Vec<PathBuf> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}
