//! The built-in `http`, and with it what all built-ins share: connections, fields, retries, masking.

use std::net::SocketAddr;
use std::sync::mpsc;

use lastrites_tests::{Agent, Controller, Fleet, Site, text, until};
use serde_json::{Value, json};

use crate::web_service::{WebService, status};

const TOKEN: &str = "s3cret-t0ken";
const DELETE: &str = r#"method = "DELETE", path = "/hosts/{{ node.name }}""#;
const POST: &str = r#"method = "POST", path = "events""#;

/// A fleet whose controller has the connection `cmdb`, and allows no scripts.
struct Office {
    fleet: Fleet,
    address: SocketAddr,
}

impl Office {
    fn new(with: &str, more_of_the_step: &str) -> Self {
        Self::configured(&Site::new(), "http", "", with, more_of_the_step)
    }

    fn configured(site: &Site, scheme: &str, more: &str, with: &str, more_of_the_step: &str) -> Self {
        let address = site.address();
        // Nothing listens there, so a request that heeded the environment would fail.
        let proxy = format!("http://{}", site.address());
        let mut controller = Controller::new(&site.host().env("http_proxy", &proxy).env("https_proxy", &proxy));
        controller.config = format!(
            "[connections.cmdb]\nkind = 'http'\nurl = '{scheme}://{address}/api'\ntoken_file = 'token'\n{more}"
        );
        controller.start();
        site.write("token", format!("{TOKEN}\r\n"));
        let office =
            Self { fleet: Fleet { site: site.clone(), cli: controller.cli_on(&site.host()), controller }, address };
        office.set(with, more_of_the_step);
        office
    }

    fn set(&self, with: &str, more: &str) {
        self.fleet.set_file("web", "web.toml", runbook(with, more));
    }

    fn node(&self) -> Agent {
        self.fleet.join("web-1")
    }
}

fn runbook(with: &str, more: &str) -> String {
    format!("[[step]]\nname = 'tell'\nuses = 'http'\nwith = {{ connection = 'cmdb', {with} }}\n{more}")
}

#[test]
fn a_dead_node_s_record_is_deleted_and_one_that_is_gone_already_counts_as_deleted() {
    let office = Office::new(DELETE, "");
    let service = WebService::start(office.address, |_, before| status([204, 404][before]));
    for (name, words) in [("web-1", "204"), ("web-2", "already gone")] {
        let mut node = office.fleet.join(name);
        office.fleet.lose(&mut node);
        office.fleet.cli.ok(&format!("teardown {name}")).says(words);
    }
    assert_eq!(service.lines(), ["DELETE /api/hosts/web-1", "DELETE /api/hosts/web-2"]);
}

#[test]
fn forbidden_is_a_failure_that_shows_no_credential_and_a_new_one_is_read_at_the_next_use() {
    let mut office = Office::new(DELETE, "");
    let service = WebService::start(office.address, |request, _| match request.header("authorization").unwrap() {
        "Bearer rotated" => status(200),
        other => Some(("403 X".to_owned(), format!("\x1b[2Jwho is {other}?"))),
    });
    let (node, cli) = (office.node(), &office.fleet.cli);
    cli.run("rehearse web-1").exits(1).says("403").never_says(TOKEN);
    cli.run("teardown web-1")
        .exits(1)
        .says("403 Forbidden")
        .says("who is Bearer ***?")
        .never_says(TOKEN)
        .never_says("\x1b");
    let run = text(&cli.node(&node.id)["teardown_id"]);
    cli.ok(&format!("run show {run} --json")).says("403").never_says(TOKEN);
    cli.ok(&format!("run logs {run}")).says("403").never_says(TOKEN);

    office.fleet.site.write("token", "rotated");
    cli.ok("teardown web-1");
    assert_eq!(service.lines(), ["GET /api/hosts/web-1", "DELETE /api/hosts/web-1", "DELETE /api/hosts/web-1"]);
    office.fleet.controller.stop().never_says(TOKEN);
}

#[test]
fn a_passing_error_is_tried_again_and_is_the_cause_when_the_time_is_up() {
    let office = Office::new(DELETE, "timeout = '1s'");
    let _node = office.node();
    office.fleet.cli.run("rehearse web-1").exits(1).says("cannot reach");
    office.fleet.cli.run("teardown web-1").exits(1).says("timed out after 1s: cannot reach");

    office.set(DELETE, "");
    let mut teardown = office.fleet.cli.spawn("teardown web-1");
    teardown.wait_for("waiting: cannot reach");
    let service = WebService::start(office.address, |_, before| [status(503), None, status(200)][before].clone());
    teardown.wait().exits(0).says("503");
    assert_eq!(service.lines().len(), 3);
}

