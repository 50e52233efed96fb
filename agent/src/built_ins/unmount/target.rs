//! Resolves the step's path to the mounts to unmount, and refuses mounts that the host needs.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::device::Device;
use super::mounts::Mount;

/// The host cannot run without these mounts.
const ESSENTIAL: [&str; 5] = ["/", "/proc", "/sys", "/dev", "/run"];

pub(super) enum Target {
    Directory(PathBuf),
    /// A disk and its partitions.
    Devices(Vec<Device>),
    /// The path does not exist. A detached disk may still be mounted under its old name.
    Missing(PathBuf),
}

impl Target {
    pub(super) fn find(path: &Path, table: &[Mount]) -> Result<Self, String> {
        // Resolving the mount point of an unreachable server would hang.
        let is_mount_point =
            |path: &Path| !path.starts_with("/dev") && table.iter().any(|mount| mount.mount_point == path);
        let resolved = match if is_mount_point(path) { Ok(path.to_owned()) } else { path.canonicalize() } {
            Ok(resolved) => resolved,
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Self::Missing(path.to_owned())),
            Err(error) => return Err(format!("cannot inspect {path:?}: {error}")),
        };
        if is_essential(&resolved) {
            return Err(essential_mount_error(&resolved));
        }
        if resolved != path
            && path
                .parent()
                .and_then(|parent| parent.canonicalize().ok())
                .is_some_and(|parent| parent.starts_with(&resolved))
        {
            return Err(format!(
                "{path:?} is a link to {resolved:?}, which is above it: if you mean that directory, use its path"
            ));
        }
        let device = if is_mount_point(&resolved) { None } else { Device::at(&resolved) };
        Ok(device.map_or(Self::Directory(resolved), |device| Self::Devices(device.with_partitions())))
    }

    /// The target's mounts and all mounts on top of them. Fails if unmounting them would harm the host.
    pub(super) fn select<'a>(&self, table: &'a [Mount]) -> Result<Vec<&'a Mount>, String> {
        let is_named = |mount: &Mount| match self {
            Self::Directory(path) => mount.mount_point.starts_with(path),
            Self::Devices(devices) => mount.device().is_some_and(|device| devices.contains(&device)),
            Self::Missing(path) => mount.mount_point.starts_with(path) || mount.source == *path,
        };
        let mut selected: Vec<_> = table.iter().filter(|mount| is_named(mount)).collect();
        let mut next = 0;
        while let Some(id) = selected.get(next).map(|mount| mount.id) {
            selected.extend(table.iter().filter(|mount| mount.parent == id && mount.id != id && !is_named(mount)));
            next += 1;
        }
        for essential in table.iter().filter(|mount| is_essential(&mount.mount_point)) {
            // An unmount can propagate to an essential mount. An example is `/mnt/root/proc`, where `/mnt/root` is a
            // shared bind mount of `/` that stays mounted.
            let propagates_to_essential = |mount: &&Mount| match (mount.parent_in(table), essential.parent_in(table)) {
                (Some(parent), Some(essential_parent)) => {
                    mount.file_system == essential.file_system
                        && !contains_mount(&selected, parent)
                        && parent.propagates_to(essential_parent)
                }
                _ => false,
            };
            if contains_mount(&selected, essential) || selected.iter().any(propagates_to_essential) {
                return Err(essential_mount_error(&essential.mount_point));
            }
        }
        Ok(selected)
    }
}

/// Whether the mount's device stays in use for a good reason: it backs an essential mount, or `mount` is a bind mount
/// of a subdirectory of a mount that stays.
pub(super) fn shares_device_with_remaining_mount(mount: &Mount, selected: &[&Mount], table: &[Mount]) -> bool {
    let mut staying =
        table.iter().filter(|other| other.file_system == mount.file_system && !contains_mount(selected, other));
    staying.any(|other| {
        is_essential(&other.mount_point) || (mount.root != other.root && mount.root.starts_with(&other.root))
    })
}

pub(super) fn contains_mount(mounts: &[&Mount], mount: &Mount) -> bool {
    mounts.iter().any(|other| other.id == mount.id)
}

fn is_essential(path: &Path) -> bool {
    ESSENTIAL.iter().any(|essential| path == Path::new(essential))
}

fn essential_mount_error(essential: &Path) -> String {
    format!("this step would unmount {essential:?}, which the host needs: use a narrower path or another device")
}
