//! API keys: roles, selectors, revocation, expiry and the audit trail.

use std::net::TcpStream;

use lastrites_tests::{Agent, Cli, Fleet, step, text, until};
use serde_json::{Value, json};

use crate::https::Https;
use crate::records::{column, teardown_id};

/// Every route, with the lowest role that may use it. The test below fails for a new route until it is listed here.
const ROUTES: &str = "
    anyone   GET /healthz, GET /metrics, GET /v1/openapi.json, GET /v1/agents/{arch}
    anyone   POST /v1/oidc/keys, GET /v1/providers/{hostname}/{owner}/{type}/{file}
    viewer   GET /v1/nodes/{id}/upgrade
    maintainer POST /v1/nodes/{id}/upgrade
    viewer   GET /v1/audit, GET /v1/controller, GET /v1/nodes, GET /v1/nodes/{id}, GET /v1/nodes/{id}/heir
    viewer   GET /v1/resolve, GET /v1/runbooks, GET /v1/runbooks/{name}, GET /v1/runs, GET /v1/runs/{id}
    viewer   GET /v1/secrets, GET /v1/tokens, GET /v1/tokens/{id}, POST /v1/watch
    viewer   GET /v1/namespaces, POST /v1/locate, GET /v1/runbooks/{name}/diff
    viewer   GET /v1/runbooks/{name}/versions, GET /v1/runbooks/{name}/versions/{version}
    viewer   GET /v1/notices, GET /v1/notices/{id}, GET /v1/groups, GET /v1/groups/{name}
    viewer   GET /v1/status, GET /v1/rolls, POST /v1/sign-in-links
    operator POST /v1/rolls, DELETE /v1/rolls/{name}, POST /v1/nodes/{id}/readiness-checks
    admin    GET /v1/receivers, POST /v1/receivers/{name}/test
    operator POST /v1/notices, POST /v1/notices/{id}/release, POST /v1/groups/{name}/suspend, POST /v1/groups/{name}/resume
    operator POST /v1/bind, POST /v1/nodes/{id}/teardown, POST /v1/nodes/{id}/rehearsals
    operator POST /v1/nodes/{id}/revive, POST /v1/runs/{id}/cancel, POST /v1/nodes/{id}/drain, POST /v1/nodes/{id}/resume
    operator PUT /v1/nodes/{id}/expected-stop, DELETE /v1/nodes/{id}/expected-stop
    maintainer PUT /v1/groups/{name}, DELETE /v1/groups/{name}
    maintainer PUT /v1/secrets/{name}, DELETE /v1/secrets/{name}
    maintainer PATCH /v1/nodes/{id}, DELETE /v1/nodes/{id}, POST /v1/nodes/{id}/tasks
    maintainer PUT /v1/runbooks/{name}, DELETE /v1/runbooks/{name}, POST /v1/runbooks/{name}/rollback
    maintainer POST /v1/tokens, PUT /v1/tokens/{id}, DELETE /v1/tokens/{id}
    admin    GET /v1/keys, POST /v1/keys, DELETE /v1/keys/{name}, POST /v1/restore/confirm
    admin    POST /v1/namespaces, PATCH /v1/namespaces/{name}, DELETE /v1/namespaces/{name}";
const ROLES: [&str; 5] = ["anyone", "viewer", "operator", "maintainer", "admin"];

fn key(fleet: &Fleet, line: &str) -> String {
    fleet.cli.ok(&format!("key create {line}")).stdout.trim_end().to_owned()
}

fn cli_with(fleet: &Fleet, line: &str) -> Cli {
    fleet.cli.env("LASTRITES_API_KEY", key(fleet, line))
}

fn audit(cli: &Cli, flags: &str) -> Vec<Value> {
    cli.json(&format!("audit {flags}")).as_array().unwrap().clone()
}

