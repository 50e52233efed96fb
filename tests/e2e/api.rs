//! The HTTPS API, called without the CLI.

use std::collections::BTreeSet;

use lastrites_tests::{Fleet, step};
use serde_json::{Value, json};

use crate::https::Https;
use crate::records::{changes_nothing, column};

/// The only routes under `/v1` that need no key.
const PUBLIC_ROUTES: [&str; 4] =
    ["/v1/oidc/keys", "/v1/openapi.json", "/v1/agents/{arch}", "/v1/providers/{hostname}/{owner}/{type}/{file}"];

#[test]
fn health_and_metrics_need_no_key_and_name_no_node() {
    let fleet = Fleet::new(&[step("stop", "true")]);
    let (_in_service, torn_down) = (fleet.join("kept"), fleet.join("secret-name"));
    fleet.cli.ok("teardown secret-name");
    let https = Https::new(&fleet.controller).with_key(None);

    assert_eq!(https.get("/healthz").status, 200);
    let metrics = https.get("/metrics").body;
    let has = |name: &str, label: &str, value: &str| {
        metrics.lines().any(|line| line.starts_with(name) && line.contains(label) && line.ends_with(value))
    };
    assert!(has("lastrites_nodes", "in-service", " 1") && has("lastrites_nodes", "torn-down", " 1"), "{metrics}");
    assert!(has("lastrites_runs_ended_total", "succeeded", " 1") && has("lastrites_links_opened", "", " 2"));
    assert!(metrics.ends_with("# EOF\n") && !metrics.contains("secret-name") && !metrics.contains(&torn_down.id));
}

#[test]
fn every_route_of_the_openapi_document_refuses_a_missing_or_wrong_key() {
    let fleet = Fleet::new(&[step("stop", "true")]);
    let agent = fleet.join("web-1");
    let document = Https::new(&fleet.controller).with_key(None).get("/v1/openapi.json").json();
    let paths = document["paths"].as_object().unwrap();
    assert!(document["openapi"].is_string() && paths.contains_key("/v1/nodes/{id}/teardown"));

    changes_nothing(&fleet.cli, || {
        for key in [None, Some(""), Some("lrk1_wrong"), agent.token.as_deref()] {
            let https = Https::pooled(&fleet.controller).with_key(key);
            for (path, methods) in paths.iter().filter(|(path, _)| path.starts_with("/v1/")) {
                let path = path.replace("{id}", &agent.id).replace("{name}", "web");
                for method in methods.as_object().unwrap().keys().filter(|_| !PUBLIC_ROUTES.contains(&path.as_str())) {
                    https.call(method, &path, "").fails_with(401, "unauthorized");
                }
            }
        }
    });
}

#[test]
fn a_request_with_any_invalid_part_changes_nothing() {
    let fleet = Fleet::new(&[step("stop", "true")]);
    let agent = fleet.join("web-1");
    let (https, teardown) = (Https::new(&fleet.controller), format!("/v1/nodes/{}/teardown", agent.id));
    changes_nothing(&fleet.cli, || {
        https.call("POST", &teardown, json!({ "dryrun": true })).fails_as_invalid().mentions("dryrun");
        https.call("POST", &teardown, "{\"dry_run\": tr").fails_as_invalid().mentions("JSON");
        https.call("POST", &format!("{teardown}?dry_run=true"), "").fails_as_invalid().mentions("query");
        https
            .call("DELETE", &format!("/v1/nodes/{}", agent.id), json!({ "dry_run": true }))
            .fails_as_invalid()
            .mentions("dry_run");
        https.get(&teardown).fails_with(404, "unsupported");
        https.call("POST", "/v1/nodes/web-1/teardown", "").fails_as_invalid().mentions("web-1");
        https.get("/v1/resolve?node=").fails_as_invalid().mentions("empty");
        https.get("/v1/nodes?selector=").fails_as_invalid().mentions("selector");
        let broken = json!({ "format": "toml", "text": "[[step]]\nname = 'a'\nrnu = 'true'\n" });
        https.call("PUT", "/v1/runbooks/web", broken).fails_as_invalid().mentions("line 3");
    });
}

#[test]
fn a_repeated_request_does_not_retry_a_failed_step() {
    let fleet = Fleet::new(&[step("stop", "false")]);
    let agent = fleet.join("web-1");
    let https = Https::new(&fleet.controller);
    let request = json!({ "options": { "request_id": "once" } });
    let send = || https.call("POST", &format!("/v1/nodes/{}/teardown", agent.id), &request).json()["run"].clone();

    fleet.cli.ok(&format!("run logs {} --follow", send()["id"]));
    assert_eq!(send()["exit_code"], 1);
    assert_eq!(agent.ran(), ["stop"]);
}

#[test]
fn a_list_longer_than_one_page_is_returned_in_full() {
    let fleet = Fleet::new(&[step("stop", "true")]);
    let api = Https::pooled(&fleet.controller);
    for name in (0..501).map(|number| format!("n{number}")) {
        for (method, path, body) in [
            ("POST", "/v1/tokens".to_owned(), json!({ "runbook": "web", "ttl_ms": null })),
            ("POST", "/v1/keys".to_owned(), json!({ "name": name, "role": "viewer" })),
            ("PUT", format!("/v1/secrets/{name}"), json!({ "value": "not-for-use" })),
            ("PUT", format!("/v1/runbooks/{name}"), json!({ "format": "script", "text": "true" })),
        ] {
            assert_eq!(api.call(method, &path, body).status, 200, "{path}");
        }
    }
    for (what, field, count) in
        [("token", "id", 501), ("key", "name", 502), ("secret", "name", 501), ("runbook", "name", 502)]
    {
        let page = api.get(&format!("/v1/{what}s")).json();
        assert!(page["next"].is_string() && page["items"].as_array().unwrap().len() == 500, "{what}");
        let all = column(&fleet.cli.list(what).into(), field);
        assert_eq!([all.len(), BTreeSet::from_iter(&all).len()], [count; 2], "{what}");
    }
}

#[test]
fn an_unknown_reason_or_role_in_a_request_is_refused() {
    let fleet = Fleet::new(&[step("stop", "true")]);
    let (agent, https) = (fleet.join("web-1"), Https::new(&fleet.controller));
    let start = |route: &str, mut request: Value, reason: &str| {
        request["options"] = json!({ "reason": reason });
        https.call("POST", &format!("/v1/nodes/{}/{route}", agent.id), request)
    };
    let runs = [("tasks", json!({ "runbook": "web", "key": "k" })), ("teardown", json!({}))];
    let create_key = |role: &str| https.call("POST", "/v1/keys", json!({ "name": "ci", "role": role }));

    changes_nothing(&fleet.cli, || {
        for (route, request) in runs.clone() {
            start(route, request, "migrate").fails_as_invalid().mentions("migrate");
        }
        create_key("superuser").fails_as_invalid().mentions("superuser");
    });
    assert_eq!(column(&fleet.cli.json("key list"), "name"), ["admin"]);

    for (route, request) in runs {
        assert_eq!(start(route, request, "taint").json()["run"]["reason"], "taint");
    }
    assert_eq!(create_key("viewer").json()["role"], "viewer");
}
