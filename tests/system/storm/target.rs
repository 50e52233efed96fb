//! One host in the storm, and a simulated operator who tears it down and never repeats a step that may have run.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use lastrites_tests::{Agent, Cli, Process, Site, Step, cli_binary, step, text};
use nix::sys::signal::Signal;
use serde_json::Value;

use crate::host_identity::{HostIdentity, new_uuid};

const STEPS: [&str; 3] = ["stop", "bill", "leave"];
/// Records where the step really runs. A node step's supervisor has files open in that node's state directory.
const RECORD: &str = r#"where=$(ls -l /proc/$PPID/fd | grep -o 'state-i-[0-9a-f]*' | sort -u || true)
echo "$LASTRITES_STEP $LASTRITES_NODE_ID ${where:-controller}" >>"$SITE/done-$LASTRITES_INSTANCE_ID""#;
/// Fails the step once on some hosts, so that wrongly assuming its success is detected.
const FAIL_ONCE: &str = r#"mark="$SITE/fail-$LASTRITES_INSTANCE_ID"
if [ -e "$mark" ]; then mv "$mark" "$mark.used"; exit 1; fi"#;

pub(super) fn steps() -> [Step; 3] {
    let [stop, bill, leave] = STEPS;
    let script = format!("echo working; sleep 0.2\n{RECORD}");
    let leaving = format!("touch \"$SITE/leaving-$LASTRITES_INSTANCE_ID\"; sleep 1\n{FAIL_ONCE}\n{RECORD}");
    [step(stop, &script), step(bill, &script).on_controller(), step(leave, &leaving).with("expect_disconnect = true")]
}

pub(super) struct Target {
    agent: Agent,
    identity: HostIdentity,
    copy: Option<Agent>,
    fault: Option<(AgentFault, Instant)>,
    caller: Option<Process>,
    /// Steps whose outcome was unknown.
    skipped: BTreeSet<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum AgentFault {
    Paused,
    Crashed,
}

/// A teardown that has exited 0.
pub(super) struct CompletedTeardown {
    pub(super) id: String,
    pub(super) skipped: BTreeSet<String>,
    instance: String,
}

impl Target {
    pub(super) fn new(site: &Site, number: usize, token: &str) -> Self {
        let identity = HostIdentity::new();
        let mut agent = Agent::new(&identity.boot(site), &format!("web-{number}"), token);
        if number % 2 == 1 {
            site.write(format!("fail-{}", agent.instance_id.as_ref().unwrap()), "");
        }
        agent.start();
        Self { agent, identity, copy: None, fault: None, caller: None, skipped: BTreeSet::new() }
    }

    fn instance(&self) -> &str {
        self.agent.instance_id.as_ref().unwrap()
    }

    pub(super) fn is_leaving(&self) -> bool {
        self.agent.host.site.path(format!("leaving-{}", self.instance())).exists()
    }

    /// Returns false if the agent already has a fault.
    pub(super) fn inject(&mut self, fault: AgentFault, length: Duration) -> bool {
        match fault {
            _ if self.fault.is_some() => return false,
            AgentFault::Paused => self.agent.process().signal(Signal::SIGSTOP),
            AgentFault::Crashed => drop(self.agent.kill()),
        }
        self.fault = Some((fault, Instant::now() + length));
        true
    }

    /// Crashes the agent, and starts a copy of its disk on another host. Returns false if that is not possible now.
    pub(super) fn start_copy(&mut self, length: Duration) -> bool {
        if self.agent.id.is_empty() || self.copy.is_some() || !self.inject(AgentFault::Crashed, length) {
            return false;
        }
        let site = &self.agent.host.site;
        let host = HostIdentity { dmi_uuid: new_uuid(), ..self.identity.clone() }.boot(site);
        let mut copy = Agent::new(&host, &self.agent.name, self.agent.token.as_ref().unwrap());
        copy.instance_id.clone_from(&self.agent.instance_id);
        // A running step may change the directory during the copy, as with a snapshot that is not atomic.
        site.host().command("cp").arg("-a").args([&self.agent.state_dir, &copy.state_dir]).output().unwrap();
        copy.start();
        self.copy = Some(copy);
        true
    }

    pub(super) fn advance(&mut self, cli: &Cli) -> Option<CompletedTeardown> {
        match self.fault.take_if(|(_, until)| *until <= Instant::now()) {
            Some((AgentFault::Paused, _)) => self.agent.process().signal(Signal::SIGCONT),
            Some((AgentFault::Crashed, _)) => self.agent.start(),
            None => {}
        }
        let Some(caller) = &mut self.caller else {
            self.request_teardown(cli);
            return None;
        };
        if caller.is_running() {
            return None;
        }
        let ended = self.caller.take().unwrap().wait();
        let (code, run) = (ended.status.code(), ended.json()[0]["run"].clone());
        assert!(matches!(code, Some(0 | 1 | 3..=5)), "{code:?}: {}", ended.stderr);
        let unknown = run["steps"].as_array().into_iter().flatten().filter(|step| step["state"] == "unknown");
        self.skipped.extend(unknown.map(|step| text(&step["name"])));
        let (id, skipped, instance) = (self.agent.id.clone(), self.skipped.clone(), self.instance().to_owned());
        (code == Some(0))
            .then_some(CompletedTeardown { id, skipped, instance })
            .inspect(|end| end.check(&self.agent.host.site))
    }

    fn request_teardown(&mut self, cli: &Cli) {
        if self.agent.id.is_empty() {
            // The file is read directly, because `lastrites-agent status` would start a process on every poll.
            let status = self.agent.host.site.read(self.agent.state_dir.join("status.json"));
            let status: Value = serde_json::from_str(&status).unwrap_or_default();
            let Some(id) = status["node_id"].as_str() else { return };
            self.agent.id = id.to_owned();
        }
        let skips = self.skipped.iter().map(|step| format!("--skip={step}"));
        let line = ["teardown", &self.agent.id, "--json"].map(str::to_owned).into_iter().chain(skips);
        self.caller = Some(cli.host.spawn(cli_binary(), line));
    }
}

impl CompletedTeardown {
    /// Asserts that each step that was not skipped had its effect once, on the right host, and that no step started
    /// twice unless it had failed.
    #[track_caller]
    pub(super) fn check(&self, site: &Site) {
        let Self { id, skipped, instance } = self;
        let location = |step| if step == "bill" { "controller".to_owned() } else { format!("state-{instance}") };
        let done = site.read(format!("done-{instance}"));
        let due = STEPS.into_iter().filter(|step| !skipped.contains(*step) || done.contains(step));
        let expected: BTreeSet<_> = due.map(|step| format!("{step} {id} {}", location(step))).collect();
        let mut found: Vec<_> = done.lines().collect();
        found.sort_unstable();
        assert_eq!(found, Vec::from_iter(&expected), "the effects of the teardown of {id}");

        let (began, has_failed) = (site.ran(id), site.path(format!("fail-{instance}.used")).exists());
        for step in STEPS {
            let allowed = 1 + usize::from(step == "leave" && has_failed);
            assert!(began.iter().filter(|name| *name == step).count() <= allowed, "{step} ran twice for {id}");
        }
    }
}
