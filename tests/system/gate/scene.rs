//! What most tests of the gate begin with: a workspace whose host `web` has joined.

use std::fs;
use std::path::PathBuf;

use lastrites_tests::{Booted, Fleet, Program, Site, Step, Workspace, step, vm};

pub(super) const WEB: &str = "terraform_data.web";
/// Their saved plans and states differ, so what reads those is tested on both.
pub(super) const PROGRAMS: [Program; 2] = [Program::Terraform, Program::OpenTofu];

/// Who is to tear the host down.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum By {
    Gate,
    Guard,
}

pub(super) struct Scene {
    pub(super) fleet: Fleet,
    pub(super) workspace: Workspace,
    pub(super) web: Booted,
    state: String,
}

impl Scene {
    /// The host alone, with or without a guard. Its runbook has one step, `stop`.
    #[track_caller]
    pub(super) fn plain(by: By) -> Self {
        Self::new(&[step("stop", "")], by, "")
    }

    /// The host, with or without a guard, and this configuration beside it.
    #[track_caller]
    pub(super) fn new(steps: &[Step], by: By, beside: &str) -> Self {
        let guard = if by == By::Guard { guard("") } else { String::new() };
        Self::on(Program::Terraform, Fleet::new(steps), &format!("{}{guard}{beside}", vm("web")))
    }

    /// Applies a configuration that has a host named `web`. It gets the provider only if it uses it.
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

    /// No run was asked for, and the state is as the first apply left it.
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

    /// These steps ran, once each, and the host is gone.
    #[track_caller]
    pub(super) fn assert_destroyed_after(&self, steps: &[&str]) {
        assert_eq!(self.web.ran(), steps);
        assert_eq!(self.fleet.cli.node(&self.web.id)["state"], "torn-down");
        assert!(!self.has_host());
    }
}

/// A guard of `web`, with more items.
pub(super) fn guard(items: &str) -> String {
    format!("resource \"lastrites_guard\" \"web\" {{\n  node = {WEB}.id\n  {items}\n}}\n")
}

/// The files and folders in the site's `TMPDIR`, however deep.
pub(super) fn temporary_files(site: &Site) -> Vec<PathBuf> {
    fn below(folder: PathBuf) -> Vec<PathBuf> {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        entries.flat_map(|path| [vec![path.clone()], below(path)].concat()).collect()
    }
    below(site.path("tmp"))
}

#[track_caller]
pub(super) fn assert_no_temporary_file(site: &Site) {
    let left = temporary_files(site);
    assert!(left.is_empty(), "{left:?} are left");
}
