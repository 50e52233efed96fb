//! Whom a connection trusts, and what it proves itself with. All built-ins share this with `http`.

use lastrites_tests::{Agent, Controller, Finished, Fleet, Site};
use rcgen::{IsCa, date_time_ymd};
use rustls::version::{TLS12, TLS13};

use crate::certificates::Certified;
use crate::web_service::{WebService, status};

const CA_FILE: &str = "ca_file = 'ca.pem'";

struct Scene {
    fleet: Fleet,
    service: WebService,
    /// Of the service.
    name: String,
    _node: Agent,
}

impl Scene {
    /// The system's authorities are those in the site's `system.pem`.
    fn new(files: &str) -> Self {
        let site = Site::new();
        let mut controller = Controller::new(&site.host().env("SSL_CERT_FILE", site.path("system.pem")));
        let address = site.address();
        controller.config = format!("[connections.cmdb]\nkind = 'http'\nurl = 'https://{address}'\n{files}");
        let fleet = Fleet::start(controller, &[]);
        let step = "[[step]]\nname = 'tell'\nuses = 'http'\nwith = { connection = 'cmdb', method = 'DELETE' }";
        fleet.set_file("web", "web.toml", step);
        let service = WebService::start(address, |_, _| status(204));
        Self { _node: fleet.join("web-1"), fleet, service, name: address.ip().to_string() }
    }

    /// A request must arrive just if the step succeeds.
    #[track_caller]
    fn run(&self, exit: i32) -> Finished {
        let before = self.service.lines().len();
        let finished = self.fleet.cli.run("run start web-1 --runbook web").exits(exit);
        assert_eq!(self.service.lines().len() - before, usize::from(exit == 0));
        finished
    }
}

#[test]
fn a_server_may_present_the_very_certificate_that_is_trusted() {
    let scene = Scene::new(CA_FILE);
    let other = Certified::self_signed("other", |_| {});
    for server in [
        Certified::self_signed(&scene.name, |_| {}),
        Certified::self_signed(&scene.name, |it| it.is_ca = IsCa::ExplicitNoCa),
        Certified::self_signed(&scene.name, |it| it.subject_alt_names.clear()),
        Certified::of_version_1(&scene.name),
        Certified::self_signed("unknown", |_| {}).issue("unknown", &scene.name),
    ] {
        scene.fleet.site.write("ca.pem", other.pem() + &server.pem());
        for version in [&TLS12, &TLS13] {
            scene.service.use_tls(server.server(version, None));
            scene.run(0);
        }
    }
}

#[test]
fn a_trusted_certificate_must_still_be_in_date_for_the_name_and_the_server_s_own() {
    let scene = Scene::new(CA_FILE);
    let (name, good) = (&scene.name, Certified::self_signed(&scene.name, |_| {}));
    let elsewhere = rcgen::SanType::DnsName("elsewhere.test".try_into().unwrap());
    for (server, cause) in [
        (Certified::self_signed(name, |it| it.not_after = date_time_ymd(2001, 1, 1)), "expired"),
        (Certified::self_signed(name, |it| it.not_before = date_time_ymd(2999, 1, 1)), "not valid yet"),
        (Certified::self_signed(name, |it| it.subject_alt_names = vec![elsewhere]), "not valid for name"),
        (Certified::of_version_1("elsewhere.test"), "not valid for name"),
        (good.without_its_key(), "BadSignature"),
    ] {
        scene.fleet.site.write("ca.pem", server.pem());
        for version in [&TLS12, &TLS13] {
            scene.service.use_tls(server.server(version, None));
            scene.run(1).says(cause);
        }
    }
    scene.fleet.site.write("ca.pem", good.pem());
    for namesake in [Certified::self_signed(name, |_| {}), Certified::of_version_1(name)] {
        scene.service.use_tls(namesake.server(&TLS13, None));
        scene.run(1).says("certificate authority");
    }
}

#[test]
fn an_authority_vouches_only_for_the_name_that_it_signed_and_ca_file_replaces_the_system_s() {
    let authority = Certified::self_signed("ca", |_| {});
    for (files, trusted, unheeded) in [(CA_FILE, "ca.pem", "system.pem"), ("", "system.pem", "ca.pem")] {
        let scene = Scene::new(files);
        scene.service.use_tls(authority.issue("ca", &scene.name).server(&TLS13, None));
        scene.fleet.site.write(unheeded, authority.pem());
        scene.fleet.site.write(trusted, Certified::self_signed("other", |_| {}).pem());
        scene.run(1);
        scene.fleet.site.write(trusted, authority.pem());
        scene.run(0);
        scene.service.use_tls(authority.issue("ca", "elsewhere.test").server(&TLS13, None));
        scene.run(1).says("not valid for name");
    }
}

#[test]
fn a_pem_file_works_as_it_was_pasted_or_says_what_is_wrong_with_it() {
    let scene = Scene::new(CA_FILE);
    let authority = Certified::self_signed("ca", |_| {});
    scene.service.use_tls(authority.issue("ca", &scene.name).server(&TLS13, None));
    let pem = authority.pem();
    let damaged = pem.replacen("\nMI", "\n!", 1);
    for text in [
        format!("\u{feff}{}", pem.replace('\n', "\r\n")),
        format!("    {}", pem.replace('\n', " \n    ")),
        format!("subject=CN = ca\n{}{damaged}{}", authority.key_pem(), pem.trim_end()),
    ] {
        scene.fleet.site.write("ca.pem", text);
        scene.run(0);
    }
    for (text, cause) in [(&*authority.key_pem(), "no certificate"), (&damaged, "damaged"), (&pem[..200], "cut short")]
    {
        scene.fleet.site.write("ca.pem", text);
        scene.run(1).says("ca.pem").says(cause);
    }
}

#[test]
fn a_client_certificate_may_be_of_version_1_but_must_be_its_key_s() {
    let scene = Scene::new(&format!("{CA_FILE}\ncert_file = 'client.pem'\nkey_file = 'client.key'"));
    let (site, authority) = (&scene.fleet.site, Certified::self_signed("ca", |_| {}));
    site.write("ca.pem", authority.pem());
    for client in [authority.issue("ca", "client"), Certified::of_version_1("client")] {
        scene.service.use_tls(authority.issue("ca", &scene.name).server(&TLS13, Some(&client)));
        site.write("client.pem", client.pem());
        site.write("client.key", client.key_pem());
        scene.run(0);
        site.write("client.key", authority.key_pem());
        scene.run(1).says("client.key is not the key of");
        site.write("client.key", client.key_pem().replace("PRIVATE", "ENCRYPTED PRIVATE"));
        scene.run(1).says("no passphrase");
    }
}
