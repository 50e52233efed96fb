//! The starting point of most gate tests: a workspace whose host `web` has joined.

use std::fs;
use std::path::PathBuf;

use lastrites_tests::{Booted, Fleet, Program, Site, Step, Workspace, step, vm};

pub(super) const WEB: &str = "terraform_data.web";
/// The two programs write different plan and state files, so tests that read those files use both.
pub(super) const PROGRAMS: [Program; 2] = [Program::Terraform, Program::OpenTofu];

/// What tears the host down.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum By {
    Gate,
    Guard,
}

pub(super) struct Stack {
    pub(super) fleet: Fleet,
    pub(super) workspace: Workspace,
    pub(super) web: Booted,
    state: String,
}

impl Stack {
    /// Only the host, with or without a guard. Its runbook has one step, `stop`.
    #[track_caller]
    pub(super) fn plain(by: By) -> Self {
        Self::new(&[step("stop", "")], by, "")
    }

    /// The host, with or without a guard, and the `extra` configuration.
    #[track_caller]
    pub(super) fn new(steps: &[Step], by: By, extra: &str) -> Self {
        let guard = if by == By::Guard { guard("") } else { String::new() };
        Self::on(Program::Terraform, Fleet::new(steps), &format!("{}{guard}{extra}", vm("web")))
    }

    /// Applies a configuration that has a host named `web`. The provider is set up only if the configuration uses it.
    #[track_caller]
    pub(super) fn on(program: Program, fleet: Fleet, configuration: &str) -> Self {
        let open = if configuration.contains("\"lastrites") { Workspace::with_provider } else { Workspace::new };
        let workspace = open(&fleet, program);
        workspace.apply(configuration);
        Self { web: workspace.host("web"), state: workspace.read("terraform.tfstate"), fleet, workspace }
    }

    #[track_caller]
    pub(super) fn assert_no_run(&self) {
        let runs = self.fleet.cli.list("run");
        assert!(runs.is_empty(), "{runs:?}");
    }

    /// Asserts that no run was requested, and that the state has not changed since the first apply.
    #[track_caller]
    pub(super) fn assert_untouched(&self) {
        self.assert_no_run();
        assert_eq!(self.workspace.read("terraform.tfstate"), self.state);
    }

    #[track_caller]
    pub(super) fn has_host(&self) -> bool {
        let state = self.workspace.state();
        let mut objects = state["resources"]
            .as_array()
            .expect("it is a list")
            .iter()
            .flat_map(|it| it["instances"].as_array().expect("it is a list"));
        objects.any(|object| object["attributes"]["id"] == self.web.resource_id)
    }

    /// Asserts that exactly these steps ran, and that the host is destroyed.
    #[track_caller]
    pub(super) fn assert_destroyed_after(&self, steps: &[&str]) {
        assert_eq!(self.web.ran(), steps);
        assert_eq!(self.fleet.cli.node(&self.web.id)["state"], "torn-down");
        assert!(!self.has_host());
    }
}

/// A guard for `web`, with additional HCL `items`.
pub(super) fn guard(items: &str) -> String {
    format!("resource \"lastrites_guard\" \"web\" {{\n  node = {WEB}.id\n  {items}\n}}\n")
}

/// All files and directories under the site's `TMPDIR`.
pub(super) fn temporary_files(site: &Site) -> Vec<PathBuf> {
    fn descendants(directory: PathBuf) -> Vec<PathBuf> {
        let entries = fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path());
        entries.flat_map(|path| [vec![path.clone()], descendants(path)].concat()).collect()
    }
    descendants(site.path("tmp"))
}

#[track_caller]
pub(super) fn assert_no_temporary_file(site: &Site) {
    let left = temporary_files(site);
    assert!(left.is_empty(), "{left:?} are left");
}
