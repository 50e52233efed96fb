//! A host keeps its node for its whole life, and a copy of its disk never takes over that node.

use lastrites_tests::{Agent, Fleet, Site, step, text, until};
use nix::sys::signal::Signal;

use crate::host_identity::{HostIdentity, new_uuid};

const SKIP_IF_OFFLINE: &str = "--if-unreachable skip --wait 0";

fn fleet() -> Fleet {
    Fleet::new(&[step("stop", "true")])
}

fn agent(fleet: &Fleet, identity: &HostIdentity) -> Agent {
    let mut agent = fleet.agent_on(&identity.boot(&fleet.site), "web");
    agent.instance_id = None;
    agent
}

fn join(fleet: &Fleet, identity: &HostIdentity) -> Agent {
    let mut agent = agent(fleet, identity);
    fleet.connect(&mut agent);
    // The agent's response shows that it has stored everything that the controller sent before.
    fleet.cli.ok(&format!("rehearse {}", agent.id));
    agent
}

fn reboot(fleet: &Fleet, agent: &mut Agent, identity: &HostIdentity) {
    fleet.kill_agent(agent);
    agent.host = identity.boot(&fleet.site);
    fleet.connect(agent);
}

/// An agent with a copy of the original's state directory, not started yet.
fn copy_of(fleet: &Fleet, original: &Agent, identity: &HostIdentity) -> Agent {
    let mut copy = agent(fleet, identity);
    copy.instance_id.clone_from(&original.instance_id);
    fleet.site.copy(&original.state_dir, &copy.state_dir);
    copy
}

#[test]
fn a_new_instance_id_a_boot_with_none_and_a_new_machine_id_each_keep_the_node() {
    let (fleet, first) = (fleet(), HostIdentity::new());
    let mut agent = join(&fleet, &first);
    let (id, edited) = (agent.id.clone(), HostIdentity { instance_id: "i-edited".into(), ..first });
    let no_data_source = HostIdentity { instance_id: "iid-datasource-none".into(), cloud: "none", ..edited.clone() };
    for identity in
        [&edited, &no_data_source, &HostIdentity { machine_id: HostIdentity::new().machine_id, ..edited.clone() }]
    {
        reboot(&fleet, &mut agent, identity);
        assert_eq!(agent.id, id);
    }
    fleet.cli.ok(&format!("teardown {id} {SKIP_IF_OFFLINE}"));
    assert_eq!(agent.ran(), ["stop"]);
}

#[test]
fn a_cloned_disk_gets_nothing_of_an_original_that_is_off() {
    let (fleet, identity) = (fleet(), HostIdentity::new());
    let mut original = join(&fleet, &identity);
    fleet.cli.ok("node set web --var whose=the-originals");
    original.command("vars --wait whose").wait().exits(0);
    fleet.kill_agent(&mut original);
    let mut copy = copy_of(&fleet, &original, &HostIdentity { dmi_uuid: new_uuid(), ..identity.clone() });
    fleet.connect(&mut copy);

    fleet
        .cli
        .run(&format!("teardown {} {SKIP_IF_OFFLINE} --json", identity.instance_id))
        .fails_with("conflict")
        .says(&copy.id);
    copy.command("vars").wait().never_says("the-originals");
    assert!(original.ran().is_empty() && copy.ran().is_empty());
}

#[test]
fn an_image_with_an_instance_id_baked_in_is_a_candidate() {
    let fleet = fleet();
    let mut original = fleet.agent_on(&HostIdentity::new().boot(&fleet.site), "web");
    fleet.connect(&mut original);
    fleet.kill_agent(&mut original);
    let mut copy = copy_of(&fleet, &original, &HostIdentity::new());
    fleet.connect(&mut copy);
    assert_eq!(fleet.cli.node(&copy.id)["conflicts_with"], original.id);
}

