//! Walks every route of the OpenAPI document with a key of the wrong namespace.

use lastrites_tests::{Fleet, ReleaseKey, Site, step, text, with_auto_scaling};
use serde_json::Value;

use super::Team;
use crate::https::Https;

/// It is in the names, labels, vars, scripts and output of the namespace under attack.
const PRIVATE: &str = "private";

/// A request for each route, in an order in which they all succeed for the owner. Words in capitals stand for the
/// owner's things. The test fails for a new route until it is listed here.
const REQUESTS: &str = r#"
    GET /v1/audit?node_id=NODE
    GET /v1/audit
    GET /v1/controller
    GET /v1/namespaces
    GET /v1/nodes
    GET /v1/nodes/NODE
    GET /v1/nodes/NODE/heir
    GET /v1/resolve?node=NODE
    GET /v1/resolve?node=INSTANCE
    GET /v1/resolve?node=NAME
    GET /v1/runbooks
    GET /v1/runbooks/NAME
    GET /v1/runbooks/NAME/versions
    GET /v1/runbooks/NAME/versions/1
    GET /v1/runbooks/NAME/diff?from=1&to=1
    GET /v1/runs
    GET /v1/runs?node_id=NODE
    GET /v1/runs/RUN
    GET /v1/secrets
    GET /v1/tokens
    GET /v1/tokens/TOKEN
    POST /v1/watch {"runs":[{"run_id":"RUN","after":0}],"follow":false}
    POST /v1/locate {"hosts":[]}
    PATCH /v1/nodes/NODE {"vars":{"a":"b"}}
    PUT /v1/nodes/NODE/expected-stop
    DELETE /v1/nodes/NODE/expected-stop
    POST /v1/runs/RUN/cancel
    POST /v1/nodes/NODE/revive
    POST /v1/bind {"node":"INSTANCE","host_resource_id":"x","wait_ms":0}
    POST /v1/nodes/NODE/upgrade {"id":"mine","signatures":[SIGNATURE],"wait_ms":0}
    GET /v1/nodes/NODE/upgrade
    GET /v1/status
    POST /v1/sign-in-links
    GET /v1/rolls
    DELETE /v1/rolls/NAME
    POST /v1/nodes/NODE/readiness-checks
    POST /v1/nodes/NODE/rehearsals
    POST /v1/nodes/NODE/tasks {"runbook":"NAME","key":"k"}
    POST /v1/nodes/NODE/drain
    POST /v1/nodes/NODE/resume
    POST /v1/nodes/NODE/teardown
    GET /v1/notices
    GET /v1/notices/NOTICE
    POST /v1/notices/NOTICE/release
    POST /v1/notices {"host":"NODE","action":"at-risk"}
    GET /v1/groups
    GET /v1/groups/NAME
    POST /v1/groups/NAME/suspend
    POST /v1/groups/NAME/resume
    DELETE /v1/groups/NAME
    PUT /v1/groups/NAME {"connection":"aws","auto_scaling_group":"web"}
    POST /v1/runbooks/NAME/rollback {"version":1}
    POST /v1/tokens {"runbook":"NAME","ttl_ms":null}
    PUT /v1/tokens/TOKEN {"runbook":"NAME","ttl_ms":null}
    DELETE /v1/tokens/TOKEN
    DELETE /v1/secrets/NAME
    DELETE /v1/runbooks/NAME
    PUT /v1/secrets/NAME {"value":"another-value"}
    PUT /v1/runbooks/NAME {"format":"script","text":"true"}
    POST /v1/rolls {"lineage":"mine","hosts":[],"forced_replacements":[]}
    DELETE /v1/nodes/NODE"#;
const ADMIN_REQUESTS: &str = r#"
    GET /v1/keys
    POST /v1/keys {"name":"mine","role":"viewer"}
    DELETE /v1/keys/ci
    POST /v1/namespaces {"name":"mine"}
    PATCH /v1/namespaces/OWNER {"allow_scripts":true}
    DELETE /v1/namespaces/OWNER
    GET /v1/receivers
    POST /v1/receivers/mine/test
    POST /v1/restore/confirm"#;
const WITHOUT_KEY: [&str; 6] = [
    "/healthz",
    "/metrics",
    "/v1/openapi.json",
    "/v1/agents/{arch}",
    "/v1/oidc/keys",
    "/v1/providers/{hostname}/{owner}/{type}/{file}",
];

struct Request {
    method: String,
    path: String,
    body: String,
}

fn requests(table: &str, values: &[(&str, &str)]) -> Vec<Request> {
    let table = values.iter().fold(table.to_owned(), |table, (word, value)| table.replace(word, value));
    let table = table.replace("SIGNATURE", &Value::from(ReleaseKey::random().sign(b"")).to_string());
    let request = |line: &str| {
        let mut parts = line.trim().splitn(3, ' ').map(str::to_owned);
        Request { method: parts.next().unwrap(), path: parts.next().unwrap(), body: parts.next().unwrap_or_default() }
    };
    table.trim().lines().map(request).collect()
}

#[test]
fn the_walk_covers_every_route() {
    let (fleet, listed) = (Fleet::new(&[]), requests(&format!("{REQUESTS}{ADMIN_REQUESTS}"), &[]));
    for (method, route) in Https::new(&fleet.controller).operations() {
        let covers = |request: &Request| {
            let (own, wanted) = (request.path.split('?').next().unwrap().split('/'), route.split('/'));
            request.method == method
                && own.clone().count() == wanted.clone().count()
                && own.zip(wanted).all(|(own, wanted)| own == wanted || wanted.starts_with('{'))
        };
        assert!(WITHOUT_KEY.contains(&route.as_str()) || listed.iter().any(covers), "add {method} {route}");
    }
}