#[test]
fn each_route_of_the_openapi_document_admits_exactly_the_roles_that_it_should() {
    let fleet = Fleet::new(&[step("stop", "true")]);
    let keys = ROLES.map(|role| (role != "anyone").then(|| key(&fleet, &format!("a-{role} --role {role}"))));
    let callers = keys.each_ref().map(|key| Https::pooled(&fleet.controller).with_key(key.as_deref()));
    for (method, route) in Https::new(&fleet.controller).operations() {
        let wanted = format!("{method} {route}");
        let lines = ROUTES.lines().filter_map(|line| line.trim().split_once(' '));
        let mut listed = lines.filter(|(_, routes)| routes.split(',').any(|listed| listed.trim() == wanted));
        let (role, _) = listed.next().unwrap_or_else(|| panic!("add {wanted} to ROUTES"));
        let lowest = ROLES.iter().position(|known| *known == role).unwrap();
        for (rank, key) in keys.iter().enumerate() {
            // Nothing has this id or name, so an authorized request changes nothing.
            let path = route.replace("{id}", "none").replace("{name}", "none").replace("{arch}", "none");
            let path = path.replace("{version}", "1");
            let status = callers[rank].call(&method, &path, "").status;
            let refusal = (rank < lowest).then_some(if key.is_some() { 403 } else { 401 });
            assert_eq!(
                Some(status).filter(|status| [401, 403].contains(status)),
                refusal,
                "{wanted} as {}",
                ROLES[rank]
            );
        }
    }
}

#[test]
fn an_operator_can_tear_down_but_cannot_choose_what_runs() {
    let fleet = Fleet::new(&[step("stop", "true")]);
    let agent = fleet.join("web-1");
    let (viewer, operator) = (cli_with(&fleet, "eyes --role viewer"), cli_with(&fleet, "ci --role operator"));
    viewer.ok("node show web-1");
    viewer.fails("teardown web-1 --missing-ok", 4, "forbidden").mentions_all(&["viewer", "operator"]);
    for line in [
        "runbook set web web.toml",
        "node set web-1 --var x=1",
        "run start web-1 --runbook web",
        "token create --runbook web",
        "node forget web-1",
    ] {
        operator.fails(line, 4, "forbidden").mentions("maintainer");
    }
    assert!(agent.ran().is_empty());
    operator.ok("rehearse web-1");
    operator.ok("teardown web-1");
    assert_eq!(agent.ran(), ["stop"]);
}

#[test]
fn a_selector_restricts_a_key_on_every_route_and_other_nodes_are_forbidden_not_missing() {
    let fleet = Fleet::new(&[step("stop", "echo private")]);
    let (own, other) = (fleet.join_with("own", "--runbook web --label env=test"), fleet.join("other"));
    fleet.cli.ok("teardown other");
    fleet.cli.ok(&format!("node revive {}", other.id));
    let run = text(&fleet.cli.list("run")[0]["id"]);
    let secret = key(&fleet, "ci --role operator --selector env=test");
    let (cli, https) =
        (fleet.cli.env("LASTRITES_API_KEY", &secret), Https::pooled(&fleet.controller).with_key(Some(&secret)));

    for (method, route) in
        Https::new(&fleet.controller).operations().into_iter().filter(|(_, route)| route.contains("{id}"))
    {
        let id = if route.contains("/runs/") { &run } else { &other.id };
        for path in [&id.replace('-', "%2D"), id].map(|id| route.replace("{id}", id)) {
            assert_eq!(https.call(&method, &path, "").status, 403, "{method} {path}");
        }
    }
    https
        .call("POST", "/v1/watch", json!({ "runs": [{ "run_id": run, "after": 0 }], "follow": false }))
        .fails_with(403, "forbidden")
        .mentions("selector");
    https
        .call("POST", "/v1/bind", json!({ "node": "other", "host_resource_id": "x" }))
        .fails_with(403, "forbidden")
        .mentions("selector");
    for line in
        ["teardown other --missing-ok", "node show other", "run list --node other", "audit --node other", "token list"]
    {
        cli.fails(line, 4, "forbidden");
    }
    assert_eq!(column(&cli.json("node list"), "name"), ["own"]);
    assert!(cli.list("run").is_empty() && fleet.cli.node("other")["host_resource_id"].is_null());
    cli.fails("teardown --selector env=prod --missing-ok --yes", 4, "forbidden").mentions("env=test");
    cli.ok("teardown --selector env=test --yes");
    assert!(audit(&cli, "").iter().all(|entry| entry["node_id"] == own.id.as_str()));
    assert_eq!([&own, &other].map(|agent: &Agent| agent.ran().len()), [1, 1]);
    fleet
        .cli
        .fails("key create boss --role admin --selector env=test", 2, "invalid")
        .mentions_all(&["selector", "admin"]);
}

