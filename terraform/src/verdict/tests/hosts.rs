//! Which node a host that goes is, and who tears it down.

use super::*;

#[test]
fn what_merely_carries_an_instance_s_id_is_no_host() {
    let case = aws().host("aws_instance.web", "i-1", &["no-op"]).host("aws_ec2_instance_state.web", "i-1", &["delete"]);
    case.judge().accepts(&[]);
}

#[test]
fn only_delete_among_its_actions_makes_a_host_go() {
    for actions in [&["forget"][..], &["create", "forget"], &["update"], &["no-op"]] {
        aws().host("aws_instance.web", "i-1", actions).judge().accepts(&[]);
    }
}

#[test]
fn a_number_is_a_node_s_id_only_on_the_same_cloud() {
    let with = |cloud| Case::default().live(1, "42", cloud).host("hcloud_server.web", "42", &["delete"]);
    with(Some("hetzner")).live(2, "42", Some("digitalocean")).judge().accepts(&["hcloud_server.web n1 Gate"]);
    with(Some("digitalocean")).judge().accepts(&["hcloud_server.web - NoAgent"]);
    with(None).judge().refuses("names no cloud");
    with(Some("configdrive")).judge().refuses("--match");
    with(None).flag("--match hcloud_server.web=none").judge().accepts(&["hcloud_server.web - NoAgent"]);
    with(None).flag(&format!("--match hcloud_server.web={}", id(1))).judge().accepts(&["hcloud_server.web n1 Gate"]);
}

#[test]
fn an_added_type_with_numeric_ids_needs_its_cloud() {
    let case = || Case::default().live(1, "42", Some("akamai")).host("acme_server.web", "42", &["delete"]);
    case().flag("--host-type acme_server=id").judge().refuses("is on the cloud akamai");
    case().flag("--host-type acme_server=id@akamai").judge().accepts(&["acme_server.web n1 Gate"]);
    case().flag("--host-type acme_server=idd").judge().refuses("has no attribute `idd`");
}

#[test]
fn each_cloud_s_own_attribute_and_spelling_is_used() {
    let azure = json!({ "id": "/subscriptions/s", "virtual_machine_id": "01020304-0506-0708-090a-0b0c0d0e0f10" });
    for reported in ["01020304-0506-0708-090A-0B0C0D0E0F10", "04030201-0605-0807-090a-0b0c0d0e0f10"] {
        let case = Case::default().live(1, reported, Some("azure-china"));
        let case = case.object("azurerm_linux_virtual_machine.a", azure.clone(), &[], &["delete"]);
        case.judge().accepts(&["azurerm_linux_virtual_machine.a n1 Gate"]);
    }
    let gcp = json!({ "id": "projects/p/zones/z/instances/a", "instance_id": "8868159889619753631" });
    let case = Case::default().live(1, "8868159889619753631", Some("gce"));
    case.object("google_compute_instance.a", gcp, &[], &["delete"])
        .judge()
        .accepts(&["google_compute_instance.a n1 Gate"]);
}

#[test]
fn of_a_host_s_several_nodes_the_one_in_service_is_meant() {
    let case = Case::default().node(1, "i-1", None, "torn-down").live(2, "i-1", None).node(3, "i-1", None, "conflict");
    case.host("aws_instance.web", "i-1", &["delete"]).judge().accepts(&["aws_instance.web n2 Gate"]);
}

#[test]
fn a_node_that_a_staying_host_may_be_too_is_not_torn_down() {
    let case = aws().host("aws_instance.old", "i-1", &["delete"]).host("aws_instance.new", "i-1", &["no-op"]);
    case.judge().refuses("so has a host that stays");
}

#[test]
fn a_match_that_has_outlived_its_host_does_not_hide_the_successor() {
    let case =
        || aws().node(2, "i-0", None, "torn-down").live(3, "i-3", None).host("aws_instance.web", "i-1", &["delete"]);
    case().flag(&format!("--match aws_instance.web={}", id(2))).judge().accepts(&["aws_instance.web n1 Gate"]);
    case().flag(&format!("--match aws_instance.web={}", id(3))).judge().refuses("seems to be both");
    case().flag(&format!("--match aws_instance.web={}", id(9))).judge().refuses("which is no node");
}

