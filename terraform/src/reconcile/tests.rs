//! Tests of the comparison, and of the files that are generated from it.

use lastrites_model::api::Node;
use serde_json::{Value, json};

use super::*;
use crate::test_nodes::node;

fn state(resources: &[(&str, Value)]) -> String {
    let resource = |(address, attributes): &(&str, Value)| {
        let (module, address) = address.split_once('/').map_or((None, *address), |(module, rest)| (Some(module), rest));
        let (resource_type, name) = address.split_once('.').unwrap();
        json!({ "module": module, "mode": "managed", "type": resource_type, "name": name, "instances": [{ "attributes": attributes }] })
    };
    json!({ "version": 4, "resources": resources.iter().map(resource).collect::<Vec<_>>() }).to_string()
}

fn with<T>(json: &str, nodes: &[Node], look: impl FnOnce(&Comparison<'_, '_>) -> T) -> T {
    let fleet = Fleet { id: "fleet-1".parse().ok(), nodes: nodes.to_vec(), ..Fleet::default() };
    look(&compare(&State::parse(json).unwrap(), &fleet, &[]))
}

/// Describes each host's nodes and evidence.
fn found(resources: &[(&str, Value)], nodes: &[Node]) -> Vec<String> {
    let one = |compared: &ComparedHost<'_, '_>| match &compared.found {
        NodeMatch::Node(node, evidence) => format!("{} by {}", node.name, evidence.label()),
        NodeMatch::Ambiguous(nodes, evidence) => format!("{} unsure by {}", nodes.len(), evidence.label()),
        NodeMatch::NoAgent => "none".to_owned(),
    };
    with(&state(resources), nodes, |comparison| comparison.hosts.iter().map(one).collect())
}

fn machine(number: u8, name: &str) -> Node {
    let (macs, addresses) = (vec![format!("52:54:00:00:00:{number:02x}")], vec![format!("10.0.0.{number}")]);
    Node {
        name: name.to_owned(),
        machine_id: Some(format!("m{number}")),
        macs,
        addresses,
        ..node(number, &format!("m{number}"), None, "in-service")
    }
}

#[test]
fn the_strongest_evidence_decides_and_weaker_evidence_cannot_take_its_node() {
    let hosts = [
        ("aws_instance.a", json!({ "id": "m1", "private_ip": "10.0.0.2" })),
        (
            "vsphere_virtual_machine.b",
            json!({ "name": "c", "network_interface": [{ "mac_address": "52-54-00-00-00-02" }] }),
        ),
        ("hcloud_server.c", json!({ "id": "7", "ipv4_address": "10.0.0.3", "name": "d" })),
        ("libvirt_domain.d", json!({ "name": "D.example.com." })),
        ("libvirt_domain.e", json!({ "name": "a" })),
    ];
    let nodes = [machine(1, "a"), machine(2, "b"), machine(3, "c"), machine(4, "d")];
    assert_eq!(found(&hosts, &nodes), ["a by instance id", "b by MAC", "c by address", "d by name", "none"]);
}

#[test]
fn an_ambiguous_match_is_never_made() {
    let named = |address, name: &str| (address, json!({ "name": name }));
    assert_eq!(
        found(&[named("libvirt_domain.a", "web")], &[machine(1, "web"), machine(2, "web")]),
        ["2 unsure by name"]
    );
    let twins = [named("libvirt_domain.a", "web"), named("libvirt_domain.b", "web")];
    assert_eq!(found(&twins, &[machine(1, "web")]), ["1 unsure by name"; 2]);
    assert_eq!(found(&[named("libvirt_domain.a", "web.a.example")], &[machine(1, "web.b.example")]), ["none"]);
    let numbered = [("hcloud_server.a", json!({ "id": "42" }))];
    assert_eq!(found(&numbered, &[node(1, "42", None, "in-service")]), ["1 unsure by instance id"]);
    assert_eq!(found(&numbered, &[node(1, "42", Some("digitalocean"), "in-service")]), ["none"]);
}

