//! `dns.delete` against a real Knot.

mod knot;

use self::knot::{Knot, SECRET};
use crate::routed_testbed::RoutedTestbed;
use crate::run_checks::{RunChecks, assert_no_secret_leaked, cancel_running_run};

const WRONG_SECRET: &str = "bm90LXRoZS1zZWNyZXQtdGhhdC10aGUtc2VydmVyLWhhcw==";
const WEB_1: &str = "web-1 A 192.0.2.2";
/// A step that retries until this timeout fails its test. So a step that ends has not retried its error.
const LONGER_THAN_A_TEST: &str = "1h";

/// A server that echoes each request as a response with the given code, so the signature is not valid.
const ECHO: &str = "
import socket, sys
server = socket.create_server(('127.0.0.1', 5300))
print('listening', flush=True)
while True:
    peer = server.accept()[0].makefile('rwb')
    length = peer.read(2)
    message = bytearray(peer.read(int.from_bytes(length, 'big')))
    message[2] |= 0x84
    message[3] = int(sys.argv[1])
    peer.write(length + message)
    peer.close()
";

fn testbed() -> RoutedTestbed {
    let connection = |name: &str, server: &str, zone: &str, key: &str| {
        format!("[connections.{name}]\nkind = 'dns'\nserver = '{server}'\nzone = '{zone}'\nkey_file = 'key'\n{key}\n")
    };
    let config = [
        connection("main", "127.0.0.1", "example.test", "key_name = 'lastrites'"),
        connection("bind-key-file", "127.0.0.1:53", "example.test.", ""),
        connection("unknown-key", "127.0.0.1", "example.test", "key_name = 'unknown'"),
        connection("narrow", "127.0.0.1", "example.test", "key_name = 'narrow'"),
        connection("no-zone", "127.0.0.1", "other.test", "key_name = 'lastrites'"),
        connection("empty", "127.0.0.1", "empty.test", "key_name = 'lastrites'"),
        connection("echo", "127.0.0.1:5300", "example.test", "key_name = 'lastrites'"),
    ];
    let testbed = RoutedTestbed::new("dns.delete", &config.concat());
    testbed.fleet.site.write("key", format!("{SECRET}\n"));
    testbed
}

#[test]
fn a_dead_nodes_addresses_are_removed_and_every_other_record_is_kept() {
    let mut testbed = testbed();
    let records = "web-1 A 192.0.2.2\nweb-1 A 192.0.2.77\nweb-1 A 203.0.113.9\nweb-1 AAAA 2001:db8::2
web-1 AAAA 2001:db8::77\nweb-1 TXT kept\nweb-10 A 192.0.2.2\nsub.web-1 A 192.0.2.2";
    let knot = Knot::start(&testbed.hub, records);
    let before = knot.zone();
    testbed.old.sh("ip address add 2001:db8::2/128 dev hub nodad");
    let mut agent = testbed.join(&testbed.old, "WEB-1.example.test");
    testbed.fleet.cli.ok(&format!("node set {} --var public=203.0.113.9", agent.id));
    testbed.set("connection = 'main', addresses = ['{{ vars.public }}']", "2m");

    testbed.run("rehearse", &agent).exits(0).says("192.0.2.2").says("203.0.113.9").says("2001:db8::2");
    assert_eq!(knot.zone(), before);
    testbed.fleet.kill_agent(&mut agent);
    testbed.run("teardown", &agent).exits(0).says("192.0.2.2").says("203.0.113.9").says("2001:db8::2");
    assert_eq!(knot.removed_since(&before), [WEB_1, "web-1 A 203.0.113.9", "web-1 AAAA 2001:db8::2"]);
    drop(knot);
    assert_no_secret_leaked(&mut testbed.fleet, &[SECRET]);
}

