//! Finds a site's processes that the test has no handle on: supervisors, scripts and what they left.

use std::fs;
use std::path::Path;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// A zombie counts as dead: in a container nobody may ever reap it.
pub fn is_alive(pid: Pid) -> bool {
    parent(pid).is_some()
}

/// None for a process that has ended.
fn parent(pid: Pid) -> Option<Pid> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
    fields.next().filter(|state| !["Z", "X"].contains(state))?;
    fields.next()?.parse().ok().map(Pid::from_raw)
}

/// Kills what has a file in `folder` open as a result of the test, and all its descendants.
///
/// Whatever the test starts writes its logs there, a supervisor holds its journal, and a script
/// holds the folder itself.
pub(crate) fn sweep(folder: &Path) {
    // More than once, for what was forked meanwhile.
    for _ in 0..10 {
        let found = strays(folder);
        if found.is_empty() {
            return;
        }
        found.into_iter().for_each(|pid| _ = kill(pid, Signal::SIGKILL));
    }
}

fn strays(folder: &Path) -> Vec<Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok().map(Pid::from_raw));
    // Our own children have handles. Until its exec, another test's child has all our descriptors.
    let others: Vec<_> = pids
        .filter_map(|pid| Some((pid, parent(pid)?)))
        .filter(|(pid, parent)| *pid != Pid::this() && *parent != Pid::this())
        .collect();
    let mut found: Vec<_> = others.iter().map(|(pid, _)| *pid).filter(|pid| holds(*pid, folder)).collect();
    while let Some((child, _)) = others.iter().find(|(pid, parent)| found.contains(parent) && !found.contains(pid)) {
        found.push(*child);
    }
    found
}

fn holds(pid: Pid, folder: &Path) -> bool {
    let mut descriptors = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    descriptors.any(|descriptor| fs::read_link(descriptor.path()).is_ok_and(|file| file.starts_with(folder)))
}
