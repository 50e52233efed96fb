//! `unmount`: syncs and unmounts a path or a device, and succeeds only once its devices are free.

mod device;
mod mounts;
mod path;
mod target;
mod users;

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
use self::target::{Target, has, is_borrowed};
use super::worker::Work;
use crate::hash::hash;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct With {
    path: String,
    #[serde(default)]
    lazy: bool,
}

pub(super) struct Unmount {
    path: PathBuf,
    lazy: bool,
    /// Lists the devices that were mounted at the path and are not known to be free. Without it, the
    /// attempt after one that left a device in use would find nothing mounted, and succeed.
    note: Option<PathBuf>,
}

enum Pass {
    Changed,
    Blocked(String),
    NothingMounted,
}

impl Unmount {
    pub(super) fn prepare(with: &str, values: Values<'_>, notes: Option<&Path>) -> Result<Self, String> {
        let With { path, lazy } = serde_json::from_str(with)
            .map_err(|error| format!("this agent cannot read the step's `with` ({error}): upgrade the agent"))?;
        let path = path::filled(&path, values)?;
        let note = notes.map(|folder| folder.join(format!("unmount-{}", hash([path.as_os_str().as_encoded_bytes()]))));
        Ok(Self { path, lazy, note })
    }

    pub(super) fn rehearse(&self, work: &Work) -> Result<(), String> {
        let (target, table) = (self.target(work)?, table()?);
        let chosen = target.select(&table)?;
        // The kernel checks the right first, and only then finds that this is no mount point.
        match umount2("/proc/self/fdinfo", MntFlags::UMOUNT_NOFOLLOW) {
            Ok(()) | Err(Errno::EINVAL) => {}
            Err(error) => return Err(cannot_unmount(&self.path, error)),
        }
        for mount in chosen.iter().rev() {
            work.say(&format!("would unmount {:?}{}", mount.point, held_by(mount)));
        }
        if chosen.is_empty() {
            work.say(&self.nothing_mounted(&target));
        }
        Ok(())
    }

    pub(super) fn run(&self, work: &Work) -> Result<(), String> {
        let target = self.target(work)?;
        let mut devices = if let Target::Devices(devices) = &target { devices.clone() } else { Vec::new() };
        for noted in self.note.as_deref().map(device::text).unwrap_or_default().lines() {
            devices.extend(Device::parse(noted).filter(|device| !devices.contains(device)));
        }
        let (mut pause, mut changed) = (FIRST_PAUSE, false);
        loop {
            let table = table()?;
            let chosen = target.select(&table)?;
            self.note_devices(&mut devices, &chosen, &table, work);
            let obstacle = match self.pass(&chosen, &table, work)? {
                Pass::Changed => {
                    changed = true;
                    continue;
                }
                Pass::Blocked(obstacle) => obstacle,
                Pass::NothingMounted => match still_in_use(&devices, &table, work)? {
                    None => break,
                    Some(obstacle) if self.lazy => {
                        work.say(&format!("not waiting, since the step is lazy: {obstacle}"));
                        return Ok(());
                    }
                    Some(obstacle) => obstacle,
                },
            };
            work.waiting(&obstacle);
            thread::sleep(pause);
            pause = LONGEST_PAUSE.min(pause * 2);
        }
        let _ = self.note.as_ref().map(fs::remove_file);
        if !changed {
            work.say(&self.nothing_mounted(&target));
        }
        for device in devices {
            let below = device.below().join(", ");
            let rest = if below.is_empty() { below } else { format!(", but holds {below} until it is closed") };
            work.say(&format!("{} is free{rest}", device.path().display()));
        }
        Ok(())
    }

    fn target(&self, work: &Work) -> Result<Target, String> {
        work.begin(format!("looking at {:?}", self.path))?;
        Target::find(&self.path, &table()?)
    }

    fn nothing_mounted(&self, target: &Target) -> String {
        let path = &self.path;
        match target {
            Target::Folder(_) => format!("nothing is mounted at or under {path:?}"),
            Target::Devices(_) => format!("nothing is mounted from {path:?}"),
            Target::Missing(_) => format!("nothing is mounted: {path:?} does not exist"),
        }
    }

    fn note_devices(&self, devices: &mut Vec<Device>, chosen: &[&Mount], table: &[Mount], work: &Work) {
        let known = devices.len();
        for mount in chosen {
            let device = mount.device().filter(|device| !devices.contains(device));
            devices.extend(device.filter(|_| !is_borrowed(mount, chosen, table)));
        }
        if devices.len() > known {
            let lines: String = devices.iter().map(|device| format!("{device}\n")).collect();
            if self.note.as_ref().is_none_or(|note| fs::write(note, lines).is_err()) {
                work.say("cannot note the devices, so a later attempt will not check that they are free");
            }
        }
    }