#[test]
fn a_successor_keeps_its_addresses_including_those_shared_with_the_old_node() {
    let testbed = testbed();
    let knot =
        Knot::start(&testbed.hub, "web-1 A 192.0.2.2\nweb-1 A 192.0.2.3\nweb-1 A 192.0.2.50\nweb-1 A 203.0.113.9");
    let before = knot.zone();
    testbed.set("connection = 'main', addresses = ['{{ vars.public }}']", "2m");
    let [old, new] = [&testbed.old, &testbed.new].map(|machine| {
        machine.sh("ip address add 192.0.2.50/32 dev hub");
        let agent = testbed.join(machine, "web-1");
        testbed.fleet.cli.ok(&format!("node set {} --var public=203.0.113.9", agent.id));
        agent
    });

    testbed.run("teardown", &old).exits(0).says(&new.id).says("192.0.2.50").says("203.0.113.9");
    assert_eq!(knot.removed_since(&before), [WEB_1]);
    testbed.run("teardown", &new).exits(0);
    assert_eq!(knot.removed_since(&before).len(), 4);
}

#[test]
fn a_name_that_points_elsewhere_stays_whether_or_not_the_successor_has_joined() {
    let testbed = testbed();
    let knot = Knot::start(&testbed.hub, "web-1 A 192.0.2.3");
    let before = knot.zone();
    let old = testbed.join(&testbed.old, "web-1");
    testbed.run("rehearse", &old).step_fails_naming(&["192.0.2.3"]);
    testbed.run_with(&old, "").exits(0).says("192.0.2.3").says("192.0.2.2");

    let new = testbed.join(&testbed.new, "web-1");
    testbed.run("rehearse", &old).exits(0).says("192.0.2.3");
    testbed.run("teardown", &old).exits(0).says("192.0.2.3").says(&new.id);
    assert_eq!(knot.zone(), before);
}

#[test]
fn a_template_value_cannot_make_a_wildcard_or_leave_the_zone() {
    let testbed = testbed();
    let records = "@ A 192.0.2.2\n* A 192.0.2.2\nweb-1 A 192.0.2.2\nalias CNAME web-1\nchild NS ns.other.test.";
    let knot = Knot::start(&testbed.hub, records);
    let before = knot.zone();
    testbed.run("teardown", &testbed.join(&testbed.new, "*")).step_fails_naming(&["\"*\"", "DNS name"]);
    let agent = testbed.join(&testbed.old, "web-1");
    testbed.set("connection = 'main', name = '{{ vars.x }}'", "2m");
    for invalid in ["*", "\\042", "@", "", ".", "..", "a/../web-1", "web-1?", "\"web-1\"", "web-1\nweb-2", "web-1 A"] {
        testbed.run_with(&agent, invalid).step_fails_naming(&[&format!("{invalid:?}"), "DNS name"]);
    }
    testbed.run_with(&agent, "web-1.other.test.").step_fails_naming(&["web-1.other.test.", "example.test."]);
    testbed.run_with(&agent, "alias").step_fails_naming(&["alias.example.test.", "web-1.example.test."]);
    testbed.run_with(&agent, "child").step_fails_naming(&["child.example.test.", "delegated"]);
    testbed.run_with(&agent, "only-the-wildcard-answers").exits(0);
    testbed.set("connection = 'main', addresses = ['{{ vars.x }}']", "2m");
    testbed.run_with(&agent, "192.0.2.0/24").step_fails_naming(&["192.0.2.0/24"]);
    assert_eq!(knot.zone(), before);

    for name in ["@", "*"] {
        testbed.set(&format!("connection = 'main', name = '{name}'"), "2m");
        testbed.run_with(&agent, "").exits(0);
    }
    assert_eq!(knot.removed_since(&before), ["* A 192.0.2.2", "example.test. A 192.0.2.2"]);
}

