//! One execution of a case: in one mode, on one program, with its own controller and agents.

use lastrites_tests::{Booted, Finished, Fleet, Process, Program, Workspace, are_idle, step, until};
use serde_json::Value;

use super::operation::{Leftover, Mode, Operation};
use super::timeline::{self, Outcome, Timeline};

pub(super) struct Execution {
    fleet: Fleet,
    workspace: Workspace,
    mode: Mode,
    /// Whether a replacement must have booted before a teardown starts.
    new_before_old: bool,
    /// The objects in the state after the first operation.
    first: Vec<Value>,
    hosts: Vec<Booted>,
}

impl Execution {
    pub(super) fn run_all(mode: Mode, program: Program, operations: &[Operation]) -> Self {
        let fleet = Fleet::new(&[step("stop", timeline::TEARDOWN)]);
        let mut workspace = match mode {
            Mode::GuardOnly | Mode::GuardAndGate => Workspace::with_provider(&fleet, program),
            Mode::GateOnly => Workspace::new(&fleet, program),
        };
        workspace.binary = timeline::recorder(&workspace);
        let new_before_old = operations[0].create_before_destroy && mode != Mode::GateOnly;
        let mut execution = Self { fleet, workspace, mode, new_before_old, first: Vec::new(), hosts: Vec::new() };
        for (number, operation) in operations.iter().enumerate() {
            // The first operation only creates resources, and is faster without the gate.
            execution.run(operation, mode != Mode::GuardOnly && number > 0);
            if number == 0 {
                execution.first = execution.objects();
            }
        }
        execution
    }

    /// The names of the hosts that are no longer in the state, sorted.
    pub(super) fn destroyed(&self) -> Vec<&str> {
        let mut names: Vec<_> =
            self.hosts.iter().filter(|host| self.is_destroyed(host)).map(|host| &*host.name).collect();
        names.sort_unstable();
        names
    }

    /// The outcome for each host, sorted by name. A host that stays and had no teardown is left out.
    pub(super) fn outcomes(&self) -> Vec<(String, Outcome)> {
        // The controller lists a teardown that nothing waited for, even if it has not started yet.
        let runs = self.fleet.cli.list("run");
        let has_run = |host: &Booted| runs.iter().any(|run| run["node_id"] == host.id);
        let outcome = |host: &Booted| {
            if !self.is_destroyed(host) {
                return (has_run(host) || !host.ran().is_empty()).then_some(Outcome::Wrong);
            }
            if has_run(host) {
                self.fleet.site.gate(&host.instance_id).wait();
            }
            let id = host.resource_id.as_str();
            let dependents = self.first.iter().filter(|it| it["attributes"]["triggers_replace"]["value"] == id);
            let network =
                dependents.filter(|it| it["name"] != "detached").find_map(|it| it["attributes"]["id"].as_str());
            let replacement = self.new_before_old.then(|| self.workspace.host(&host.name).resource_id);
            Some(Timeline::read(&self.fleet.site).outcome(id, network, replacement.as_deref()))
        };
        let mut outcomes: Vec<_> =
            self.hosts.iter().filter_map(|host| Some((host.name.clone(), outcome(host)?))).collect();
        outcomes.sort();
        outcomes
    }

    fn run(&mut self, operation: &Operation, gated: bool) {
        operation.configure(&self.workspace, self.mode);
        let (verb, arguments) = operation.command.split_once(' ').unwrap_or((operation.command, ""));
        let (process, failure) = match (verb, gated) {
            ("taint", _) => (self.workspace.spawn(operation.command), 1),
            (_, false) => (self.workspace.spawn(&format!("{verb} -auto-approve {arguments}")), 1),
            (_, true) => {
                let early = self.mode == Mode::GateOnly && operation.create_before_destroy;
                let flag = if early { "--before-replacement" } else { "" };
                (self.workspace.spawn_gate(&format!("{verb} --yes {flag} -- {arguments}")), 6)
            }
        };
        self.hold_teardowns(process).exits(if operation.leaves.is_some() { failure } else { 0 });

        if let Some(leaves) = operation.leaves {
            let is_left = |object: &Value| match leaves {
                Leftover::Tainted => object["status"] == "tainted",
                Leftover::Deposed => object["deposed"].is_string(),
            };
            assert!(self.objects().iter().any(|it| it["name"] == "vm" && is_left(it)), "the host is not {leaves:?}");
        }
        // Wait until every agent has joined. Otherwise "no step ran" would prove nothing.
        self.hosts = self.workspace.hosts();
    }

    /// Blocks each teardown until the command is idle, so that anything that does not wait for the teardown happens
    /// first.
    fn hold_teardowns(&mut self, mut command: Process) -> Finished {
        let mut closed: Vec<_> = self.hosts.iter().map(|host| self.fleet.site.gate(&host.instance_id)).collect();
        let controller = self.fleet.controller.process().pid();
        until("the command ends", || {
            if let Some(index) = closed.iter().position(|gate| gate.is_reached())
                && are_idle(&[command.pid(), controller])
            {
                closed.remove(index).open();
            }
            !command.is_running()
        });
        command.wait()
    }

    fn is_destroyed(&self, host: &Booted) -> bool {
        self.objects().iter().all(|object| object["attributes"]["id"] != host.resource_id)
    }

    /// The `terraform_data` objects in the state, each with the name of its resource.
    fn objects(&self) -> Vec<Value> {
        let mut objects = Vec::new();
        for resource in self.workspace.state()["resources"].as_array().expect("it is a list") {
            if resource["type"] == "terraform_data" {
                for mut object in resource["instances"].as_array().expect("it is a list").clone() {
                    object["name"] = resource["name"].clone();
                    objects.push(object);
                }
            }
        }
        objects
    }
}
