//! Stand-in nodes in processes of their own, because one process may not have a descriptor for each.

use std::env;
use std::thread::sleep;
use std::time::Duration;

use lastrites_tests::{Process, Site, Swarm};

/// The first argument with which this program is one such process.
pub(crate) const SUBCOMMAND: &str = "swarm";
const REPORT_EVERY: Duration = Duration::from_millis(250);
const LIFETIME: Duration = Duration::from_secs(3600);

pub(crate) struct SwarmProcess(Process);

/// How many nodes have connected once, how many twice, and how many steps have started.
#[derive(Default, Clone, Copy, PartialEq)]
pub(crate) struct Counts {
    pub(crate) joined: usize,
    pub(crate) back: usize,
    pub(crate) steps: usize,
}

impl SwarmProcess {
    pub(crate) fn start(site: &Site, prefix: &str, token: &str, size: usize) -> Self {
        let program = env::current_exe().expect("this program has a path");
        Self(site.host().spawn(program, [SUBCOMMAND, prefix, token, &size.to_string()]))
    }

    pub(crate) fn counts(&self) -> Counts {
        let printed = self.0.stdout();
        let numbers: Vec<usize> = printed.lines().last().unwrap_or_default().split(' ').flat_map(str::parse).collect();
        if let [joined, back, steps] = numbers[..] { Counts { joined, back, steps } } else { Counts::default() }
    }
}

/// Prints a line whenever a count has changed.
pub(crate) fn serve(prefix: &str, token: &str, size: usize) {
    let (swarm, mut printed) = (Swarm::named(prefix, token, size), Counts::default());
    for _ in 0..LIFETIME.as_millis() / REPORT_EVERY.as_millis() {
        let counts @ Counts { joined, back, steps } =
            Counts { joined: swarm.linked(1), back: swarm.linked(2), steps: swarm.steps() };
        if std::mem::replace(&mut printed, counts) != counts {
            println!("{joined} {back} {steps}");
        }
        sleep(REPORT_EVERY);
    }
}
