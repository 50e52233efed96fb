//! One node in a store that has seen years of a large fleet, beside one in a new store.

use lastrites_tests::{Agent, Fleet};

use crate::measure::{side_by_side, time_cli, time_teardown};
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
        side_by_side(100, [&|| teardown(&old), &|| teardown(&new), &|| show(&old), &|| show(&new)]);
    for (what, old, new) in [
        ("**100,000 nodes and 1,000,000 runs in the store**, one teardown", old_teardown, new_teardown),
        ("`node show` there", old_show, new_show),
    ] {
        table.figure(what, old.show("ms"));
        table.judged("The same in a new store", new.show("ms"), grows(old.median(), new.median(), 2.0));
    }
}

/// Makes copies of a real node and of its real run, with its output and its entry in the audit trail.
fn fill(fleet: &mut Fleet) {
    let mut model = join(fleet, "model", &fleet.cli.token("--runbook web --label role=web"));
    time_teardown(&fleet.cli, &model.id);
    fleet.lose(&mut model);
    fleet.controller.stop();

    // Ids are scattered, as random ones are.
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
    let hurry = "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -2000000;";
    fleet.controller.store().execute(&format!("{hurry} {}", tables.concat()));
    nix::unistd::sync();
    fleet.controller.start();
}
