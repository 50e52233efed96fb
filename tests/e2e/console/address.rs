//! The console's URL, and a certificate that the operator provides.

use std::net::TcpStream;
use std::sync::Arc;

use lastrites_tests::{Controller, Fleet, Site, example, step, text};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore};

use super::admin;
use crate::certificates::TestCert;

const NAME: &str = "console.example.com";

/// Writes a certificate for `name` from a new CA, and returns that CA.
fn issue(site: &Site, name: &str) -> TestCert {
    let ca = TestCert::self_signed("ca", |_| {});
    let certificate = ca.issue("ca", name);
    site.write("console.pem", certificate.pem());
    site.write("console.key", certificate.key_pem());
    ca
}

fn controller(site: &Site) -> Controller {
    let mut controller = Controller::new(&site.host());
    controller.config = example("console", "[console]");
    controller
}

fn is_trusted_by(controller: &Controller, ca: &TestCert) -> bool {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(ca.pem().as_bytes()).unwrap()).unwrap();
    let config = ClientConfig::builder_with_provider(CryptoProvider::get_default().unwrap().clone())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    let mut connection = ClientConnection::new(Arc::new(config), NAME.try_into().unwrap()).unwrap();
    connection.complete_io(&mut TcpStream::connect(controller.listen).unwrap()).is_ok()
}

#[test]
fn the_consoles_name_gets_its_certificate_which_is_renewed_without_a_restart() {
    let site = Site::new();
    let first = issue(&site, NAME);
    let fleet = Fleet::start(controller(&site), &[step("stop", "false")]);
    // The controller's own address keeps its own certificate.
    admin(&fleet).get("").has_status(200);
    assert!(is_trusted_by(&fleet.controller, &first));

    let second = issue(&site, NAME);
    assert!(is_trusted_by(&fleet.controller, &second) && !is_trusted_by(&fleet.controller, &first));
    site.write("console.key", first.key_pem());
    assert!(is_trusted_by(&fleet.controller, &second));

    let _agent = fleet.join("web-1");
    let url = format!("https://{NAME}:7422/ui/");
    fleet.cli.run("teardown web-1").exits(1).says(&format!("{url}runs/run-"));
    assert!(text(&fleet.cli.json("ui")["url"]).starts_with(&url));
}

#[test]
fn a_console_that_cannot_work_stops_the_controller_at_its_start() {
    let site = Site::new();
    issue(&site, NAME);
    site.write("other.key", TestCert::self_signed("other", |_| {}).key_pem());
    for (from, to, cause) in [
        ("https://", "http://", "https://HOST"),
        (":7422", "/console", "without a path"),
        (NAME, "127.0.0.1", "DNS name"),
        (NAME, "other.example.com", "not for other.example.com"),
        (NAME, "localhost", "another name"),
        ("console.key", "other.key", "other.key"),
        ("console.key", "console.pem", "no private key"),
        ("console.pem", "missing.pem", "missing.pem"),
        ("key_file", "# ", "key_file"),
        ("[console]", "[console]\nsession = '0s'", "session"),
    ] {
        let mut controller = controller(&site);
        controller.config = controller.config.replace(from, to);
        controller.spawn().wait().exits(2).mentions(cause);
    }
}