#[test]
fn a_guard_is_left_the_teardown_only_if_terraform_will_ask_it_first() {
    let case = |depends_on| {
        let case = aws().host("aws_instance.web", "i-1", REPLACE);
        let case = case.object("terraform_data.between", json!({ "id": "b" }), &["aws_instance.web"], &["no-op"]);
        case.guard(1, json!({}), depends_on, REPLACE).judge()
    };
    assert_eq!(
        case(&["terraform_data.between"]).accepts(&["aws_instance.web n1 Guard"]).verdicts,
        [Verdict::Run(Reason::Replace)]
    );
    case(&[]).accepts(&["aws_instance.web n1 Gate"]);
}

#[test]
fn a_guard_s_host_with_another_id_than_its_node_s_is_found_by_host_resource_id() {
    let case = |more, host_actions| {
        let case = aws().host("nutanix_virtual_machine.web", "vm-7", host_actions);
        case.guard(1, more, &["nutanix_virtual_machine.web"], &["delete"])
    };
    let named = || json!({ "host_resource_id": "vm-7" });
    case(named(), &["delete"]).judge().accepts(&["nutanix_virtual_machine.web n1 Guard"]);
    assert_eq!(case(named(), &["no-op"]).judge().accepts(&["lastrites_guard.g n1 Spared"]).verdicts, [Verdict::Spare]);
    case(json!({}), &["delete"]).judge().refuses("--host-type TYPE=ATTRIBUTE");
    let said = case(json!({}), &["delete"]).flag(&format!("--match nutanix_virtual_machine.web={}", id(1)));
    said.judge().accepts(&["nutanix_virtual_machine.web n1 Guard"]);
}

#[test]
fn a_guard_that_stays_while_what_may_be_its_host_goes_is_warned_of() {
    let case = aws().host("nutanix_virtual_machine.web", "vm-7", REPLACE);
    let seen = case.guard(1, json!({}), &["nutanix_virtual_machine.web"], &["no-op"]).judge().accepts(&[]);
    assert!(seen.warnings.contains("--host-type nutanix_virtual_machine=ATTRIBUTE"));
}

#[test]
fn a_guard_follows_a_promotion_and_is_never_judged_against_another_controller() {
    let case =
        |more| aws().host("aws_instance.web", "i-1", &["delete"]).guard(7, more, &["aws_instance.web"], &["delete"]);
    case(json!({})).judge().refuses("which the controller does not know");
    case(json!({ "fleet_id": "fleet-2", "node_id": id(1) })).judge().refuses("was made on another controller");
    for (effective_node, by) in [(Some(id(1)), "Guard"), (None, "Gate")] {
        let mut case = case(json!({}));
        case.fleet.effective_nodes.insert(id(7), effective_node);
        case.judge().accepts(&[&format!("aws_instance.web n1 {by}")]);
    }
}

#[test]
fn a_hook_goes_by_the_resource_that_it_comes_before() {
    let case = |attachment, hook| {
        let case =
            aws().host("aws_instance.web", "i-1", &["no-op"]).host("aws_volume_attachment.data", "vai-1", attachment);
        case.guard(1, json!({ "before": "vai-1", "runbook": "unmount" }), &[], hook).judge()
    };
    assert_eq!(case(REPLACE, REPLACE).accepts(&["lastrites_hook.h n1 Hook"]).verdicts, [Verdict::Run(Reason::Replace)]);
    assert_eq!(case(&["no-op"], REPLACE).accepts(&["lastrites_hook.h n1 Spared"]).verdicts, [Verdict::Spare]);
    case(&["delete"], &["forget"]).accepts(&["lastrites_hook.h n1 Gate"]);
    case(&["no-op"], &["no-op"]).accepts(&[]);
    aws().guard(1, json!({ "before": "?", "runbook": "unmount" }), &[], &["delete"]).judge().refuses("state rm");
}

#[test]
fn an_attachment_that_the_guard_does_not_wait_for_is_warned_of() {
    let warnings = |depends_on| {
        let case = aws().live(2, "i-2", None).host("aws_instance.web", "i-1", &["delete"]);
        let association = json!({ "id": "eipassoc-1", "instance_id": "i-1" });
        let case = case.object("aws_eip_association.web", association, &["aws_instance.web"], &["delete"]);
        case.guard(1, json!({}), depends_on, &["delete"]).judge().warnings
    };
    assert!(warnings(&["aws_instance.web"]).contains("aws_eip_association.web may be destroyed"));
    assert_eq!(warnings(&["aws_instance.web", "aws_eip_association.web"]), "");
}

#[test]
fn replacing_all_of_a_runbook_at_once_is_warned_of() {
    let warnings = |case: Case, actions| case.host("aws_instance.web", "i-1", actions).judge().warnings;
    assert!(warnings(aws(), REPLACE).contains("every node of runbook web"));
    assert_eq!(warnings(aws(), &["delete"]), "");
    assert_eq!(warnings(aws().live(2, "i-2", None), REPLACE), "");
}