#[test]
fn a_copy_that_differs_only_in_boot_id_does_not_displace_a_paused_original() {
    const PRINT_BOOT_ID: &str = "cat /proc/sys/kernel/random/boot_id";
    let (fleet, identity) =
        (Fleet::new(&[step("stop", PRINT_BOOT_ID)]), HostIdentity { dmi_uuid: String::new(), ..HostIdentity::new() });
    let mut original = join(&fleet, &identity);
    original.process().signal(Signal::SIGSTOP);
    let mut copy = copy_of(&fleet, &original, &identity);
    copy.start();
    until("the copy is refused", || copy.status()["cause"].as_str().is_some_and(|cause| cause.contains(&original.id)));
    original.process().signal(Signal::SIGCONT);
    copy.wait_connected();

    let original_boot_id = original.host.spawn("sh", ["-c", PRINT_BOOT_ID]).wait().exits(0).stdout;
    assert_eq!(fleet.cli.ok(&format!("teardown {}", identity.instance_id)).stdout, original_boot_id);
    assert_eq!(original.ran(), ["stop"]);
    copy.stop();
    assert!(copy.ran().is_empty());
}

#[test]
fn a_new_instance_id_with_no_real_uuid_is_another_node_and_the_first_is_not_skipped() {
    let placeholder = "03000200-0400-0500-0006-000700080009".to_owned();
    for (dmi_uuid, in_container) in [(String::new(), false), (placeholder, false), (new_uuid(), true)] {
        let (fleet, identity) = (fleet(), HostIdentity { dmi_uuid, in_container, ..HostIdentity::new() });
        let mut agent = join(&fleet, &identity);
        let first = agent.id.clone();
        reboot(&fleet, &mut agent, &HostIdentity { instance_id: "i-edited".into(), ..identity });
        assert_ne!(agent.id, first);

        fleet.cli.run(&format!("teardown {first} {SKIP_IF_OFFLINE} --json")).fails_with("conflict").says(&agent.id);
        fleet.cli.ok("teardown i-edited");
        fleet.cli.ok(&format!("teardown {first} {SKIP_IF_OFFLINE}"));
        assert_eq!((fleet.site.ran(&first).len(), agent.ran().len()), (0, 1));
    }
}

#[test]
fn a_host_with_no_uuid_has_its_node_again_after_one_boot_with_no_data_source() {
    let (fleet, identity) = (fleet(), HostIdentity { dmi_uuid: String::new(), ..HostIdentity::new() });
    let mut agent = join(&fleet, &identity);
    let first = agent.id.clone();
    reboot(
        &fleet,
        &mut agent,
        &HostIdentity { instance_id: "iid-datasource-none".into(), cloud: "none", ..identity.clone() },
    );
    assert_ne!(agent.id, first);
    reboot(&fleet, &mut agent, &identity);
    assert_eq!(agent.id, first);
}

#[test]
fn a_copy_of_a_connected_original_does_not_prevent_skipping_the_original_later() {
    let (fleet, identity) = (fleet(), HostIdentity { dmi_uuid: String::new(), ..HostIdentity::new() });
    let mut original = join(&fleet, &identity);
    let mut copy = copy_of(&fleet, &original, &HostIdentity { instance_id: "i-copy".into(), ..identity });
    fleet.connect(&mut copy);
    fleet.kill_agent(&mut original);
    fleet.cli.ok(&format!("teardown {} {SKIP_IF_OFFLINE}", original.id));
}

#[test]
fn hosts_that_share_a_placeholder_instance_id_do_not_conflict() {
    let fleet = fleet();
    for placeholder in ["iid-dsopennebula", "id-ovf", "iid-AZURE-NODE", "iid-local01"] {
        let identity = HostIdentity { instance_id: placeholder.into(), ..HostIdentity::new() };
        let node = fleet.cli.node(&join(&fleet, &identity).id);
        assert_eq!(node["instance_id"], identity.machine_id);
    }
}

#[test]
fn a_droplet_is_on_digitalocean_whatever_its_data_source() {
    let fleet = fleet();
    let agent = join(&fleet, &HostIdentity { cloud: "configdrive", vendor: "DigitalOcean", ..HostIdentity::new() });
    assert_eq!(fleet.cli.node(&agent.id)["cloud"], "digitalocean");
}

