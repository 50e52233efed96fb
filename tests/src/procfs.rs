//! What `/proc` says of processes that the test has no handle on: supervisors, scripts and what they left.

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
    // Our own children have handles. Until its exec, another test's child has all our descriptors.
    let others: Vec<_> = processes().filter(|(pid, parent)| *pid != Pid::this() && *parent != Pid::this()).collect();
    with_descendants(others.iter().map(|(pid, _)| *pid).filter(|pid| holds(*pid, folder)).collect(), &others)
}

/// Whether there was just now an instant at which these and all their descendants were waiting for something.
pub fn are_at_rest(roots: &[Pid]) -> bool {
    let look = || {
        let family = with_descendants(roots.to_vec(), &processes().collect::<Vec<_>>());
        let threads =
            family.into_iter().flat_map(|pid| fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten());
        threads.map(|thread| naps(&thread.ok()?.path())).collect::<Option<Vec<_>>>()
    };
    // One look is not made in an instant, but a thread that woke between two has counted another nap.
    look().is_some_and(|first| look() == Some(first))
}

/// How often a thread has gone to sleep, or None unless it is asleep now.
fn naps(thread: &Path) -> Option<String> {
    let status = fs::read_to_string(thread.join("status")).ok()?;
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
    field("State:").filter(|state| state.starts_with('S'))?;
    field("voluntary_ctxt_switches:").map(str::to_owned)
}

/// Each with its parent.
fn processes() -> impl Iterator<Item = (Pid, Pid)> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok().map(Pid::from_raw));
    pids.filter_map(|pid| Some((pid, parent(pid)?)))
}

fn with_descendants(mut found: Vec<Pid>, among: &[(Pid, Pid)]) -> Vec<Pid> {
    while let Some((child, _)) = among.iter().find(|(pid, parent)| found.contains(parent) && !found.contains(pid)) {
        found.push(*child);
    }
    found
}

fn holds(pid: Pid, folder: &Path) -> bool {
    let mut descriptors = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    descriptors.any(|descriptor| fs::read_link(descriptor.path()).is_ok_and(|file| file.starts_with(folder)))
}
