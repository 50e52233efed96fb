//! `unmount`: syncs and unmounts a path or a device, and succeeds only once its devices are free.

mod device;
mod holders;
mod mounts;
mod path;
mod target;

use std::fs::{self, OpenOptions};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use lastrites_protocol::template::Values;
use nix::errno::Errno;
use nix::libc::O_DIRECTORY;
use nix::mount::{MntFlags, MsFlags, umount2};
use nix::unistd::syncfs;
use serde::Deserialize;

use self::device::Device;
use self::mounts::Mount;
use self::target::{Target, contains_mount, shares_device_with_remaining_mount};
use super::worker::Reporter;
use crate::storage::hash;

const FIRST_RETRY_DELAY: Duration = Duration::from_millis(100);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(2);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Parameters {
    path: String,
    #[serde(default)]
    lazy: bool,
}

pub(super) struct Unmount {
    path: PathBuf,
    lazy: bool,
    /// A file that lists the devices that were mounted at the path and may still be in use. Without this file, a
    /// retry after an attempt that left a device in use would find nothing mounted, and succeed.
    device_list: Option<PathBuf>,
}

/// The result of one iteration of the unmount loop.
enum Iteration {
    Changed,
    Blocked(String),
    NothingMounted,
}

impl Unmount {
    pub(super) fn prepare(with: &str, values: Values<'_>, runtime_dir: Option<&Path>) -> Result<Self, String> {
        let Parameters { path, lazy } = serde_json::from_str(with)
            .map_err(|error| format!("this agent cannot read the step's `with` ({error}): upgrade the agent"))?;
        let path = path::render(&path, values)?;
        let device_list =
            runtime_dir.map(|dir| dir.join(format!("unmount-{}", hash([path.as_os_str().as_encoded_bytes()]))));
        Ok(Self { path, lazy, device_list })
    }

    pub(super) fn rehearse(&self, reporter: &Reporter) -> Result<(), String> {
        let (target, table) = (self.find_target(reporter)?, read_mount_table()?);
        let selected = target.select(&table)?;
        // This tests the permission to unmount: the kernel checks the permission before it finds that the path is not
        // a mount point.
        match umount2("/proc/self/fdinfo", MntFlags::UMOUNT_NOFOLLOW) {
            Ok(()) | Err(Errno::EINVAL) => {}
            Err(error) => return Err(cannot_unmount(&self.path, error)),
        }
        for mount in selected.iter().rev() {
            reporter.print(&format!("would unmount {:?}{}", mount.mount_point, describe_holders(mount)));
        }
        if selected.is_empty() {
            reporter.print(&self.nothing_mounted(&target));
        }
        Ok(())
    }

    pub(super) fn run(&self, reporter: &Reporter) -> Result<(), String> {
        let target = self.find_target(reporter)?;
        let mut devices = if let Target::Devices(devices) = &target { devices.clone() } else { Vec::new() };
        for line in self.device_list.as_deref().map(device::read_or_empty).unwrap_or_default().lines() {
            devices.extend(Device::parse(line).filter(|device| !devices.contains(device)));
        }
        let (mut delay, mut changed) = (FIRST_RETRY_DELAY, false);
        loop {
            let table = read_mount_table()?;
            let selected = target.select(&table)?;
            self.record_devices(&mut devices, &selected, &table, reporter);
            let obstacle = match self.unmount_next(&selected, &table, reporter)? {
                Iteration::Changed => {
                    changed = true;
                    continue;
                }
                Iteration::Blocked(obstacle) => obstacle,
                Iteration::NothingMounted => match still_in_use(&devices, &table, reporter)? {
                    None => break,
                    Some(obstacle) if self.lazy => {
                        reporter.print(&format!("not waiting, since the step is lazy: {obstacle}"));
                        return Ok(());
                    }
                    Some(obstacle) => obstacle,
                },
            };
            reporter.waiting(&obstacle);
            thread::sleep(delay);
            delay = MAX_RETRY_DELAY.min(delay * 2);
        }
        let _ = self.device_list.as_ref().map(fs::remove_file);
        if !changed {
            reporter.print(&self.nothing_mounted(&target));
        }
        for device in devices {
            let lower = device.lower_devices().join(", ");
            let remark = if lower.is_empty() { lower } else { format!(", but uses {lower} until it is closed") };
            reporter.print(&format!("{} is free{remark}", device.path().display()));
        }
        Ok(())
    }

    fn find_target(&self, reporter: &Reporter) -> Result<Target, String> {
        reporter.start_action(format!("inspecting {:?}", self.path))?;
        Target::find(&self.path, &read_mount_table()?)
    }

    fn nothing_mounted(&self, target: &Target) -> String {
        let path = &self.path;
        match target {
            Target::Directory(_) => format!("nothing is mounted at or under {path:?}"),
            Target::Devices(_) => format!("nothing is mounted from {path:?}"),
            Target::Missing(_) => format!("nothing is mounted: {path:?} does not exist"),
        }
    }

    fn record_devices(&self, devices: &mut Vec<Device>, selected: &[&Mount], table: &[Mount], reporter: &Reporter) {
        let known = devices.len();
        for mount in selected {
            let device = mount.device().filter(|device| !devices.contains(device));
            devices.extend(device.filter(|_| !shares_device_with_remaining_mount(mount, selected, table)));
        }
        if devices.len() > known {
            let lines: String = devices.iter().map(|device| format!("{device}\n")).collect();
            if self.device_list.as_ref().is_none_or(|device_list| fs::write(device_list, lines).is_err()) {
                reporter.print("cannot record the devices, so a later attempt will not check that they are free");
            }
        }
    }

