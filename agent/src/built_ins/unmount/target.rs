//! What a path stands for, which mounts go with it, and which never may.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::device::Device;
use super::mounts::Mount;

/// The host cannot do without these.
const VITAL: [&str; 5] = ["/", "/proc", "/sys", "/dev", "/run"];

pub(super) enum Target {
    Folder(PathBuf),
    /// A disk and its partitions.
    Devices(Vec<Device>),
    /// A disk that has been pulled may still be mounted under its old name.
    Missing(PathBuf),
}

impl Target {
    pub(super) fn find(path: &Path, table: &[Mount]) -> Result<Self, String> {
        // Asking a dead server about its mount point would hang.
        let is_mount_point = |path: &Path| !path.starts_with("/dev") && table.iter().any(|mount| mount.point == path);
        let real = match if is_mount_point(path) { Ok(path.to_owned()) } else { path.canonicalize() } {
            Ok(real) => real,
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Self::Missing(path.to_owned())),
            Err(error) => return Err(format!("cannot look at {path:?}: {error}")),
        };
        if is_vital(&real) {
            return Err(refusal(&real));
        }
        if real != path && path.parent().and_then(|up| up.canonicalize().ok()).is_some_and(|up| up.starts_with(&real)) {
            return Err(format!("{path:?} is a link to {real:?}, which is above it: name that, if it is meant"));
        }
        let device = if is_mount_point(&real) { None } else { Device::at(&real) };
        Ok(device.map_or(Self::Folder(real), |device| Self::Devices(device.with_partitions())))
    }

    /// Its mounts and all that are on them. An error if they cannot go without harm to the host.
    pub(super) fn select<'a>(&self, table: &'a [Mount]) -> Result<Vec<&'a Mount>, String> {
        let is_named = |mount: &Mount| match self {
            Self::Folder(path) => mount.point.starts_with(path),
            Self::Devices(devices) => mount.device().is_some_and(|device| devices.contains(&device)),
            Self::Missing(path) => mount.point.starts_with(path) || mount.source == *path,
        };
        let mut chosen: Vec<_> = table.iter().filter(|mount| is_named(mount)).collect();
        let mut next = 0;
        while let Some(id) = chosen.get(next).map(|mount| mount.id) {
            chosen.extend(table.iter().filter(|mount| mount.parent == id && mount.id != id && !is_named(mount)));
            next += 1;
        }
        for vital in table.iter().filter(|mount| is_vital(&mount.point)) {
            // As with `/mnt/root/proc`, where `/mnt/root` is a shared bind of `/` and is to stay.
            let drags_it = |mount: &&Mount| match (mount.parent_in(table), vital.parent_in(table)) {
                (Some(ours), Some(its)) => {
                    mount.file_system == vital.file_system && !has(&chosen, ours) && ours.propagates_to(its)
                }
                _ => false,
            };
            if has(&chosen, vital) || chosen.iter().any(drags_it) {
                return Err(refusal(&vital.point));
            }
        }
        Ok(chosen)
    }
}

/// Whether its device is the host's own, or only lends it a folder of a mount that stays.
pub(super) fn is_borrowed(mount: &Mount, chosen: &[&Mount], table: &[Mount]) -> bool {
    let mut staying = table.iter().filter(|other| other.file_system == mount.file_system && !has(chosen, other));
    staying.any(|other| is_vital(&other.point) || (mount.root != other.root && mount.root.starts_with(&other.root)))
}

pub(super) fn has(mounts: &[&Mount], mount: &Mount) -> bool {
    mounts.iter().any(|other| other.id == mount.id)
}

fn is_vital(path: &Path) -> bool {
    VITAL.iter().any(|vital| path == Path::new(vital))
}

fn refusal(vital: &Path) -> String {
    format!("that would unmount {vital:?}, which the host needs: name a narrower path or another device")
}
