//! A host keeps its node all its life, and a copy of its disk never gets it.

use lastrites_tests::{Agent, Fleet, Site, step, text, until};
use nix::sys::signal::Signal;

use crate::signs::{Signs, new_uuid};

const IN_HASTE: &str = "--if-unreachable skip --wait 0";

fn fleet() -> Fleet {
    Fleet::new(&[step("stop", "true")])
}

fn agent(fleet: &Fleet, signs: &Signs) -> Agent {
    let mut agent = fleet.agent_on(&signs.boot(&fleet.site), "web");
    agent.instance_id = None;
    agent
}

fn join(fleet: &Fleet, signs: &Signs) -> Agent {
    let mut agent = agent(fleet, signs);
    fleet.connect(&mut agent);
    // Its answer shows that it has stored all that it was sent.
    fleet.cli.ok(&format!("rehearse {}", agent.id));
    agent
}

fn reboot(fleet: &Fleet, agent: &mut Agent, signs: &Signs) {
    fleet.lose(agent);
    agent.host = signs.boot(&fleet.site);
    fleet.connect(agent);
}

/// Not started yet.
fn copy_of(fleet: &Fleet, original: &Agent, signs: &Signs) -> Agent {
    let mut copy = agent(fleet, signs);
    copy.instance_id.clone_from(&original.instance_id);
    fleet.site.copy(&original.state_dir, &copy.state_dir);
    copy
}

#[test]
fn a_new_instance_id_a_boot_with_none_and_a_new_machine_id_each_keep_the_node() {
    let (fleet, first) = (fleet(), Signs::new());
    let mut agent = join(&fleet, &first);
    let (id, edited) = (agent.id.clone(), Signs { instance_id: "i-edited".into(), ..first });
    let no_data_source = Signs { instance_id: "iid-datasource-none".into(), cloud: "none", ..edited.clone() };
    for signs in [&edited, &no_data_source, &Signs { machine_id: Signs::new().machine_id, ..edited.clone() }] {
        reboot(&fleet, &mut agent, signs);
        assert_eq!(agent.id, id);
    }
    fleet.cli.ok(&format!("teardown {id} {IN_HASTE}"));
    assert_eq!(agent.ran(), ["stop"]);
}

#[test]
fn a_cloned_disk_gets_nothing_of_an_original_that_is_off() {
    let (fleet, signs) = (fleet(), Signs::new());
    let mut original = join(&fleet, &signs);
    fleet.cli.ok("node set web --var whose=the-originals");
    original.command("vars --wait whose").wait().exits(0);
    fleet.lose(&mut original);
    let mut copy = copy_of(&fleet, &original, &Signs { dmi_uuid: new_uuid(), ..signs.clone() });
    fleet.connect(&mut copy);

    fleet.cli.run(&format!("teardown {} {IN_HASTE} --json", signs.instance_id)).fails_with("conflict").says(&copy.id);
    copy.command("vars").wait().never_says("the-originals");
    assert!(original.ran().is_empty() && copy.ran().is_empty());
}

#[test]
fn an_image_with_an_instance_id_baked_in_is_a_candidate() {
    let fleet = fleet();
    let mut original = fleet.agent_on(&Signs::new().boot(&fleet.site), "web");
    fleet.connect(&mut original);
    fleet.lose(&mut original);
    let mut copy = copy_of(&fleet, &original, &Signs::new());
    fleet.connect(&mut copy);
    assert_eq!(fleet.cli.node(&copy.id)["conflicts_with"], original.id);
}