#[test]
fn a_guard_s_host_is_what_it_depends_on_that_has_its_node_s_id_whatever_its_type() {
    let sources = ["acme_server.web", "acme_power.web"];
    let case = |host, attachment, guard| {
        let case = aws().host("acme_server.web", "i-1", host);
        let case = case.object("acme_power.web", json!({ "id": "i-1" }), &["acme_server.web"], attachment);
        case.guard(1, json!({}), &sources, guard).judge()
    };
    case(REPLACE, REPLACE, REPLACE).accepts(&["acme_server.web n1 Guard"]);
    case(REPLACE, REPLACE, &["no-op"]).accepts(&["acme_server.web n1 Gate"]);
    case(&["no-op"], REPLACE, REPLACE).accepts(&["lastrites_guard.g n1 Spared"]);
}

#[test]
fn a_guard_by_name_has_the_host_of_that_name_and_not_a_role_of_that_id() {
    let case = |host, role| {
        let case = Case::default().live(1, "m1", None).host("acme_role.web", "n1", role);
        let case = case.object("lxd_instance.web", json!({ "name": "n1" }), &["acme_role.web"], host);
        case.guard(1, json!({ "node": "n1" }), &["lxd_instance.web"], &["delete"]).judge()
    };
    case(&["delete"], &["no-op"]).accepts(&["lxd_instance.web n1 Guard"]);
    case(&["no-op"], &["delete"]).accepts(&["lastrites_guard.g n1 Spared"]);
}

#[test]
fn an_unknown_type_with_a_live_node_s_id_stops_the_plan_until_it_is_declared() {
    let case = || aws().host("acme_server.web", "i-1", &["delete"]);
    case().judge().refuses("--host-type acme_server=none");
    case().flag("--host-type acme_server=none").judge().accepts(&[]);
    case().flag("--host-type acme_server=id").judge().accepts(&["acme_server.web n1 Gate"]);
    aws().host("acme_server.web", "zone-1/i-1", &["delete"]).judge().refuses("--match");
    case().host("aws_instance.web", "i-1", &["no-op"]).judge().accepts(&[]);
    aws().host("aws_ec2_instance_state.web", "i-1", &["delete"]).judge().accepts(&[]);
    Case::default().node(1, "i-1", None, "torn-down").host("acme_server.web", "i-1", &["delete"]).judge().accepts(&[]);
}

#[test]
fn each_known_type_is_found_by_its_instance_id_on_its_own_cloud() {
    for (name, known) in TYPES.hosts.iter() {
        let (Some(attribute), address) = (&known.instance_id, format!("{name}.web")) else { continue };
        let id = if known.cloud.is_some() { "4815" } else { "x4815" };
        let values = json!({ attribute: if known.zoned { format!("fr-par-1/{id}") } else { id.to_owned() } });
        let case = Case::default().live(1, id, known.cloud.as_deref()).object(&address, values, &[], &["delete"]);
        case.judge().accepts(&[&format!("{address} n1 Gate")]);
    }
}

#[test]
fn a_host_with_no_instance_id_is_noticed_by_a_nested_name_address_or_mac() {
    for (resource_type, values) in [
        ("proxmox_virtual_environment_container", json!({ "initialization": [{ "hostname": "n1" }] })),
        ("proxmox_virtual_environment_vm", json!({ "ipv4_addresses": [["127.0.0.1"], ["192.0.2.7"]] })),
        ("libvirt_domain", json!({ "devices": { "interfaces": [{ "mac": { "address": "52:54:00:00:00:07" } }] } })),
        ("incus_instance", json!({ "name": "n1" })),
    ] {
        let mut case = Case::default().live(1, "m1", None);
        (case.fleet.nodes[0].addresses, case.fleet.nodes[0].macs) =
            (vec!["192.0.2.7".into()], vec!["52:54:00:00:00:07".into()]);
        case.object(&format!("{resource_type}.web"), values, &[], &["delete"]).judge().refuses("it may be n1");
    }
}