fn walk(owner_name: &str, intruder_name: &str) {
    let (controller, _aws) = with_auto_scaling(&Site::new(), &[]);
    let fleet = Fleet::start(controller, &[]);
    let (owner, intruder) = (Team::new(&fleet, owner_name), Team::new(&fleet, intruder_name));
    if owner_name != "default" {
        fleet.cli.ok(&format!("namespace grant {owner_name} --connection aws"));
    }
    owner.cli.ok(&format!("group add {PRIVATE} --connection aws --auto-scaling-group web"));
    owner.set("", &[step("stop", &format!("echo {PRIVATE}; test -e $SITE/works"))]);
    owner
        .cli
        .sh(&format!("lastrites runbook set {PRIVATE} web.toml; echo a-value | lastrites secret set {PRIVATE}"))
        .exits(0);
    let agent = owner.join(PRIVATE);
    owner.cli.ok(&format!("node set {PRIVATE} --label {PRIVATE}=1 --var {PRIVATE}=1"));
    owner.cli.run(&format!("teardown {PRIVATE}")).exits(1);
    let node = owner.cli.node(PRIVATE);
    let [instance, run, token] = ["instance_id", "teardown_id", "token_id"].map(|field| text(&node[field]));
    let notice = text(&owner.cli.json(&format!("notice create {instance} --action at-risk"))["id"]);
    let roll = format!(r#"{{"lineage":"{PRIVATE}","hosts":[],"forced_replacements":[]}}"#);
    assert_eq!(Https::new(&fleet.controller).with_key(Some(&owner.key)).call("POST", "/v1/rolls", &roll).status, 200);
    let ids =
        [("NODE", agent.id.as_str()), ("INSTANCE", &instance), ("RUN", &run), ("TOKEN", &token), ("NOTICE", &notice)];
    let real = [&ids[..], &[("NAME", PRIVATE), ("OWNER", owner_name)]].concat();
    // Ids of the same form, which nothing has.
    let alter = |id: &str| format!("{}{}", &id[..id.len() - 1], u8::from(id.ends_with('0')));
    let unused: Vec<_> = real.iter().map(|(_, id)| alter(id)).collect();
    let made_up: Vec<_> = real.iter().zip(&unused).map(|((word, _), id)| (*word, id.as_str())).collect();
    let everything = || {
        let mut lists =
            ["runbook", "token", "secret", "node", "run", "notice", "group", "roll"].map(|what| owner.cli.list(what));
        lists[3].iter_mut().for_each(|node| node["last_seen_at"] = Value::Null);
        lists[6].iter_mut().for_each(|group| group["checked_at"] = Value::Null);
        (lists, fleet.cli.json(&format!("key list --namespace {owner_name}")), fleet.cli.list("namespace"))
    };
    let before = everything();
    // A new source address for each, because the controller slows down one that it has often refused.
    let call = |key: &str, request: &Request, path: &str| {
        Https::pooled(&fleet.controller).with_key(Some(key)).call(&request.method, path, &request.body)
    };

    for (request, harmless) in requests(REQUESTS, &real).iter().zip(&requests(REQUESTS, &made_up)) {
        let (what, path) = (format!("{} {}", request.method, request.path), &request.path);
        // Those that create something show nothing, and are checked by what the owner has afterwards.
        let creates = (request.method == "PUT" && path.ends_with(PRIVATE)) || path == "/v1/sign-in-links";
        let (found, not_found) = (call(&intruder.key, request, path), call(&intruder.key, harmless, &harmless.path));
        let as_if_unused = real.iter().zip(&unused).take(6).fold(found.body, |body, ((_, id), unused)| {
            if format!("{path}{}", request.body).contains(id) { body.replace(id, unused) } else { body }
        });
        assert_eq!(found.status, not_found.status, "{what}: {as_if_unused}");
        assert!(creates || as_if_unused == not_found.body, "{what}: {as_if_unused} differs from {}", not_found.body);
        assert!(real.iter().take(6).all(|(_, id)| !as_if_unused.contains(id)), "{what}: {as_if_unused}");
    }
    for request in requests(&format!("{REQUESTS}{ADMIN_REQUESTS}"), &real) {
        let separator = if request.path.contains('?') { '&' } else { '?' };
        let path = format!("{}{separator}namespace={owner_name}", request.path);
        let refusal = call(&intruder.key, &request, &path).fails_with(403, "forbidden");
        assert!(!refusal.body.contains(PRIVATE), "{path}: {}", refusal.body);
    }
    for request in requests(ADMIN_REQUESTS, &real) {
        call(&intruder.key, &request, &request.path).fails_with(403, "forbidden");
    }
    for route in WITHOUT_KEY {
        let body = Https::new(&fleet.controller).with_key(None).get(&route.replace("{arch}", "none")).body;
        assert!(ids.iter().all(|(_, id)| !body.contains(id)), "{route}");
    }
    assert_eq!(everything(), before);
    assert_eq!(agent.ran(), ["stop"]);

    // The requests are valid: they work with the right key.
    fleet.site.write("works", "");
    for request in requests(REQUESTS, &real) {
        let response = call(&owner.key, &request, &request.path);
        assert!(response.status < 300, "{} {}: {}", request.method, request.path, response.body);
        if let Some(id) = serde_json::from_str::<Value>(&response.body).unwrap_or_default()["run"]["id"].as_str() {
            owner.cli.ok(&format!("run logs {id} --follow"));
        }
    }
}

#[test]
fn no_route_shows_or_changes_another_namespace() {
    walk("payments", "search");
}

#[test]
fn no_route_shows_or_changes_the_default_namespace() {
    walk("default", "search");
}

#[test]
fn a_maintainer_of_the_default_namespace_reaches_no_other() {
    walk("payments", "default");
}