#[test]
fn the_gate_does_not_treat_a_host_outside_its_keys_selector_as_having_no_agent() {
    let fleet = Fleet::new(&[step("stop", "true")]);
    let change = json!({ "actions": ["delete"], "before": { "id": fleet.join("web-1").instance_id } });
    let change = json!({ "address": "aws_instance.web", "mode": "managed", "type": "aws_instance", "change": change });
    fleet.site.write("plan.json", json!({ "format_version": "1.2", "resource_changes": [change] }).to_string());
    let cli = cli_with(&fleet, "ci --role operator --selector env=test");
    cli.run("terraform check plan.json").exits(1).mentions_all(&["selector", "aws_instance.web=none"]);
    cli.ok("terraform check plan.json --match aws_instance.web=none");
}

#[test]
fn a_revoked_key_stops_working_immediately_even_in_a_stream_and_its_run_continues() {
    let fleet = Fleet::new(&[step("stop", "echo before; gate stop; echo after")]);
    let (agent, cli) = (fleet.join("web-1"), cli_with(&fleet, "ci --role operator"));
    let (mut teardown, mut wait) =
        (cli.spawn("teardown web-1 --json"), cli.spawn("node wait never --timeout 1h --json"));
    teardown.wait_for("before");
    fleet.cli.ok("key revoke ci");
    let follow = format!("lastrites run logs {} --follow", teardown_id(&fleet.cli, &agent.id));
    teardown.wait().exits(4).fails_with("unauthorized").mentions_all(&["revoked", &follow]);
    wait.wait().exits(4).fails_with("unauthorized").mentions("revoked");

    fleet.site.gate("stop").open();
    fleet.cli.wait_for_node(&agent.id, "state", "torn-down");
    let again = cli_with(&fleet, "ci --role viewer");
    again.ok(&format!("run logs {}", teardown_id(&again, &agent.id))).says("after");
    cli.fails("node list", 4, "unauthorized");
    fleet.cli.fails("key create ci --role viewer", 2, "invalid").mentions("lastrites key revoke ci");
}

#[test]
fn a_key_stops_working_when_it_expires() {
    let fleet = Fleet::new(&[]);
    cli_with(&fleet, "brief --role viewer --ttl 1s")
        .fails("node wait never --timeout 1h", 4, "unauthorized")
        .mentions("expired");
    assert_eq!(column(&fleet.cli.json("key list"), "state"), ["active", "expired"]);
}

#[test]
fn a_user_with_access_to_the_data_directory_can_create_a_key_while_the_controller_runs() {
    let fleet = Fleet::new(&[]);
    fleet.cli.ok("key revoke admin");
    fleet.cli.fails("node list", 4, "unauthorized");
    let local = Cli::new(&fleet.site.host());
    local.fails("key create admin --role admin --data-dir nowhere", 2, "invalid").mentions("nowhere");
    let created = local.ok(&format!("key create admin --role admin {}", fleet.controller.store().flags()));
    let secret = created.stdout.trim_end();
    let cli = fleet.cli.env("LASTRITES_API_KEY", secret);
    assert_eq!(audit(&cli, "").last().unwrap()["actor"], "data-folder");
    cli.run(&format!("key revoke {secret}")).exits(2).never_says(secret);
    assert!(!String::from_utf8_lossy(&fleet.controller.store().dump()).contains(secret));
}

