//! Teardowns over two controllers while everything fails, judged by the steps' own records.
//!
//! `LASTRITES_TEST_STORM` is the number of teardowns, and `LASTRITES_TEST_SEED` picks the faults.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};
use std::{env, thread};

use lastrites_tests::{Agent, Cli, Controller, Fleet, Process, Relay, Site, step, text};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{Postgres, further_controller};

const AT_A_TIME: usize = 30;
const BETWEEN_FAULTS: Duration = Duration::from_millis(1500);
const STALL: Duration = Duration::from_secs(180);
const STEPS: [&str; 3] = ["stop", "bill", "save"];
/// Where it really runs: a node step's supervisor has files of that node's state folder open.
const RECORD: &str = r#"sleep 0.2
where=$(ls -l /proc/$PPID/fd | grep -o 'state-i-[0-9a-f]*' | head -n 1)
echo "$LASTRITES_STEP $LASTRITES_NODE_ID ${where:-controller}" >>"$SITE/done-$LASTRITES_INSTANCE_ID""#;

/// A host, from its start until its teardown has exited 0.
struct Victim {
    agent: Agent,
    caller: Option<Process>,
    /// Steps whose outcome was unknown. None is ever run again.
    skipped: BTreeSet<String>,
}

struct Storm {
    seed: u64,
    site: Site,
    server: Postgres,
    controllers: [(Controller, Process, Relay, Cli); 2],
    victims: Vec<Victim>,
    paused: Vec<(Pid, Instant)>,
    faults: BTreeMap<&'static str, usize>,
}

#[test]
fn no_step_runs_twice_or_on_the_wrong_node_and_no_success_is_false() {
    let setting = |name, default| env::var(name).map_or(default, |text| text.parse().unwrap());
    let (total, seed) = (setting("LASTRITES_TEST_STORM", 90), setting("LASTRITES_TEST_SEED", 1));
    let (mut storm, token) = Storm::new(seed as u64);
    let mut bystander = Agent::new(&storm.site.host(), "bystander", &token);
    bystander.connect();
    let (mut ended, began) = (Vec::new(), Instant::now());
    let (mut last_fault, mut last_end, mut turn) = (began, began, 0);
    while ended.len() < total {
        while storm.victims.len() < AT_A_TIME.min(total - ended.len()) {
            let mut agent =
                Agent::new(&storm.site.host(), &format!("web-{}", ended.len() + storm.victims.len()), &token);
            agent.start();
            storm.victims.push(Victim { agent, caller: None, skipped: BTreeSet::new() });
        }
        if last_fault.elapsed() >= BETWEEN_FAULTS {
            storm.strike();
            last_fault = Instant::now();
        }
        storm.mend();
        turn += 1 + storm.victims.len() % 2;
        for index in (0..storm.victims.len()).rev() {
            turn += 1;
            if storm.victims[index].advance(&storm.controllers[turn % 2].3) {
                let Victim { mut agent, skipped, .. } = storm.victims.swap_remove(index);
                let pid = agent.process().pid();
                storm.paused.retain(|(paused, _)| *paused != pid);
                ended.push((agent.id.clone(), skipped.len()));
                last_end = Instant::now();
            }
        }
        assert!(last_end.elapsed() < STALL, "{} teardowns cannot be brought to an end", storm.victims.len());
        thread::sleep(Duration::from_millis(50));
    }

    let record = storm.site.read("began");
    let starts: Vec<_> = record.lines().collect();
    assert_eq!(starts.len(), BTreeSet::from_iter(&starts).len(), "a step ran twice");
    assert!(starts.iter().all(|start| ended.iter().any(|(id, _)| start.starts_with(id))), "one ran for another node");
    assert!(bystander.ran().is_empty() && !storm.faults.is_empty());
    let (unknown, faults) = (ended.iter().map(|(_, skipped)| skipped).sum::<usize>(), &storm.faults);
    println!("{total} teardowns in {:.0?}: {} starts, {unknown} unknown, {faults:?}", began.elapsed(), starts.len());
}

