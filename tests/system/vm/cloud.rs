//! The simulated cloud where guests boot: a network namespace with only loopback, a controller and a DNS server.

use std::path::{Path, PathBuf};

use lastrites_tests::{Controller, Fleet, Process, Site, text};
use serde_json::{Value, json};

use super::guest::Guest;
use crate::cpu_permit::CpuPermit;
use crate::machine::Machine;
use crate::testbed::PORT;

/// Runs before each step's script. [`Guest::started_steps`] reads the first line's output, and [`Guest::open_gate`]
/// opens a gate.
const PRELUDE: &str = r#"echo "$LASTRITES_STEP $LASTRITES_REASON" >/dev/ttyS1
gate() { touch "/run/$1.reached"; until [ -e "/run/$1.open" ]; do sleep 0.5; done; }
"#;

/// Supports one running guest at a time. The guest reaches the hub's loopback at 10.0.2.2.
pub(crate) struct Cloud {
    pub(crate) fleet: Fleet,
    _resolver: Process,
    pub(crate) hub: Machine,
    _permit: CpuPermit,
}

impl Cloud {
    /// Guests know the controller only by a name, which the static agent must resolve.
    #[track_caller]
    pub(crate) fn new() -> Self {
        Self::advertising("controller.test")
    }

    #[track_caller]
    pub(crate) fn advertising(name: &str) -> Self {
        let permit = CpuPermit::take();
        let hub = Machine::new(&Site::new(), "hub", 1);
        // Remove the files first, because either may be a symlink that leads out of the private /etc.
        hub.sh(&format!(
            "rm -f /etc/resolv.conf /etc/hosts
            echo nameserver 127.0.0.1 >/etc/resolv.conf
            echo 127.0.0.1 localhost {name} >/etc/hosts"
        ));
        let mut resolver = hub.host.spawn("python3", [concat!(env!("CARGO_MANIFEST_DIR"), "/system/vm/resolver.py")]);
        resolver.wait_for("listening");

        let mut controller = Controller::new(&hub.host);
        controller.listen = ([127, 0, 0, 1], PORT).into();
        controller.advertise = vec![format!("{name}:{PORT}")];
        controller.agent_dir = built("lastrites-agent-x86_64").parent().map(Path::to_owned);
        Self { fleet: Fleet::start(controller, &[]), _resolver: resolver, hub, _permit: permit }
    }

    /// Sets a runbook from lines of settings and [`step`]s.
    #[track_caller]
    pub(crate) fn set(&self, name: &str, parts: &[&str]) {
        self.fleet.set_file(name, &format!("{name}.toml"), parts.join("\n"));
    }

    /// What `lastrites cloud-init` prints for the runbook `web`.
    #[track_caller]
    pub(crate) fn user_data(&self, flags: &str) -> String {
        self.fleet.cli.ok(&format!("cloud-init --runbook web {flags}")).stdout
    }

    /// Like [`Self::user_data`], merged with the user's own user data.
    #[track_caller]
    pub(crate) fn merged(&self, own: &str, flags: &str) -> String {
        self.fleet.site.write("own-user-data", own);
        self.user_data(&format!("--merge own-user-data {flags}"))
    }

    /// A guest that has not started yet. `files` are added to its seed disk.
    #[track_caller]
    pub(crate) fn guest(&self, instance_id: &str, user_data: &str, files: &[PathBuf]) -> Guest {
        Guest::new(&self.hub.host, instance_id, user_data, files)
    }

    /// Boots a guest with the printed user data, and returns it with its node's id once it has joined.
    #[track_caller]
    pub(crate) fn launch(&self, instance_id: &str) -> (Guest, String) {
        let mut guest = self.guest(instance_id, &self.user_data(""), &[]);
        guest.boot();
        let id = self.await_node(&mut guest);
        (guest, id)
    }

    /// Returns the node's id, once both sides report that it is connected with the guest's instance id.
    #[track_caller]
    pub(crate) fn await_node(&self, guest: &mut Guest) -> String {
        let agent = "PATH=$PATH:/opt/bin lastrites-agent";
        guest.until(&format!("{agent} status"));
        let status: Value = serde_json::from_str(&guest.sh(&format!("{agent} status --json"))).expect("it is JSON");
        let id = text(&status["node_id"]);
        self.fleet.cli.wait_for_node(&id, "connected", true);
        assert_eq!(self.fleet.cli.node(&id)["instance_id"], guest.instance_id);
        id
    }

    /// Returns once the agent has stored its current assignment. `new_var` must be a var that is not set yet.
    #[track_caller]
    pub(crate) fn await_assignment(&self, guest: &mut Guest, new_var: &str) {
        self.fleet.cli.ok(&format!("node set {} --var {new_var}=1", guest.instance_id));
        guest.sh(&format!("lastrites-agent vars --wait {new_var} --timeout 2m"));
    }
}

/// The TOML table of a step. The next part in [`Cloud::set`] can add settings to it.
pub(crate) fn step(name: &str, script: &str) -> String {
    // A JSON string is also a TOML string.
    format!("[[step]]\nname = {}\nrun = {}", json!(name), json!(format!("{PRELUDE}{script}")))
}

/// The path of a file that `tests/system/run` has built with `packaging/build`.
#[track_caller]
pub(crate) fn built(name: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/vm").join(name);
    assert!(path.is_file(), "{} is missing: tests/system/run builds it", path.display());
    path
}
