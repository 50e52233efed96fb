//! The controllers of a storm, and the faults that are injected into them, their store and the hosts.

use std::collections::BTreeMap;
use std::net::TcpStream;
use std::time::{Duration, Instant};

use lastrites_tests::{Cli, Controller, Fleet, Postgres, Process, Relay, Site, Step, WallClock, until};
use nix::sys::signal::Signal;

use super::target::{AgentFault, Target};

/// Of the runbook `limited`.
pub(super) const MAX_PARALLEL: usize = 2;
/// Longer than the link's keepalive period.
const LONG_PAUSE: Duration = Duration::from_secs(11);
/// The delay before systemd restarts the agent. It is longer than a grace period of a few seconds.
const RESTART_SEC: Duration = Duration::from_secs(5);
/// The controller needs each of these tables to run a step.
const TABLES: [&str; 2] = ["output", "step_bodies"];

pub(super) struct Storm {
    pub(super) faults: BTreeMap<&'static str, usize>,
    seed: u64,
    server: Option<Postgres>,
    replicas: Vec<Replica>,
    /// A table that is renamed to cause store errors, and when to restore it.
    renamed_table: Option<(&'static str, Instant)>,
}

struct Replica {
    controller: Controller,
    process: Process,
    paused_until: Option<Instant>,
    relay: Relay,
    clock: WallClock,
    cli: Cli,
}

impl Storm {
    /// Starts three controllers if there is a PostgreSQL server, and otherwise one on SQLite.
    pub(super) fn new(site: &Site, server: Option<Postgres>, steps: &[Step], seed: u64) -> Self {
        let mut first = Controller::new(&site.host());
        (first.database_url, first.config) = (server.as_ref().map(Postgres::url), "lease = '4s'".to_owned());
        let mut fleet = Fleet::start(first, steps);
        fleet.set("limited", &format!("max_parallel = {MAX_PARALLEL}"), steps);
        fleet.controller.stop();
        let others: Vec<_> = server.iter().flat_map(|_| [(); 2].map(|()| fleet.another_controller())).collect();
        let controllers: Vec<_> = [fleet.controller].into_iter().chain(others).collect();
        let addresses: Vec<_> = controllers.iter().map(|_| site.address()).collect();
        let replica = |(index, mut controller): (usize, Controller)| {
            let clock = WallClock::new(site);
            controller.host = clock.on(&controller.host);
            controller.advertise = addresses.iter().map(ToString::to_string).collect();
            controller.advertise.rotate_left(index);
            let (process, relay) = (controller.spawn(), Relay::new(addresses[index], controller.listen));
            let cli = fleet.cli.env("LASTRITES_URL", format!("https://{}", controller.listen));
            until("the controller listens", || TcpStream::connect(controller.listen).is_ok());
            // The controller listens before it is ready, but responds only once it is.
            cli.list("node");
            Replica { controller, process, paused_until: None, relay, clock, cli }
        };
        let replicas = controllers.into_iter().enumerate().map(replica).collect();
        Self { faults: BTreeMap::new(), seed, server, replicas, renamed_table: None }
    }

    pub(super) fn cli(&self, turn: usize) -> &Cli {
        &self.replicas[turn % self.replicas.len()].cli
    }

    fn pick(&mut self, among: usize) -> usize {
        self.seed = self.seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.seed >> 33) as usize % among
    }

    pub(super) fn inject_fault(&mut self, targets: &mut [Target]) {
        let (kind, replica, target) = (self.pick(16), self.pick(self.replicas.len()), self.pick(targets.len()));
        let (variant, length) = (self.pick(6), Duration::from_millis(self.pick(3000) as u64));
        // A paused controller may hold the store's lock.
        let store_is_free =
            self.renamed_table.is_none() && self.replicas.iter().all(|replica| replica.paused_until.is_none());
        let replica = &mut self.replicas[replica];
        let (fault, was_injected) = match kind {
            0 => ("controller killed", replica.signal(Signal::SIGKILL)),
            1 | 2 if store_is_free => {
                replica.paused_until = Some(Instant::now() + if variant < 2 { LONG_PAUSE } else { length });
                ("controller paused", replica.signal(Signal::SIGSTOP))
            }
            3 | 4 if store_is_free => {
                let table = TABLES[variant % TABLES.len()];
                replica.controller.store().execute(&format!("ALTER TABLE {table} RENAME TO hidden"));
                self.renamed_table = Some((table, Instant::now() + length * 2));
                ("store errors", true)
            }
            5 => {
                self.server.iter_mut().for_each(|server| {
                    server.crash();
                    server.start();
                });
                ("database crashed", self.server.is_some())
            }
            6 | 7 => {
                replica.clock.set(["-1h", "+0", "+1h"][variant % 3]);
                ("clock set", true)
            }
            8 => {
                replica.relay.cut();
                ("links cut", true)
            }
            // Always shorter than a keepalive period, because a longer silence counts as a disconnect.
            9 => ("agent paused", targets[target].inject(AgentFault::Paused, length)),
            10 => ("agent killed", targets[target].inject(AgentFault::Crashed, Duration::ZERO)),
            11 | 12 => ("state copied", targets[target].start_copy(RESTART_SEC)),
            _ => {
                let leaving = targets.iter_mut().filter(|target| target.is_leaving()).take(3);
                let crashed = leaving.map(|target| target.inject(AgentFault::Crashed, RESTART_SEC));
                ("agents crashed under expect_disconnect", crashed.filter(|injected| *injected).count() > 0)
            }
        };
        *self.faults.entry(fault).or_default() += usize::from(was_injected);
    }

    /// Restarts each controller that has exited, as systemd would, and ends the faults that have expired.
    pub(super) fn recover(&mut self) {
        for replica in &mut self.replicas {
            if !replica.process.is_running() {
                (replica.process, replica.paused_until) = (replica.controller.spawn(), None);
            } else if replica.paused_until.take_if(|until| *until <= Instant::now()).is_some() {
                replica.signal(Signal::SIGCONT);
            }
        }
        if let Some((table, _)) = self.renamed_table.take_if(|(_, until)| *until <= Instant::now()) {
            self.replicas[0].controller.store().execute(&format!("ALTER TABLE hidden RENAME TO {table}"));
        }
    }
}

impl Replica {
    /// Returns false if the controller has exited.
    fn signal(&mut self, signal: Signal) -> bool {
        self.process.is_running() && nix::sys::signal::kill(self.process.pid(), signal).is_ok()
    }
}
