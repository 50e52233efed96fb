//! The link inside a WebSocket, and forwarded addresses. The `https_proxy` suite has real proxies.

use std::io::{Read, Write};
use std::net::TcpStream;

use lastrites_protocol::message::ToAgent;
use lastrites_tests::{Controller, Fleet, Host, Relay, Site, Step, example, step, text};

use crate::fake_agent::FakeAgent;
use crate::https::{Https, admin_key};

fn trusting(fleet: &Fleet) -> Host {
    fleet.site.host().env("SSL_CERT_FILE", fleet.controller.data_dir.join("ca.pem"))
}

/// The relay passes TCP on, so the controller itself ends TLS.
fn behind_https(steps: &[Step]) -> (Fleet, Relay) {
    let site = Site::new();
    let mut controller = Controller::new(&site.host());
    let relay = Relay::new(site.address(), controller.listen);
    controller.advertise = vec![format!("https://{}", relay.address())];
    (Fleet::start(controller, steps), relay)
}

#[test]
fn a_step_over_a_websocket_keeps_its_output_and_runs_once_through_a_restart() {
    let (mut fleet, relay) = behind_https(&[step("stop", "seq 300000; gate hold; echo done")]);
    let mut agent = fleet.agent_on(&trusting(&fleet), "web-1");
    fleet.connect(&mut agent);
    assert_eq!(agent.status()["controller"], format!("https://{}", relay.address()));
    assert!(agent.token.as_ref().unwrap().starts_with("lrt2_"));

    let mut teardown = fleet.cli.spawn("teardown web-1");
    teardown.wait_for("300000");
    fleet.controller.restart();
    fleet.site.gate("hold").open();
    let expected: String = (1..=300_000).map(|number| format!("{number}\n")).collect();
    assert!(teardown.wait().exits(0).stdout == expected + "done\n");
    assert_eq!(agent.ran(), ["stop"]);
}

#[test]
fn an_agent_needs_both_a_trusted_certificate_and_the_pinned_host_key() {
    let (mut fleet, _relay) = behind_https(&[step("stop", "true")]);
    let mut agent = fleet.agent("web-1");
    agent.start();
    agent.wait_disconnected();
    assert!(text(&agent.status()["cause"]).contains("CA"));
    agent.kill();

    // A proxy with a trusted certificate that leads to another controller.
    fleet.controller.kill();
    fleet.controller.data_dir = fleet.site.path("impostor");
    fleet.controller.database_url = None;
    fleet.controller.start();
    agent.host = trusting(&fleet);
    agent.spawn().wait().exits(2).mentions("host key");
}

#[test]
fn a_connected_agent_moves_to_the_https_address_and_an_old_one_is_not_told_of_it() {
    let (mut fleet, direct) = Fleet::behind_relay(&[step("stop", "true")]);
    let (mut agent, old) = (fleet.agent_on(&trusting(&fleet), "web-1"), FakeAgent::new(&fleet, "old"));
    fleet.connect(&mut agent);
    let https = format!("https://{}", fleet.controller.listen);
    fleet.controller.advertise.insert(0, https.clone());
    fleet.controller.restart();
    fleet.sync(&agent, "moved");
    agent.stop();
    fleet.connect(&mut agent);
    assert_eq!(agent.status()["controller"], https);

    let assigned = old.join().received.into_iter().find_map(|message| match message {
        ToAgent::Assignment(assignment) => Some(assignment.addresses),
        _ => None,
    });
    assert_eq!(assigned.unwrap(), [direct.address().to_string().parse().unwrap()]);
}

#[test]
fn a_printed_configuration_for_an_https_address_has_no_ca() {
    let site = Site::new();
    let line = example("proxy", "lastrites serve");
    let mut controller = Controller::new(&site.host());
    controller.advertise = line.split(' ').filter(|word| word.starts_with("https://")).map(str::to_owned).collect();
    controller.advertise.insert(0, "old.example.com".to_owned());
    controller.config = example("proxy", "trusted =");
    let mut fleet = Fleet::start(controller, &[step("stop", "true")]);
    let config = fleet.cli.ok("key create ana --role viewer --print-config").stdout;
    assert!(config.contains("url = \"https://lastrites.example.com\"") && !config.contains("ca_pem"), "{config}");
    fleet.controller.advertise.remove(0);
    fleet.controller.restart();
    let user_data = fleet.cli.ok("cloud-init --runbook web").stdout;
    assert!(user_data.contains("\nhttps://lastrites.example.com\n") && !user_data.contains("CERTIFICATE"));
}

#[test]
fn plain_http_and_a_forwarded_address_are_accepted_only_from_a_configured_proxy() {
    let send = |fleet: &Fleet| {
        let (mut stream, key) = (TcpStream::connect(fleet.controller.listen).unwrap(), admin_key(&fleet.controller));
        let headers =
            format!("authorization: Bearer {key}\r\nx-forwarded-for: 192.0.2.66, 192.0.2.7\r\nconnection: close");
        stream
            .write_all(format!("POST /v1/sign-in-links HTTP/1.1\r\nhost: a\r\n{headers}\r\n\r\n").as_bytes())
            .unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        response[9..12].to_owned()
    };
    let last_address = |fleet: &Fleet| text(&fleet.cli.json("audit").as_array().unwrap().last().unwrap()["from"]);
    for (table, status, client) in [
        ("trusted = ['192.0.2.1']\nallow_http = true", "400", "127.0.0.1"),
        ("trusted = ['127.0.0.0/8']", "400", "192.0.2.9"),
        ("trusted = ['127.0.0.0/8']\nallow_http = true", "200", "192.0.2.9"),
    ] {
        let mut controller = Controller::new(&Site::new().host());
        controller.config = format!("[proxy]\n{table}");
        let fleet = Fleet::start(controller, &[]);
        assert_eq!(send(&fleet), status, "{table}");
        assert!(status != "200" || last_address(&fleet) == "192.0.2.7");
        Https::forwarding(&fleet.controller, "192.0.2.9").call("POST", "/v1/sign-in-links", "");
        assert_eq!(last_address(&fleet), client, "{table}");
    }
}

#[test]
fn a_range_that_trusts_everyone_is_refused() {
    let mut controller = Controller::new(&Site::new().host());
    controller.config = "[proxy]\ntrusted = ['0.0.0.0/0']".to_owned();
    controller.spawn().wait().exits(2).mentions("line 2");
}
