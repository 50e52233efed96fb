//! Kubeconfigs that kubectl takes, before a stand-in for the API server. The system tests have a real one.

use base64::prelude::{BASE64_STANDARD, Engine};
use lastrites_tests::{Agent, Controller, Finished, Fleet, Site};
use rustls::version::TLS13;
use serde_json::json;

use crate::certificates::Certified;
use crate::web_service::WebService;

const CA_FILE: &str = "certificate-authority: ca.pem";
const TOKEN: &str = "token: t0ken";

struct Scene {
    fleet: Fleet,
    /// It has no Nodes.
    service: WebService,
    address: std::net::SocketAddr,
    authority: Certified,
    _node: Agent,
}

impl Scene {
    fn new() -> Self {
        let mut controller = Controller::new(&Site::new().host());
        controller.config = "[connections.k]\nkind = 'kubernetes'\nkubeconfig = 'kubeconfig'".to_owned();
        let fleet = Fleet::start(controller, &[]);
        fleet.set_file("web", "web.toml", "[[step]]\nname = 'd'\nuses = 'kubernetes.drain'\nwith.connection = 'k'");
        let (address, authority) = (fleet.site.address(), Certified::self_signed("ca", |_| {}));
        let service = WebService::start(address, |request, _| {
            let missing = json!({ "code": 404, "reason": "NotFound", "details": { "name": "web-1" } });
            let none = json!({ "metadata": { "resourceVersion": "1" }, "items": [] });
            let (status, body) = if request.line.ends_with("/web-1") { ("404 X", missing) } else { ("200 X", none) };
            Some((status.to_owned(), body.to_string()))
        });
        service.use_tls(authority.issue("ca", &address.ip().to_string()).server(&TLS13, None));
        fleet.site.write("ca.pem", authority.pem());
        Self { _node: fleet.join("web-1"), fleet, service, address, authority }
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
        self.service.requests().last().unwrap().header(name).map(str::to_owned)
    }
}

/// As `base64` prints it, under `KEY: STYLE`.
fn wrapped(key: &str, style: &str, pem: &str) -> String {
    let lines = pem.as_bytes().chunks(57).map(|line| format!("\n  {}", BASE64_STANDARD.encode(line)));
    format!("{key}: {style}{}", lines.collect::<String>())
}

#[test]
fn data_may_be_wrapped_and_a_client_certificate_of_version_1() {
    let (scene, client) = (Scene::new(), Certified::of_version_1("user"));
    let server = scene.authority.issue("ca", &scene.address.ip().to_string());
    scene.service.use_tls(server.server(&TLS13, Some(&client)));
    for style in ["|", "|-", ">", ""] {
        let cluster = wrapped("certificate-authority-data", style, &scene.authority.pem().replace('\n', "\r\n"));
        let certificate = wrapped("client-certificate-data", style, &client.pem());
        let user = format!("{certificate}\n{}", wrapped("client-key-data", style, client.key_pem().trim_end()));
        scene.run(scene.kubeconfig(&cluster, &user)).exits(0).says("already gone");
    }
}

#[test]
fn a_value_that_is_empty_is_not_there() {
    let scene = Scene::new();
    let empty = |keys: &str, value: &str| keys.split(' ').map(|key| format!("\n{key}: {value}")).collect::<String>();
    let of_user =
        "client-certificate client-certificate-data client-key client-key-data tokenFile username password as";
    for value in ["\"\"", "null", ""] {
        let cluster = CA_FILE.to_owned() + &empty("certificate-authority-data tls-server-name proxy-url", value);
        scene.run(scene.kubeconfig(&cluster, &(TOKEN.to_owned() + &empty(of_user, value)))).exits(0);
        assert_eq!(scene.last_header("authorization").as_deref(), Some("Bearer t0ken"));
        assert_eq!(scene.last_header("impersonate-user"), None);
        // That leaves the system's authorities, and turns no check off.
        let cluster = empty("certificate-authority certificate-authority-data", value);
        scene.run(scene.kubeconfig(&cluster, TOKEN)).exits(1).says("check the connection's certificate authority");
    }
}

#[test]
fn a_cluster_may_be_its_own_authority_and_no_other_is_believed_unless_the_kubeconfig_says_so() {
    let scene = Scene::new();
    let own = Certified::self_signed("kubernetes", |_| {});
    scene.service.use_tls(own.server(&TLS13, None));
    scene.fleet.site.write("own.pem", own.pem());
    let run = |cluster: &str| scene.run(scene.kubeconfig(cluster, &format!("{TOKEN}\nas: drainer")));
    run("certificate-authority: own.pem").exits(1).says("not valid for name");
    run(&format!("{CA_FILE}\ntls-server-name: kubernetes")).exits(1);
    assert!(scene.service.lines().is_empty());
    run("certificate-authority: own.pem\ntls-server-name: kubernetes").exits(0);
    run("insecure-skip-tls-verify: true").exits(0);
    assert_eq!(scene.last_header("impersonate-user").as_deref(), Some("drainer"));
}

#[test]
fn what_is_ambiguous_or_broken_is_named() {
    let scene = Scene::new();
    let good = scene.kubeconfig(CA_FILE, TOKEN);
    for (kubeconfig, cause) in [
        (format!("current-context: old\n{good}"), "line 2 repeats a key"),
        (good.replace("    token", "\ttoken"), "line 8, which is indented with a tab"),
        (good.replace("context: c", "context:\u{a0}c"), "line 1 holds a no-break space"),
        (
            good.replace("    server", "\u{a0}\u{a0}\u{a0}\u{a0}server").replace(CA_FILE, ""),
            "line 12 holds a no-break space",
        ),
        (format!("{good}- name: k\n  cluster: {{ server: 'https://elsewhere.invalid' }}"), "more than one cluster"),
        (scene.kubeconfig("certificate-authority-data: DATA+OMITTED", TOKEN), "`certificate-authority-data`"),
        (scene.kubeconfig(CA_FILE, "client-certificate: ca.pem"), "and its key"),
    ] {
        scene.run(kubeconfig).exits(1).says(cause);
    }
}
