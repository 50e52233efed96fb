//! The static agent's file size, memory and CPU use.

use std::time::Duration;

use lastrites_tests::agent_binary;

use crate::measure::{cpu_percent, memory, time_teardown};
use crate::table::{Table, at_most};
use crate::{EMPTY_SCRIPT, fleet_with, join};

const MEBIBYTE: f64 = 1024.0 * 1024.0;

pub(crate) fn measure(table: &mut Table) {
    let size = agent_binary().metadata().expect("it exists").len() as f64 / 1e6;
    table.figure_with_verdict("**The static agent**, its file", format!("{size:.2} MB"), at_most(size, 5.0, " MB"));

    let fleet = fleet_with(EMPTY_SCRIPT);
    let mut agent = join(&fleet, "web-1", &fleet.cli.token("--runbook web"));
    let pid = agent.process().pid();
    let (share, fresh) = (cpu_percent(&[pid], Duration::from_secs(60)), memory(pid, "VmRSS") / MEBIBYTE);
    (0..100).for_each(|_| _ = time_teardown(&fleet.cli, &agent.id));
    let used = memory(pid, "VmRSS") / MEBIBYTE;
    let resident = format!("{fresh:.2} MiB, and {used:.2} MiB after 100 teardowns");
    table.figure_with_verdict("Resident when idle", resident, at_most(fresh.max(used), 4.0, " MiB"));
    table.figure_with_verdict("Of a core when idle, over 60 s", format!("{share:.4}%"), at_most(share, 0.05, "%"));
}
