//! Names what holds a mount or a device. It reads only `/proc` and `/sys`, and never looks at the
//! files that they name, any of which may be on a dead server.

use std::fs;
use std::path::{Path, PathBuf};

use nix::unistd::{Uid, User};

use super::device::{Device, entries, text};
use super::mounts::{self, Mount, unescape};

const MOST_NAMED: usize = 20;

/// What keeps this mount busy. A copy of it in another namespace does so too.
pub(super) fn of_mount(mount: &Mount) -> Vec<String> {
    let mut users = kernel_users(std::slice::from_ref(&mount.point));
    for Namespace { table, processes, is_ours } in namespaces() {
        let is_copy = |other: &&Mount| other.file_system == mount.file_system && other.root == mount.root;
        let points: Vec<_> = match is_ours {
            true => vec![mount.point.clone()],
            false => table.iter().filter(is_copy).map(|copy| copy.point.clone()).collect(),
        };
        users.extend(processes.iter().filter_map(|process| holder(process, &points)));
    }
    users
}

/// What still uses a device that should be free by now.
pub(super) fn of_device(device: Device, table: &[Mount]) -> Vec<String> {
    let (paths, is_on_it) = ([device.path()], |mount: &&Mount| mount.device() == Some(device));
    let mut users = kernel_users(&paths);
    users.extend(
        table
            .iter()
            .filter(is_on_it)
            .map(|mount| format!("the mount at {:?} (name the device to unmount all of its mounts)", mount.point)),
    );
    users.extend(device.above().iter().map(|name| format!("{name} (unmount and close it in an earlier step)")));
    for Namespace { table, processes, is_ours } in namespaces() {
        if let (false, Some(mount), Some(first)) = (is_ours, table.iter().find(is_on_it), processes.first()) {
            users.push(format!("a mount at {:?} in the mount namespace of {}", mount.point, describe(first)));
        }
        users.extend(processes.iter().filter_map(|process| holder(process, &paths)));
    }
    users
}

pub(super) fn list(users: &[String]) -> String {
    match users.len() {
        0 => "something that no process shows, such as an NFS export or a lazy unmount".to_owned(),
        count @ ..=MOST_NAMED => users[..count].join("; "),
        count => format!("{}; and {} more", users[..MOST_NAMED].join("; "), count - MOST_NAMED),
    }
}

struct Namespace {
    table: Vec<Mount>,
    processes: Vec<PathBuf>,
    is_ours: bool,
}

fn namespaces() -> Vec<Namespace> {
    let id = |process: &Path| fs::read_link(process.join("ns/mnt")).ok();
    let (ours, mut ids, mut found) = (id(Path::new("/proc/self")), Vec::new(), Vec::new());
    for process in entries(Path::new("/proc")) {
        let is_pid = process.file_name().is_some_and(|name| name.as_encoded_bytes().iter().all(u8::is_ascii_digit));
        let id @ Some(_) = is_pid.then(|| id(&process)).flatten() else { continue };
        let index = ids.iter().position(|known| *known == id).unwrap_or(ids.len());
        if index == ids.len() {
            let table = mounts::read(&process).unwrap_or_default();
            found.push(Namespace { table, processes: Vec::new(), is_ours: id == ours });
            ids.push(id);
        }
        found[index].processes.push(process);
    }
    found
}

/// The process and how, if it holds anything at or under one of `paths`.
fn holder(process: &Path, paths: &[PathBuf]) -> Option<String> {
    paths.first()?;
    let leads_there = |link: &PathBuf| fs::read_link(link).is_ok_and(|file| is_under(&file, paths));
    let is_mapped = |line: &str| line.find('/').is_some_and(|start| is_under(Path::new(&line[start..]), paths));
    let ways = [
        ("open file", entries(&process.join("fd")).iter().any(leads_there)),
        ("cwd", leads_there(&process.join("cwd"))),
        ("root", leads_there(&process.join("root"))),
        ("map", text(&process.join("maps")).lines().any(is_mapped)),
    ];
    let ways: Vec<_> = ways.iter().filter(|(_, holds)| *holds).map(|(way, _)| *way).collect();
    (!ways.is_empty()).then(|| format!("{}: {}", describe(process), ways.join(", ")))
}

fn describe(process: &Path) -> String {
    let status = text(&process.join("status"));
    let uid = status.lines().find_map(|line| line.strip_prefix("Uid:")?.split_whitespace().next()).unwrap_or("?");
    let user = uid.parse().ok().and_then(|uid| User::from_uid(Uid::from_raw(uid)).ok()?);
    let (pid, name) = (process.file_name().unwrap_or_default().display(), text(&process.join("comm")));
    format!("pid {pid} ({}, user {})", name.trim_end().escape_debug(), user.as_ref().map_or(uid, |user| &user.name))
}

fn kernel_users(paths: &[PathBuf]) -> Vec<String> {
    let swaps = text(Path::new("/proc/swaps"));
    let swaps = swaps.lines().filter_map(|line| Some(unescape(line.split_whitespace().next()?.as_bytes())));
    let mut users: Vec<_> =
        swaps.filter(|file| is_under(file, paths)).map(|file| format!("swap on {file:?}")).collect();
    for disk in entries(Path::new("/sys/block")) {
        let file = text(&disk.join("loop/backing_file"));
        if is_under(Path::new(file.trim_end()), paths) {
            let name = disk.file_name().unwrap_or_default().display();
            users.push(format!("the loop device /dev/{name} on {:?}", file.trim_end()));
        }
    }
    users
}

fn is_under(file: &Path, paths: &[PathBuf]) -> bool {
    paths.iter().any(|path| file.starts_with(path))
}