#[test]
fn a_host_that_is_abandoned_is_spared_and_one_that_is_protected_stops_the_plan() {
    let case = |values: Value| {
        let mut host = json!({ "id": "i-1", "instance_id": "i-1" });
        host.as_object_mut().unwrap().extend(values.as_object().cloned().unwrap());
        let case = Case::default().live(1, "i-1", None).object("google_compute_instance.web", host, &[], &["delete"]);
        case.guard(1, json!({}), &["google_compute_instance.web"], &["delete"]).judge()
    };
    case(json!({ "deletion_policy": "ABANDON" })).accepts(&["lastrites_guard.g n1 Spared"]);
    case(json!({ "deletion_protection": true })).refuses("deletion_protection");
    case(json!({ "disable_api_termination": true, "force_destroy": false })).refuses("disable_api_termination");
    case(json!({ "disable_api_termination": true, "force_destroy": true }))
        .accepts(&["google_compute_instance.web n1 Guard"]);
}

#[test]
fn another_type_s_equal_id_is_neither_a_guard_s_host_nor_a_hook_s_before() {
    let case = || aws().host("linode_instance.web", "42", &["no-op"]).host("hcloud_server.other", "42", &["delete"]);
    for more in [json!({ "host_resource_id": "42" }), json!({ "before": "42", "runbook": "unmount" })] {
        case().guard(1, more, &["linode_instance.web"], &["no-op"]).judge().accepts(&["hcloud_server.other - NoAgent"]);
    }
    case().guard(1, json!({ "before": "42", "runbook": "unmount" }), &[], &["no-op"]).judge().refuses("only some go");
}

#[test]
fn an_attachment_that_has_its_volume_s_id_is_a_hook_s_before() {
    let case = aws().host("hcloud_volume.data", "42", &["no-op"]);
    let case = case.object("hcloud_volume_attachment.data", json!({ "id": "42" }), &["hcloud_volume.data"], REPLACE);
    let hook = json!({ "before": "42", "runbook": "unmount" });
    case.guard(1, hook, &["hcloud_volume.data", "hcloud_volume_attachment.data"], REPLACE)
        .judge()
        .accepts(&["lastrites_hook.h n1 Hook"]);
}

#[test]
fn a_node_remembers_its_host_after_its_guard_has_gone() {
    let case = || {
        let mut case = aws().host("nutanix_virtual_machine.web", "vm-7", &["delete"]);
        case.fleet.nodes[0].host_resource_id = Some("vm-7".to_owned());
        case
    };
    case().judge().refuses("which a guard once bound to its id");
    let confirmed = case().flag(&format!("--match nutanix_virtual_machine.web={}", id(1)));
    confirmed.judge().accepts(&["nutanix_virtual_machine.web n1 Gate"]);
    case().flag("--match nutanix_virtual_machine.web=none").judge().accepts(&["nutanix_virtual_machine.web - NoAgent"]);
}

#[test]
fn a_deposed_host_whose_replacement_has_failed_waits_for_the_next() {
    let case = |actions| {
        let mut case = aws().host("aws_instance.web", "i-1", &["delete"]);
        (case.prior[0]["deposed_key"], case.changes[0]["deposed"]) = (json!("0a1b"), json!("0a1b"));
        case.host("aws_instance.web", "i-2", actions).judge()
    };
    case(&["no-op"]).accepts(&["aws_instance.web (deposed 0a1b) n1 Gate"]);
    case(&["create", "delete"]).refuses("--before-replacement");
}

#[test]
fn a_name_is_a_reason_to_ask_unless_instance_ids_have_answered() {
    let case = |cloud| {
        Case::default().live(1, "i-1", cloud).object(
            "aws_instance.web",
            json!({ "id": "i-2", "tags": { "Name": "n1" } }),
            &[],
            &["delete"],
        )
    };
    case(None).judge().refuses("by its name it may be n1");
    case(None).host("aws_instance.other", "i-1", &["no-op"]).judge().accepts(&["aws_instance.web - NoAgent"]);
    case(Some("aws")).judge().accepts(&["aws_instance.web - NoAgent"]);
}

#[test]
fn a_name_as_an_id_makes_a_host_only_of_what_shares_the_fate_of_all_else_that_holds_the_name() {
    let case = |role, machine| {
        let case = Case::default().live(1, "m1", None).host("acme_role.web", "n1", role);
        let case = case.object("acme_vm.web", json!({ "id": "7", "role": "n1" }), &["acme_role.web"], machine);
        case.guard(1, json!({ "node": "n1" }), &["acme_vm.web"], &["delete"]).judge()
    };
    case(&["delete"], &["no-op"]).refuses("any of");
    case(&["no-op"], &["delete"]).refuses("any of");
    case(&["no-op"], &["no-op"]).accepts(&["lastrites_guard.g n1 Spared"]);
    assert_eq!(case(&["delete"], &["delete"]).verdicts, [Verdict::Run(Reason::Destroy)]);
}
