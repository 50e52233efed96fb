//! A working directory in which real Terraform or OpenTofu runs against a test's fleet.

use std::env;
use std::path::{Path, PathBuf};

use lastrites_protocol::random_id;
use serde_json::Value;

use crate::host::split_args;
use crate::{Cli, Finished, Fleet, Process, Site, cli_binary, provider_binary, vm};

/// The block that each module needs in order to use the provider.
pub const REQUIRED_PROVIDERS: &str = r#"terraform {
  required_providers {
    lastrites = { source = "terraform.local/lastrites/lastrites" }
  }
}
"#;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Program {
    /// Terraform 1.15.
    Terraform,
    /// Terraform 1.11.
    OldTerraform,
    /// OpenTofu 1.11.
    OpenTofu,
}

impl Program {
    #[track_caller]
    pub fn path(self) -> PathBuf {
        let variable = match self {
            Self::Terraform => "LASTRITES_TEST_TERRAFORM",
            Self::OldTerraform => "LASTRITES_TEST_OLD_TERRAFORM",
            Self::OpenTofu => "LASTRITES_TEST_OPENTOFU",
        };
        let path = PathBuf::from(env::var_os(variable).unwrap_or_default());
        assert!(path.is_file(), "{variable} names no program: start this test with tests/system/run");
        path
    }
}

/// A fleet can have many workspaces. A clone is like another shell in the same directory.
#[derive(Clone)]
pub struct Workspace {
    pub site: Site,
    pub dir: PathBuf,
    /// Runs in the workspace's directory with the fleet's admin key. Terraform gets the same environment.
    pub cli: Cli,
    pub binary: PathBuf,
    /// The `--host-type` of [`Self::gate`].
    pub host_type: String,
}

impl Workspace {
    /// A workspace without the provider. It needs no `init`.
    #[track_caller]
    pub fn new(fleet: &Fleet, program: Program) -> Self {
        let (site, binary) = (fleet.site.clone(), program.path());
        let dir = site.path(random_id("workspace"));
        let dir_of = |program: &Path| program.with_file_name("").display().to_string();
        let path = [dir_of(&cli_binary()), dir_of(&binary), env::var("PATH").unwrap_or_default()];
        let host = (fleet.cli.host.under(["env", &format!("--chdir={}", dir.display())]))
            .env("PATH", path.join(":"))
            .env("CHECKPOINT_DISABLE", "1")
            .env("TF_CLI_ARGS", "-no-color")
            // With no installation method listed, Terraform never contacts a registry.
            .env("TF_CLI_CONFIG_FILE", site.write(dir.join("cli.tfrc"), "provider_installation {}\n"));
        let workspace = Self { site, dir, cli: Cli::new(&host), binary, host_type: "terraform_data=id".to_owned() };
        vm::install(&workspace, fleet);
        workspace
    }

    /// A workspace with the built provider as a development override. It needs no `init`.
    #[track_caller]
    pub fn with_provider(fleet: &Fleet, program: Program) -> Self {
        let workspace = Self::new(fleet, program);
        let entry = format!(r#""terraform.local/lastrites/lastrites" = {:?}"#, provider_binary().with_file_name(""));
        workspace.write("cli.tfrc", format!("provider_installation {{\n  dev_overrides {{\n    {entry}\n  }}\n}}\n"));
        workspace.write("versions.tf", REQUIRED_PROVIDERS);
        workspace
    }

    /// A workspace with an empty CLI configuration, after `lastrites terraform install` with these flags and a real
    /// `init`.
    #[track_caller]
    pub fn with_installed_provider(fleet: &Fleet, program: Program, flags: &str) -> Self {
        let workspace = Self::new(fleet, program);
        workspace.write("cli.tfrc", "");
        workspace.write("versions.tf", REQUIRED_PROVIDERS);
        workspace.cli.ok(&format!("terraform install {flags}"));
        workspace.ok("init");
        workspace
    }

    #[must_use]
    pub fn env(&self, name: &str, value: impl AsRef<std::ffi::OsStr>) -> Self {
        Self { cli: self.cli.env(name, value), ..self.clone() }
    }

    /// Prefixes each command with a wrapper, like [`crate::Host::under`].
    #[must_use]
    pub fn under(&self, wrapper: &[&str]) -> Self {
        Self { cli: Cli::new(&self.cli.host.under(wrapper)), ..self.clone() }
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        self.site.write(self.dir.join(name), content)
    }

    /// Reads a file. Returns an empty string if the file does not exist.
    pub fn read(&self, name: &str) -> String {
        self.site.read(self.dir.join(name))
    }

    /// Writes `main.tf`.
    pub fn configure(&self, configuration: impl AsRef<str>) {
        self.write("main.tf", configuration.as_ref());
    }

    /// Starts Terraform. `line` is split into arguments as a shell would split it.
    pub fn spawn(&self, line: &str) -> Process {
        self.cli.host.spawn(&self.binary, split_args(line))
    }

    #[track_caller]
    pub fn run(&self, line: &str) -> Finished {
        self.spawn(line).wait()
    }

    /// Runs Terraform and asserts exit code 0.
    #[track_caller]
    pub fn ok(&self, line: &str) -> Finished {
        self.run(line).exits(0)
    }

    /// Writes `main.tf` and applies it. The apply must succeed.
    #[track_caller]
    pub fn apply(&self, configuration: impl AsRef<str>) -> Finished {
        self.configure(configuration);
        self.ok("apply -auto-approve")
    }

    /// The `lastrites` arguments that run `line`, such as `destroy --yes`, through the gate with this workspace's
    /// program and host type.
    pub fn gate_line(&self, line: &str) -> String {
        let (verb, rest) = line.split_once(' ').unwrap_or((line, ""));
        format!("terraform {verb} --binary {:?} --host-type {} {rest}", self.binary, self.host_type)
    }

    pub fn spawn_gate(&self, line: &str) -> Process {
        self.cli.spawn(&self.gate_line(line))
    }

    #[track_caller]
    pub fn gate(&self, line: &str) -> Finished {
        self.spawn_gate(line).wait()
    }

    /// The addresses in the state, sorted.
    #[track_caller]
    pub fn resources(&self) -> Vec<String> {
        let mut addresses: Vec<_> = self.ok("state list").stdout.lines().map(str::to_owned).collect();
        addresses.sort();
        addresses
    }

    /// The state file, or null if there is none yet.
    pub fn state(&self) -> Value {
        serde_json::from_str(&self.read("terraform.tfstate")).unwrap_or_default()
    }

    /// The attributes of the first instance of a managed resource, such as `lastrites_guard.web`.
    #[track_caller]
    pub fn attributes(&self, address: &str) -> Value {
        let (kind, name) = address.split_once('.').expect("an address has a type and a name");
        let state = self.state();
        let mut resources = state["resources"].as_array().into_iter().flatten();
        let resource = resources.find(|it| it["mode"] == "managed" && it["type"] == kind && it["name"] == name);
        resource.unwrap_or_else(|| panic!("the state has no {address}"))["instances"][0]["attributes"].clone()
    }
}

impl Finished {
    /// Replaces each run of white space with one space, because Terraform wraps its messages.
    #[must_use]
    pub fn unfolded(mut self) -> Self {
        for output in [&mut self.stdout, &mut self.stderr] {
            *output = output.split_whitespace().collect::<Vec<_>>().join(" ");
        }
        self
    }
}
