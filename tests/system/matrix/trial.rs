//! A case played once: in one mode, on one program, with a controller and agents of its own.

use lastrites_tests::{Booted, Finished, Fleet, Process, Program, Workspace, are_at_rest, step, until};
use serde_json::Value;

use super::stage::{Leaves, Mode, Stage};
use super::timeline::{self, Timeline, Verdict};

pub(super) struct Trial {
    fleet: Fleet,
    workspace: Workspace,
    mode: Mode,
    /// Whether a replacement must be up before a teardown begins.
    new_before_old: bool,
    /// The state's objects after the first stage.
    first: Vec<Value>,
    hosts: Vec<Booted>,
}

impl Trial {
    pub(super) fn play(mode: Mode, program: Program, stages: &[Stage]) -> Self {
        let fleet = Fleet::new(&[step("stop", timeline::TEARDOWN)]);
        let mut workspace = match mode {
            Mode::Guard | Mode::Gate => Workspace::with_provider(&fleet, program),
            Mode::Bare => Workspace::new(&fleet, program),
        };
        workspace.binary = timeline::recorder(&workspace);
        let new_before_old = stages[0].create_before_destroy && mode != Mode::Bare;
        let mut trial = Self { fleet, workspace, mode, new_before_old, first: Vec::new(), hosts: Vec::new() };
        for (number, stage) in stages.iter().enumerate() {
            // The first only creates, and is quicker without the gate.
            trial.run(stage, mode != Mode::Guard && number > 0);
            if number == 0 {
                trial.first = trial.objects();
            }
        }
        trial
    }

    /// The names of the hosts that are no longer in the state, sorted.
    pub(super) fn destroyed(&self) -> Vec<&str> {
        let mut names: Vec<_> = self.hosts.iter().filter(|host| self.is_gone(host)).map(|host| &*host.name).collect();
        names.sort_unstable();
        names
    }

    /// By name, sorted. A host that stays and was left alone has none.
    pub(super) fn verdicts(&self) -> Vec<(String, Verdict)> {
        // The controller knows of a teardown that nothing waited for, even if it has yet to begin.
        let runs = self.fleet.cli.list("run");
        let has_run = |host: &Booted| runs.iter().any(|run| run["node_id"] == host.id);
        let verdict = |host: &Booted| {
            if !self.is_gone(host) {
                return (has_run(host) || !host.ran().is_empty()).then_some(Verdict::Wrong);
            }
            if has_run(host) {
                self.fleet.site.gate(&host.instance_id).wait();
            }
            let id = host.resource_id.as_str();
            let followers = self.first.iter().filter(|it| it["attributes"]["triggers_replace"]["value"] == id);
            let network =
                followers.filter(|it| it["name"] != "detached").find_map(|it| it["attributes"]["id"].as_str());
            let replacement = self.new_before_old.then(|| self.workspace.host(&host.name).resource_id);
            Some(Timeline::read(&self.fleet.site).verdict(id, network, replacement.as_deref()))
        };
        let mut verdicts: Vec<_> =
            self.hosts.iter().filter_map(|host| Some((host.name.clone(), verdict(host)?))).collect();
        verdicts.sort();
        verdicts
    }

    fn run(&mut self, stage: &Stage, gated: bool) {
        stage.configure(&self.workspace, self.mode);
        let (verb, arguments) = stage.command.split_once(' ').unwrap_or((stage.command, ""));
        let (process, failure) = match (verb, gated) {
            ("taint", _) => (self.workspace.spawn(stage.command), 1),
            (_, false) => (self.workspace.spawn(&format!("{verb} -auto-approve {arguments}")), 1),
            (_, true) => {
                let early = self.mode == Mode::Bare && stage.create_before_destroy;
                let flag = if early { "--before-replacement" } else { "" };
                (self.workspace.spawn_gate(&format!("{verb} --yes {flag} -- {arguments}")), 6)
            }
        };
        self.hold_teardowns(process).exits(if stage.leaves.is_some() { failure } else { 0 });

        if let Some(leaves) = stage.leaves {
            let is_left = |object: &Value| match leaves {
                Leaves::Tainted => object["status"] == "tainted",
                Leaves::Deposed => object["deposed"].is_string(),
            };
            assert!(self.objects().iter().any(|it| it["name"] == "vm" && is_left(it)), "the host is not {leaves:?}");
        }
        // With an agent not yet joined, "nothing ran" would prove nothing.
        self.hosts = self.workspace.hosts();
    }

    /// Lets a teardown end only once the command can get no further without that.
    fn hold_teardowns(&mut self, mut command: Process) -> Finished {
        let mut shut: Vec<_> = self.hosts.iter().map(|host| self.fleet.site.gate(&host.instance_id)).collect();
        let controller = self.fleet.controller.process().pid();
        until("the command ends", || {
            if let Some(place) = shut.iter().position(|gate| gate.is_reached())
                && are_at_rest(&[command.pid(), controller])
            {
                shut.remove(place).open();
            }
            !command.is_running()
        });
        command.wait()
    }

    fn is_gone(&self, host: &Booted) -> bool {
        self.objects().iter().all(|object| object["attributes"]["id"] != host.resource_id)
    }

    /// The state's `terraform_data`, each with its resource's name.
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
