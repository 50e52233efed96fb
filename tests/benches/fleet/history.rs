//! One node in a store with years of a large fleet's history, compared with one node in a new store.

use lastrites_tests::{Agent, Fleet};

use crate::measure::{interleaved, time_cli, time_teardown};
use crate::table::{Table, grows};
use crate::{fleet_with, join};

const NODES: usize = 100_000;
const RUNS: usize = 1_000_000;

pub(crate) fn measure(table: &mut Table) {
    let [mut old, new] = [(); 2].map(|()| fleet_with("echo done"));
    fill(&mut old);
    let [old, new] = [&old, &new].map(|fleet| (fleet, join(fleet, "web-1", &fleet.cli.token("--runbook web"))));
    assert_eq!(old.0.cli.json(&format!("run list --node past-{NODES}")).as_array().map(Vec::len), Some(RUNS / NODES));

    let teardown = |(fleet, agent): &(&Fleet, Agent)| time_teardown(&fleet.cli, &agent.id);
    let show = |(fleet, _): &(&Fleet, Agent)| time_cli(&fleet.cli, "node show web-1");
    let [old_teardown, new_teardown, old_show, new_show] =
        interleaved(100, [&|| teardown(&old), &|| teardown(&new), &|| show(&old), &|| show(&new)]);
    for (what, old, new) in [
        ("**100,000 nodes and 1,000,000 runs in the store**, one teardown", old_teardown, new_teardown),
        ("`node show` there", old_show, new_show),
    ] {
        table.figure(what, old.show("ms"));
        table.figure_with_verdict("The same in a new store", new.show("ms"), grows(old.median(), new.median(), 2.0));
    }
}

/// Fills the store with copies of a real node and its run, including the output and the audit entry.
fn fill(fleet: &mut Fleet) {
    let mut model = join(fleet, "model", &fleet.cli.token("--runbook web --label role=web"));
    time_teardown(&fleet.cli, &model.id);
    fleet.kill_agent(&mut model);
    fleet.controller.stop();

    // Scatter the ids, as random ids would be.
    let id = |kind, number| format!("printf('{kind}-%08x%08x', ({number}) * 2654435761 % 4294967296, {number})");
    let (node, run, owner) =
        (id("node", "i".to_owned()), id("run", "i".to_owned()), id("node", format!("i % {NODES} + 1")));
    let copies = |table, count, changes: String| {
        format!(
            "CREATE TEMP TABLE copies AS SELECT * FROM (SELECT * FROM {table} ORDER BY rowid DESC LIMIT 1),
                (WITH RECURSIVE n (i) AS (VALUES (1) UNION ALL SELECT i + 1 FROM n WHERE i < {count}) SELECT i FROM n);
             UPDATE copies SET {changes};
             ALTER TABLE copies DROP COLUMN i;
             INSERT INTO {table} SELECT * FROM copies;
             DROP TABLE copies;"
        )
    };
    let identity = "public_key = randomblob(32), name = 'past-' || i, instance_id = 'i-' || i";
    let tables = [
        copies("nodes", NODES, format!("id = {node}, {identity}, joined_at = joined_at - i")),
        copies("node_labels", NODES, format!("node = {node}")),
        copies("ledgers", NODES, format!("node = {node}")),
        copies(
            "runs",
            RUNS,
            format!("id = {run}, node = {owner}, created_at = created_at - i, record = replace(record, id, {run})"),
        ),
        copies("output", RUNS, format!("run = {run}, attempt_run = {run}")),
        copies("audit", RUNS, format!("at = at - i, node = {owner}")),
    ];
    let fast_pragmas = "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -2000000;";
    fleet.controller.store().execute(&format!("{fast_pragmas} {}", tables.concat()));
    nix::unistd::sync();
    fleet.controller.start();
}
