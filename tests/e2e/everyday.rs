//! `whoami`, a colleague's configuration, and listing or changing several nodes.

use lastrites_tests::{Agent, Cli, Fleet, step, text};

use crate::records::{changes_nothing, column};

/// `old` is torn down and gone, `dead` is offline, and `live` is connected. The last two have `env=test`.
fn three_nodes() -> (Fleet, [Agent; 3]) {
    let fleet = Fleet::new(&[step("stop", "echo output of $LASTRITES_NODE_NAME")]);
    let labelled = |name| fleet.join_with(name, "--runbook web --label env=test");
    let mut agents = [fleet.join("old"), labelled("dead"), labelled("live")];
    fleet.cli.ok("teardown old");
    agents[..2].iter_mut().for_each(|agent| fleet.kill_agent(agent));
    (fleet, agents)
}

#[test]
fn a_printed_configuration_is_all_that_a_colleague_needs() {
    let fleet = Fleet::new(&[]);
    fleet.cli.ok("namespace create payments");
    let config = fleet.cli.ok("key create ana --role operator --namespace payments --print-config").stdout;
    assert!(!config.contains(&crate::https::admin_key(&fleet.controller)));
    let colleague = Cli::new(&fleet.site.host()).env("LASTRITES_CONFIG", fleet.site.write("ana.toml", config));
    let url = format!("https://{}", fleet.controller.listen);
    colleague
        .ok("whoami")
        .has_row(&["ana"])
        .has_row(&["operator"])
        .has_row(&["payments"])
        .has_row(&[&url])
        .never_says("lrk1");
    assert_eq!(colleague.json("whoami")["key"]["role"], "operator");
    let refusal = colleague.fails("token create --runbook web", 4, "forbidden");
    refusal.mentions_all(&["join tokens", "maintainer"]).never_says("/v1/");
}

#[test]
fn node_list_filters_by_state_and_its_table_hides_nodes_that_are_gone() {
    let (fleet, [old, dead, live]) = three_nodes();
    let names = |flags: &str| column(&fleet.cli.json(&format!("node list {flags}")), "name");
    assert_eq!(names(""), ["dead", "live", "old"]);
    assert_eq!(names("--state in-service"), ["dead", "live"]);
    assert_eq!(names("--state offline,torn-down"), ["dead", "old"]);
    fleet.cli.run("node list --state gone").exits(2).mentions("torn-down");
    fleet.cli.ok("node list").says(&live.id).never_says(&old.id).has_row(&[&dead.id, "ago"]);
    fleet.cli.ok("node list --all").says(&old.id);
}

#[test]
fn a_torn_down_node_and_its_output_are_found_by_name() {
    let (fleet, [old, _dead, _live]) = three_nodes();
    assert_eq!(text(&fleet.cli.node("old")["id"]), old.id);
    fleet.cli.ok("teardown live");
    fleet.cli.ok("run logs --node old").says("output of old").never_says("output of live");
    fleet.cli.fails("run logs --node dead", 2, "not-found");
    let successor = fleet.join("old");
    assert_eq!(text(&fleet.cli.node("old")["id"]), successor.id);
}

#[test]
fn set_and_forget_show_the_nodes_of_a_selector_and_change_only_those_after_confirmation() {
    let (fleet, [old, dead, live]) = three_nodes();
    changes_nothing(&fleet.cli, || {
        for line in ["node set --selector env=test --var a=1", "node forget --selector env=test"] {
            fleet.cli.run(line).exits(2).says(&dead.id).says(&live.id).never_says(&old.id).mentions("--yes");
            fleet.cli.ok(&format!("{line} --dry-run")).says(&live.id);
        }
        fleet.cli.run("node set --selector env=test --runbook nope --dry-run").exits(2);
        for command in ["node set live", "token create --runbook web"] {
            fleet.cli.run(&format!("{command} --label a=b,c=d")).exits(2);
        }
        fleet.cli.run("node forget --yes").exits(2);
        fleet.cli.run("node forget --selector '' --yes").exits(2);
        fleet.cli.fails("node forget --selector env=prod --yes", 3, "unknown-node");
    });
    fleet.cli.ok("node set --selector env=test --var a=1 --yes");
    let has_var = |agent: &Agent| fleet.cli.node(&agent.id)["vars"]["a"] == "1";
    assert_eq!([&old, &dead, &live].map(has_var), [false, true, true]);
    assert_eq!(column(&fleet.cli.json("node forget --selector env=test --state offline --yes"), "node"), [dead.id]);
    fleet.cli.ok("node forget --state torn-down --yes");
    assert_eq!(column(&fleet.cli.json("node list"), "id"), [live.id]);
}
