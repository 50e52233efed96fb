//! Parses the mount table of a mount namespace from `/proc/PID/mountinfo`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::device::Device;

pub(super) struct Mount {
    pub(super) id: u64,
    pub(super) parent: u64,
    /// The device number, which is the same for every mount of one file system.
    pub(super) file_system: Device,
    /// The directory of the file system that is visible at the mount point.
    pub(super) root: PathBuf,
    pub(super) mount_point: PathBuf,
    pub(super) kind: String,
    pub(super) source: PathBuf,
    /// The id of the peer group that this mount belongs to.
    shared: Option<u64>,
    /// The id of the peer group that this mount is a slave of.
    master: Option<u64>,
}

/// `process` is a process's directory in `/proc`.
pub(super) fn read(process: &Path) -> io::Result<Vec<Mount>> {
    let table = fs::read(process.join("mountinfo"))?;
    let lines = table.split(|byte| *byte == b'\n').filter(|line| !line.is_empty());
    // A malformed line is an error, because it could describe the mount that must be unmounted.
    lines.map(|line| Mount::parse(line).ok_or_else(|| io::ErrorKind::InvalidData.into())).collect()
}

impl Mount {
    fn parse(line: &[u8]) -> Option<Self> {
        let fields: Vec<_> = line.split(|byte| *byte == b' ').collect();
        let text = |index: usize| str::from_utf8(fields.get(index)?).ok();
        let dash = (6..fields.len()).find(|index| fields[*index] == b"-")?;
        let tag = |name| (6..dash).find_map(|index| text(index)?.strip_prefix(name)?.parse().ok());
        Some(Self {
            id: text(0)?.parse().ok()?,
            parent: text(1)?.parse().ok()?,
            file_system: Device::parse(text(2)?)?,
            root: unescape(fields[3]),
            mount_point: unescape(fields[4]),
            kind: String::from_utf8_lossy(fields.get(dash + 1)?).into_owned(),
            source: unescape(fields.get(dash + 2)?),
            shared: tag("shared:"),
            master: tag("master:"),
        })
    }

    /// The block device that backs this mount.
    pub(super) fn device(&self) -> Option<Device> {
        match self.kind.as_str() {
            // Btrfs reports a synthetic device number.
            "btrfs" => Device::at(&self.source),
            _ => Some(self.file_system).filter(|number| number.is_block()),
        }
    }

    pub(super) fn parent_in<'a>(&self, table: &'a [Self]) -> Option<&'a Self> {
        table.iter().find(|other| other.id == self.parent && other.id != self.id)
    }

    /// Whether unmounting a child of this mount also unmounts the corresponding child of `other`.
    pub(super) fn propagates_to(&self, other: &Self) -> bool {
        self.id != other.id && self.shared.is_some() && [other.shared, other.master].contains(&self.shared)
    }

    /// The mount that hides this one, by being mounted on a parent directory of its mount point.
    pub(super) fn hidden_by<'a>(&self, table: &'a [Self]) -> Option<&'a Self> {
        let parent = self.parent_in(table)?;
        let mut siblings = table.iter().filter(|other| other.parent == parent.id && other.id != parent.id);
        siblings
            .find(|other| self.mount_point != other.mount_point && self.mount_point.starts_with(&other.mount_point))
            .or_else(|| parent.hidden_by(table))
    }
}

/// The kernel escapes a space, a tab, a newline and a backslash as a backslash and three octal digits.
pub(super) fn unescape(mut field: &[u8]) -> PathBuf {
    let mut bytes = Vec::new();
    while let [first, rest @ ..] = field {
        let digits = rest.get(..3).filter(|_| *first == b'\\');
        let escaped = digits.and_then(|digits| u8::from_str_radix(str::from_utf8(digits).ok()?, 8).ok());
        bytes.push(escaped.unwrap_or(*first));
        field = &rest[if escaped.is_some() { 3 } else { 0 }..];
    }
    OsString::from_vec(bytes).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_may_have_escapes_any_bytes_several_tags_and_no_source() {
        let mount = Mount::parse(b"36 35 98:3 /a /m\\040n\\134040\xff rw shared:7 master:1 - ext4  rw").unwrap();
        assert_eq!(mount.mount_point.as_os_str().as_encoded_bytes(), b"/m n\\040\xff");
        assert_eq!((mount.shared, mount.master, mount.device()), (Some(7), Some(1), Device::parse("98:3")));
        assert!(Mount::parse(b"36 35 98:3 / /m rw").is_none());
    }
}
