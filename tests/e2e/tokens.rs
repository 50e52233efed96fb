//! An agent whose join token is refused reports the cause immediately, and nothing changes.

use lastrites_protocol::{Secret, Token, TokenId};
use lastrites_tests::{Agent, Fleet, step, text, until};

use crate::https::Https;
use crate::records::changes_nothing;

fn fleet() -> Fleet {
    Fleet::new(&[step("stop", "true")])
}

#[track_caller]
fn is_refused(fleet: &Fleet, token: &str, cause: &str) -> Agent {
    let agent = Agent::new(&fleet.site.host(), "web-9", token);
    changes_nothing(&fleet.cli, || drop(agent.spawn().wait().exits(2).mentions(cause).never_says(token)));
    agent
}

fn altered(token: &str, change: impl FnOnce(&mut Token)) -> String {
    let mut token: Token = token.parse().unwrap();
    change(&mut token);
    token.encode().expose().clone()
}

/// Asserts that the node no longer needs its token, even after a restart.
fn keeps_working(fleet: &Fleet, mut agent: Agent) {
    fleet.kill_agent(&mut agent);
    agent.start();
    fleet.cli.ok(&format!("teardown {}", agent.id));
}

#[test]
fn a_token_with_the_wrong_secret_or_id_is_refused() {
    let fleet = fleet();
    let token = fleet.cli.token("--runbook web");
    is_refused(&fleet, &altered(&token, |token| token.secret = Secret::new([0; 32])), "wrong");
    is_refused(&fleet, &altered(&token, |token| token.id = TokenId::random()), "wrong");
}

#[test]
fn an_expired_token_is_reported_by_the_agents_log_its_status_and_the_token_list() {
    let fleet = fleet();
    let token = fleet.cli.token("--runbook web --ttl 1ms");
    until("the token has expired", || fleet.cli.list("token")[0]["state"] == "expired");
    fleet.cli.ok("token list").says("expired");
    is_refused(&fleet, &token, "expired").command("status").wait().exits(4).says("expired");
}

#[test]
fn a_node_keeps_working_after_its_token_has_expired() {
    let fleet = fleet();
    let agent = fleet.join("web-1");
    assert_eq!(fleet.controller.store().execute("UPDATE tokens SET expires_at = 1 RETURNING id"), 1);
    assert_eq!(fleet.cli.list("token")[0]["state"], "expired");
    keeps_working(&fleet, agent);
}

#[test]
fn a_revoked_token_admits_nobody_new() {
    let fleet = fleet();
    let agent = fleet.join("web-1");
    fleet.cli.ok(&format!("token revoke {}", text(&fleet.cli.list("token")[0]["id"])));
    is_refused(&fleet, agent.token.as_ref().unwrap(), "revoked");
    keeps_working(&fleet, agent);
}

#[test]
fn a_token_admits_no_more_hosts_than_its_uses_even_if_they_join_concurrently() {
    let fleet = fleet();
    let token = fleet.cli.token("--runbook web --uses 2");
    let mut hosts: Vec<_> = (0..6).map(|_| Agent::new(&fleet.site.host(), "web", &token).spawn()).collect();
    until("four are refused", || hosts.iter_mut().filter_map(|host| (!host.is_running()).then_some(())).count() == 4);
    until("two are connected", || fleet.cli.list("node").iter().filter(|node| node["connected"] == true).count() == 2);
    assert_eq!(fleet.cli.list("token")[0]["state"], "used-up");
    is_refused(&fleet, &token, "used up");
}

#[test]
fn a_token_admits_only_names_that_match_its_pattern() {
    let fleet = fleet();
    let agent = fleet.join_with("db-1", "--runbook web --name-pattern 'db-*'");
    is_refused(&fleet, agent.token.as_ref().unwrap(), "db-*");
}

#[test]
fn a_damaged_foreign_or_newer_token_is_refused_before_anything_is_written() {
    let fleet = fleet();
    let token = fleet.cli.token("--runbook web");
    let mut changed = token.clone();
    changed.replace_range(40..41, if &token[40..41] == "A" { "B" } else { "A" });
    for (token, cause) in [
        (&token[..token.len() - 1], "damaged"),
        (&changed, "damaged"),
        ("hunter2", "lrt1_"),
        (&token.replacen("lrt1_", "lrt3_", 1), "upgrade"),
    ] {
        assert!(!is_refused(&fleet, token, cause).state_dir.exists());
    }
}

#[test]
fn a_controller_with_another_host_key_never_receives_the_token() {
    let fleet = fleet();
    // The secret is valid, so a controller that received it would create a node.
    let token = altered(&fleet.cli.token("--runbook web"), |token| token.host_keys[0].0[0] ^= 1);
    is_refused(&fleet, &token, "host key");
    assert!(Https::new(&fleet.controller).get("/metrics").body.contains("\nlastrites_links_refused_total 0\n"));
}

#[test]
fn an_agent_does_not_accept_its_token_as_an_argument() {
    let fleet = fleet();
    let agent = fleet.agent("web-1");
    agent.command("run").wait().exits(2).says("LASTRITES_TOKEN");
    agent.command("run --token lrt1_x").wait().exits(2);
    agent.command("run --token-file missing").wait().exits(2).says("missing");
    assert!(!agent.state_dir.exists());
}
