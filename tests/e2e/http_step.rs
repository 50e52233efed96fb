//! The built-in `http`, and the code that all built-ins share: connections, template fields, retries and masking.

use std::net::SocketAddr;
use std::sync::mpsc;

use crate::certificates::TestCert;
use lastrites_tests::{Agent, Controller, Fleet, MockServer, Site, status, text, until};
use rustls::version::TLS13;
use serde_json::{Value, json};

const TOKEN: &str = "s3cret-t0ken";
/// The operating system's error for a port on which nothing listens.
const REFUSED: &str = "Connection refused";
const DELETE: &str = r#"method = "DELETE", path = "/hosts/{{ node.name }}""#;
const POST: &str = r#"method = "POST", path = "events""#;

/// A fleet whose controller has the connection `cmdb`, and allows no scripts.
struct Fixture {
    fleet: Fleet,
    address: SocketAddr,
}

impl Fixture {
    fn new(with: &str, step_settings: &str) -> Self {
        Self::configured(&Site::new(), "http", "", with, step_settings)
    }

    fn configured(site: &Site, scheme: &str, more: &str, with: &str, step_settings: &str) -> Self {
        let address = site.address();
        // Nothing listens on this address, so a request that used the proxy variables would fail.
        let proxy = format!("http://{}", site.address());
        let mut controller = Controller::new(&site.host().env("http_proxy", &proxy).env("https_proxy", &proxy));
        controller.config = format!(
            "[connections.cmdb]\nkind = 'http'\nurl = '{scheme}://{address}/api'\ntoken_file = 'token'\n{more}"
        );
        controller.start();
        site.write("token", format!("{TOKEN}\r\n"));
        let fixture =
            Self { fleet: Fleet { site: site.clone(), cli: controller.cli_on(&site.host()), controller }, address };
        fixture.set(with, step_settings);
        fixture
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

/// Writes its self-signed certificate to the site's `ca.pem`.
fn https_server(site: &Site, address: SocketAddr) -> MockServer {
    let certificate = TestCert::self_signed(&address.ip().to_string(), |it| it.is_ca = rcgen::IsCa::NoCa);
    site.write("ca.pem", certificate.pem());
    let server = MockServer::start(address, |_, _| status(204));
    server.use_tls(certificate.server(&TLS13, None));
    server
}

#[test]
fn a_dead_nodes_record_is_deleted_and_404_counts_as_deleted() {
    let fixture = Fixture::new(DELETE, "");
    let mock = MockServer::start(fixture.address, |_, before| status([204, 404][before]));
    for (name, status) in [("web-1", "204"), ("web-2", "404")] {
        let mut node = fixture.fleet.join(name);
        fixture.fleet.kill_agent(&mut node);
        fixture.fleet.cli.ok(&format!("teardown {name}")).says(status);
    }
    assert_eq!(mock.lines(), ["DELETE /api/hosts/web-1", "DELETE /api/hosts/web-2"]);
}

#[test]
fn a_403_fails_the_step_without_showing_the_token_and_a_rotated_token_is_read_at_the_next_use() {
    let mut fixture = Fixture::new(DELETE, "");
    let mock = MockServer::start(fixture.address, |request, _| match request.header("authorization").unwrap() {
        "Bearer rotated" => status(200),
        other => Some(("403 X".to_owned(), format!("\x1b[2Jwho is {other}?"))),
    });
    let (node, cli) = (fixture.node(), &fixture.fleet.cli);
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

    fixture.fleet.site.write("token", "rotated");
    cli.ok("teardown web-1");
    assert_eq!(mock.lines(), ["GET /api/hosts/web-1", "DELETE /api/hosts/web-1", "DELETE /api/hosts/web-1"]);
    fixture.fleet.controller.stop().never_says(TOKEN);
}

#[test]
fn a_transient_error_is_retried_and_is_reported_as_the_cause_of_a_timeout() {
    let fixture = Fixture::new(DELETE, "timeout = '1s'");
    let _node = fixture.node();
    fixture.fleet.cli.fails("rehearse web-1", 1, "step-failed").mentions(REFUSED);
    fixture.fleet.cli.fails("teardown web-1", 1, "step-failed").mentions_on_one_line(&["timed out", "1s", REFUSED]);

    fixture.set(DELETE, "");
    let mut teardown = fixture.fleet.cli.spawn("teardown web-1");
    teardown.wait_for(REFUSED);
    let mock = MockServer::start(fixture.address, |_, before| [status(503), None, status(200)][before].clone());
    teardown.wait().exits(0).says("503");
    assert_eq!(mock.lines().len(), 3);
}

#[test]
fn a_post_that_may_have_arrived_is_never_resent_automatically() {
    let fixture = Fixture::new(POST, "");
    let replies = [None, status(504), status(500), status(429), status(201)];
    let mock = MockServer::start(fixture.address, move |_, before| replies[before].clone());
    let (_node, cli) = (fixture.node(), &fixture.fleet.cli);
    for _ in 0..2 {
        cli.fails("teardown web-1", 5, "outcome-unknown").mentions("--resume");
    }
    assert_eq!(mock.lines().len(), 1);
    cli.fails("teardown web-1 --resume", 5, "outcome-unknown").mentions("504 Gateway Timeout");
    cli.fails("teardown web-1 --resume", 1, "step-failed").mentions("500 Internal Server Error");
    assert_eq!(mock.lines().len(), 3);
    cli.ok("teardown web-1");
    assert_eq!(mock.lines(), ["POST /api/events"; 5]);
}

#[test]
fn after_a_crash_of_the_controller_only_an_idempotent_request_is_sent_again() {
    for (with, exit, requests) in [(DELETE, 0, 2), (POST, 5, 1)] {
        let mut fixture = Fixture::new(with, "");
        let (release, held) = mpsc::channel::<()>();
        let mock = MockServer::start(fixture.address, move |_, _| held.recv().map_or(status(200), |()| None));
        let _node = fixture.node();
        let mut teardown = fixture.fleet.cli.spawn("teardown web-1");
        until("the request has arrived", || !mock.lines().is_empty());
        fixture.fleet.controller.kill();
        drop(release);
        fixture.fleet.controller.start();
        teardown.wait().exits(exit);
        assert_eq!(mock.lines().len(), requests);
    }
}

#[test]
fn a_cancel_stops_the_retries() {
    let fixture = Fixture::new(POST, "");
    let (node, cli) = (fixture.node(), &fixture.fleet.cli);
    let mut teardown = cli.spawn("teardown web-1 --json");
    teardown.wait_for(REFUSED);
    cli.ok(&format!("run cancel {}", text(&cli.node(&node.id)["teardown_id"])));
    teardown.wait().exits(1).fails_with("cancelled");
}

#[test]
fn names_and_vars_are_escaped_in_the_path_headers_and_body() {
    let (name, var) = ("a../\"b'?c=d#e%2F {{ vars.x }}", "1\r\nx-evil: \"&<2>\\");
    let fixture = Fixture::new(POST, "");
    let mock = MockServer::start(fixture.address, |_, _| status(200));
    let mut node = fixture.fleet.agent("odd");
    node.name = name.to_owned();
    fixture.fleet.connect(&mut node);
    fixture.fleet.cli.run_args(["node", "set", &node.id, "--var", &format!("x={var}")]).exits(0);
    let send = |key: &str, body: &str, content_type: &str| {
        let with = format!(
            r#"method = "PUT", path = "hosts/{{{{ node.name }}}}?x={{{{ vars.x }}}}", body = {body}, headers = {{ x-var = "{{{{ vars.x }}}}"{content_type} }}"#
        );
        fixture.set(&with, "");
        fixture.fleet.cli.ok(&format!("run start {} --runbook web --key {key}", node.id));
        mock.requests().pop().unwrap()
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
fn neither_a_var_nor_a_redirect_leads_outside_the_base_url() {
    let fixture = Fixture::new(r#"method = "DELETE", path = "hosts/{{ vars.fqdn }}""#, "");
    let elsewhere = fixture.fleet.site.address();
    let other = MockServer::start(elsewhere, |_, _| status(200));
    let mock = MockServer::start(fixture.address, move |_, _| {
        Some((format!("307 X\r\nlocation: http://{elsewhere}/"), String::new()))
    });
    let (_node, cli) = (fixture.node(), &fixture.fleet.cli);
    cli.fails("teardown web-1", 1, "step-failed").mentions_all(&["fqdn", "[vars]"]);
    for (value, cause) in [("", "fqdn"), ("..", "`..`"), ("../roles/other", "`..`"), ("a", "307 Temporary Redirect")] {
        cli.ok(&format!("node set web-1 --var fqdn={value}"));
        cli.fails("teardown web-1", 1, "step-failed").mentions(cause);
    }
    assert_eq!((mock.lines(), other.lines()), (vec!["DELETE /api/hosts/a".to_owned()], vec![]));
}

#[test]
fn ok_lists_the_statuses_that_count_as_success() {
    let fixture = Fixture::new(&format!("{DELETE}, ok = [202, 409]"), "");
    let _service = MockServer::start(fixture.address, |_, before| status([200, 404, 409][before]));
    let _node = fixture.node();
    for exit in [1, 1, 0] {
        fixture.fleet.cli.run("teardown web-1").exits(exit);
    }
}

#[test]
fn a_request_that_identifies_the_node_only_by_name_is_skipped_once_it_has_a_successor() {
    let fixture = Fixture::new(DELETE, "");
    let mock = MockServer::start(fixture.address, |_, _| status(200));
    let (old, mut new) = (fixture.node(), fixture.fleet.agent("new"));
    new.name = old.name.clone();
    fixture.fleet.connect(&mut new);
    fixture.fleet.cli.ok(&format!("teardown {}", old.id)).says("DELETE /hosts/web-1").says(&new.id);
    assert!(mock.lines().is_empty());

    fixture.set(r#"method = "DELETE", path = "hosts/{{ node.name }}/{{ node.instance_id }}""#, "");
    fixture.fleet.cli.ok(&format!("teardown {} --restart", old.id));
    assert_eq!(mock.lines(), [format!("DELETE /api/hosts/web-1/{}", old.instance_id.as_ref().unwrap())]);
}

#[test]
fn a_rehearsal_sends_nothing_to_the_path_of_an_action() {
    let fixture = Fixture::new(POST, "");
    let mock = MockServer::start(fixture.address, |_, _| status(404));
    let _node = fixture.node();
    fixture.fleet.cli.ok("rehearse web-1").says("POST /events");
    assert_eq!(mock.lines(), ["GET /api"]);
}

#[test]
fn a_private_ca_is_trusted_only_where_the_connection_names_it() {
    for (more, exit, requests) in [("ca_file = 'ca.pem'", 0, 1), ("ca_file = 'other.pem'", 1, 0), ("", 1, 0)] {
        let site = Site::new();
        https_server(&site, site.address());
        site.write("other.pem", site.read("ca.pem"));
        let fixture = Fixture::configured(&site, "https", more, DELETE, "");
        let (mock, _node) = (https_server(&site, fixture.address), fixture.node());
        fixture.fleet.cli.run("teardown web-1").exits(exit);
        assert_eq!(mock.lines().len(), requests, "{more}");
    }
}

#[test]
fn a_step_that_could_never_work_is_refused_when_its_runbook_is_set() {
    let fixture = Fixture::new(DELETE, "");
    let refused = |text: String, cause: &str| {
        fixture.fleet.site.write("bad.toml", text);
        fixture.fleet.cli.fails("runbook set web bad.toml", 2, "invalid").mentions(cause);
    };
    for (with, cause) in [
        ("path = 'x'", "`method`"),
        ("method = 'ERASE'", "DELETE"),
        ("method = 'GET', path = 'https://example.com/x'", "`path`"),
        ("method = 'GET', path = 'a/%2e%2E/b'", "`..`"),
        ("method = 'GET', headers = { Authorization = 'Bearer x' }", "token_file"),
        ("method = 'GET', headers = { Host = 'x' }", "\"Host\""),
        ("method = 'GET', ok = [200, 403]", "`ok`"),
        (r#"method = 'PUT', body = '{"n": {{ vars.n }}}'"#, "JSON"),
        ("method = 'GET', url = 'x'", "`url`"),
    ] {
        refused(runbook(with, ""), cause);
    }
    for name in ["cmbd", "cmdb"] {
        refused(runbook(DELETE, "").replace("cmdb", "cmbd"), name);
    }
    assert_eq!(fixture.fleet.cli.list("runbook")[0]["version"], 1);
}

#[test]
fn an_invalid_connection_prevents_the_controller_from_starting() {
    let mut controller = Controller::new(&Site::new().host());
    let kubeconfig = json!({
        "current-context": "a", "contexts": [{ "name": "a", "context": { "cluster": "a" } }],
        "clusters": [{ "name": "a", "cluster": { "server": "" } }],
    });
    controller.host.site.write("kubeconfig", kubeconfig.to_string());
    for (lines, cause) in [
        ("kind = 'http'", "missing field `url`"),
        ("kind = 'http'\nurl = ''", "empty"),
        ("kind = 'http'\nurl = 'https:///api'", "https://example.com"),
        ("kind = 'http'\nurl = 'cmdb.example.com:443'", "https://example.com"),
        ("kind = 'http'\nurl = 'https://me:s3cret-t0ken@example.com'", "password"),
        ("kind = 'http'\nurl = 'https://example.com'\ntoken = 's3cret-t0ken'", "token_file"),
        ("kind = 'http'\ntoken = s3cret-t0ken", "line 3"),
        ("kind = 'http'\nurl = 'http://0.0.0.0:8500'", "wildcard"),
        ("kind = 'kubernetes'\nkubeconfig = 'kubeconfig'", "`server`"),
        ("kind = 'ftp'", "`kind`"),
        ("url = 'https://example.com'", "`kind`"),
    ] {
        controller.config = format!("[connections.cmdb]\n{lines}\n");
        controller.spawn().wait().exits(2).mentions(cause).never_says(TOKEN);
    }
}

#[test]
fn a_var_or_a_body_that_identifies_the_node_is_also_compared_with_its_successor() {
    let fixture = Fixture::new(r#"method = "DELETE", path = "hosts/{{ vars.fqdn }}""#, "");
    let mock = MockServer::start(fixture.address, |_, _| status(200));
    let (old, mut new, cli) = (fixture.node(), fixture.fleet.agent("new"), &fixture.fleet.cli);
    new.name = old.name.clone();
    fixture.fleet.connect(&mut new);
    cli.ok(&format!("node set {} --var fqdn=a.example", old.id));
    let mut teardown = cli.spawn(&format!("teardown {}", old.id));
    // The step waits until the successor has the var too.
    teardown.wait_for("vars.fqdn");
    cli.ok(&format!("node set {} --var fqdn=a.example", new.id));
    teardown.wait().exits(0).says("DELETE /hosts/a.example");

    let with = r#"method = "POST", path = "zones/{{ vars.zone }}", body = { host = "{{ node.name }}" }"#;
    fixture.set(with, "[vars]\nzone = 'a'");
    cli.ok(&format!("teardown {} --restart", old.id)).says("POST /zones/a");
    assert!(mock.lines().is_empty());

    fixture.set(r#"method = "DELETE", path = "hosts/{{ vars.fqdn }}""#, "");
    cli.ok(&format!("node set {} --var fqdn=b.example", new.id));
    cli.ok(&format!("teardown {} --restart", old.id));
    assert_eq!(mock.lines(), ["DELETE /api/hosts/a.example"]);
}

#[test]
fn a_credential_is_masked_in_any_encoding_that_the_server_echoes() {
    let site = Site::new();
    let (address, mut controller) = (site.address(), Controller::new(&site.host()));
    controller.config = format!(
        "[connections.cmdb]\nkind = 'http'\nurl = 'http://{address}/hook/a-webhook-s-secret-path'\ntoken_file = 'token'"
    );
    site.write("token", "ab/cd+SECRET=");
    let fleet = Fleet::start(controller, &[]);
    fleet.set_file("web", "web.toml", runbook(POST, ""));
    let _service = MockServer::start(address, |request, _| {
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
