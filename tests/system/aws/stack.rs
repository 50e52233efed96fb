//! A configuration on the emulated cloud, and the three ways to apply it.

use std::fs;

use lastrites_tests::{Finished, Program, Step, Workspace, provider_binary, runbook, text, workspace};

use super::cloud::{Cloud, installed};
use super::timeline::{Timeline, recording_step};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mode {
    Plain,
    Gate,
    Terragrunt,
}

impl Mode {
    /// The exit code of an apply that lastrites refuses.
    pub(super) fn refusal_exit_code(self) -> i32 {
        match self {
            Self::Plain | Self::Terragrunt => 1,
            Self::Gate => 2,
        }
    }
}

pub(super) struct Stack {
    pub(super) workspace: Workspace,
    mode: Mode,
}

/// What one command did.
pub(super) struct Outcome {
    pub(super) timeline: Timeline,
    pub(super) output: Finished,
}

impl Outcome {
    #[track_caller]
    pub(super) fn exits(self, code: i32) -> Self {
        Self { output: self.output.exits(code), ..self }
    }
}

impl Stack {
    /// A workspace with no configuration yet. Its `web.toml` has the node step `stop`, then the controller step
    /// `deregister`.
    #[track_caller]
    pub(super) fn new(cloud: &Cloud, mode: Mode) -> Self {
        let workspace = Workspace::new(&cloud.fleet, Program::Terraform);
        // Use a development override. With a mirror, each command would first checksum the 1.3 GB provider.
        let (ours, theirs) = (provider_binary().with_file_name(""), installed("LASTRITES_TEST_AWS_PROVIDER"));
        let entries = format!("\"terraform.local/lastrites/lastrites\" = {ours:?}\n\"hashicorp/aws\" = {theirs:?}");
        workspace.write("cli.tfrc", format!("provider_installation {{\ndev_overrides {{\n{entries}\n}}\n}}\n"));
        workspace.write("terragrunt.hcl", "");
        // Otherwise garbage collection of the AWS provider's schema takes much of each command's time.
        let workspace = (workspace.env("GOGC", "400").env("TG_TF_PATH", &workspace.binary))
            // Once there is a state, `init` fails on development overrides.
            .env("TG_NO_AUTO_INIT", "true")
            .env("TG_NON_INTERACTIVE", "true")
            .env("TG_NO_COLOR", "true")
            .env("TG_TELEMETRY_TRACE_EXPORTER", "none")
            .env("TG_TELEMETRY_METRIC_EXPORTER", "none");

        let mut stack = Self { workspace, mode };
        cloud.defaults().iter().for_each(|(name, value)| stack.set(name, value));
        stack.set("controller_cidr", "127.0.0.0/8");
        stack.set("name", "web");
        stack.write_runbook("");
        stack
    }

    /// `examples/aws`, with the runbook in `web.toml` and the variable `instance_type`.
    #[track_caller]
    pub(super) fn example(cloud: &Cloud, mode: Mode) -> Self {
        let stack = Self::new(cloud, mode);
        stack.copy("examples/aws/main.tf", "main.tf");
        stack.add("example_override.tf");
        stack.add("example_additions.tf");
        stack
    }

    /// Copies a file from the repository.
    #[track_caller]
    pub(super) fn copy(&self, from: &str, to: &str) {
        self.workspace.write(to, fs::read(workspace().join(from)).expect("the project has this file"));
    }

    /// Copies a file from `configurations/`.
    #[track_caller]
    pub(super) fn add(&self, name: &str) {
        self.copy(&format!("tests/system/aws/configurations/{name}"), name);
    }

    /// Overwrites `web.toml`, with the TOML in `settings` before the steps.
    pub(super) fn write_runbook(&self, settings: &str) {
        self.write_steps("web.toml", settings, &[recording_step("stop"), recording_step("deregister").on_controller()]);
    }

    pub(super) fn write_steps(&self, file: &str, settings: &str, steps: &[Step]) {
        self.workspace.write(file, runbook(&self.workspace.site, settings, steps));
    }

    pub(super) fn set(&mut self, variable: &str, value: &str) {
        self.workspace = self.workspace.env(&format!("TF_VAR_{variable}"), value);
    }

    /// Runs `apply` or `destroy` without a prompt. The rest of `line` is passed to Terraform.
    #[track_caller]
    pub(super) fn run(&self, line: &str) -> Outcome {
        let (verb, arguments) = line.split_once(' ').unwrap_or((line, ""));
        match self.mode {
            Mode::Gate => self.gate(&format!("{verb} --yes -- {arguments}")),
            Mode::Plain | Mode::Terragrunt => {
                self.record(|| self.without_gate(&format!("{verb} -auto-approve {arguments}")))
            }
        }
    }

    /// Like [`Self::run`], and asserts that the command exits 0.
    #[track_caller]
    pub(super) fn ok(&self, line: &str) -> Outcome {
        self.run(line).exits(0)
    }

    /// Runs `lastrites terraform` without `--host-type`, because AWS types must be built in.
    #[track_caller]
    pub(super) fn gate(&self, line: &str) -> Outcome {
        self.record(|| self.workspace.cli.run(&format!("terraform {line}")))
    }

    #[track_caller]
    pub(super) fn output(&self, name: &str) -> String {
        text(&self.without_gate(&format!("output -json {name}")).exits(0).json())
    }

    #[track_caller]
    pub(super) fn without_gate(&self, line: &str) -> Finished {
        match self.mode {
            Mode::Plain | Mode::Gate => self.workspace.run(line),
            Mode::Terragrunt => self.workspace.cli.host.spawn("terragrunt", line.split_whitespace()).wait(),
        }
    }

    fn record(&self, command: impl FnOnce() -> Finished) -> Outcome {
        let (timeline, output) = Timeline::of(&self.workspace.site, command);
        Outcome { timeline, output }
    }
}