#[test]
fn a_copy_that_only_its_boot_tells_apart_does_not_displace_an_original_that_is_paused() {
    const PRINT_BOOT_ID: &str = "cat /proc/sys/kernel/random/boot_id";
    let (fleet, signs) =
        (Fleet::new(&[step("stop", PRINT_BOOT_ID)]), Signs { dmi_uuid: String::new(), ..Signs::new() });
    let mut original = join(&fleet, &signs);
    original.process().signal(Signal::SIGSTOP);
    let mut copy = copy_of(&fleet, &original, &signs);
    copy.start();
    until("the copy is refused", || copy.status()["cause"].as_str().is_some_and(|cause| cause.contains(&original.id)));
    original.process().signal(Signal::SIGCONT);
    copy.wait_connected();

    let original_boot_id = original.host.spawn("sh", ["-c", PRINT_BOOT_ID]).wait().exits(0).stdout;
    assert_eq!(fleet.cli.ok(&format!("teardown {}", signs.instance_id)).stdout, original_boot_id);
    assert_eq!(original.ran(), ["stop"]);
    copy.stop();
    assert!(copy.ran().is_empty());
}

#[test]
fn a_new_instance_id_with_no_real_uuid_is_another_node_and_the_first_is_not_skipped() {
    let placeholder = "03000200-0400-0500-0006-000700080009".to_owned();
    for (dmi_uuid, in_container) in [(String::new(), false), (placeholder, false), (new_uuid(), true)] {
        let (fleet, signs) = (fleet(), Signs { dmi_uuid, in_container, ..Signs::new() });
        let mut agent = join(&fleet, &signs);
        let first = agent.id.clone();
        reboot(&fleet, &mut agent, &Signs { instance_id: "i-edited".into(), ..signs });
        assert_ne!(agent.id, first);

        fleet.cli.run(&format!("teardown {first} {IN_HASTE} --json")).fails_with("conflict").says(&agent.id);
        fleet.cli.ok("teardown i-edited");
        fleet.cli.ok(&format!("teardown {first} {IN_HASTE}"));
        assert_eq!((fleet.site.ran(&first).len(), agent.ran().len()), (0, 1));
    }
}

#[test]
fn a_host_with_no_uuid_has_its_node_again_after_one_boot_with_no_data_source() {
    let (fleet, signs) = (fleet(), Signs { dmi_uuid: String::new(), ..Signs::new() });
    let mut agent = join(&fleet, &signs);
    let first = agent.id.clone();
    reboot(&fleet, &mut agent, &Signs { instance_id: "iid-datasource-none".into(), cloud: "none", ..signs.clone() });
    assert_ne!(agent.id, first);
    reboot(&fleet, &mut agent, &signs);
    assert_eq!(agent.id, first);
}

#[test]
fn a_copy_casts_no_doubt_on_an_original_that_answers() {
    let (fleet, signs) = (fleet(), Signs { dmi_uuid: String::new(), ..Signs::new() });
    let mut original = join(&fleet, &signs);
    let mut copy = copy_of(&fleet, &original, &Signs { instance_id: "i-copy".into(), ..signs });
    fleet.connect(&mut copy);
    fleet.lose(&mut original);
    fleet.cli.ok(&format!("teardown {} {IN_HASTE}", original.id));
}

#[test]
fn hosts_that_share_a_placeholder_are_in_no_conflict() {
    let fleet = fleet();
    for placeholder in ["iid-dsopennebula", "id-ovf", "iid-AZURE-NODE", "iid-local01"] {
        let signs = Signs { instance_id: placeholder.into(), ..Signs::new() };
        let node = fleet.cli.node(&join(&fleet, &signs).id);
        assert_eq!(node["instance_id"], signs.machine_id);
    }
}

#[test]
fn a_droplet_is_on_digitalocean_whatever_its_data_source() {
    let fleet = fleet();
    let agent = join(&fleet, &Signs { cloud: "configdrive", vendor: "DigitalOcean", ..Signs::new() });
    assert_eq!(fleet.cli.node(&agent.id)["cloud"], "digitalocean");
}

