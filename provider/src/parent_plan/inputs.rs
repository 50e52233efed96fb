//! Checks that a second run of Terraform would read the same files as the parent did.

use std::collections::BTreeSet;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use lastrites_terraform_core::command_line::Action;
use serde::Deserialize;

use super::Parent;

const CONFIGURATION: [&str; 3] = [".tf", ".tofu", ".auto.tfvars"];
/// The times of a new file and of its directory may differ by one kernel tick.
const TIME_TOLERANCE: Duration = Duration::from_millis(20);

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
    /// The parent has already read a pipe such as `-var-file=<(…)`, so the pipe is now empty.
    pub(super) fn refuse_pipes(&self) -> Result<(), String> {
        let is_file =
            |path: &PathBuf| !path.starts_with("/dev/fd") && !path.starts_with("/dev/stdin") && path.is_file();
        match self.named_files().find(|path| !is_file(path)) {
            Some(path) => Err(format!("{} is not a file that can be read again. Use a regular file", path.display())),
            None => Ok(()),
        }
    }

    pub(super) fn refuse_changes(&self) -> Result<(), String> {
        let mut files: Vec<_> = self.named_files().collect();
        if !matches!(self.command_line.action, Action::ApplySaved(_)) {
            files.extend(self.configuration());
            files.extend(["environment", "terraform.tfstate"].map(|name| self.data_directory().join(name)));
            if let Some(directory) = self.modules().into_iter().find(|directory| self.has_lost_a_file(directory)) {
                return Err(format!(
                    "a file has been removed from {} since Terraform started. Run the command again",
                    directory.display()
                ));
            }
        }
        let is_new = |found: std::io::Result<Metadata>| found.is_ok_and(|it| changed(&it) > self.started);
        match files.iter().find(|file| is_new(file.metadata()) || is_new(file.symlink_metadata())) {
            Some(file) => Err(format!("{} has changed since Terraform started. Run the command again", file.display())),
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
        self.modules().iter().flat_map(|directory| entries(directory)).filter(is_read).collect()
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

    /// A directory's time also changes when a file is added, such as the state's lock. In that case the directory has
    /// an entry that is equally new.
    fn has_lost_a_file(&self, directory: &Path) -> bool {
        let time = |path: &Path| path.symlink_metadata().map(|found| changed(&found)).ok();
        let own = time(&directory.join(".")).filter(|own| *own > self.started);
        own.is_some_and(|own| entries(directory).all(|entry| time(&entry).is_some_and(|at| at + TIME_TOLERANCE < own)))
    }
}

pub(super) fn entries(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// The file's ctime. Unlike the modification time, it also changes when a file is renamed, and it cannot be set.
fn changed(file: &Metadata) -> SystemTime {
    let (seconds, nanoseconds) = (file.ctime().try_into().unwrap_or(0), file.ctime_nsec().try_into().unwrap_or(0));
    SystemTime::UNIX_EPOCH + Duration::new(seconds, nanoseconds)
}
