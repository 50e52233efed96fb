//! Whether Terraform, run again, would read what it read the first time.

use std::collections::BTreeSet;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use lastrites_terraform_core::command_line::Action;
use serde::Deserialize;

use super::Parent;

const CONFIGURATION: [&str; 3] = [".tf", ".tofu", ".auto.tfvars"];
/// A new file and its folder may get times that differ by a tick of the kernel's.
const GRAIN: Duration = Duration::from_millis(20);

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Manifest {
    modules: Vec<Module>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Module {
    dir: PathBuf,
}

impl Parent {
    /// A pipe, such as `-var-file=<(…)`, has been read and is empty now.
    pub(super) fn refuse_pipes(&self) -> Result<(), String> {
        let is_file =
            |path: &PathBuf| !path.starts_with("/dev/fd") && !path.starts_with("/dev/stdin") && path.is_file();
        match self.named_files().find(|path| !is_file(path)) {
            Some(path) => Err(format!("{} is no file that can be read again. Give an ordinary file", path.display())),
            None => Ok(()),
        }
    }

    pub(super) fn refuse_changes(&self) -> Result<(), String> {
        let mut files: Vec<_> = self.named_files().collect();
        if !matches!(self.command_line.action, Action::ApplySaved(_)) {
            files.extend(self.configuration());
            files.extend(["environment", "terraform.tfstate"].map(|name| self.data_directory().join(name)));
            if let Some(folder) = self.modules().into_iter().find(|folder| self.has_lost_a_file(folder)) {
                return Err(format!(
                    "a file has been removed from {} since it started. Run it again",
                    folder.display()
                ));
            }
        }
        let is_new = |found: std::io::Result<Metadata>| found.is_ok_and(|it| changed(&it) > self.started);
        match files.iter().find(|file| is_new(file.metadata()) || is_new(file.symlink_metadata())) {
            Some(file) => Err(format!("{} has changed since it started. Run it again", file.display())),
            None => Ok(()),
        }
    }

    pub(super) fn configuration(&self) -> Vec<PathBuf> {
        let is_read = |path: &PathBuf| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let name = name.trim_end_matches(".json");
            name == "terraform.tfvars"
                || (CONFIGURATION.iter().any(|end| name.ends_with(end)) && !name.starts_with('.'))
        };
        self.modules().iter().flat_map(|folder| entries(folder)).filter(is_read).collect()
    }

    fn named_files(&self) -> impl Iterator<Item = PathBuf> {
        let options = ["var-file", "target-file", "exclude-file"].into_iter();
        let plan = if let Action::ApplySaved(plan) = &self.command_line.action { Some(plan.as_path()) } else { None };
        let named = options.flat_map(|option| self.command_line.values_of(option)).map(Path::new);
        named.chain(plan).map(|path| self.directory.join(path))
    }

    fn modules(&self) -> BTreeSet<PathBuf> {
        let manifest = fs::read(self.data_directory().join("modules/modules.json")).unwrap_or_default();
        let manifest: Manifest = serde_json::from_slice(&manifest).unwrap_or_default();
        manifest
            .modules
            .into_iter()
            .map(|module| self.directory.join(module.dir))
            .chain([self.directory.clone()])
            .collect()
    }

    /// A folder's time also moves when it gains a file, such as the state's lock, which is then as new.
    fn has_lost_a_file(&self, folder: &Path) -> bool {
        let time = |path: &Path| path.symlink_metadata().map(|found| changed(&found)).ok();
        let own = time(&folder.join(".")).filter(|own| *own > self.started);
        own.is_some_and(|own| entries(folder).all(|entry| time(&entry).is_some_and(|at| at + GRAIN < own)))
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Unlike the time of modification, this one also moves when a file is renamed, and cannot be set.
fn changed(file: &Metadata) -> SystemTime {
    let (seconds, nanoseconds) = (file.ctime().try_into().unwrap_or(0), file.ctime_nsec().try_into().unwrap_or(0));
    SystemTime::UNIX_EPOCH + Duration::new(seconds, nanoseconds)
}

/// Since the boot, of a process or a thread in `/proc`.
pub(super) fn start_ticks(process: &Path) -> Option<u64> {
    fs::read_to_string(process.join("stat")).ok()?.rsplit_once(") ")?.1.split(' ').nth(19)?.parse().ok()
}

/// A process is as old as the shell that may have run `exec terraform` long after it wrote a file. Its
/// second thread is as old as the program, which reads nothing in the tick that this is rounded up by.
#[cfg(target_os = "linux")]
pub(super) fn exact_start(pid: u32) -> Option<SystemTime> {
    use nix::time::{ClockId, clock_gettime};

    const TICK_MS: u64 = 10;
    let threads = entries(Path::new(&format!("/proc/{pid}/task"))).filter(|thread| !thread.ends_with(pid.to_string()));
    let after_boot = Duration::from_millis((threads.filter_map(|thread| start_ticks(&thread)).min()? + 1) * TICK_MS);
    let up = Duration::from(clock_gettime(ClockId::CLOCK_BOOTTIME).ok()?);
    SystemTime::now().checked_sub(up.checked_sub(after_boot)?)
}

#[cfg(not(target_os = "linux"))]
pub(super) fn exact_start(_: u32) -> Option<SystemTime> {
    None
}
