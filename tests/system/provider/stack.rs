//! The configuration that most provider tests start from, and helpers that run Terraform on it.

use lastrites_tests::{Agent, Booted, Finished, Fleet, Program, Step, Workspace, step, vm};
use serde_json::Value;

pub(super) const PROGRAMS: [Program; 2] = [Program::Terraform, Program::OpenTofu];
pub(super) const APPLY: &str = "apply -auto-approve";
pub(super) const DESTROY: &str = "destroy -auto-approve";
pub(super) const GUARDED: [&str; 3] = ["lastrites_guard.web", "terraform_data.network", "terraform_data.web"];

/// An applied configuration with a host `web`, by default with a network and a guard.
pub(super) struct Stack {
    pub(super) fleet: Fleet,
    pub(super) workspace: Workspace,
    pub(super) host: Booted,
}

impl Stack {
    /// The runbook has one step, `stop`.
    #[track_caller]
    pub(super) fn new() -> Self {
        Self::on(Program::Terraform, &[step("stop", "true")], &guarded(""))
    }

    #[track_caller]
    pub(super) fn on(program: Program, steps: &[Step], configuration: &str) -> Self {
        let fleet = Fleet::new(steps);
        let workspace = Workspace::with_provider(&fleet, program);
        workspace.apply(configuration);
        Self { host: workspace.host("web"), fleet, workspace }
    }

    #[track_caller]
    pub(super) fn latest_run(&self) -> Value {
        self.fleet.cli.list("run").remove(0)
    }

    /// Terraform's diagnostics have no error code, so the run shows which error stopped a destroy.
    #[track_caller]
    pub(super) fn assert_run_failed_with(&self, code: &str) {
        let run = self.latest_run();
        assert_eq!(run["error"]["code"], code, "{run:#}");
    }
}

/// The host `web` and its network.
pub(super) fn host() -> String {
    format!("{}resource \"terraform_data\" \"network\" {{ input = terraform_data.web.id }}\n", vm("web"))
}

/// The host, its network, and a guard with these additional `lines`.
pub(super) fn guarded(lines: &str) -> String {
    host() + &guard(&format!("node = terraform_data.web.id\ndepends_on = [terraform_data.network]\n{lines}"))
}

pub(super) fn guard(lines: &str) -> String {
    format!("resource \"lastrites_guard\" \"web\" {{\n{lines}\n}}\n")
}

/// Writes the provider block.
pub(super) fn set_provider(workspace: &Workspace, lines: &str) {
    workspace.write("provider.tf", format!("provider \"lastrites\" {{\n{lines}\n}}\n"));
}

#[track_caller]
pub(super) fn succeeds(workspace: &Workspace, line: &str) -> Finished {
    workspace.ok(line).unfolded()
}

#[track_caller]
pub(super) fn fails(workspace: &Workspace, line: &str) -> Finished {
    workspace.run(line).exits(1).unfolded()
}

#[track_caller]
pub(super) fn plans_nothing(workspace: &Workspace) -> Finished {
    succeeds(workspace, "plan -detailed-exitcode")
}

/// Destroys a guard whose host is not in the state. The plan cannot show that such a host is destroyed, so the provider
/// requires `tear_down_nodes`.
#[track_caller]
pub(super) fn destroy_with_tear_down_nodes(workspace: &Workspace, node: &Agent) {
    let setting = format!("tear_down_nodes = [\"{}\"]", node.id);
    fails(workspace, DESTROY).says(&setting);
    assert!(node.ran().is_empty());
    set_provider(workspace, &setting);
    succeeds(workspace, DESTROY);
    assert_eq!(node.ran(), ["stop"]);
}

/// Applies a configuration that must change one resource in place, and do nothing else.
#[track_caller]
pub(super) fn changes_in_place(workspace: &Workspace, configuration: impl AsRef<str>) -> Finished {
    workspace.apply(configuration).unfolded().says("0 added, 1 changed, 0 destroyed")
}
