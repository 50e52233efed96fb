//! Inspects, through `/proc`, the processes that a test has no handle for: supervisors, scripts and their children.

use std::fs;
use std::path::Path;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// A zombie counts as dead, because in a container it may never be reaped.
pub fn is_alive(pid: Pid) -> bool {
    parent(pid).is_some()
}

/// `None` if the process has exited.
fn parent(pid: Pid) -> Option<Pid> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
    fields.next().filter(|state| !["Z", "X"].contains(state))?;
    fields.next()?.parse().ok().map(Pid::from_raw)
}

/// Kills the processes that have a file open under `dir`, and all their descendants.
///
/// This finds every process of a test: commands write their logs there, a supervisor keeps its journal open, and a
/// script keeps the prelude open.
pub(crate) fn kill_users_of(dir: &Path) {
    // Repeat, to catch processes that were forked in the meantime.
    for _ in 0..10 {
        let found = leftover_processes(dir);
        if found.is_empty() {
            return;
        }
        found.into_iter().for_each(|pid| _ = kill(pid, Signal::SIGKILL));
    }
}

fn leftover_processes(dir: &Path) -> Vec<Pid> {
    // Skip direct children. They have handles, and another test's child has all of this process's descriptors until
    // its exec.
    let others: Vec<_> = processes().filter(|(pid, parent)| *pid != Pid::this() && *parent != Pid::this()).collect();
    with_descendants(others.iter().map(|(pid, _)| *pid).filter(|pid| has_file_open_in(*pid, dir)).collect(), &others)
}

/// Whether these processes and all their descendants were asleep at the same instant, just now.
pub fn are_idle(roots: &[Pid]) -> bool {
    let sample = || {
        let tree = with_descendants(roots.to_vec(), &processes().collect::<Vec<_>>());
        let threads = tree.into_iter().flat_map(|pid| fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten());
        threads.map(|thread| sleep_count(&thread.ok()?.path())).collect::<Option<Vec<_>>>()
    };
    // A sample is not atomic. But a thread that woke up between two samples has a higher sleep count in the second.
    sample().is_some_and(|first| sample() == Some(first))
}

/// How many times a thread has gone to sleep, or `None` if it is not asleep now.
fn sleep_count(thread: &Path) -> Option<String> {
    let status = fs::read_to_string(thread.join("status")).ok()?;
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
    field("State:").filter(|state| state.starts_with('S'))?;
    field("voluntary_ctxt_switches:").map(str::to_owned)
}

/// Each live process, with its parent.
fn processes() -> impl Iterator<Item = (Pid, Pid)> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok().map(Pid::from_raw));
    pids.filter_map(|pid| Some((pid, parent(pid)?)))
}

fn with_descendants(mut found: Vec<Pid>, all: &[(Pid, Pid)]) -> Vec<Pid> {
    while let Some((child, _)) = all.iter().find(|(pid, parent)| found.contains(parent) && !found.contains(pid)) {
        found.push(*child);
    }
    found
}

fn has_file_open_in(pid: Pid, dir: &Path) -> bool {
    let mut descriptors = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    descriptors.any(|descriptor| fs::read_link(descriptor.path()).is_ok_and(|file| file.starts_with(dir)))
}
