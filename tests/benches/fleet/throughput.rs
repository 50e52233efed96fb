//! Teardowns a second, on SQLite and on a near and a distant PostgreSQL.

use std::time::Duration;

use lastrites_tests::{Controller, Fleet, Postgres, Site, Swarm};

use crate::measure::{Sample, patiently, time_cli};
use crate::table::{Table, at_least};
use crate::{EMPTY_SCRIPT, fleet_of, fleet_with, latency};

const NODES: usize = 10_000;
const ITERATIONS: usize = 3;
const ROUND_TRIP: Duration = Duration::from_millis(2);

pub(crate) fn measure(table: &mut Table) {
    let [mut sqlite, mut near, mut distant] = [(); 3].map(|()| Sample::default());
    for _ in 0..ITERATIONS {
        sqlite.push(rate(&fleet_with(EMPTY_SCRIPT)));
        near.push(rate_on_postgres(None));
        distant.push(rate_on_postgres(Some(ROUND_TRIP)));
    }
    table.figure("**Teardowns a second**, of 10,000 stand-in nodes, on SQLite", sqlite.show("/s"));
    table.figure_with_verdict("On PostgreSQL", near.show("/s"), at_least(near.median(), 1000.0, " /s"));
    let share = near.median() / sqlite.median();
    table.figure_with_verdict("As a share of SQLite's", format!("{share:.2}"), at_least(share, 0.75, ""));
    table.figure("With 2 ms more for each round trip to the database", distant.show("/s"));
    let share = distant.median() / near.median();
    table.figure_with_verdict("As a share of that without", format!("{share:.2}"), at_least(share, 0.5, ""));
}

fn rate_on_postgres(round_trip: Option<Duration>) -> f64 {
    let site = Site::new();
    let (server, mut controller, mut address) = (Postgres::new(&site), Controller::new(&site.host()), site.address());
    match round_trip {
        Some(round_trip) => latency::delay(address, server.address(), round_trip),
        None => address = server.address(),
    }
    controller.database_url = Some(format!("postgres://postgres@{address}/postgres"));
    rate(&fleet_of(controller, EMPTY_SCRIPT))
}

/// Counts from the start of the command to its exit.
fn rate(fleet: &Fleet) -> f64 {
    let swarm = Swarm::start(&fleet.cli.token("--runbook web --label role=web"), NODES);
    patiently("all have joined", || swarm.has_linked(1));
    let seconds = time_cli(&fleet.cli, "teardown --selector role=web --yes") / 1e3;
    assert!(swarm.has_run(1), "each node has run its step once");
    NODES as f64 / seconds
}