#[test]
fn a_successor_on_a_cloud_does_not_match_the_host_whose_name_and_address_it_reuses() {
    let successor = Node { cloud: Some("aws".to_owned()), ..machine(1, "web") };
    let host = ("aws_instance.a", json!({ "id": "i-old", "private_ip": "10.0.0.1", "tags": { "Name": "web" } }));
    assert_eq!(found(&[host], &[successor]), ["none"]);
}

#[test]
fn several_groups_of_one_machine_get_one_guard_and_a_group_without_a_machine_is_not_a_host() {
    let hosts = [
        ("matchbox_group.default", json!({ "id": "default", "name": "a", "selector": { "os": "installed" } })),
        ("matchbox_group.install", json!({ "id": "install-a", "selector": { "mac": "52:54:00:00:00:01" } })),
        (
            "matchbox_group.worker",
            json!({ "id": "k8s-a", "selector.mac": "52:54:00:00:00:01", "selector.os": "installed" }),
        ),
    ];
    assert_eq!(found(&hosts, &[machine(1, "a")]), ["a by MAC"; 2]);
    let guards = with(&state(&hosts), &[machine(1, "a")], |comparison| comparison.guards());
    assert_eq!(guards.matches("resource \"lastrites_guard\"").count(), 1);
    assert!(guards.contains("= \"node-0000000000000001\"\n  host_resource_id = \"k8s-a\"\n"), "{guards}");
}

#[test]
fn a_guard_refers_to_its_host_where_possible_and_text_from_a_node_is_escaped() {
    let hosts = [
        ("hcloud_server.a", json!({ "id": "42" })),
        ("module.app[\"x\"]/aws_instance.b", json!({ "id": "i-2" })),
        ("libvirt_domain.c", json!({ "id": "u", "name": "c", "network_interface": [{ "addresses": ["10.0.0.3"] }] })),
    ];
    let nodes = [
        node(1, "42", Some("hetzner"), "in-service"),
        node(2, "i-2", None, "in-service"),
        Node { hostname: "c".to_owned(), ..machine(3, "${file(\"x\")}\n}") },
    ];
    let guards = with(&state(&hosts), &nodes, |comparison| comparison.guards());
    for expected in [
        "\"hcloud_server_a\" {\n  node  = hcloud_server.a.id\n  cloud = \"hetzner\"\n}",
        "\"module_app_x_aws_instance_b\" {\n  node       = \"i-2\"\n  depends_on = [module.app]\n}",
        "node             = \"$${file(\\\"x\\\")}\\n}\"\n  host_resource_id = libvirt_domain.c.id\n",
        "# libvirt_domain.c is ${file(\"x\")}\\n} (node-",
    ] {
        assert!(guards.contains(expected), "{expected}\n{guards}");
    }
}

#[test]
fn an_import_is_printed_only_where_its_id_is_known() {
    let hosts = [
        ("aws_instance.a", json!({ "id": "i-1" })),
        ("google_compute_instance.b", json!({ "id": "b", "project": "p", "zone": "z" })),
        ("google_compute_instance.c", json!({ "id": "c" })),
        ("matchbox_group.d", json!({ "id": "d", "selector": { "mac": "52:54:00:00:00:09" } })),
    ];
    let nodes = [node(2, "42", Some("hetzner"), "in-service"), machine(3, "metal")];
    let imports = with(&state(&hosts), &nodes, |comparison| comparison.imports());
    let items: Vec<_> = imports.lines().filter_map(|line| line.strip_prefix("  ")).collect();
    let expected = [
        "to = aws_instance.a",
        "id = \"i-1\"",
        "to = google_compute_instance.b",
        "id = \"projects/p/zones/z/instances/b\"",
        "to = hcloud_server.n2",
        "id = \"42\"",
    ];
    assert_eq!(items, expected);
    assert_eq!(imports.matches("# No import").count(), 3);
}

#[test]
fn the_hosts_file_contains_nothing_that_ssh_would_parse_as_an_option() {
    let hosts = [
        ("aws_instance.a", json!({ "id": "i-1", "private_ip": "10.0.0.9", "public_ip": "192.0.2.9" })),
        (
            "aws_instance.b",
            json!({ "id": "i-2", "public_ip": "", "private_dns": "-oProxyCommand=x", "tags": { "Name": "b" } }),
        ),
        ("aws_instance.c", json!({ "id": "m1", "private_ip": "10.0.0.1" })),
    ];
    let file = with(&state(&hosts), &[machine(1, "c")], |comparison| comparison.hosts_file());
    let lines: Vec<_> = file.lines().collect();
    assert_eq!((lines.len(), lines[0]), (2, "192.0.2.9  # aws_instance.a"));
    assert!(lines[1].starts_with("# aws_instance.b") && !file.contains("ProxyCommand"), "{file}");
}

