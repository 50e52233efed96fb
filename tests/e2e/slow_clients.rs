//! Idle or slow clients block no other client or agent, even if they outnumber the controller's file descriptors.

use std::io::Write;
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use lastrites_tests::{Controller, Fleet, Site, step};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::socket::{setsockopt, sockopt};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore};

use crate::https::admin_key;

/// Each of `size` clients sends `request`, with the admin key in place of `KEY`, and then neither writes nor reads.
fn slow_clients_block_nobody(size: usize, request: &str) {
    let (_, hard_limit) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, hard_limit, hard_limit).unwrap();
    let host = Site::new().host().with_open_files(1024);
    let steps = [step("stop", "gate stop"), step("bill", "true").on_controller()];
    let mut fleet = Fleet::start(Controller::new(&host), &steps);
    let early = fleet.join("early");
    let link = fleet.cli.node(&early.id)["link_changed_at"].clone();
    let mut teardown = fleet.cli.spawn("teardown early");
    fleet.site.gate("stop").wait();

    let (config, request) = (client_config(&fleet.controller), request.replace("KEY", &admin_key(&fleet.controller)));
    let connect = |_| {
        let mut socket = TcpStream::connect(fleet.controller.listen).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(60))).and(socket.set_nodelay(true)).unwrap();
        // A small buffer keeps the unread responses from filling the machine's memory.
        setsockopt(&socket, sockopt::RcvBuf, &4096).unwrap();
        let mut tls = ClientConnection::new(config.clone(), fleet.controller.listen.ip().into()).unwrap();
        tls.writer().write_all(request.as_bytes()).unwrap();
        while tls.is_handshaking() || tls.wants_write() {
            tls.complete_io(&mut socket).expect("the controller accepts the connection");
        }
        socket
    };
    let _clients: Vec<_> = (0..size).map(connect).collect();

    let late = fleet.join("late");
    fleet.site.gate("stop").open();
    teardown.wait().exits(0);
    fleet.cli.ok("teardown late");
    assert_eq!([early.ran(), late.ran()], [["stop", "bill"]; 2]);
    assert_eq!(fleet.cli.node(&early.id)["link_changed_at"], link);
    fleet.controller.stop().never_says("Too many open files");
}

fn client_config(controller: &Controller) -> Arc<ClientConfig> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(controller.data_dir.join("ca.pem")).unwrap()).unwrap();
    let provider = lastrites_protocol::tls_provider();
    let config = ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions().unwrap();
    config.with_root_certificates(roots).with_no_client_auth().into()
}

#[test]
fn a_tls_handshake_takes_one_round_trip() {
    let fleet = Fleet::new(&[]);
    let (config, address) = (client_config(&fleet.controller), fleet.controller.listen);
    let mut tls = ClientConnection::new(config, address.ip().into()).unwrap();
    tls.complete_io(&mut TcpStream::connect(address).unwrap()).unwrap();
    assert_eq!(tls.handshake_kind(), Some(rustls::HandshakeKind::Full));
}

#[test]
fn idle_connections_block_nobody() {
    slow_clients_block_nobody(1100, "");
}

#[test]
fn unfinished_requests_block_nobody() {
    let head = "POST /v1/tokens HTTP/1.1\r\nhost: controller\r\nauthorization: Bearer KEY\r\ncontent-length: 100";
    slow_clients_block_nobody(1030, &format!("{head}\r\n\r\n{{"));
}

#[test]
fn unread_downloads_block_nobody() {
    let arch = std::env::consts::ARCH;
    slow_clients_block_nobody(520, &format!("GET /v1/agents/{arch} HTTP/1.1\r\nhost: controller\r\n\r\n"));
}
