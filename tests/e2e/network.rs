//! The link: silence, proxies, and a controller that moves or changes its key.

use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use lastrites_tests::{Agent, Controller, Fleet, Site, eventually, step};
use russh::keys::PrivateKey;

fn fleet() -> Fleet {
    Fleet::new(&[step("stop", "true")])
}

/// Starts the controller again, and returns once the agent has taken in what it announces.
fn announce(fleet: &mut Fleet, agent: &Agent, mark: &str) {
    fleet.controller.restart();
    fleet.cli.ok(&format!("node set {} --var {mark}=1", agent.id));
    agent.command(&format!("vars --wait {mark}")).wait().exits(0);
}

#[test]
fn a_link_that_looks_up_but_does_not_answer_starts_nothing() {
    let (fleet, relay) = Fleet::behind_relay(&[step("drain", "true").on_controller(), step("stop", "true")]);
    let agent = fleet.join("web-1");
    relay.freeze();
    fleet.cli.run("teardown web-1 --wait 0").exits(3).says("did not answer");
    relay.thaw();
    fleet.cli.ok("rehearse web-1");
    assert!(agent.ran().is_empty());
}

#[test]
fn a_new_link_replaces_one_that_was_dropped_with_no_reset_and_the_teardown_waits_for_it() {
    let (fleet, relay) = Fleet::behind_relay(&[step("stop", "true")]);
    let mut agent = fleet.join("web-1");
    relay.forget();
    let mut caller = fleet.cli.spawn("teardown web-1");
    relay.wait_for_held();
    // In place of the 45 s that it would take the agent to notice.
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
    agent.process().wait_for("dialling again");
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
    announce(&mut fleet, &agent, "told");

    agent.kill();
    (fleet.controller.listen, fleet.controller.advertise) = (new, Vec::new());
    fleet.controller.restart();
    // It starts with its first token again, which has only the old address.
    agent.start();
    fleet.cli.env("LASTRITES_URL", format!("https://{new}")).ok("teardown web-1");
    assert_eq!(agent.status()["controller"], new.to_string());
}

#[test]
fn agents_take_a_new_host_key_only_if_it_was_announced_and_then_drop_the_old() {
    let mut fleet = fleet();
    let mut agent = fleet.join("web-1");
    let mut donor = Controller::new(&fleet.site.host());
    donor.start();
    let key_file = |controller: &Controller| controller.data_dir.join("ssh_host_key");
    let [old, new] = [&fleet.controller, &donor].map(|controller| fs::read(key_file(controller)).unwrap());
    let path = key_file(&fleet.controller);
    let is_refused = |fleet: &mut Fleet, agent: &mut Agent, key: &[u8]| {
        agent.kill();
        fleet.controller.kill();
        fleet.controller.spawn().wait().exits(2).says("other keys").says("ssh_host_key");
        // As an impostor would, it gets past its own database.
        allow(&fleet.controller, key);
        fleet.controller.start();
        agent.start();
        agent.process().wait_for("wrong host key");
        assert_eq!(fleet.cli.node(&agent.id)["connected"], false);
    };

    fs::write(&path, &new).unwrap();
    is_refused(&mut fleet, &mut agent, &new);

    fs::write(&path, &old).unwrap();
    allow(&fleet.controller, &old);
    let public = PrivateKey::from_openssh(&new).unwrap().public_key().to_openssh().unwrap();
    fleet.controller.config = format!("next_host_keys = ['{public}']");
    announce(&mut fleet, &agent, "told");
    fs::write(&path, &new).unwrap();
    fleet.controller.config.clear();
    announce(&mut fleet, &agent, "changed");

    fs::write(&path, &old).unwrap();
    is_refused(&mut fleet, &mut agent, &old);
}

fn allow(controller: &Controller, host_key: &[u8]) {
    let key = lastrites_protocol::PublicKey(
        PrivateKey::from_openssh(host_key).unwrap().public_key().key_data().ed25519().unwrap().0,
    );
    controller.store().execute(&format!("UPDATE fleet SET host_keys = '{}'", serde_json::json!([key])));
}

#[test]
fn an_agent_dials_through_the_proxy_unless_no_proxy_names_the_controller() {
    let site = Site::new();
    let proxy = TcpListener::bind(site.address()).unwrap();
    let proxied = site.host().env("HTTPS_PROXY", format!("http://{}", proxy.local_addr().unwrap()));
    let mut controller = Controller::new(&site.host());
    // Nothing listens there, so only the proxy can lead to the controller.
    let (outside, inside) = (site.address(), controller.listen);
    controller.advertise = vec![outside.to_string()];
    let mut fleet = Fleet::start(controller, &[step("stop", "true")]);
    let mut agent = fleet.agent_on(&proxied, "behind");
    agent.start();

    proxy.set_nonblocking(true).unwrap();
    let (mut near, _) = eventually("the agent dials the proxy", || proxy.accept().ok());
    let head: Vec<_> = BufReader::new(&near).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    assert_eq!(head[0], format!("CONNECT {outside} HTTP/1.1"));
    near.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
    let far = TcpStream::connect(inside).unwrap();
    for (mut from, mut to) in [(near.try_clone().unwrap(), far.try_clone().unwrap()), (far, near)] {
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