#[test]
fn old_states_yield_current_addresses_including_tainted_and_deposed_objects() {
    let old = json!({ "version": 1, "modules": [
        { "path": ["root"], "resources": {
            "aws_instance.a": { "primary": { "id": "i-1" }, "deposed": [{ "id": "i-0", "attributes": {} }] },
            "data.aws_instance.b": { "primary": { "id": "i-2" } },
        } },
        { "path": ["root", "m", "n"], "resources": {
            "aws_instance.c.1": { "primary": null, "tainted": [{ "id": "i-3" }] },
            "aws_instance.d": { "primary": { "id": "i-4", "attributes": { "id": "i-4" }, "tainted": true } },
        } },
    ] });
    let one = |it: &ComparedHost<'_, '_>| {
        format!("{} {} {}", it.object.label(), it.instance_id.as_deref().unwrap(), it.is_tainted())
    };
    let expected = [
        "aws_instance.a i-1 false",
        "aws_instance.a (deposed 0) i-0 false",
        "module.m.module.n.aws_instance.c[1] i-3 true",
        "module.m.module.n.aws_instance.d i-4 true",
    ];
    assert_eq!(
        with(&old.to_string(), &[], |comparison| comparison.hosts.iter().map(one).collect::<Vec<_>>()),
        expected
    );
}

#[test]
fn a_match_that_stronger_evidence_contradicts_is_marked_and_gets_no_guard() {
    let hosts = [
        (
            "matchbox_group.a",
            json!({ "id": "a", "selector": { "mac": "52:54:00:00:00:09" }, "metadata": { "domain_name": "a" } }),
        ),
        ("aws_instance.b", json!({ "id": "i-old", "private_ip": "10.0.0.2" })),
        ("matchbox_group.any", json!({ "id": "any", "metadata": { "domain_name": "example.com" } })),
    ];
    let nodes = [machine(1, "a"), Node { instance_id: "i-new".to_owned(), ..machine(2, "b") }];
    with(&state(&hosts), &nodes, |comparison| {
        let search_warnings: Vec<_> = comparison.hosts.iter().map(ComparedHost::doubt).collect();
        assert!(
            matches!(search_warnings[..], [Some(a), Some(b)] if a.contains("MAC") && b.contains("instance id")),
            "{search_warnings:?}"
        );
        assert!(!comparison.is_consistent() && !comparison.guards().contains("resource"));
    });
}

#[test]
fn a_node_in_an_unrecognized_state_counts_as_live_and_gets_a_guard() {
    let nodes = [node(1, "i-1", None, "hibernating"), node(2, "i-2", None, "hibernating")];
    with(&state(&[("aws_instance.a", json!({ "id": "i-1" }))]), &nodes, |comparison| {
        assert_eq!(
            (comparison.hosts[0].node(), &comparison.nodes_not_in_state[..]),
            (Some(&nodes[0]), &[&nodes[1]][..])
        );
        assert!(comparison.guards().contains("resource \"lastrites_guard\""));
    });
}

#[test]
fn a_reinstalled_machine_matches_its_new_node_and_not_the_node_of_its_old_guard() {
    let guard = json!({
        "id": "guard-1", "fleet_id": "fleet-1", "node_id": crate::test_nodes::id(9), "instance_id": "m9",
        "host_resource_id": "a",
    });
    let hosts = [
        ("matchbox_group.a", json!({ "id": "a", "selector": { "mac": "52:54:00:00:00:01" } })),
        ("lastrites_guard.a", guard),
    ];
    let old = node(9, "m9", None, "torn-down");
    assert_eq!(found(&hosts, std::slice::from_ref(&old)), ["n9 by guard"]);
    assert_eq!(found(&hosts, &[old, machine(1, "a")]), ["a by MAC"]);
}