#[test]
fn only_on_azure_an_instance_id_matches_in_either_byte_order() {
    let (reported, asked) = ("3B2C1D6F-478A-954E-B0D6-17C2E9A45F38", "6f1d2c3b-8a47-4e95-b0d6-17c2e9a45f38");
    for (cloud, exit) in [("azure", 0), ("openstack", 3)] {
        let fleet = fleet();
        let _agent = join(&fleet, &HostIdentity { cloud, instance_id: reported.into(), ..HostIdentity::new() });
        fleet.cli.run(&format!("teardown {asked}")).exits(exit);
    }
}

#[test]
fn an_original_that_boots_after_its_copy_blocks_the_teardown_even_if_it_cannot_join() {
    for uses in ["", "--uses 1"] {
        let (fleet, identity) = (fleet(), HostIdentity { dmi_uuid: String::new(), ..HostIdentity::new() });
        let mut original = agent(&fleet, &identity);
        original.token = Some(fleet.cli.token(&format!("--runbook web {uses}")));
        fleet.connect(&mut original);
        fleet.kill_agent(&mut original);
        let mut copy = copy_of(&fleet, &original, &identity);
        fleet.connect(&mut copy);
        assert_eq!(copy.id, original.id);
        original.host = identity.boot(&fleet.site);
        original.start();
        until("the original is refused and drops its node id", || original.status()["node_id"] != copy.id);

        fleet.cli.run(&format!("teardown {} --json", copy.id)).fails_with("conflict");
        assert!(copy.ran().is_empty());
        fleet.cli.ok(&format!("node revive {}", copy.id));
        fleet.cli.ok(&format!("teardown {}", copy.id));
    }
}

#[test]
fn a_node_is_not_skipped_if_its_host_may_have_tried_to_rejoin_with_a_used_up_token() {
    let (fleet, identity) = (fleet(), HostIdentity { dmi_uuid: String::new(), ..HostIdentity::new() });
    let mut agent = agent(&fleet, &identity);
    agent.token = Some(fleet.cli.token("--runbook web --uses 1"));
    fleet.connect(&mut agent);
    fleet.kill_agent(&mut agent);
    agent.host = HostIdentity { instance_id: "i-edited".into(), ..identity }.boot(&fleet.site);
    let used_up = fleet.cli.list("token").into_iter().find(|token| token["state"] == "used-up").unwrap();
    agent.spawn().wait().exits(2).says(&text(&used_up["id"]));

    let line = format!("teardown {} {SKIP_IF_OFFLINE}", agent.id);
    fleet.cli.run(&format!("{line} --json")).fails_with("conflict");
    fleet.cli.ok(&format!("{line} --skip stop"));
}

#[test]
fn a_host_without_a_uuid_returns_to_the_node_of_each_earlier_instance_id() {
    let (fleet, identity) = (fleet(), HostIdentity { dmi_uuid: String::new(), ..HostIdentity::new() });
    let mut agent = join(&fleet, &HostIdentity { instance_id: "i-1".into(), ..identity.clone() });
    for id in ["i-2", "i-3", "i-1", "i-2"] {
        reboot(&fleet, &mut agent, &HostIdentity { instance_id: id.into(), ..identity.clone() });
        assert_eq!(fleet.cli.node(id)["id"], agent.id);
    }
    assert_eq!(fleet.cli.list("node").len(), 3);
}

#[test]
fn the_stale_link_of_a_rebooted_host_that_is_reconnecting_is_not_an_expected_disconnect() {
    let leave = step("leave", "echo leaving; gate hold; exit 1").with("expect_disconnect = true");
    let steps = [leave, step("forget", "true").on_controller()];
    let ((fleet, relay), identity) =
        (Fleet::behind_relay_on(&Site::with_short_keepalive().host(), &steps), HostIdentity::new());
    let mut agent = join(&fleet, &identity);
    let mut caller = fleet.cli.spawn("teardown web --wait 0");
    caller.wait_for("leaving");
    relay.freeze_existing();
    fleet.site.gate("hold").finish_step();
    agent.kill();
    agent.host = identity.boot(&fleet.site);
    agent.start();
    caller.wait().exits(1);
    assert_eq!(agent.ran(), ["leave"]);
}
