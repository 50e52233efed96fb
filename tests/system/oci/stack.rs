//! One applied instance, the mock cloud and a controller, on a machine whose only network is loopback.

use std::env;
use std::path::{Path, PathBuf};

use lastrites_tests::{
    Controller, Finished, Fleet, Process, Program, REQUIRED_PROVIDERS, Site, Step, Workspace, agent_binary, eventually,
    provider_binary, step, text, workspace,
};

use crate::machine::Machine;

/// The OCI provider's client for work requests accepts another domain, but not an endpoint URL. So the mock needs a DNS
/// name and TLS.
const SET_UP_MOCK_NAME: &str = r#"
name=iaas.us-ashburn-1.oci.test
echo "127.0.0.1 $name" >>/etc/hosts
openssl req -x509 -newkey rsa:2048 -noenc -keyout key.pem -out certificate.pem \
    -subj "/CN=$name" -addext "subjectAltName=DNS:$name"
"#;
/// The mock appends a line to this file for each mutating call, and so does each step.
const TIMELINE: &str = "timeline";
/// The source includes the registry's host name, because OpenTofu defaults to its own registry.
const REQUIRED_OCI: &str =
    "terraform {\nrequired_providers {\noci = { source = \"registry.terraform.io/hashicorp/oci\" }\n}\n}\n";

pub(super) struct Stack {
    pub(super) workspace: Workspace,
    /// The id of the instance's first node.
    pub(super) old: String,
    fleet: Fleet,
    /// How many bytes of the timeline [`Self::events`] has returned.
    seen: usize,
    _mock: Process,
    _machine: Machine,
}

/// A step that appends its line as it ends. It sleeps first, so that a call that does not wait for it is recorded
/// earlier.
fn recording_step(name: &str) -> Step {
    step(name, &format!(r#"sleep 1; echo "$LASTRITES_STEP $LASTRITES_NODE_ID $LASTRITES_REASON" >>"$SITE/{TIMELINE}""#))
}

fn source(name: &str) -> PathBuf {
    workspace().join("tests/system/oci").join(name)
}

impl Stack {
    /// Applies the instance and these additional resources. Its teardown is the step `stop`. Hooks can use the runbook
    /// `flush`.
    #[track_caller]
    pub(super) fn new(program: Program, resources: &str) -> Self {
        let machine = Machine::new(&Site::new(), "cloud", 1);
        let fleet = Fleet::start(Controller::new(&machine.host), &[recording_step("stop")]);
        fleet.set("flush", "", &[recording_step("flush")]);
        machine.sh(SET_UP_MOCK_NAME);
        let mut mock = (machine.host.env("LASTRITES_TOKEN", fleet.cli.token("--runbook web")))
            .spawn("python3", [Path::new("-B"), &source("compute.py"), &agent_binary()]);
        mock.wait_for("listening");

        let workspace = initialised(&fleet, program);
        workspace.write("instance.tf", include_str!("instance.tf"));
        workspace.configure(resources);
        let mut stack = Self { workspace, old: String::new(), fleet, seen: 0, _mock: mock, _machine: machine };
        stack.set(r#""first""#, "blue");
        stack.workspace.ok("apply -auto-approve");
        stack.old = stack.new_node();
        assert_eq!(stack.events(), "launch\n");
        stack
    }

    /// Sets the instance's image, which is an HCL expression, and its `team` tag.
    pub(super) fn set(&self, image: &str, team: &str) {
        self.workspace.write("locals.tf", format!("locals {{\nimage = {image}\nteam = \"{team}\"\n}}\n"));
    }

    /// Runs `lastrites terraform` without `--host-type`, because the instance's type must be built in.
    #[track_caller]
    pub(super) fn gate(&self, line: &str) -> Finished {
        self.workspace.cli.run(&format!("terraform {line} --binary {:?}", self.workspace.binary))
    }

    /// Returns the lines that were appended to the timeline since the last call.
    pub(super) fn events(&mut self) -> String {
        let timeline = self.fleet.site.read(TIMELINE);
        let events = timeline[self.seen..].to_owned();
        self.seen = timeline.len();
        events
    }

    /// Waits until a node other than the first is connected, and returns its id.
    #[track_caller]
    pub(super) fn new_node(&self) -> String {
        eventually("a new node is connected", || {
            let mut nodes = self.fleet.cli.list("node").into_iter();
            nodes.find(|node| node["connected"] == true && node["id"] != *self.old).map(|node| text(&node["id"]))
        })
    }
}

/// A workspace with both providers, in which the OCI provider uses the mock.
#[track_caller]
fn initialised(fleet: &Fleet, program: Program) -> Workspace {
    let mirror = env::var("LASTRITES_TEST_OCI_MIRROR").expect("this test was started with tests/system/run");
    let workspace = (Workspace::new(fleet, program).env("domain_name_override", "oci.test"))
        .env("custom_cert_location", fleet.site.path("certificate.pem"));
    // Otherwise garbage collection of the OCI provider's schema takes much of each command's time.
    let workspace = workspace.env("GOGC", "400");
    let ours = format!("\"terraform.local/lastrites/lastrites\" = {:?}", provider_binary().with_file_name(""));
    let methods = format!("dev_overrides {{\n{ours}\n}}\nfilesystem_mirror {{\npath = {mirror:?}\n}}");
    workspace.write("cli.tfrc", format!("provider_installation {{\n{methods}\n}}\n"));
    workspace.write("versions.tf", REQUIRED_OCI);
    workspace.ok("init");
    // Require the lastrites provider only after `init`, which would look for it in the mirror.
    workspace.write("versions_override.tf", REQUIRED_PROVIDERS);
    workspace
}
