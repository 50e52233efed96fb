//! One host in the storm, and an operator who tears it down and never repeats a step that may have run.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use lastrites_tests::{Agent, Cli, Process, Site, Step, cli_binary, step, text};
use nix::sys::signal::Signal;
use serde_json::Value;

use crate::signs::{Signs, new_uuid};

const STEPS: [&str; 3] = ["stop", "bill", "leave"];
/// Where it really runs: a node step's supervisor has files of that node's state folder open.
const RECORD: &str = r#"where=$(ls -l /proc/$PPID/fd | grep -o 'state-i-[0-9a-f]*' | sort -u || true)
echo "$LASTRITES_STEP $LASTRITES_NODE_ID ${where:-controller}" >>"$SITE/done-$LASTRITES_INSTANCE_ID""#;
/// So that assuming its success is often a mistake.
const FAIL_ONCE: &str = r#"mark="$SITE/fail-$LASTRITES_INSTANCE_ID"
if [ -e "$mark" ]; then mv "$mark" "$mark.used"; exit 1; fi"#;

pub(super) fn steps() -> [Step; 3] {
    let [stop, bill, leave] = STEPS;
    let script = format!("echo working; sleep 0.2\n{RECORD}");
    let leaving = format!("touch \"$SITE/leaving-$LASTRITES_INSTANCE_ID\"; sleep 1\n{FAIL_ONCE}\n{RECORD}");
    [step(stop, &script), step(bill, &script).on_controller(), step(leave, &leaving).with("expect_disconnect = true")]
}

pub(super) struct Victim {
    agent: Agent,
    signs: Signs,
    copy: Option<Agent>,
    trouble: Option<(Trouble, Instant)>,
    caller: Option<Process>,
    /// Steps whose outcome was unknown.
    skipped: BTreeSet<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Trouble {
    Paused,
    Crashed,
}

/// A teardown that has exited 0.
pub(super) struct Ended {
    pub(super) id: String,
    pub(super) skipped: BTreeSet<String>,
    instance: String,
}

impl Victim {
    pub(super) fn new(site: &Site, number: usize, token: &str) -> Self {
        let signs = Signs::new();
        let mut agent = Agent::new(&signs.boot(site), &format!("web-{number}"), token);
        if number % 2 == 1 {
            site.write(format!("fail-{}", agent.instance_id.as_ref().unwrap()), "");
        }
        agent.start();
        Self { agent, signs, copy: None, trouble: None, caller: None, skipped: BTreeSet::new() }
    }

    fn instance(&self) -> &str {
        self.agent.instance_id.as_ref().unwrap()
    }

    pub(super) fn is_leaving(&self) -> bool {
        self.agent.host.site.path(format!("leaving-{}", self.instance())).exists()
    }

    /// False if it is in trouble already.
    pub(super) fn suffer(&mut self, trouble: Trouble, length: Duration) -> bool {
        match trouble {
            _ if self.trouble.is_some() => return false,
            Trouble::Paused => self.agent.process().signal(Signal::SIGSTOP),
            Trouble::Crashed => drop(self.agent.kill()),
        }
        self.trouble = Some((trouble, Instant::now() + length));
        true
    }

    /// Starts its disk on another machine while it is down. False if it cannot be now.
    pub(super) fn be_copied(&mut self, length: Duration) -> bool {
        if self.agent.id.is_empty() || self.copy.is_some() || !self.suffer(Trouble::Crashed, length) {
            return false;
        }
        let site = &self.agent.host.site;
        let host = Signs { dmi_uuid: new_uuid(), ..self.signs.clone() }.boot(site);
        let mut copy = Agent::new(&host, &self.agent.name, self.agent.token.as_ref().unwrap());
        copy.instance_id.clone_from(&self.agent.instance_id);
        // A running step may change the folder meanwhile, as under a snapshot that is not atomic.
        site.host().command("cp").arg("-a").args([&self.agent.state_dir, &copy.state_dir]).output().unwrap();
        copy.start();
        self.copy = Some(copy);
        true
    }

    pub(super) fn advance(&mut self, cli: &Cli) -> Option<Ended> {
        match self.trouble.take_if(|(_, until)| *until <= Instant::now()) {
            Some((Trouble::Paused, _)) => self.agent.process().signal(Signal::SIGCONT),
            Some((Trouble::Crashed, _)) => self.agent.start(),
            None => {}
        }
        let Some(caller) = &mut self.caller else {
            self.ask(cli);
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
        (code == Some(0)).then_some(Ended { id, skipped, instance }).inspect(|end| end.check(&self.agent.host.site))
    }

    fn ask(&mut self, cli: &Cli) {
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

impl Ended {
    /// Each step that was not passed over has had its effect, once and in its place, and none began twice
    /// but after a failure.
    #[track_caller]
    pub(super) fn check(&self, site: &Site) {
        let Self { id, skipped, instance } = self;
        let place = |step| if step == "bill" { "controller".to_owned() } else { format!("state-{instance}") };
        let done = site.read(format!("done-{instance}"));
        let due = STEPS.into_iter().filter(|step| !skipped.contains(*step) || done.contains(step));
        let expected: BTreeSet<_> = due.map(|step| format!("{step} {id} {}", place(step))).collect();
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
