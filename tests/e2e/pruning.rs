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
