//! A step runs on the controller only if an admin has granted that to its namespace.

use lastrites_tests::{Controller, Fleet, MockServer, Site, status, step, text};

use super::Team;

#[test]
fn a_controller_script_needs_a_grant_when_it_is_stored_and_again_when_it_runs() {
    let fleet =
        Fleet::new(&[step("stop", "true"), step("leave", "true").on_controller().with("check = 'touch checked'")]);
    let team = Team::new(&fleet, "payments");
    team.cli.fails("runbook set web web.toml", 4, "forbidden").mentions("namespace grant payments --allow-scripts");
    team.cli.fails("namespace grant payments --allow-scripts", 4, "forbidden").mentions("admin");
    fleet.cli.ok("namespace grant payments --allow-scripts");
    team.cli.ok("runbook set web web.toml");
    let agent = team.join("web-1");

    fleet.cli.ok("namespace revoke payments --allow-scripts");
    team.cli.run("rehearse web-1").exits(1).mentions("grant");
    team.cli.run("teardown web-1").exits(1).mentions("grant");
    assert!(!agent.ran().contains(&"leave".to_owned()));
    fleet.cli.ok("namespace grant payments --allow-scripts");
    team.cli.ok("teardown web-1");
    assert_eq!(agent.ran(), ["stop", "leave"]);
}

#[test]
fn a_rollback_cannot_bring_back_a_step_whose_grant_is_revoked() {
    let fleet = Fleet::new(&[]);
    let team = Team::new(&fleet, "payments");
    fleet.cli.ok("namespace grant payments --allow-scripts");
    team.set("", &[step("leave", "true").on_controller()]);
    team.set("", &[step("stop", "true")]);
    fleet.cli.ok("namespace revoke payments --allow-scripts");
    team.cli.fails("runbook rollback web", 4, "forbidden");
}

#[test]
fn a_built_in_can_use_only_a_connection_that_is_granted_and_no_var_can_name_another() {
    let site = Site::new();
    let (address, mut controller) = (site.address(), Controller::new(&site.host()));
    let connection = |name| format!("[connections.{name}]\nkind = 'http'\nurl = 'http://{address}/{name}'\n");
    controller.config = connection("own") + &connection("other");
    let (fleet, mock) = (Fleet::start(controller, &[]), MockServer::start(address, |_, _| status(204)));
    let team = Team::new(&fleet, "payments");
    let set = |connection: &str| {
        let with = format!("{{ connection = '{connection}', method = 'POST', path = 'gone' }}");
        site.write("web.toml", format!("[vars]\nc = 'other'\n[[step]]\nname = 'tell'\nuses = 'http'\nwith = {with}"));
        team.cli.run("runbook set web web.toml")
    };
    set("own").exits(4).mentions("--connection own");
    fleet.cli.fails("namespace grant payments --connection onw", 2, "invalid").mentions("own");
    fleet.cli.ok("namespace grant payments --connection own");
    set("other").exits(4);
    // A connection that exists and one that does not are refused alike.
    set("unknown").exits(4).never_says("other");
    set("{{ vars.c }}").exits(2);
    set("own").exits(0);
    assert_eq!(text(&team.cli.list("namespace")[0]["connections"][0]), "own");

    let _agents = [team.join("web-1"), team.join("web-2")];
    team.cli.ok("teardown web-1");
    fleet.cli.ok("namespace revoke payments --connection own");
    team.cli.run("teardown web-2").exits(1).mentions("grant");
    assert_eq!(mock.lines(), ["POST /own/gone"]);
}