    /// Changes one thing at most, since propagation may then have changed the rest of the table.
    fn pass(&self, chosen: &[&Mount], table: &[Mount], work: &Work) -> Result<Pass, String> {
        let children = |mount: &Mount| chosen.iter().filter(|child| child.parent == mount.id).count();
        // Unmounting a chroot's shared `/dev/pts` would take the host's along.
        let leaks = |mount: &Mount| table.iter().any(|other| mount.propagates_to(other) && !has(chosen, other));
        let leaking: Vec<_> = chosen.iter().copied().filter(|mount| children(mount) > 0 && leaks(mount)).collect();
        let is_on_top =
            |mount: &Mount| !chosen.iter().any(|child| child.parent == mount.id && child.point == mount.point);
        if let Some(Mount { point, .. }) = leaking.iter().find(|mount| is_on_top(mount) && mount.cover(table).is_none())
        {
            work.begin(format!("making {point:?} private"))?;
            nix::mount::mount(
                None::<&Path>,
                point,
                None::<&Path>,
                MsFlags::MS_REC | MsFlags::MS_PRIVATE,
                None::<&Path>,
            )
            .map_err(|error| cannot_unmount(point, error))?;
            return Ok(Pass::Changed);
        }
        let mut obstacles = Vec::new();
        for mount in chosen.iter().rev().filter(|mount| children(mount) == 0) {
            let point = &mount.point;
            match mount.cover(table) {
                Some(cover) if has(chosen, cover) => {}
                Some(cover) => obstacles.push(format!("{point:?} is hidden by the mount at {:?}", cover.point)),
                None if self.unmount(mount, work)? => {
                    if let Some(device) = mount.device().filter(|_| is_borrowed(mount, chosen, table)) {
                        work.say(&format!("that was a folder of {}, which stays mounted", device.path().display()));
                    }
                    return Ok(Pass::Changed);
                }
                None => {
                    work.begin(format!("finding what holds {point:?}"))?;
                    obstacles.push(format!("{point:?} is busy, held by {}", users::list(&users::of_mount(mount))));
                }
            }
        }
        Ok(if chosen.is_empty() { Pass::NothingMounted } else { Pass::Blocked(obstacles.join(". ")) })
    }

    /// False if it is busy.
    fn unmount(&self, mount: &Mount, work: &Work) -> Result<bool, String> {
        let point = &mount.point;
        // Opening an automount point would mount it, and lazy is the way past a dead server.
        if mount.kind != "autofs" && (!self.lazy || mount.device().is_some()) {
            work.begin(format!("syncing {point:?}"))?;
            // What cannot be opened, such as a bound file or a user's FUSE mount, is flushed as it goes.
            let folder = OpenOptions::new().read(true).custom_flags(O_DIRECTORY).open(point);
            if let Ok(Err(error)) = folder.map(syncfs) {
                let why = format!("cannot sync {point:?} ({}), so writes may be lost", error.desc());
                match self.lazy {
                    true => work.say(&why),
                    false => return Err(format!("{why}: `lazy = true` unmounts it all the same")),
                }
            }
        }
        work.begin(format!("unmounting {point:?}"))?;
        let (flags, how) = match self.lazy {
            true => (MntFlags::MNT_DETACH, format!(" lazily{}", held_by(mount))),
            false => (MntFlags::empty(), String::new()),
        };
        match umount2(point, flags | MntFlags::UMOUNT_NOFOLLOW) {
            Ok(()) => work.say(&format!("unmounted {point:?}{how}")),
            Err(Errno::EBUSY) => return Ok(false),
            // Somebody else was quicker.
            Err(_) if !table()?.iter().any(|other| other.id == mount.id) => {}
            Err(error) => return Err(cannot_unmount(point, error)),
        }
        Ok(true)
    }
}

fn table() -> Result<Vec<Mount>, String> {
    mounts::read(Path::new("/proc/self")).map_err(|error| format!("cannot read /proc/self/mountinfo: {error}"))
}

fn still_in_use(devices: &[Device], table: &[Mount], work: &Work) -> Result<Option<String>, String> {
    for device in devices {
        let path = device.path();
        work.begin(format!("checking that {} is free", path.display()))?;
        let users = users::of_device(*device, table);
        if !users.is_empty() || device.is_claimed() {
            return Ok(Some(format!("{} is still in use, by {}", path.display(), users::list(&users))));
        }
    }
    Ok(None)
}

fn held_by(mount: &Mount) -> String {
    let users = users::of_mount(mount);
    if users.is_empty() { String::new() } else { format!(", now held by {}", users::list(&users)) }
}

fn cannot_unmount(point: &Path, error: Errno) -> String {
    let hint = if error == Errno::EPERM { ": the agent must run as root, with CAP_SYS_ADMIN" } else { "" };
    format!("cannot unmount {point:?} ({}){hint}", error.desc())
}
