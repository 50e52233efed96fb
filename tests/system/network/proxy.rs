//! A node that can reach the controller only through a real HTTP proxy.

use lastrites_tests::{Agent, Process, step, until};

use crate::lab::{Lab, PORT};
use crate::machine::Machine;

const PROXY_PORT: u16 = 8888;
const PASSWORD: &str = "open-sesame";

/// Tinyproxy, on a machine between the node and the controller that does not route packets.
struct Proxy {
    process: Process,
    machine: Machine,
}

impl Proxy {
    fn start(lab: &Lab) -> Self {
        let machine = Machine::new(&lab.fleet.site, "proxy", 3);
        machine.wire_to(&lab.hub);
        machine.wire_to(&lab.node);
        let address = machine.address;
        let config = format!("Listen {address}\nPort {PROXY_PORT}\nConnectPort {PORT}\nBasicAuth web {PASSWORD}\n");
        lab.fleet.site.write("tinyproxy.conf", config);
        Self { process: Self::spawn(&machine), machine }
    }

    fn spawn(machine: &Machine) -> Process {
        let mut process = machine.host.spawn("tinyproxy", ["-d", "-c", "tinyproxy.conf"]);
        until("the proxy listens", || {
            assert!(process.is_running(), "tinyproxy has ended");
            !machine.listeners().is_empty()
        });
        process
    }

    /// An agent that is configured to use this proxy, not started yet.
    fn agent(&self, lab: &Lab, password: &str) -> Agent {
        let url = format!("http://web:{password}@{}:{PROXY_PORT}", self.machine.address);
        lab.fleet.agent_on(&lab.node.host.env("HTTPS_PROXY", url), "web-1")
    }
}

#[test]
fn a_node_with_no_route_to_the_controller_is_torn_down_through_a_proxy_that_restarts() {
    let lab = Lab::unwired(&[step("stop", "echo stopping; gate stop; echo stopped")]);
    let mut proxy = Proxy::start(&lab);
    lab.agent().spawn().wait_for("Network is unreachable");

    let mut agent = proxy.agent(&lab, PASSWORD);
    lab.fleet.connect(&mut agent);
    let mut teardown = lab.fleet.cli.spawn(&format!("teardown {}", agent.id));
    teardown.wait_for("stopping");

    proxy.process.kill();
    lab.fleet.site.gate("stop").finish_step();
    proxy.process = Proxy::spawn(&proxy.machine);

    assert_eq!(teardown.wait().exits(0).stdout, "stopping\nstopped\n");
    assert_eq!(agent.ran(), ["stop"]);
}

#[test]
fn a_proxy_that_refuses_the_password_is_named_and_the_password_is_not() {
    let lab = Lab::unwired(&[step("stop", "")]);
    let proxy = Proxy::start(&lab);
    let mut agent = proxy.agent(&lab, "not-the-password");

    agent.start();
    let address = proxy.machine.address.to_string();
    until("the agent has failed to connect", || agent.status()["cause"].is_string());

    agent.command("status").wait().exits(4).says(&address).says("HTTP/1.").never_says("not-the-password");
    agent.stop().says(&address).never_says("not-the-password");
    assert!(lab.fleet.cli.list("node").is_empty());
}

#[test]
fn no_proxy_bypasses_the_proxy_only_if_it_matches_the_controller() {
    let lab = Lab::new(&[step("stop", "")]);
    let proxy = Proxy::start(&lab);
    let (direct, proxied) = (format!("{}:{PORT}", lab.hub.address), format!("{}:{PROXY_PORT}", proxy.machine.address));

    for (no_proxy, peer) in [
        (format!("localhost,{}", lab.hub.address), &direct),
        (format!("{}/24", lab.hub.address), &direct),
        ("*".to_owned(), &direct),
        (format!("localhost,{}0", lab.hub.address), &proxied),
    ] {
        let mut agent = proxy.agent(&lab, PASSWORD);
        agent.host = agent.host.env("NO_PROXY", &no_proxy);
        lab.fleet.connect(&mut agent);
        let connections = lab.node.connections();
        let peers: Vec<_> = connections.iter().map(|(_, remote)| remote).collect();
        assert_eq!(peers, [peer], "with NO_PROXY={no_proxy}");
    }
}
