//! The agent's link: partitions, proxies, and a controller that changes its address or host key.

use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use lastrites_tests::{Agent, Controller, Fleet, Site, eventually, step};
use russh::keys::PrivateKey;

fn fleet() -> Fleet {
    Fleet::new(&[step("stop", "true")])
}

/// Restarts the controller, and waits until the agent has stored the addresses and keys that it announces.
fn announce(fleet: &mut Fleet, agent: &Agent, marker: &str) {
    fleet.controller.restart();
    fleet.sync(agent, marker);
}

#[test]
fn nothing_starts_if_the_link_is_up_but_the_node_does_not_respond() {
    let (fleet, relay) = Fleet::behind_relay(&[step("drain", "true").on_controller(), step("stop", "true")]);
    let agent = fleet.join("web-1");
    relay.freeze();
    fleet.cli.fails("teardown web-1 --wait 0", 3, "node-unreachable");
    relay.thaw();
    fleet.cli.ok("rehearse web-1");
    assert!(agent.ran().is_empty());
}

#[test]
fn a_new_link_replaces_a_silently_dropped_link_and_the_teardown_waits_for_it() {
    let (fleet, relay) = Fleet::behind_relay(&[step("stop", "true")]);
    let mut agent = fleet.join("web-1");
    relay.freeze_existing();
    let mut caller = fleet.cli.spawn("teardown web-1");
    relay.wait_for_held();
    // Restart the agent instead of waiting the 45 s that it needs to detect the dead link.
    agent.kill();
    agent.start();
    caller.wait().exits(0);
    assert_eq!(agent.ran(), ["stop"]);
    assert_eq!(fleet.cli.list("node").len(), 1);
}

#[test]
fn an_agent_that_starts_before_its_controller_joins_when_it_is_up() {
    let mut fleet = fleet();
    let mut agent = fleet.agent("web-1");
    fleet.controller.kill();
    agent.start();
    agent.process().wait_for(&fleet.controller.listen.to_string());
    agent.wait_disconnected();
    fleet.controller.start();
    fleet.cli.ok("node wait web-1");
}

#[test]
fn an_agent_tries_each_advertised_address() {
    let site = Site::new();
    let mut controller = Controller::new(&site.host());
    controller.advertise = vec![site.address().to_string(), controller.listen.to_string()];
    let fleet = Fleet::start(controller, &[step("stop", "true")]);
    assert_eq!(fleet.join("web-1").status()["controller"], fleet.controller.listen.to_string());
}

#[test]
fn agents_follow_a_controller_to_an_address_that_it_has_announced() {
    let mut fleet = fleet();
    let mut agent = fleet.join("web-1");
    let (old, new) = (fleet.controller.listen, fleet.site.address());
    fleet.controller.advertise = vec![old.to_string(), new.to_string()];
    announce(&mut fleet, &agent, "announced");

    agent.kill();
    (fleet.controller.listen, fleet.controller.advertise) = (new, Vec::new());
    fleet.controller.restart();
    // The agent restarts with its original token, which has only the old address.
    agent.start();
    fleet.cli.env("LASTRITES_URL", format!("https://{new}")).ok("teardown web-1");
    assert_eq!(agent.status()["controller"], new.to_string());
}

#[test]
fn agents_accept_a_new_host_key_only_if_it_was_announced_and_then_reject_the_old_key() {
    let mut fleet = fleet();
    let mut agent = fleet.join("web-1");
    let mut other = Controller::new(&fleet.site.host());
    other.start();
    let key_file = |controller: &Controller| controller.data_dir.join("ssh_host_key");
    let [old, new] = [&fleet.controller, &other].map(|controller| fs::read(key_file(controller)).unwrap());
    let path = key_file(&fleet.controller);
    let is_refused = |fleet: &mut Fleet, agent: &mut Agent, key: &[u8]| {
        agent.kill();
        fleet.controller.kill();
        fleet.controller.spawn().wait().exits(2).mentions_all(&["ssh_host_key", "next_host_keys"]);
        // Bypass the controller's own check against its database, as an impostor would.
        store_host_key(&fleet.controller, key);
        fleet.controller.start();
        agent.start();
        agent.process().wait_for("host key");
        assert_eq!(fleet.cli.node(&agent.id)["connected"], false);
    };

    fs::write(&path, &new).unwrap();
    is_refused(&mut fleet, &mut agent, &new);

    fs::write(&path, &old).unwrap();
    store_host_key(&fleet.controller, &old);
    let public = PrivateKey::from_openssh(&new).unwrap().public_key().to_openssh().unwrap();
    fleet.controller.config = format!("next_host_keys = ['{public}']");
    announce(&mut fleet, &agent, "announced");
    fs::write(&path, &new).unwrap();
    fleet.controller.config.clear();
    announce(&mut fleet, &agent, "changed");

    fs::write(&path, &old).unwrap();
    is_refused(&mut fleet, &mut agent, &old);
}

fn store_host_key(controller: &Controller, host_key: &[u8]) {
    let key = lastrites_protocol::PublicKey(
        PrivateKey::from_openssh(host_key).unwrap().public_key().key_data().ed25519().unwrap().0,
    );
    controller.store().execute(&format!("UPDATE fleet SET host_keys = '{}'", serde_json::json!([key])));
}

#[test]
fn an_agent_connects_through_the_proxy_unless_no_proxy_lists_the_controller() {
    let site = Site::new();
    let proxy = TcpListener::bind(site.address()).unwrap();
    let proxied = site.host().env("HTTPS_PROXY", format!("http://{}", proxy.local_addr().unwrap()));
    let mut controller = Controller::new(&site.host());
    // Nothing listens on the advertised address, so the agent can reach the controller only through the proxy.
    let (outside, inside) = (site.address(), controller.listen);
    controller.advertise = vec![outside.to_string()];
    let mut fleet = Fleet::start(controller, &[step("stop", "true")]);
    let mut agent = fleet.agent_on(&proxied, "behind");
    agent.start();

    proxy.set_nonblocking(true).unwrap();
    let (mut client, _) = eventually("the agent connects to the proxy", || proxy.accept().ok());
    let head: Vec<_> =
        BufReader::new(&client).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    assert_eq!(head[0], format!("CONNECT {outside} HTTP/1.1"));
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
    let server = TcpStream::connect(inside).unwrap();
    for (mut from, mut to) in [(client.try_clone().unwrap(), server.try_clone().unwrap()), (server, client)] {
        thread::spawn(move || io::copy(&mut from, &mut to));
    }
    fleet.cli.ok("node wait behind");
    fleet.cli.ok("teardown behind");

    agent.kill();
    fleet.controller.advertise.clear();
    fleet.controller.restart();
    fleet.connect(&mut fleet.agent_on(&proxied.env("NO_PROXY", inside.ip().to_string()), "exempt"));
    assert!(proxy.accept().is_err());
}
