//! Finds what keeps a mount or a device busy. It reads only `/proc` and `/sys`, and never accesses the files that
//! they name, because those may be on an unreachable server.

use std::fs;
use std::path::{Path, PathBuf};

use nix::unistd::{Uid, User};

use super::device::{Device, list_or_empty, read_or_empty};
use super::mounts::{self, Mount, unescape};

const MAX_LISTED: usize = 20;

/// What keeps this mount busy, including the users of its copies in other mount namespaces.
pub(super) fn of_mount(mount: &Mount) -> Vec<String> {
    let mut holders = kernel_holders(std::slice::from_ref(&mount.mount_point));
    for Namespace { table, processes, is_ours } in namespaces() {
        let is_copy = |other: &&Mount| other.file_system == mount.file_system && other.root == mount.root;
        let points: Vec<_> = match is_ours {
            true => vec![mount.mount_point.clone()],
            false => table.iter().filter(is_copy).map(|copy| copy.mount_point.clone()).collect(),
        };
        holders.extend(processes.iter().filter_map(|process| holder(process, &points)));
    }
    holders
}

/// What still uses a device that should be free by now.
pub(super) fn of_device(device: Device, table: &[Mount]) -> Vec<String> {
    let (paths, is_on_device) = ([device.path()], |mount: &&Mount| mount.device() == Some(device));
    let mut holders = kernel_holders(&paths);
    holders.extend(
        table.iter().filter(is_on_device).map(|mount| {
            format!("the mount at {:?} (name the device to unmount all of its mounts)", mount.mount_point)
        }),
    );
    holders
        .extend(device.upper_devices().iter().map(|name| format!("{name} (unmount and close it in an earlier step)")));
    for Namespace { table, processes, is_ours } in namespaces() {
        if let (false, Some(mount), Some(first)) = (is_ours, table.iter().find(is_on_device), processes.first()) {
            holders.push(format!("a mount at {:?} in the mount namespace of {}", mount.mount_point, describe(first)));
        }
        holders.extend(processes.iter().filter_map(|process| holder(process, &paths)));
    }
    holders
}

pub(super) fn list(holders: &[String]) -> String {
    match holders.len() {
        0 => "something that no process shows, such as an NFS export or a lazy unmount".to_owned(),
        count @ ..=MAX_LISTED => holders[..count].join("; "),
        count => format!("{}; and {} more", holders[..MAX_LISTED].join("; "), count - MAX_LISTED),
    }
}

struct Namespace {
    table: Vec<Mount>,
    processes: Vec<PathBuf>,
    is_ours: bool,
}

fn namespaces() -> Vec<Namespace> {
    let id = |process: &Path| fs::read_link(process.join("ns/mnt")).ok();
    let (ours, mut ids, mut namespaces) = (id(Path::new("/proc/self")), Vec::new(), Vec::new());
    for process in list_or_empty(Path::new("/proc")) {
        let is_pid = process.file_name().is_some_and(|name| name.as_encoded_bytes().iter().all(u8::is_ascii_digit));
        let id @ Some(_) = is_pid.then(|| id(&process)).flatten() else { continue };
        let index = ids.iter().position(|known| *known == id).unwrap_or(ids.len());
        if index == ids.len() {
            let table = mounts::read(&process).unwrap_or_default();
            namespaces.push(Namespace { table, processes: Vec::new(), is_ours: id == ours });
            ids.push(id);
        }
        namespaces[index].processes.push(process);
    }
    namespaces
}

/// If the process uses a file at or under one of `paths`, describes the process and how it uses the file.
fn holder(process: &Path, paths: &[PathBuf]) -> Option<String> {
    paths.first()?;
    let points_under_paths = |link: &PathBuf| fs::read_link(link).is_ok_and(|file| is_under(&file, paths));
    let is_mapped = |line: &str| line.find('/').is_some_and(|start| is_under(Path::new(&line[start..]), paths));
    let uses = [
        ("open file", list_or_empty(&process.join("fd")).iter().any(points_under_paths)),
        ("cwd", points_under_paths(&process.join("cwd"))),
        ("root", points_under_paths(&process.join("root"))),
        ("map", read_or_empty(&process.join("maps")).lines().any(is_mapped)),
    ];
    let uses: Vec<_> = uses.iter().filter(|(_, applies)| *applies).map(|(kind, _)| *kind).collect();
    (!uses.is_empty()).then(|| format!("{}: {}", describe(process), uses.join(", ")))
}

fn describe(process: &Path) -> String {
    let status = read_or_empty(&process.join("status"));
    let uid = status.lines().find_map(|line| line.strip_prefix("Uid:")?.split_whitespace().next()).unwrap_or("?");
    let user = uid.parse().ok().and_then(|uid| User::from_uid(Uid::from_raw(uid)).ok()?);
    let (pid, name) = (process.file_name().unwrap_or_default().display(), read_or_empty(&process.join("comm")));
    format!("pid {pid} ({}, user {})", name.trim_end().escape_debug(), user.as_ref().map_or(uid, |user| &user.name))
}

fn kernel_holders(paths: &[PathBuf]) -> Vec<String> {
    let swaps = read_or_empty(Path::new("/proc/swaps"));
    let swaps = swaps.lines().filter_map(|line| Some(unescape(line.split_whitespace().next()?.as_bytes())));
    let mut holders: Vec<_> =
        swaps.filter(|file| is_under(file, paths)).map(|file| format!("swap on {file:?}")).collect();
    for disk in list_or_empty(Path::new("/sys/block")) {
        let file = read_or_empty(&disk.join("loop/backing_file"));
        if is_under(Path::new(file.trim_end()), paths) {
            let name = disk.file_name().unwrap_or_default().display();
            holders.push(format!("the loop device /dev/{name} on {:?}", file.trim_end()));
        }
    }
    holders
}

fn is_under(file: &Path, paths: &[PathBuf]) -> bool {
    paths.iter().any(|path| file.starts_with(path))
}
