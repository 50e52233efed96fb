//! The controllers of a storm, and all that is done to them, their store and the hosts.

use std::collections::BTreeMap;
use std::net::TcpStream;
use std::time::{Duration, Instant};

use lastrites_tests::{Cli, Controller, Fleet, Postgres, Process, Relay, Site, Step, WallClock, until};
use nix::sys::signal::Signal;

use super::victim::{Trouble, Victim};
use crate::postgres::further_controller;

/// Longer than the link's keepalive period.
const LONG_PAUSE: Duration = Duration::from_secs(11);
/// Longer than a grace of a few seconds, as under the agent's unit.
const RESTART_SEC: Duration = Duration::from_secs(5);
/// Each is needed on the path of a step, by the controller and its links.
const TABLES: [&str; 2] = ["output", "step_bodies"];

pub(super) struct Storm {
    pub(super) faults: BTreeMap<&'static str, usize>,
    seed: u64,
    server: Option<Postgres>,
    sides: Vec<Side>,
    /// A table that is out of reach.
    hidden: Option<(&'static str, Instant)>,
}

struct Side {
    controller: Controller,
    process: Process,
    paused_until: Option<Instant>,
    relay: Relay,
    clock: WallClock,
    cli: Cli,
}

impl Storm {
    /// With two controllers on PostgreSQL, or else one.
    pub(super) fn new(site: &Site, server: Option<Postgres>, steps: &[Step], seed: u64) -> Self {
        let mut first = Controller::new(&site.host());
        (first.database_url, first.config) = (server.as_ref().map(Postgres::url), "lease = '4s'".to_owned());
        let mut fleet = Fleet::start(first, steps);
        fleet.controller.stop();
        let second = server.is_some().then(|| further_controller(&fleet));
        let controllers: Vec<_> = [fleet.controller].into_iter().chain(second).collect();
        let addresses: Vec<_> = controllers.iter().map(|_| site.address()).collect();
        let side = |(index, mut controller): (usize, Controller)| {
            let clock = WallClock::new(site);
            controller.host = clock.on(&controller.host);
            controller.advertise = addresses.iter().map(ToString::to_string).collect();
            controller.advertise.rotate_left(index);
            let (process, relay) = (controller.spawn(), Relay::new(addresses[index], controller.listen));
            let cli = fleet.cli.env("LASTRITES_URL", format!("https://{}", controller.listen));
            until("the controller listens", || TcpStream::connect(controller.listen).is_ok());
            // It listens before it is ready, and answers only afterwards.
            cli.list("node");
            Side { controller, process, paused_until: None, relay, clock, cli }
        };
        let sides = controllers.into_iter().enumerate().map(side).collect();
        Self { faults: BTreeMap::new(), seed, server, sides, hidden: None }
    }

    pub(super) fn cli(&self, turn: usize) -> &Cli {
        &self.sides[turn % self.sides.len()].cli
    }

    fn pick(&mut self, among: usize) -> usize {
        self.seed = self.seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.seed >> 33) as usize % among
    }

    pub(super) fn strike(&mut self, victims: &mut [Victim]) {
        let (kind, side, victim) = (self.pick(16), self.pick(self.sides.len()), self.pick(victims.len()));
        let (variant, length) = (self.pick(6), Duration::from_millis(self.pick(3000) as u64));
        // One that is paused may hold the store's lock.
        let store_is_free = self.hidden.is_none() && self.sides.iter().all(|side| side.paused_until.is_none());
        let side = &mut self.sides[side];
        let (fault, has_struck) = match kind {
            0 => ("controller killed", side.signal(Signal::SIGKILL)),
            1 | 2 if store_is_free => {
                side.paused_until = Some(Instant::now() + if variant < 2 { LONG_PAUSE } else { length });
                ("controller paused", side.signal(Signal::SIGSTOP))
            }
            3 | 4 if store_is_free => {
                let table = TABLES[variant % TABLES.len()];
                side.controller.store().execute(&format!("ALTER TABLE {table} RENAME TO hidden"));
                self.hidden = Some((table, Instant::now() + length * 2));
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
                side.clock.set(["-1h", "+0", "+1h"][variant % 3]);
                ("clock set", true)
            }
            8 => {
                side.relay.cut();
                ("links cut", true)
            }
            // Never for as long as a keepalive period, whose silence is evidence.
            9 => ("agent paused", victims[victim].suffer(Trouble::Paused, length)),
            10 => ("agent killed", victims[victim].suffer(Trouble::Crashed, Duration::ZERO)),
            11 | 12 => ("state copied", victims[victim].be_copied(RESTART_SEC)),
            _ => {
                let leaving = victims.iter_mut().filter(|victim| victim.is_leaving()).take(3);
                let crashed = leaving.map(|victim| victim.suffer(Trouble::Crashed, RESTART_SEC));
                ("agents crashed under expect_disconnect", crashed.filter(|struck| *struck).count() > 0)
            }
        };
        *self.faults.entry(fault).or_default() += usize::from(has_struck);
    }

    /// Starts a controller again as its unit would, and ends the faults whose time is up.
    pub(super) fn mend(&mut self) {
        for side in &mut self.sides {
            if !side.process.is_running() {
                (side.process, side.paused_until) = (side.controller.spawn(), None);
            } else if side.paused_until.take_if(|until| *until <= Instant::now()).is_some() {
                side.signal(Signal::SIGCONT);
            }
        }
        if let Some((table, _)) = self.hidden.take_if(|(_, until)| *until <= Instant::now()) {
            self.sides[0].controller.store().execute(&format!("ALTER TABLE hidden RENAME TO {table}"));
        }
    }
}

impl Side {
    /// False if the controller has ended.
    fn signal(&mut self, signal: Signal) -> bool {
        self.process.is_running() && nix::sys::signal::kill(self.process.pid(), signal).is_ok()
    }
}
