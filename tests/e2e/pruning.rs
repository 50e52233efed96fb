//! The retention settings delete old output and old nodes, and nothing else.

use lastrites_tests::{Fleet, step, until};

use crate::records::{column, teardown_id};

/// Whether the marker for pruned output is all that is left of a run's log.
fn is_pruned(log: &str) -> bool {
    log.starts_with("[lastrites:") && log.lines().count() == 1
}

#[test]
fn old_output_and_old_torn_down_nodes_are_deleted_and_recent_or_live_records_are_kept() {
    let mut fleet = Fleet::new(&[step("stop", "echo stopping")]);
    let [mut old, mut dead, mut failed, mut recent] = ["old", "dead", "failed", "recent"].map(|name| fleet.join(name));
    fleet.cli.ok("teardown old recent");
    fleet.set("web", "", &[step("stop", "echo failing; [ -e $SITE/fixed ] && echo fixed")]);
    fleet.cli.run("teardown failed").exits(1);
    let [failed_run, recent_run] = [&failed, &recent].map(|agent| teardown_id(&fleet.cli, &agent.id));
    [&mut old, &mut dead, &mut failed, &mut recent].into_iter().for_each(|agent| fleet.kill_agent(agent));
    fleet.controller.stop();
    let age =
        format!("UPDATE runs SET changed_at = 1 WHERE id <> '{recent_run}'; UPDATE ledgers SET link_changed_at = 1");
    fleet.controller.store().execute(&age);
    fleet.controller.config += "keep_output = '30d'\nkeep_torn_down = '90d'";
    fleet.controller.start();

    let logs = |run: &str| fleet.cli.ok(&format!("run logs {run}")).stdout;
    until("the output is pruned", || is_pruned(&logs(&failed_run)));
    assert_eq!(logs(&recent_run), "stopping\n");
    assert_eq!(column(&fleet.cli.json("node list"), "name"), ["dead", "failed", "recent"]);
    assert_eq!(fleet.cli.list("run").len(), 2);

    fleet.connect(&mut failed);
    fleet.site.write("fixed", "");
    assert_eq!(fleet.cli.ok("teardown failed").stdout, "failing\nfixed\n");
    old.spawn().wait().exits(4).mentions("lastrites token create");
}

/// Measures the bytes that the controller reads, which does not depend on the machine's speed.
#[test]
fn pruning_does_not_rescan_the_runs_that_it_has_processed() {
    const RUNS: u64 = 8000;
    const BYTES_A_RUN: u64 = 2000;
    let mut fleet = Fleet::new(&[step("stop", "echo stopping")]);
    let _agent = fleet.join("web-1");
    fleet.cli.ok("teardown web-1");
    fleet.controller.stop();
    let (store, padding) = (fleet.controller.store(), " ".repeat(1000));
    store.execute(&format!(
        "WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {RUNS})
         INSERT INTO runs (id, node, kind, runbook, state, is_open, created_at, changed_at, output_after, record)
         SELECT 'run-' || (1000000000000000 + n), node, kind, runbook, state, 0, n, n, 0, record || '{padding}'
         FROM numbers, runs;
         INSERT INTO output (run, seq, attempt_run, step, attempt, end_offset, data)
         SELECT r.id, seq, r.id, step, attempt, end_offset, data FROM runs r, output o WHERE r.id <> o.run"
    ));
    fleet.controller.config += "keep_output = '30d'";
    fleet.controller.start();
    until("only the recent run still has its output", || {
        store.execute("SELECT seq FROM output WHERE length(data) < 20") == 1
    });

    let counts = fleet.site.read(format!("/proc/{}/io", fleet.controller.process().pid()));
    let read: u64 = counts.lines().find_map(|line| line.strip_prefix("rchar: ")).unwrap().parse().unwrap();
    assert!(read < 20 * RUNS * BYTES_A_RUN, "it read {read} bytes");
}

#[test]
fn a_node_and_a_run_with_more_rows_than_one_batch_are_pruned_completely() {
    let mut fleet = Fleet::new(&[step("stop", "echo stopping")]);
    let (mut old, connected) = (fleet.join("old"), fleet.join("connected"));
    fleet.cli.ok("teardown old connected");
    let run = teardown_id(&fleet.cli, &connected.id);
    fleet.kill_agent(&mut old);
    fleet.controller.stop();
    let (store, numbers) = (
        fleet.controller.store(),
        "WITH RECURSIVE numbers (n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM numbers WHERE n < 700)",
    );
    store.execute(&format!(
        "{numbers} INSERT INTO output (run, seq, attempt_run, step, attempt, end_offset, data)
         SELECT run, n, attempt_run, step, attempt, end_offset * n, data FROM numbers, output;
         {numbers} INSERT INTO runs (id, node, kind, runbook, state, is_open, created_at, changed_at, output_after, record)
         SELECT 'run-' || (1000000000000000 + n), node, kind, runbook, state, 0, n, n, 0, record
         FROM numbers, runs WHERE id <> '{run}';
         UPDATE runs SET changed_at = 1; UPDATE ledgers SET link_changed_at = 1 WHERE link IS NULL"
    ));
    fleet.controller.config += "keep_output = '30d'\nkeep_torn_down = '90d'";
    fleet.controller.start();

    let logs = || fleet.cli.ok(&format!("run logs {run}")).stdout;
    until("the output is pruned", || is_pruned(&logs()));
    assert_eq!(column(&fleet.cli.json("node list"), "name"), ["connected"]);
    assert_eq!([store.execute("SELECT id FROM runs"), store.execute("SELECT seq FROM output")], [1, 1]);
}