#[test]
fn a_post_that_may_have_arrived_is_never_sent_again_unasked() {
    let office = Office::new(POST, "");
    let replies = [None, status(504), status(500), status(429), status(201)];
    let service = WebService::start(office.address, move |_, before| replies[before].clone());
    let (_node, cli) = (office.node(), &office.fleet.cli);
    for _ in 0..2 {
        cli.run("teardown web-1").exits(5).says("--resume");
    }
    assert_eq!(service.lines().len(), 1);
    cli.run("teardown web-1 --resume").exits(5).says("504");
    cli.run("teardown web-1 --resume").exits(1).says("500");
    assert_eq!(service.lines().len(), 3);
    cli.ok("teardown web-1");
    assert_eq!(service.lines(), ["POST /api/events"; 5]);
}

#[test]
fn after_a_crash_of_the_controller_only_an_idempotent_request_is_sent_again() {
    for (with, exit, requests) in [(DELETE, 0, 2), (POST, 5, 1)] {
        let mut office = Office::new(with, "");
        let (release, held) = mpsc::channel::<()>();
        let service = WebService::start(office.address, move |_, _| held.recv().map_or(status(200), |()| None));
        let _node = office.node();
        let mut teardown = office.fleet.cli.spawn("teardown web-1");
        until("the request has come", || !service.lines().is_empty());
        office.fleet.controller.kill();
        drop(release);
        office.fleet.controller.start();
        teardown.wait().exits(exit);
        assert_eq!(service.lines().len(), requests);
    }
}

#[test]
fn a_cancel_ends_the_waiting() {
    let office = Office::new(POST, "");
    let (node, cli) = (office.node(), &office.fleet.cli);
    let mut teardown = cli.spawn("teardown web-1");
    teardown.wait_for("waiting: cannot reach");
    cli.ok(&format!("run cancel {}", text(&cli.node(&node.id)["teardown_id"])));
    teardown.wait().exits(1).says("cancelled");
}