#[test]
fn on_azure_alone_an_instance_id_is_found_in_either_byte_order() {
    let (reported, asked) = ("3B2C1D6F-478A-954E-B0D6-17C2E9A45F38", "6f1d2c3b-8a47-4e95-b0d6-17c2e9a45f38");
    for (cloud, exit) in [("azure", 0), ("openstack", 3)] {
        let fleet = fleet();
        let _agent = join(&fleet, &Signs { cloud, instance_id: reported.into(), ..Signs::new() });
        fleet.cli.run(&format!("teardown {asked}")).exits(exit);
    }
}

#[test]
fn an_original_that_boots_after_its_copy_stops_the_teardown_also_if_it_cannot_join() {
    for uses in ["", "--uses 1"] {
        let (fleet, signs) = (fleet(), Signs { dmi_uuid: String::new(), ..Signs::new() });
        let mut original = agent(&fleet, &signs);
        original.token = Some(fleet.cli.token(&format!("--runbook web {uses}")));
        fleet.connect(&mut original);
        fleet.lose(&mut original);
        let mut copy = copy_of(&fleet, &original, &signs);
        fleet.connect(&mut copy);
        assert_eq!(copy.id, original.id);
        original.host = signs.boot(&fleet.site);
        original.start();
        until("the original is refused and drops its node id", || original.status()["node_id"] != copy.id);

        fleet.cli.run(&format!("teardown {} --json", copy.id)).fails_with("conflict");
        assert!(copy.ran().is_empty());
        fleet.cli.ok(&format!("node revive {}", copy.id));
        fleet.cli.ok(&format!("teardown {}", copy.id));
    }
}

#[test]
fn a_host_in_doubt_whose_token_is_spent_still_keeps_its_node_from_being_skipped() {
    let (fleet, signs) = (fleet(), Signs { dmi_uuid: String::new(), ..Signs::new() });
    let mut agent = agent(&fleet, &signs);
    agent.token = Some(fleet.cli.token("--runbook web --uses 1"));
    fleet.connect(&mut agent);
    fleet.lose(&mut agent);
    agent.host = Signs { instance_id: "i-edited".into(), ..signs }.boot(&fleet.site);
    let used_up = fleet.cli.list("token").into_iter().find(|token| token["state"] == "used-up").unwrap();
    agent.spawn().wait().exits(2).says(&text(&used_up["id"]));

    let line = format!("teardown {} {IN_HASTE}", agent.id);
    fleet.cli.run(&format!("{line} --json")).fails_with("conflict");
    fleet.cli.ok(&format!("{line} --skip stop"));
}

#[test]
fn a_host_in_doubt_finds_each_node_that_it_has_been() {
    let (fleet, signs) = (fleet(), Signs { dmi_uuid: String::new(), ..Signs::new() });
    let mut agent = join(&fleet, &Signs { instance_id: "i-1".into(), ..signs.clone() });
    for id in ["i-2", "i-3", "i-1", "i-2"] {
        reboot(&fleet, &mut agent, &Signs { instance_id: id.into(), ..signs.clone() });
        assert_eq!(fleet.cli.node(id)["id"], agent.id);
    }
    assert_eq!(fleet.cli.list("node").len(), 3);
}

#[test]
fn the_silent_link_of_a_host_that_has_rebooted_and_is_dialling_is_no_disconnect() {
    let leave = step("leave", "echo leaving; gate hold; exit 1").with("expect_disconnect = true");
    let steps = [leave, step("forget", "true").on_controller()];
    let ((fleet, relay), signs) = (Fleet::behind_relay_on(&Site::with_short_keepalive(), &steps), Signs::new());
    let mut agent = join(&fleet, &signs);
    let mut caller = fleet.cli.spawn("teardown web --wait 0");
    caller.wait_for("leaving");
    relay.forget();
    fleet.site.gate("hold").finish_step();
    agent.kill();
    agent.host = signs.boot(&fleet.site);
    agent.start();
    caller.wait().exits(1);
    assert_eq!(agent.ran(), ["leave"]);
}