impl Victim {
    /// Does what an operator would who never repeats a step. Returns whether it is torn down.
    fn advance(&mut self, cli: &Cli) -> bool {
        let instance = self.agent.instance_id.clone().unwrap();
        let Some(caller) = &mut self.caller else {
            let skips: String = self.skipped.iter().map(|step| format!(" --skip {step}")).collect();
            let line = format!(r#""$0" node wait {instance} >&2; exec "$0" teardown {instance} --json{skips}"#);
            let binary = lastrites_tests::cli_binary();
            self.caller = Some(cli.host.spawn("sh", ["-c", &line, binary.to_str().unwrap()]));
            return false;
        };
        if caller.is_running() {
            return false;
        }
        let ended = self.caller.take().unwrap().wait();
        let (code, run) = (ended.status.code(), ended.json()[0]["run"].clone());
        assert!(matches!(code, Some(0 | 3..=5)), "{code:?}: {}", ended.stderr);
        let unknown = run["steps"].as_array().into_iter().flatten().filter(|step| step["state"] == "unknown");
        self.skipped.extend(unknown.map(|step| text(&step["name"])));
        if code != Some(0) {
            return false;
        }
        self.agent.id = text(&self.agent.status()["node_id"]);
        let done = self.agent.host.site.read(format!("done-{instance}"));
        let place = |step| if step == "bill" { "controller".to_owned() } else { format!("state-{instance}") };
        let due = STEPS.into_iter().filter(|step| !self.skipped.contains(*step));
        let expected: Vec<_> = due.map(|step| format!("{step} {} {}", self.agent.id, place(step))).collect();
        let found = done.lines().filter(|line| !self.skipped.iter().any(|step| line.starts_with(step)));
        assert_eq!(found.collect::<Vec<_>>(), expected);
        true
    }
}

impl Storm {
    /// With a token.
    fn new(seed: u64) -> (Self, String) {
        let site = Site::new();
        let (server, mut first) = (Postgres::new(&site), Controller::new(&site.host()));
        (first.database_url, first.config) = (Some(server.url()), "lease = '4s'".to_owned());
        let steps =
            STEPS.map(|name| if name == "bill" { step(name, RECORD).on_controller() } else { step(name, RECORD) });
        let mut fleet = Fleet::start(first, &steps);
        fleet.controller.stop();
        let (second, addresses) = (further_controller(&fleet), [site.address(), site.address()]);
        let controllers = [(fleet.controller, 0), (second, 1)].map(|(mut controller, index)| {
            controller.advertise = vec![addresses[index].to_string(), addresses[1 - index].to_string()];
            let (mut process, relay) = (controller.spawn(), Relay::new(addresses[index], controller.listen));
            process.wait_for("Listening on");
            let cli = fleet.cli.env("LASTRITES_URL", format!("https://{}", controller.listen));
            (controller, process, relay, cli)
        });
        let (token, (victims, paused, faults)) = (controllers[0].3.token("--runbook web"), Default::default());
        (Self { seed, site, server, controllers, victims, paused, faults }, token)
    }

    fn pick(&mut self, among: usize) -> usize {
        self.seed = self.seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.seed >> 33) as usize % among
    }

    fn strike(&mut self) {
        let (kind, side, victim) = (self.pick(10), self.pick(2), self.pick(AT_A_TIME) % self.victims.len());
        let until = Instant::now() + Duration::from_millis(self.pick(6000) as u64);
        let ((_, controller, relay, _), agent) = (&mut self.controllers[side], &mut self.victims[victim].agent);
        let mut pause = |process: &mut Process| {
            if process.is_running() && kill(process.pid(), Signal::SIGSTOP).is_ok() {
                self.paused.push((process.pid(), until));
            }
        };
        let fault = match kind {
            0 if controller.is_running() => {
                kill(controller.pid(), Signal::SIGKILL).map(|()| "controller killed").unwrap()
            }
            1 => {
                pause(controller);
                "controller paused"
            }
            2 => {
                self.server.crash();
                self.server.start();
                "database crashed"
            }
            3 | 4 => {
                relay.cut();
                "links cut"
            }
            5 | 6 => {
                pause(agent.process());
                "agent paused"
            }
            _ => {
                let pid = agent.process().pid();
                self.paused.retain(|(paused, _)| *paused != pid);
                agent.kill();
                agent.start();
                "agent killed"
            }
        };
        *self.faults.entry(fault).or_default() += 1;
    }

    /// Starts a controller again as its unit would, and ends the pauses that are over.
    fn mend(&mut self) {
        for (controller, process, ..) in &mut self.controllers {
            if !process.is_running() {
                self.paused.retain(|(paused, _)| *paused != process.pid());
                *process = controller.spawn();
            }
        }
        for (pid, _) in self.paused.extract_if(.., |(_, until)| *until <= Instant::now()) {
            kill(pid, Signal::SIGCONT).unwrap();
        }
    }
}