#[test]
fn names_and_vars_stay_text_in_path_header_and_body() {
    let (name, var) = ("a../\"b'?c=d#e%2F {{ vars.x }}", "1\r\nx-evil: \"&<2>\\");
    let office = Office::new(POST, "");
    let service = WebService::start(office.address, |_, _| status(200));
    let mut node = office.fleet.agent("odd");
    node.name = name.to_owned();
    office.fleet.connect(&mut node);
    office.fleet.cli.run_words(["node", "set", &node.id, "--var", &format!("x={var}")]).exits(0);
    let send = |key: &str, body: &str, content_type: &str| {
        let with = format!(
            r#"method = "PUT", path = "hosts/{{{{ node.name }}}}?x={{{{ vars.x }}}}", body = {body}, headers = {{ x-var = "{{{{ vars.x }}}}"{content_type} }}"#
        );
        office.set(&with, "");
        office.fleet.cli.ok(&format!("run start {} --runbook web --key {key}", node.id));
        service.requests().pop().unwrap()
    };

    for (key, body) in [
        ("table", r#"{ n = "{{ node.name }}", x = ["{{ vars.x }}", 1] }"#),
        ("text", r#"'{"n": "{{ node.name }}", "x": ["{{ vars.x }}", 1]}'"#),
    ] {
        let request = send(key, body, "");
        let path = "a..%2F%22b%27%3Fc%3Dd%23e%252F%20%7B%7B%20vars.x%20%7D%7D";
        assert_eq!(request.line, format!("PUT /api/hosts/{path}?x=1%0D%0Ax-evil%3A%20%22%26%3C2%3E%5C"));
        assert_eq!((request.header("x-var"), request.header("x-evil")), (Some("1%0D%0Ax-evil: \"&<2>\\"), None));
        assert_eq!(request.header("content-type"), Some("application/json"));
        assert_eq!(serde_json::from_str::<Value>(&request.body).unwrap(), json!({ "n": name, "x": [var, 1] }));
    }
    let form = send("form", "'x={{ vars.x }}&y=2'", ", Content-Type = 'application/x-www-form-urlencoded'");
    assert_eq!(form.body, "x=1%0D%0Ax-evil%3A%20%22%26%3C2%3E%5C&y=2");
    let xml = send("xml", "'<x>{{ vars.x }}</x>'", ", Content-Type = 'text/xml'");
    assert_eq!(xml.body, "<x>1&#13;&#10;x-evil: &#34;&#38;&#60;2&#62;\\</x>");
}

#[test]
fn no_value_and_no_redirect_leads_out_of_the_base_url() {
    let office = Office::new(r#"method = "DELETE", path = "hosts/{{ vars.x }}""#, "");
    let elsewhere = office.fleet.site.address();
    let other = WebService::start(elsewhere, |_, _| status(200));
    let service = WebService::start(office.address, move |_, _| {
        Some((format!("307 X\r\nlocation: http://{elsewhere}/"), String::new()))
    });
    let (_node, cli) = (office.node(), &office.fleet.cli);
    cli.run("teardown web-1").exits(1).says("the var x is not set");
    for (value, cause) in
        [("", "the var x is empty"), ("..", "`..`"), ("../roles/other", "`..`"), ("a", "redirects are not followed")]
    {
        cli.ok(&format!("node set web-1 --var x={value}"));
        cli.run("teardown web-1").exits(1).says(cause);
    }
    assert_eq!((service.lines(), other.lines()), (vec!["DELETE /api/hosts/a".to_owned()], vec![]));
}

#[test]
fn ok_lists_what_counts_as_success() {
    let office = Office::new(&format!("{DELETE}, ok = [202, 409]"), "");
    let _service = WebService::start(office.address, |_, before| status([200, 404, 409][before]));
    let _node = office.node();
    for exit in [1, 1, 0] {
        office.fleet.cli.run("teardown web-1").exits(exit);
    }
}

#[test]
fn a_request_that_goes_by_the_name_alone_is_left_out_once_a_successor_has_it() {
    let office = Office::new(DELETE, "");
    let service = WebService::start(office.address, |_, _| status(200));
    let (old, mut new) = (office.node(), office.fleet.agent("new"));
    new.name = old.name.clone();
    office.fleet.connect(&mut new);
    office.fleet.cli.ok(&format!("teardown {}", old.id)).says("left out DELETE /hosts/web-1").says(&new.id);
    assert!(service.lines().is_empty());

    office.set(r#"method = "DELETE", path = "hosts/{{ node.name }}/{{ node.instance_id }}""#, "");
    office.fleet.cli.ok(&format!("teardown {} --restart", old.id));
    assert_eq!(service.lines(), [format!("DELETE /api/hosts/web-1/{}", old.instance_id.as_ref().unwrap())]);
}

#[test]
fn a_rehearsal_sends_nothing_to_the_path_of_an_action() {
    let office = Office::new(POST, "");
    let service = WebService::start(office.address, |_, _| status(404));
    let _node = office.node();
    office.fleet.cli.ok("rehearse web-1").says("only sending it would show");
    assert_eq!(service.lines(), ["GET /api"]);
}

#[test]
fn a_private_ca_is_trusted_only_where_the_connection_names_it() {
    for (more, exit, requests) in [("ca_file = 'ca.pem'", 0, 1), ("ca_file = 'other.pem'", 1, 0), ("", 1, 0)] {
        let site = Site::new();
        WebService::with_tls(&site, site.address());
        site.write("other.pem", site.read("ca.pem"));
        let office = Office::configured(&site, "https", more, DELETE, "");
        let (service, _node) = (WebService::with_tls(&site, office.address), office.node());
        office.fleet.cli.run("teardown web-1").exits(exit);
        assert_eq!(service.lines().len(), requests, "{more}");
    }
}

#[test]
fn a_step_that_could_never_work_is_refused_when_its_runbook_is_set() {
    let office = Office::new(DELETE, "");
    let refused = |text: String, cause: &str| {
        office.fleet.site.write("bad.toml", text);
        office.fleet.cli.run("runbook set web bad.toml").exits(2).says(cause);
    };
    for (with, cause) in [
        ("path = 'x'", "needs `method`"),
        ("method = 'ERASE'", "expected one of"),
        ("method = 'GET', path = 'https://example.com/x'", "holds no address"),
        ("method = 'GET', path = 'a/%2e%2E/b'", "`..`"),
        ("method = 'GET', headers = { Authorization = 'Bearer x' }", "token_file"),
        ("method = 'GET', headers = { Host = 'x' }", "not a step's to set"),
        ("method = 'GET', ok = [200, 403]", "403 cannot count as success"),
        (r#"method = 'PUT', body = '{"n": {{ vars.n }}}'"#, "every field inside quotes"),
        ("method = 'GET', url = 'x'", "unknown key `url`"),
    ] {
        refused(runbook(with, ""), cause);
    }
    refused(runbook(DELETE, "").replace("cmdb", "cmbd"), "no connection cmbd (of kind http it has cmdb)");
    assert_eq!(office.fleet.cli.list("runbook")[0]["version"], 1);
}

#[test]
fn a_connection_with_no_usable_address_keeps_the_controller_from_starting() {
    let mut controller = Controller::new(&Site::new().host());
    let kubeconfig = json!({
        "current-context": "a", "contexts": [{ "name": "a", "context": { "cluster": "a" } }],
        "clusters": [{ "name": "a", "cluster": { "server": "" } }],
    });
    controller.host.site.write("kubeconfig", kubeconfig.to_string());
    for (lines, cause) in [
        ("kind = 'http'", "missing field `url`"),
        ("kind = 'http'\nurl = ''", "the address is empty"),
        ("kind = 'http'\nurl = 'https:///api'", "expected an address"),
        ("kind = 'http'\nurl = 'cmdb.example.com:443'", "expected an address"),
        ("kind = 'http'\nurl = 'https://me:s3cret-t0ken@example.com'", "no user, password"),
        ("kind = 'http'\nurl = 'https://example.com'\ntoken = 's3cret-t0ken'", "token_file"),
        ("kind = 'http'\ntoken = s3cret-t0ken", "line 3"),
        ("kind = 'http'\nurl = 'http://0.0.0.0:8500'", "wildcard"),
        ("kind = 'kubernetes'\nkubeconfig = 'kubeconfig'", "needs a `server`"),
        ("kind = 'ftp'", "`kind` must be one of"),
        ("url = 'https://example.com'", "`kind` must be one of"),
    ] {
        controller.config = format!("[connections.cmdb]\n{lines}\n");
        controller.spawn().wait().exits(2).says(cause).never_says(TOKEN);
    }
}

#[test]
fn a_var_or_a_body_that_names_the_node_is_held_against_its_successor_too() {
    let office = Office::new(r#"method = "DELETE", path = "hosts/{{ vars.fqdn }}""#, "");
    let service = WebService::start(office.address, |_, _| status(200));
    let (old, mut new, cli) = (office.node(), office.fleet.agent("new"), &office.fleet.cli);
    new.name = old.name.clone();
    office.fleet.connect(&mut new);
    cli.ok(&format!("node set {} --var fqdn=a.example", old.id));
    let mut teardown = cli.spawn(&format!("teardown {}", old.id));
    teardown.wait_for("lacks a var");
    cli.ok(&format!("node set {} --var fqdn=a.example", new.id));
    teardown.wait().exits(0).says("left out DELETE");

    let with = r#"method = "POST", path = "zones/{{ vars.zone }}", body = { host = "{{ node.name }}" }"#;
    office.set(with, "[vars]\nzone = 'a'");
    cli.ok(&format!("teardown {} --restart", old.id)).says("left out POST");
    assert!(service.lines().is_empty());

    office.set(r#"method = "DELETE", path = "hosts/{{ vars.fqdn }}""#, "");
    cli.ok(&format!("node set {} --var fqdn=b.example", new.id));
    cli.ok(&format!("teardown {} --restart", old.id));
    assert_eq!(service.lines(), ["DELETE /api/hosts/a.example"]);
}

#[test]
fn a_credential_is_masked_however_the_server_echoes_it() {
    let site = Site::new();
    let (address, mut controller) = (site.address(), Controller::new(&site.host()));
    controller.config = format!(
        "[connections.cmdb]\nkind = 'http'\nurl = 'http://{address}/hook/a-webhook-s-secret-path'\ntoken_file = 'token'"
    );
    site.write("token", "ab/cd+SECRET=");
    let fleet = Fleet::start(controller, &[]);
    fleet.set_file("web", "web.toml", runbook(POST, ""));
    let _service = WebService::start(address, |request, _| {
        Some(("400 X".to_owned(), format!("{} ab\\/cd+SECRET= ab%2Fcd%2BSECRET%3D", request.line)))
    });
    let _node = fleet.join("web-1");
    fleet
        .cli
        .run("teardown web-1")
        .exits(1)
        .says("POST /hook/***/events *** ***")
        .never_says("SECRET")
        .never_says("secret-path");
}