    /// Makes at most one change, because mount propagation may then have changed the rest of the table.
    fn unmount_next(&self, selected: &[&Mount], table: &[Mount], reporter: &Reporter) -> Result<Iteration, String> {
        let children = |mount: &Mount| selected.iter().filter(|child| child.parent == mount.id).count();
        // Unmounting a chroot's shared `/dev/pts` would also unmount the host's `/dev/pts`.
        let propagates_outside =
            |mount: &Mount| table.iter().any(|other| mount.propagates_to(other) && !contains_mount(selected, other));
        let propagating: Vec<_> =
            selected.iter().copied().filter(|mount| children(mount) > 0 && propagates_outside(mount)).collect();
        let is_on_top = |mount: &Mount| {
            !selected.iter().any(|child| child.parent == mount.id && child.mount_point == mount.mount_point)
        };
        if let Some(Mount { mount_point, .. }) =
            propagating.iter().find(|mount| is_on_top(mount) && mount.hidden_by(table).is_none())
        {
            reporter.start_action(format!("making {mount_point:?} private"))?;
            nix::mount::mount(
                None::<&Path>,
                mount_point,
                None::<&Path>,
                MsFlags::MS_REC | MsFlags::MS_PRIVATE,
                None::<&Path>,
            )
            .map_err(|error| cannot_unmount(mount_point, error))?;
            return Ok(Iteration::Changed);
        }
        let mut obstacles = Vec::new();
        for mount in selected.iter().rev().filter(|mount| children(mount) == 0) {
            let mount_point = &mount.mount_point;
            match mount.hidden_by(table) {
                Some(hidden_by) if contains_mount(selected, hidden_by) => {}
                Some(hidden_by) => {
                    obstacles.push(format!("{mount_point:?} is hidden by the mount at {:?}", hidden_by.mount_point))
                }
                None if self.unmount(mount, reporter)? => {
                    if let Some(device) =
                        mount.device().filter(|_| shares_device_with_remaining_mount(mount, selected, table))
                    {
                        reporter.print(&format!(
                            "that mount was a directory of {}, which stays mounted",
                            device.path().display()
                        ));
                    }
                    return Ok(Iteration::Changed);
                }
                None => {
                    reporter.start_action(format!("finding what uses {mount_point:?}"))?;
                    obstacles
                        .push(format!("{mount_point:?} is busy, held by {}", holders::list(&holders::of_mount(mount))));
                }
            }
        }
        Ok(if selected.is_empty() { Iteration::NothingMounted } else { Iteration::Blocked(obstacles.join(". ")) })
    }

    /// Returns `false` if the mount is busy.
    fn unmount(&self, mount: &Mount, reporter: &Reporter) -> Result<bool, String> {
        let mount_point = &mount.mount_point;
        // Opening an automount point would mount it. Syncing would hang on an unreachable server, which `lazy` must
        // avoid.
        if mount.kind != "autofs" && (!self.lazy || mount.device().is_some()) {
            reporter.start_action(format!("syncing {mount_point:?}"))?;
            // A mount that cannot be opened, such as a bound file or a user's FUSE mount, is flushed by the unmount.
            let dir = OpenOptions::new().read(true).custom_flags(O_DIRECTORY).open(mount_point);
            if let Ok(Err(error)) = dir.map(syncfs) {
                let message = format!("cannot sync {mount_point:?} ({}), so writes may be lost", error.desc());
                match self.lazy {
                    true => reporter.print(&message),
                    false => return Err(format!("{message}: `lazy = true` unmounts it anyway")),
                }
            }
        }
        reporter.start_action(format!("unmounting {mount_point:?}"))?;
        let (flags, detail) = match self.lazy {
            true => (MntFlags::MNT_DETACH, format!(" lazily{}", describe_holders(mount))),
            false => (MntFlags::empty(), String::new()),
        };
        match umount2(mount_point, flags | MntFlags::UMOUNT_NOFOLLOW) {
            Ok(()) => reporter.print(&format!("unmounted {mount_point:?}{detail}")),
            Err(Errno::EBUSY) => return Ok(false),
            // Another process unmounted it first.
            Err(_) if !read_mount_table()?.iter().any(|other| other.id == mount.id) => {}
            Err(error) => return Err(cannot_unmount(mount_point, error)),
        }
        Ok(true)
    }
}

fn read_mount_table() -> Result<Vec<Mount>, String> {
    mounts::read(Path::new("/proc/self")).map_err(|error| format!("cannot read /proc/self/mountinfo: {error}"))
}

fn still_in_use(devices: &[Device], table: &[Mount], reporter: &Reporter) -> Result<Option<String>, String> {
    for device in devices {
        let path = device.path();
        reporter.start_action(format!("checking that {} is free", path.display()))?;
        let holders = holders::of_device(*device, table);
        if !holders.is_empty() || device.is_claimed() {
            return Ok(Some(format!("{} is still in use, by {}", path.display(), holders::list(&holders))));
        }
    }
    Ok(None)
}

fn describe_holders(mount: &Mount) -> String {
    let holders = holders::of_mount(mount);
    if holders.is_empty() { String::new() } else { format!(", now held by {}", holders::list(&holders)) }
}

fn cannot_unmount(mount_point: &Path, error: Errno) -> String {
    let hint = if error == Errno::EPERM { ": the agent must run as root, with CAP_SYS_ADMIN" } else { "" };
    format!("cannot unmount {mount_point:?} ({}){hint}", error.desc())
}