#[test]
fn the_audit_log_records_actor_action_and_source_including_refusals_but_not_dry_runs() {
    let fleet = Fleet::new(&[step("stop", "true")]);
    let (agent, _other, ci) = (fleet.join("web-1"), fleet.join("web-2"), cli_with(&fleet, "ci --role operator"));
    fleet.cli.ok("node set web-1 --var password=private");
    let token_id = text(&fleet.cli.node("web-1")["token_id"]);
    ci.fails("node forget web-1", 4, "forbidden");
    ci.ok("teardown web-1 --dry-run");
    ci.ok("teardown web-1 --skip stop");
    fleet.cli.ok(&format!("node forget {}", agent.id));

    let entries = audit(&fleet.cli, &format!("--node {}", agent.id));
    let expected = [
        (agent.id.as_str(), false, token_id.as_str()),
        ("key:admin", false, "password"),
        ("key:ci", true, "DELETE /v1/nodes/{id}"),
        ("key:ci", false, "--skip stop"),
        ("key:admin", false, "forgot"),
    ];
    assert_eq!(entries.len(), expected.len(), "{entries:?}");
    for (entry, (actor, refused, what)) in entries.iter().zip(expected) {
        assert!(
            entry["actor"] == actor && entry["refused"] == refused && text(&entry["what"]).contains(what),
            "{entry}"
        );
        assert!(text(&entry["from"]).starts_with("127."));
    }
    fleet.set("audited-runbook", "", &[step("stop", "true")]);
    fleet.cli.ok("audit --since 1h").says("audited-runbook").never_says("private");
    assert!(audit(&fleet.cli, "--since 2999-01-01").is_empty());
}

#[test]
fn revoking_a_token_lists_the_nodes_that_joined_with_it_and_later_refusals_are_audited() {
    let fleet = Fleet::new(&[step("stop", "true")]);
    let (admitted, other) = (fleet.join("web-1"), fleet.join("web-2"));
    let id = text(&fleet.cli.node(&admitted.id)["token_id"]);
    fleet.cli.ok(&format!("token revoke {id}")).says(&admitted.id).never_says(&other.id);

    let mut late = Agent::new(&fleet.site.host(), "late", admitted.token.as_deref().unwrap());
    late.start();
    let is_the_refusal = |entry: &Value| entry["refused"] == true && text(&entry["what"]).contains(&id);
    until("the refusal is in the audit trail", || audit(&fleet.cli, "").iter().any(is_the_refusal));
}

#[test]
fn wrong_keys_and_idle_connections_do_not_block_a_valid_key_or_token() {
    let fleet = Fleet::new(&[step("stop", "true")]);
    let wrong = Https::new(&fleet.controller).with_key(Some("lrk1_wrong"));
    (0..53).for_each(|_| drop(wrong.get("/v1/nodes").fails_with(401, "unauthorized")));
    let _silent: Vec<_> = (0..100).map(|_| TcpStream::connect(fleet.controller.listen).unwrap()).collect();
    fleet.join("web-1");
    assert!(audit(&fleet.cli, "").iter().any(|entry| entry["actor"] == "anonymous"));
}

#[test]
fn step_output_and_node_names_cannot_inject_ci_runner_commands() {
    let fleet = Fleet::new(&[step("stop", "echo '::add-mask::x'; echo 'a ##vso[task.setvariable variable=x]y'")]);
    let mut agent = fleet.agent("odd");
    agent.name = "##[error]web".to_owned();
    fleet.connect(&mut agent);
    let torn_down = fleet.cli.ok(&format!("teardown {}", agent.id)).never_says("##[").never_says("##vso");
    assert_eq!(torn_down.stdout, ": :add-mask::x\na ## vso[task.setvariable variable=x]y\n");
    assert_eq!(fleet.cli.ok("node list --json").never_says("##[").json()[0]["name"], "##[error]web");
}
