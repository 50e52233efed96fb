//! What is old goes, if the config says so, and nothing else does.

use lastrites_tests::{Fleet, step, until};

use crate::records::{column, teardown_id};

#[test]
fn old_output_and_old_torn_down_nodes_go_and_what_is_recent_or_alive_stays() {
    let mut fleet = Fleet::new(&[step("stop", "echo stopping")]);
    let [mut gone, mut away, mut failed, mut recent] =
        ["gone", "away", "failed", "recent"].map(|name| fleet.join(name));
    fleet.cli.ok("teardown gone recent");
    fleet.set("web", "", &[step("stop", "echo failing; [ -e $SITE/mended ] && echo mended")]);
    fleet.cli.run("teardown failed").exits(1);
    let [failed_run, recent_run] = [&failed, &recent].map(|agent| teardown_id(&fleet.cli, &agent.id));
    [&mut gone, &mut away, &mut failed, &mut recent].into_iter().for_each(|agent| fleet.lose(agent));
    fleet.controller.stop();
    let age =
        format!("UPDATE runs SET changed_at = 1 WHERE id <> '{recent_run}'; UPDATE ledgers SET link_changed_at = 1");
    fleet.controller.store().execute(&age);
    fleet.controller.config += "keep_output = '30d'\nkeep_torn_down = '90d'";
    fleet.controller.start();

    let logs = |run: &str| fleet.cli.ok(&format!("run logs {run}")).stdout;
    until("the output is pruned", || logs(&failed_run) == "[lastrites: this output was pruned]\n");
    assert_eq!(logs(&recent_run), "stopping\n");
    assert_eq!(column(&fleet.cli.json("node list"), "name"), ["away", "failed", "recent"]);
    assert_eq!(fleet.cli.list("run").len(), 2);

    fleet.connect(&mut failed);
    fleet.site.write("mended", "");
    assert_eq!(fleet.cli.ok("teardown failed").stdout, "failing\nmended\n");
    gone.spawn().wait().exits(4).says("forgotten");
}

/// By what the controller reads from its files, which is the same on any machine.
#[test]
fn pruning_does_not_read_again_and_again_what_it_has_passed() {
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
    until("all but the recent run's is pruned", || {
        store.execute("SELECT seq FROM output WHERE length(data) < 20") == 1
    });

    let counts = fleet.site.read(format!("/proc/{}/io", fleet.controller.process().pid()));
    let read: u64 = counts.lines().find_map(|line| line.strip_prefix("rchar: ")).unwrap().parse().unwrap();
    assert!(read < 20 * RUNS * BYTES_A_RUN, "it read {read} bytes");
}

#[test]
fn a_node_and_a_run_with_more_rows_than_one_change_deletes_are_pruned_whole() {
    let mut fleet = Fleet::new(&[step("stop", "echo stopping")]);
    let (mut gone, stays) = (fleet.join("gone"), fleet.join("stays"));
    fleet.cli.ok("teardown gone stays");
    let run = teardown_id(&fleet.cli, &stays.id);
    fleet.lose(&mut gone);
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
    until("the output is pruned", || logs() == "[lastrites: this output was pruned]\n");
    assert_eq!(column(&fleet.cli.json("node list"), "name"), ["stays"]);
    assert_eq!([store.execute("SELECT id FROM runs"), store.execute("SELECT seq FROM output")], [1, 1]);
}
