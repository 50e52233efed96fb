//! Server verification and client certificates for a connection. All built-ins share this code with `http`.

use lastrites_tests::{Agent, Controller, Finished, Fleet, MockServer, Site, status};
use rcgen::{IsCa, date_time_ymd};
use rustls::version::{TLS12, TLS13};

use crate::certificates::TestCert;

const CA_FILE: &str = "ca_file = 'ca.pem'";

struct Fixture {
    fleet: Fleet,
    mock: MockServer,
    /// The server's name in certificates.
    name: String,
    _node: Agent,
}

impl Fixture {
    /// The controller reads the system's CAs from the site's `system.pem`.
    fn new(files: &str) -> Self {
        let site = Site::new();
        let mut controller = Controller::new(&site.host().env("SSL_CERT_FILE", site.path("system.pem")));
        let address = site.address();
        controller.config = format!("[connections.cmdb]\nkind = 'http'\nurl = 'https://{address}'\n{files}");
        let fleet = Fleet::start(controller, &[]);
        let step = "[[step]]\nname = 'tell'\nuses = 'http'\nwith = { connection = 'cmdb', method = 'DELETE' }";
        fleet.set_file("web", "web.toml", step);
        let mock = MockServer::start(address, |_, _| status(204));
        Self { _node: fleet.join("web-1"), fleet, mock, name: address.ip().to_string() }
    }

    /// Runs the step, and asserts that the server receives a request if and only if the step succeeds.
    #[track_caller]
    fn run(&self, exit: i32) -> Finished {
        let before = self.mock.lines().len();
        let finished = self.fleet.cli.run("run start web-1 --runbook web").exits(exit);
        assert_eq!(self.mock.lines().len() - before, usize::from(exit == 0));
        finished
    }
}

#[test]
fn a_server_may_present_the_trusted_certificate_itself() {
    let fixture = Fixture::new(CA_FILE);
    let other = TestCert::self_signed("other", |_| {});
    for server in [
        TestCert::self_signed(&fixture.name, |_| {}),
        TestCert::self_signed(&fixture.name, |it| it.is_ca = IsCa::ExplicitNoCa),
        TestCert::self_signed(&fixture.name, |it| it.subject_alt_names.clear()),
        TestCert::of_version_1(&fixture.name),
        TestCert::self_signed("unknown", |_| {}).issue("unknown", &fixture.name),
    ] {
        fixture.fleet.site.write("ca.pem", other.pem() + &server.pem());
        for version in [&TLS12, &TLS13] {
            fixture.mock.use_tls(server.server(version, None));
            fixture.run(0);
        }
    }
}

#[test]
fn a_trusted_certificate_must_still_be_unexpired_match_the_name_and_belong_to_the_server() {
    let fixture = Fixture::new(CA_FILE);
    let (name, good) = (&fixture.name, TestCert::self_signed(&fixture.name, |_| {}));
    // The expected causes are in rustls's words.
    let elsewhere = rcgen::SanType::DnsName("elsewhere.test".try_into().unwrap());
    for (server, cause) in [
        (TestCert::self_signed(name, |it| it.not_after = date_time_ymd(2001, 1, 1)), "expired"),
        (TestCert::self_signed(name, |it| it.not_before = date_time_ymd(2999, 1, 1)), "not valid yet"),
        (TestCert::self_signed(name, |it| it.subject_alt_names = vec![elsewhere]), "not valid for name"),
        (TestCert::of_version_1("elsewhere.test"), "not valid for name"),
        (good.without_its_key(), "BadSignature"),
    ] {
        fixture.fleet.site.write("ca.pem", server.pem());
        for version in [&TLS12, &TLS13] {
            fixture.mock.use_tls(server.server(version, None));
            fixture.run(1).says(cause);
        }
    }
    fixture.fleet.site.write("ca.pem", good.pem());
    for same_name in [TestCert::self_signed(name, |_| {}), TestCert::of_version_1(name)] {
        fixture.mock.use_tls(same_name.server(&TLS13, None));
        fixture.run(1).mentions("trusted");
    }
}

#[test]
fn a_ca_signature_covers_only_the_signed_name_and_ca_file_replaces_the_system_cas() {
    let ca = TestCert::self_signed("ca", |_| {});
    for (files, trusted, ignored) in [(CA_FILE, "ca.pem", "system.pem"), ("", "system.pem", "ca.pem")] {
        let fixture = Fixture::new(files);
        fixture.mock.use_tls(ca.issue("ca", &fixture.name).server(&TLS13, None));
        fixture.fleet.site.write(ignored, ca.pem());
        fixture.fleet.site.write(trusted, TestCert::self_signed("other", |_| {}).pem());
        fixture.run(1);
        fixture.fleet.site.write(trusted, ca.pem());
        fixture.run(0);
        fixture.mock.use_tls(ca.issue("ca", "elsewhere.test").server(&TLS13, None));
        fixture.run(1).says("not valid for name");
    }
}

#[test]
fn a_pasted_pem_file_works_or_the_error_names_its_defect() {
    let fixture = Fixture::new(CA_FILE);
    let ca = TestCert::self_signed("ca", |_| {});
    fixture.mock.use_tls(ca.issue("ca", &fixture.name).server(&TLS13, None));
    let pem = ca.pem();
    let damaged = pem.replacen("\nMI", "\n!", 1);
    for text in [
        format!("\u{feff}{}", pem.replace('\n', "\r\n")),
        format!("    {}", pem.replace('\n', " \n    ")),
        format!("subject=CN = ca\n{}{damaged}{}", ca.key_pem(), pem.trim_end()),
    ] {
        fixture.fleet.site.write("ca.pem", text);
        fixture.run(0);
    }
    for (text, cause) in [(&*ca.key_pem(), "no certificate"), (&damaged, "damaged"), (&pem[..200], "damaged")] {
        fixture.fleet.site.write("ca.pem", text);
        fixture.run(1).says("ca.pem").says(cause);
    }
}

#[test]
fn a_client_certificate_may_be_version_1_but_must_match_its_key() {
    let fixture = Fixture::new(&format!("{CA_FILE}\ncert_file = 'client.pem'\nkey_file = 'client.key'"));
    let (site, ca) = (&fixture.fleet.site, TestCert::self_signed("ca", |_| {}));
    site.write("ca.pem", ca.pem());
    for client in [ca.issue("ca", "client"), TestCert::of_version_1("client")] {
        fixture.mock.use_tls(ca.issue("ca", &fixture.name).server(&TLS13, Some(&client)));
        site.write("client.pem", client.pem());
        site.write("client.key", client.key_pem());
        fixture.run(0);
        site.write("client.key", ca.key_pem());
        fixture.run(1).mentions_all(&["client.key", "client.pem"]);
        site.write("client.key", client.key_pem().replace("PRIVATE", "ENCRYPTED PRIVATE"));
        fixture.run(1).mentions_all(&["client.key", "passphrase"]);
    }
}
