//! The emulator moto and a controller, on a machine whose only network is loopback.

use std::env;
use std::path::{Path, PathBuf};

use lastrites_tests::{Controller, Fleet, Process, Site, cli_binary, eventually, text, workspace};
use serde_json::Value;

use crate::cpu_permit::CpuPermit;
use crate::machine::Machine;

const PORT: &str = "5000";

pub(super) struct Cloud {
    /// The fleet has no runbook. Every command that it starts uses moto as its AWS endpoint.
    pub(super) fleet: Fleet,
    _emulator: Process,
    _machine: Machine,
    /// Limits concurrency, because the AWS provider is large and Terraform starts it several times per command.
    _permit: CpuPermit,
}

/// Returns the path that `tests/system/run` has put in this environment variable.
#[track_caller]
pub(crate) fn installed(variable: &str) -> PathBuf {
    let path = PathBuf::from(env::var_os(variable).unwrap_or_default());
    assert!(path.exists(), "{variable} is not an existing path: start this test with tests/system/run");
    path
}

impl Cloud {
    #[track_caller]
    pub(super) fn new() -> Self {
        let (programs, permit) = (cli_binary().with_file_name(""), CpuPermit::take());
        let machine = Machine::new(&Site::new(), "cloud", 1);
        let host = (machine.host.env("AWS_ENDPOINT_URL", format!("http://127.0.0.1:{PORT}")))
            .env("AWS_ACCESS_KEY_ID", "dummy")
            .env("AWS_SECRET_ACCESS_KEY", "dummy")
            .env("AWS_DEFAULT_REGION", "us-east-1")
            .env("AWS_EC2_METADATA_DISABLED", "true")
            .env("AWS_MAX_ATTEMPTS", "1");
        let mut controller = Controller::new(&host);
        controller.config = "[connections.aws]\nkind = 'aws'\nregion = 'us-east-1'\npoll_interval = '1s'".to_owned();
        let fleet = Fleet::start(controller, &[]);

        let path = format!("{}:{}", programs.display(), env::var("PATH").unwrap_or_default());
        let script = workspace().join("tests/system/aws/emulator.py");
        let mut emulator = (fleet
            .cli
            .host
            .env("PATH", path)
            .env("PYTHONDONTWRITEBYTECODE", "1")
            .env("MOTO_IAM_LOAD_MANAGED_POLICIES", "true"))
        .spawn(installed("LASTRITES_TEST_MOTO").join("python"), [&script, Path::new(PORT)]);
        emulator.wait_for("listening");
        Self { fleet, _emulator: emulator, _machine: machine, _permit: permit }
    }

    /// Values for the variables `ami`, `availability_zone`, `subnet_id` and `vpc_id`.
    pub(super) fn defaults(&self) -> Vec<(String, String)> {
        let defaults: Value = serde_json::from_str(&self.fleet.site.read("defaults.json")).expect("it is JSON");
        defaults.as_object().into_iter().flatten().map(|(name, value)| (name.clone(), text(value))).collect()
    }

    /// Runs the AWS CLI, and returns its text output. No argument may contain a space.
    #[track_caller]
    pub(super) fn aws(&self, line: &str) -> String {
        let arguments = line.split_whitespace().chain(["--output", "text"]);
        let done = self.fleet.cli.host.spawn(installed("LASTRITES_TEST_MOTO").join("aws"), arguments).wait().exits(0);
        done.stdout.trim().to_owned()
    }

    /// Terminates the instance with the AWS CLI, outside Terraform. Returns once its node is offline.
    #[track_caller]
    pub(super) fn terminate(&self, instance: &str) {
        self.aws(&format!("ec2 terminate-instances --instance-ids {instance}"));
        self.fleet.cli.wait_for_node(instance, "connected", false);
    }

    /// The instance's node, as it was when moto last received a request to stop the instance.
    #[track_caller]
    pub(super) fn node_at_stop(&self, instance: &str) -> Value {
        serde_json::from_str(&self.fleet.site.read(format!("{instance}.at-stop.json"))).expect("it was stopped")
    }

    /// Waits until exactly `count` nodes are connected, and returns them.
    #[track_caller]
    pub(super) fn connected_nodes(&self, count: usize) -> Vec<Value> {
        eventually(&format!("{count} nodes are connected"), || {
            let mut nodes = self.fleet.cli.list("node");
            nodes.retain(|node| node["connected"] == true);
            (nodes.len() == count).then_some(nodes)
        })
    }

    #[track_caller]
    pub(super) fn assert_no_run(&self) {
        let runs = self.fleet.cli.list("run");
        assert!(runs.is_empty(), "{runs:#?}");
    }
}