#[test]
fn a_refusal_fails_the_step_and_its_rehearsal_without_retries_and_names_the_cause() {
    let mut testbed = testbed();
    let knot = Knot::start(&testbed.hub, WEB_1);
    let before = knot.zone();
    let agent = testbed.join(&testbed.old, "web-1");
    let refused = |connection: &str, cause: &str| {
        testbed.set(&format!("connection = '{connection}'"), LONGER_THAN_A_TEST);
        for command in ["rehearse", "teardown"] {
            testbed.run(command, &agent).step_fails_naming(&[cause]);
        }
        testbed.run("node revive", &agent).exits(0);
    };
    refused("unknown-key", "BADKEY");
    refused("narrow", "narrow");
    refused("no-zone", "NOTAUTH");
    for (code, cause) in [("5", "REFUSED"), ("0", "signed"), ("3", "signed")] {
        let mut echo = testbed.hub.host.spawn("python3", ["-c", ECHO, code]);
        echo.wait_for("listening");
        refused("echo", cause);
    }
    testbed.fleet.site.write("key", WRONG_SECRET);
    refused("main", "BADSIG");
    assert_eq!(knot.zone(), before);

    testbed.fleet.site.write(
        "key",
        format!(
            "/*\n * Ours.\n */\nkey \"strong\" {{\n\talgorithm hmac-sha512; /* new */\n\tsecret \"{SECRET}\";\n}};\n"
        ),
    );
    refused("main", "key_name");
    testbed.set("connection = 'bind-key-file'", "2m");
    testbed.run("teardown", &agent).exits(0);
    assert_eq!(knot.removed_since(&before), [WEB_1]);
    drop(knot);
    assert_no_secret_leaked(&mut testbed.fleet, &[SECRET, WRONG_SECRET]);
}

#[test]
fn a_server_with_a_wrong_clock_fails_the_step_with_badtime() {
    let testbed = testbed();
    testbed.hub.shift_clock("+1h");
    let _knot = Knot::start(&testbed.hub, WEB_1);
    testbed.set("connection = 'main'", LONGER_THAN_A_TEST);
    testbed.run("teardown", &testbed.join(&testbed.old, "web-1")).step_fails_naming(&["BADTIME"]);
}

#[test]
fn a_server_that_is_down_or_failing_is_retried() {
    let testbed = testbed();
    let agent = testbed.join(&testbed.old, "web-1");
    let mut teardown = testbed.fleet.cli.spawn("teardown web-1");
    teardown.wait_for("Connection refused");
    let knot = Knot::start(&testbed.hub, WEB_1);
    teardown.wait().exits(0);
    assert!(!knot.zone().contains(&WEB_1.to_owned()));

    testbed.run("node revive", &agent).exits(0);
    testbed.run_with(&agent, "").exits(0);
    testbed.set("connection = 'empty'", LONGER_THAN_A_TEST);
    let mut teardown = testbed.fleet.cli.spawn("teardown web-1 --json");
    teardown.wait_for("SERVFAIL");
    cancel_running_run(&testbed.fleet.cli, &mut teardown);
}

#[test]
fn a_node_with_no_address_is_an_error() {
    let testbed = testbed();
    // The agent reaches the controller on an address of the loopback device, which is not reported.
    testbed.hub.sh("ip link delete old; ip link delete new");
    let agent = testbed.join(&testbed.hub, "web-1");
    testbed.run("teardown", &agent).step_fails_naming(&["with.addresses"]);
}

#[test]
fn an_address_from_a_var_stays_until_the_successor_has_that_var_too() {
    let testbed = testbed();
    let knot = Knot::start(&testbed.hub, "web-1 A 203.0.113.9");
    let before = knot.zone();
    testbed.set("connection = 'main', addresses = ['{{ vars.public }}']", "2m");
    let [old, new] = [&testbed.old, &testbed.new].map(|machine| testbed.join(machine, "web-1"));
    let give = |id: &str| testbed.fleet.cli.ok(&format!("node set {id} --var public=203.0.113.9"));
    give(&old.id);
    let mut teardown = testbed.fleet.cli.spawn(&format!("teardown {}", old.id));
    teardown.wait_for("vars.public");
    give(&new.id);
    teardown.wait().exits(0).says("203.0.113.9");
    assert_eq!(knot.zone(), before);
}
