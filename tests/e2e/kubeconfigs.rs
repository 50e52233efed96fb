//! Kubeconfigs that kubectl accepts, against a mock API server. The system tests use a real server.

use base64::prelude::{BASE64_STANDARD, Engine};
use lastrites_tests::{Agent, Controller, Finished, Fleet, MockServer, Site};
use rustls::version::TLS13;
use serde_json::json;

use crate::certificates::TestCert;

const CA_FILE: &str = "certificate-authority: ca.pem";
const TOKEN: &str = "token: t0ken";

struct Fixture {
    fleet: Fleet,
    /// The mock cluster has no Nodes.
    mock: MockServer,
    address: std::net::SocketAddr,
    ca: TestCert,
    _node: Agent,
}

impl Fixture {
    fn new() -> Self {
        let mut controller = Controller::new(&Site::new().host());
        controller.config = "[connections.k]\nkind = 'kubernetes'\nkubeconfig = 'kubeconfig'".to_owned();
        let fleet = Fleet::start(controller, &[]);
        fleet.set_file("web", "web.toml", "[[step]]\nname = 'd'\nuses = 'kubernetes.drain'\nwith.connection = 'k'");
        let (address, ca) = (fleet.site.address(), TestCert::self_signed("ca", |_| {}));
        let mock = MockServer::start(address, |request, _| {
            let missing = json!({ "code": 404, "reason": "NotFound", "details": { "name": "web-1" } });
            let none = json!({ "metadata": { "resourceVersion": "1" }, "items": [] });
            let (status, body) = if request.line.ends_with("/web-1") { ("404 X", missing) } else { ("200 X", none) };
            Some((status.to_owned(), body.to_string()))
        });
        mock.use_tls(ca.issue("ca", &address.ip().to_string()).server(&TLS13, None));
        fleet.site.write("ca.pem", ca.pem());
        Self { _node: fleet.join("web-1"), fleet, mock, address, ca }
    }

    /// `cluster` and `user` are lines of YAML.
    fn kubeconfig(&self, cluster: &str, user: &str) -> String {
        let [cluster, user] = [cluster, user].map(|lines| lines.replace('\n', "\n    "));
        format!(
            "current-context: c\ncontexts:\n- name: c\n  context: {{ cluster: k, user: u }}\n\
             users:\n- name: u\n  user:\n    {user}\n\
             clusters:\n- name: k\n  cluster:\n    server: https://{}\n    {cluster}\n",
            self.address
        )
    }

    fn run(&self, kubeconfig: String) -> Finished {
        self.fleet.site.write("kubeconfig", kubeconfig);
        self.fleet.cli.run("run start web-1 --runbook web")
    }

    fn last_header(&self, name: &str) -> Option<String> {
        self.mock.requests().last().unwrap().header(name).map(str::to_owned)
    }
}

/// The YAML `KEY: STYLE`, followed by `pem` in base64, wrapped as the `base64` command wraps it.
fn wrapped(key: &str, style: &str, pem: &str) -> String {
    let lines = pem.as_bytes().chunks(57).map(|line| format!("\n  {}", BASE64_STANDARD.encode(line)));
    format!("{key}: {style}{}", lines.collect::<String>())
}

#[test]
fn data_may_be_wrapped_and_a_client_certificate_may_be_version_1() {
    let (fixture, client) = (Fixture::new(), TestCert::of_version_1("user"));
    let server = fixture.ca.issue("ca", &fixture.address.ip().to_string());
    fixture.mock.use_tls(server.server(&TLS13, Some(&client)));
    for style in ["|", "|-", ">", ""] {
        let cluster = wrapped("certificate-authority-data", style, &fixture.ca.pem().replace('\n', "\r\n"));
        let certificate = wrapped("client-certificate-data", style, &client.pem());
        let user = format!("{certificate}\n{}", wrapped("client-key-data", style, client.key_pem().trim_end()));
        let before = fixture.mock.lines().len();
        fixture.run(fixture.kubeconfig(&cluster, &user)).exits(0);
        assert!(fixture.mock.lines()[before..].iter().any(|line| line.ends_with("/nodes/web-1")));
    }
}

#[test]
fn an_empty_value_counts_as_unset() {
    let fixture = Fixture::new();
    let empty = |keys: &str, value: &str| keys.split(' ').map(|key| format!("\n{key}: {value}")).collect::<String>();
    let of_user =
        "client-certificate client-certificate-data client-key client-key-data tokenFile username password as";
    for value in ["\"\"", "null", ""] {
        let cluster = CA_FILE.to_owned() + &empty("certificate-authority-data tls-server-name proxy-url", value);
        fixture.run(fixture.kubeconfig(&cluster, &(TOKEN.to_owned() + &empty(of_user, value)))).exits(0);
        assert_eq!(fixture.last_header("authorization").as_deref(), Some("Bearer t0ken"));
        assert_eq!(fixture.last_header("impersonate-user"), None);
        // Empty CA settings select the system's CAs. They do not disable verification.
        let cluster = empty("certificate-authority certificate-authority-data", value);
        fixture.run(fixture.kubeconfig(&cluster, TOKEN)).exits(1).mentions("trusted");
    }
}

#[test]
fn a_self_signed_cluster_is_trusted_only_if_the_kubeconfig_names_it_or_skips_verification() {
    let fixture = Fixture::new();
    let own = TestCert::self_signed("kubernetes", |_| {});
    fixture.mock.use_tls(own.server(&TLS13, None));
    fixture.fleet.site.write("own.pem", own.pem());
    let run = |cluster: &str| fixture.run(fixture.kubeconfig(cluster, &format!("{TOKEN}\nas: drainer")));
    run("certificate-authority: own.pem").exits(1).says("not valid for name");
    run(&format!("{CA_FILE}\ntls-server-name: kubernetes")).exits(1);
    assert!(fixture.mock.lines().is_empty());
    run("certificate-authority: own.pem\ntls-server-name: kubernetes").exits(0);
    run("insecure-skip-tls-verify: true").exits(0);
    assert_eq!(fixture.last_header("impersonate-user").as_deref(), Some("drainer"));
}

#[test]
fn the_error_for_an_ambiguous_or_broken_kubeconfig_names_the_cause() {
    let fixture = Fixture::new();
    let good = fixture.kubeconfig(CA_FILE, TOKEN);
    for (kubeconfig, causes) in [
        (format!("current-context: old\n{good}"), &["line 2"][..]),
        (good.replace("    token", "\ttoken"), &["line 8", "tab"]),
        (good.replace("context: c", "context:\u{a0}c"), &["line 1", "no-break space"]),
        (
            good.replace("    server", "\u{a0}\u{a0}\u{a0}\u{a0}server").replace(CA_FILE, ""),
            &["line 12", "no-break space"],
        ),
        (format!("{good}- name: k\n  cluster: {{ server: 'https://elsewhere.invalid' }}"), &["cluster", "\"k\""]),
        (fixture.kubeconfig("certificate-authority-data: DATA+OMITTED", TOKEN), &["`certificate-authority-data`"]),
        (fixture.kubeconfig(CA_FILE, "client-certificate: ca.pem"), &["client certificate"]),
    ] {
        fixture.run(kubeconfig).exits(1).mentions_all(causes);
    }
}
