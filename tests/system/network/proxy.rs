//! A node that can reach the controller only through a real HTTP proxy.

use lastrites_tests::{Agent, Process, step, until};

use crate::machine::Machine;
use crate::testbed::{PORT, Testbed};

const PROXY_PORT: u16 = 8888;
const PASSWORD: &str = "open-sesame";

/// Tinyproxy, on a machine between the node and the controller that does not route packets.
struct Proxy {
    process: Process,
    machine: Machine,
}

impl Proxy {
    fn start(testbed: &Testbed) -> Self {
        let machine = Machine::new(&testbed.fleet.site, "proxy", 3);
        machine.wire_to(&testbed.hub);
        machine.wire_to(&testbed.node);
        let address = machine.address;
        let config = format!("Listen {address}\nPort {PROXY_PORT}\nConnectPort {PORT}\nBasicAuth web {PASSWORD}\n");
        testbed.fleet.site.write("tinyproxy.conf", config);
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
    fn agent(&self, testbed: &Testbed, password: &str) -> Agent {
        let url = format!("http://web:{password}@{}:{PROXY_PORT}", self.machine.address);
        testbed.fleet.agent_on(&testbed.node.host.env("HTTPS_PROXY", url), "web-1")
    }
}

#[test]
fn a_node_with_no_route_to_the_controller_is_torn_down_through_a_proxy_that_restarts() {
    let testbed = Testbed::unwired(&[step("stop", "echo stopping; gate stop; echo stopped")]);
    let mut proxy = Proxy::start(&testbed);
    testbed.agent().spawn().wait_for("Network is unreachable");

    let mut agent = proxy.agent(&testbed, PASSWORD);
    testbed.fleet.connect(&mut agent);
    let mut teardown = testbed.fleet.cli.spawn(&format!("teardown {}", agent.id));
    teardown.wait_for("stopping");

    proxy.process.kill();
    testbed.fleet.site.gate("stop").finish_step();
    proxy.process = Proxy::spawn(&proxy.machine);

    assert_eq!(teardown.wait().exits(0).stdout, "stopping\nstopped\n");
    assert_eq!(agent.ran(), ["stop"]);
}

#[test]
fn a_proxy_that_refuses_the_password_is_named_and_the_password_is_not() {
    let testbed = Testbed::unwired(&[step("stop", "")]);
    let proxy = Proxy::start(&testbed);
    let mut agent = proxy.agent(&testbed, "not-the-password");

    agent.start();
    let address = proxy.machine.address.to_string();
    until("the agent has failed to connect", || agent.status()["cause"].is_string());

    agent.command("status").wait().exits(4).says(&address).says("HTTP/1.").never_says("not-the-password");
    agent.stop().says(&address).never_says("not-the-password");
    assert!(testbed.fleet.cli.list("node").is_empty());
}

#[test]
fn no_proxy_bypasses_the_proxy_only_if_it_matches_the_controller() {
    let testbed = Testbed::new(&[step("stop", "")]);
    let proxy = Proxy::start(&testbed);
    let (direct, proxied) =
        (format!("{}:{PORT}", testbed.hub.address), format!("{}:{PROXY_PORT}", proxy.machine.address));

    for (no_proxy, peer) in [
        (format!("localhost,{}", testbed.hub.address), &direct),
        (format!("{}/24", testbed.hub.address), &direct),
        ("*".to_owned(), &direct),
        (format!("localhost,{}0", testbed.hub.address), &proxied),
    ] {
        let mut agent = proxy.agent(&testbed, PASSWORD);
        agent.host = agent.host.env("NO_PROXY", &no_proxy);
        testbed.fleet.connect(&mut agent);
        let connections = testbed.node.connections();
        let peers: Vec<_> = connections.iter().map(|(_, remote)| remote).collect();
        assert_eq!(peers, [peer], "with NO_PROXY={no_proxy}");
    }
}
