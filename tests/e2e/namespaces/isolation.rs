//! Two teams use the same names, and neither affects the other.

use lastrites_tests::{Fleet, step, text};

use super::Team;
use crate::records::column;

fn teams() -> (Fleet, Team, Team) {
    let fleet = Fleet::new(&[]);
    let (payments, search) = (Team::new(&fleet, "payments"), Team::new(&fleet, "search"));
    (fleet, payments, search)
}

#[test]
fn each_team_runs_its_own_runbook_with_its_own_secret_on_its_own_node() {
    let (fleet, payments, search) = teams();
    let agents = [(&payments, "payments"), (&search, "search")].map(|(team, name)| {
        team.cli.sh(&format!("echo password-of-{name} | lastrites secret set db")).exits(0);
        team.set("", &[step(name, &format!("echo $LASTRITES_SECRET_DB >$SITE/{name}")).with("secrets = ['db']")]);
        team.join("web-1")
    });
    assert!(["node", "runbook", "token", "secret"].iter().all(|what| fleet.cli.list(what).is_empty()));

    payments.cli.ok("teardown web-1");
    assert_eq!(agents.each_ref().map(|agent| agent.ran()), [vec!["payments"], vec![]]);
    assert!(search.cli.list("run").is_empty());
    payments.cli.ok("runbook delete web");
    payments.cli.ok("secret delete db");
    search.cli.ok("teardown web-1");
    assert_eq!(
        ["payments", "search"].map(|name| fleet.site.read(name)),
        ["password-of-payments\n", "password-of-search\n"]
    );
    search.cli.ok("audit").says(&agents[1].id).never_says(&agents[0].id).never_says("payments");
    fleet.cli.ok("audit --namespace payments").says(&agents[0].id).never_says(&agents[1].id);
}

#[test]
fn a_step_cannot_get_a_secret_that_only_another_namespace_has() {
    let (fleet, payments, search) = teams();
    for cli in [&fleet.cli, &payments.cli] {
        cli.sh("echo not-for-search | lastrites secret set db").exits(0);
    }
    search.set("", &[step("steal", "true").with("secrets = ['db']")]);
    let agent = search.join("web-1");
    search.cli.run("teardown web-1").exits(1).mentions("db");
    assert!(agent.ran().is_empty());
    search.cli.run("secret delete payments/db").exits(2);
    search.cli.run("runbook show payments/web").exits(2);
}

#[test]
fn a_node_with_the_name_and_instance_id_of_another_teams_node_is_no_conflict_and_no_successor() {
    let (_fleet, payments, search) = teams();
    [&payments, &search].iter().for_each(|team| team.set("", &[step("stop", r#"test -z "$LASTRITES_SUCCESSOR""#)]));
    let first = payments.join("web-1");
    let mut second = search.agent("web-1");
    second.instance_id.clone_from(&first.instance_id);
    let second = search.connect(second);

    for (team, agent) in [(&payments, &first), (&search, &second)] {
        let nodes = team.cli.json("node list");
        assert_eq!(
            (column(&nodes, "id"), column(&nodes, "state")),
            (vec![agent.id.clone()], vec!["in-service".into()])
        );
        team.cli.ok(&format!("teardown {}", agent.instance_id.as_ref().unwrap()));
        assert_eq!(agent.ran(), ["stop"]);
    }
}

#[test]
fn a_failed_teardown_keeps_no_slot_of_another_teams_runbook_with_the_same_name() {
    let (_fleet, payments, search) = teams();
    payments.set("max_parallel = 1", &[step("stop", "false")]);
    search.set("max_parallel = 1", &[step("stop", "true")]);
    let _agents = [payments.join("web-1"), search.join("web-1")];
    payments.cli.run("teardown web-1").exits(1);
    search.cli.ok("teardown web-1");
}

#[test]
fn a_node_stays_in_its_namespace_when_it_reconnects_with_another_teams_token() {
    let (_fleet, payments, search) = teams();
    [&payments, &search].iter().for_each(|team| team.set("", &[step("stop", "true")]));
    let mut agent = payments.join("web-1");
    let id = agent.id.clone();
    agent.kill();
    agent.token = Some(search.cli.token("--runbook web"));
    let agent = payments.connect(agent);
    assert_eq!((agent.id, text(&payments.cli.node(&id)["namespace"])), (id, "payments".to_owned()));
    assert!(search.cli.list("node").is_empty());
}

#[test]
fn a_namespace_is_deleted_only_when_it_is_empty_and_its_keys_stay_revoked() {
    let (fleet, payments, _search) = teams();
    payments.set("", &[step("stop", "true")]);
    let agent = payments.join("web-1");
    fleet.cli.fails("namespace delete payments", 2, "invalid").mentions_all(&["node", "runbook", "token", "key"]);
    fleet.cli.fails("namespace delete default", 2, "invalid");

    payments.cli.ok(&format!("token revoke {}", text(&payments.cli.node(&agent.id)["token_id"])));
    payments.cli.ok("node forget web-1");
    payments.cli.ok("runbook delete web");
    fleet.cli.ok("key revoke ci --namespace payments");
    fleet.cli.ok("namespace delete payments");
    assert_eq!(column(&fleet.cli.json("namespace list"), "name"), ["default", "search"]);
    fleet.cli.ok("audit --namespace payments").says(&agent.id);
    fleet.cli.ok("namespace create payments");
    payments.cli.fails("node list", 4, "unauthorized");
}
