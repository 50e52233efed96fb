//! Roles, selectors and namespaces, and the pages for tokens and keys.

use lastrites_tests::{Agent, Console, Fleet, Form, step, text};

use super::{admin, console_with_key, refusals};
use crate::records::{changes_nothing, teardown_id};

/// An admin's form, as the holder of another session could send it.
fn forged(form: &Form, sender: &Console) -> Form {
    form.with("csrf", &sender.get("").between(r#"name="csrf" value=""#, "\"")[0])
}

#[test]
fn a_viewer_is_refused_every_change_and_an_operator_those_of_a_maintainer() {
    let fleet = Fleet::new(&[step("stop", "false")]);
    let (idle, failed, mut offline) = (fleet.join("idle"), fleet.join("failed"), fleet.join("offline"));
    fleet.cli.run("teardown failed").exits(1);
    fleet.kill_agent(&mut offline);
    let (admin, run, token) =
        (admin(&fleet), teardown_id(&fleet.cli, &failed.id), text(&fleet.cli.node("idle")["token_id"]));
    let (viewer, operator) =
        (console_with_key(&fleet, "v --role viewer"), console_with_key(&fleet, "o --role operator"));
    let confirmations = [
        (format!("/confirm?do=tear-down&id={}", idle.id), "idle", &[&viewer][..]),
        (format!("/confirm?do=rehearse&id={}", idle.id), "", &[&viewer]),
        (format!("/confirm?do=revive&id={}", failed.id), "failed", &[&viewer]),
        (format!("/confirm?do=retry&id={run}"), "failed", &[&viewer]),
        (format!("/confirm?do=skip&id={run}"), "failed", &[&viewer]),
        (format!("/confirm?do=forget&id={}", offline.id), "offline", &[&viewer, &operator]),
        (format!("/tokens/{token}/revoke"), &token, &[&viewer, &operator]),
        ("/keys/v/revoke".to_owned(), "v", &[&viewer, &operator]),
        ("/keys".to_owned(), "mine", &[&viewer, &operator]),
    ];
    changes_nothing(&fleet.cli, || {
        for (path, name, senders) in &confirmations {
            let form = admin.form(path).with("name", name).with("role", "admin").with("ttl", "never");
            for sender in *senders {
                sender.get(path).has_status(403);
                sender.submit(&forged(&form, sender)).has_status(403).shows("needs the role");
            }
        }
        let token = admin.form("/tokens").with("runbook", "web").with("ttl", "never");
        operator.submit(&forged(&token, &operator)).has_status(403);
    });
    assert_eq!(refusals(&fleet), 27);
    viewer.get(&format!("/runs/{run}")).has_status(200).never_shows("/confirm");
    operator.get(&format!("/runs/{run}")).shows("/confirm");
}

/// Every page that could show the node or its run. None may.
fn assert_hidden(fleet: &Fleet, console: &Console, namespace: &str, hidden: &Agent) {
    let (node, run) = (&hidden.id, teardown_id(&fleet.cli, &hidden.id));
    let lists =
        ["", "/nodes?state=any", "/nodes?q=priv", "/runs", "/audit", "/findings/needs-decision", "/groups", "/tokens"];
    let by_id = [
        format!("/nodes/{node}"),
        format!("/runs?node={node}"),
        format!("/audit?node={node}"),
        format!("/runs/{run}"),
        format!("/runs/{run}/output?from=1"),
        format!("/runs/{run}/download"),
        format!("/confirm?do=retry&id={run}"),
        format!("/confirm?do=revive&id={node}"),
    ];
    let admin = admin(fleet);
    for path in lists.into_iter().chain(by_id.iter().map(String::as_str)) {
        let page = console.get(&format!("/ui/ns/{namespace}{path}")).never_shows("private");
        assert!(page.status < 500 && page.status != 303, "{path}");
        assert!(["/groups", "/tokens"].contains(&path) || admin.get(path).html.contains("private"), "{path}");
    }
    let form = forged(&admin.form(&by_id[6]).with("name", "private"), console);
    let response = console.submit(&Form { action: format!("/ui/ns/{namespace}/confirm"), ..form });
    assert!([403, 404].contains(&response.status));
    assert_eq!(hidden.ran(), ["stop"]);
}

fn with_private_node() -> (Fleet, Agent) {
    let fleet = Fleet::new(&[step("stop", "echo $LASTRITES_NODE_NAME; false")]);
    let agent = fleet.join("private");
    fleet.cli.run("teardown private").exits(1);
    (fleet, agent)
}

#[test]
fn a_key_with_a_selector_sees_only_its_nodes() {
    let (fleet, hidden) = with_private_node();
    let own = fleet.join_with("own", "--runbook web --label env=test");
    let console = console_with_key(&fleet, "test --role operator --selector env=test");
    assert_hidden(&fleet, &console, "default", &hidden);
    assert_eq!(console.get("/nodes").rows(), [own.id.as_str()]);
    console.get(&format!("/nodes/{}", own.id)).has_status(200);
}

#[test]
fn a_key_sees_only_its_namespaces_and_a_runs_url_leads_to_the_right_one() {
    let (fleet, hidden) = with_private_node();
    fleet.cli.ok("namespace create team");
    let console = console_with_key(&fleet, "team --role maintainer --namespace team");
    for namespace in ["default", "team", "missing"] {
        assert_hidden(&fleet, &console, namespace, &hidden);
    }
    console.get(&format!("/ui/runs/{}", teardown_id(&fleet.cli, &hidden.id))).has_status(404);
    assert_eq!(console.get("/ui").redirect(), "/ui/ns/team");

    let team = fleet.cli.env("LASTRITES_NAMESPACE", "team");
    team.ok("runbook set web web.toml");
    let mut agent = Agent::new(&fleet.site.host(), "theirs", &team.token("--runbook web"));
    agent.connect();
    let run = team.run("teardown theirs --json").json()[0]["run"].clone();
    let path = text(&run["url"]).replace(&format!("https://{}", fleet.controller.listen), "");
    assert_eq!(admin(&fleet).get(&path).redirect(), format!("/ui/ns/team/runs/{}", text(&run["id"])));
}

#[test]
fn a_token_and_a_key_are_created_once_shown_once_and_revoked() {
    let fleet = Fleet::new(&[step("stop", "true")]);
    let console = admin(&fleet);
    let create = |path: &str, form: Form| {
        let secret = console.submit(&form).has_status(200).between(r#"id="secret">"#, "<").remove(0);
        console.submit(&form).has_status(409).never_shows(&secret);
        for path in [path, "/audit"] {
            console.get(path).never_shows(&secret);
        }
        secret
    };
    let form = console.form("/tokens").with("runbook", "web").with("ttl", "1h").with("labels", "role=web, zone=a");
    let mut agent = Agent::new(&fleet.site.host(), "web-1", &create("/tokens", form));
    fleet.connect(&mut agent);
    let ([token], node) = (&fleet.cli.list("token")[..], fleet.cli.node("web-1")) else { panic!("not one token") };
    assert_eq!(node["labels"], serde_json::json!({ "role": "web", "zone": "a" }));
    let id = text(&token["id"]);
    let revocation = console.form(&format!("/tokens/{id}/revoke"));
    console.submit(&revocation.with("name", "token")).has_status(400);
    console.submit(&revocation.with("name", &id)).has_status(303);
    assert_eq!(fleet.cli.list("token")[0]["state"], "revoked");

    let mistyped = console.form("/keys").with("name", "c i").with("role", "operator").with("selector", "env=test");
    console.submit(&mistyped).has_status(400).shows(r#"value="env=test""#).shows(r#"value="operator" selected"#);
    let key = create("/keys", console.form("/keys").with("name", "ci").with("role", "viewer").with("ttl", "90d"));
    let cli = fleet.cli.env("LASTRITES_API_KEY", key);
    assert_eq!(cli.json("whoami")["key"]["role"], "viewer");
    let [first, stale] = [(); 2].map(|()| console.form("/keys/ci/revoke").with("name", "ci"));
    console.submit(&first).has_status(303);
    cli.fails("whoami", 4, "unauthorized");
    let successor = super::cli_with_key(&fleet, "ci --role viewer");
    console.submit(&stale).has_status(409);
    console.submit(&first).has_status(303);
    successor.ok("whoami");
}

#[test]
fn a_secret_is_on_no_page() {
    let fleet = Fleet::new(&[step("stop", "echo using $LASTRITES_SECRET_WORD").with("secrets = ['word']")]);
    fleet.cli.sh("echo hunter2hunter2 | lastrites secret set word").exits(0);
    let (agent, console) = (fleet.join("web-1"), admin(&fleet));
    fleet.cli.ok("teardown web-1");
    let run = teardown_id(&fleet.cli, &agent.id);
    for path in [format!("/runs/{run}"), format!("/runs/{run}/download"), "/runbooks/web".to_owned()] {
        console.get(&path).shows("using").never_shows("hunter2");
    }
    console.get("/audit").shows("word").never_shows("hunter2");
}
