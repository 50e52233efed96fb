//! Which node a removed host is, and who tears that node down.

use super::*;

#[test]
fn a_resource_that_only_contains_an_instance_id_is_not_a_host() {
    let case = aws().host("aws_instance.web", "i-1", &["no-op"]).host("aws_ec2_instance_state.web", "i-1", &["delete"]);
    case.evaluate().accepts(&[]);
}

#[test]
fn only_a_delete_action_removes_a_host() {
    for actions in [&["forget"][..], &["create", "forget"], &["update"], &["no-op"]] {
        aws().host("aws_instance.web", "i-1", actions).evaluate().accepts(&[]);
    }
}

#[test]
fn a_node_in_an_unrecognized_state_is_treated_as_live() {
    let case = || Case::default().node(1, "i-1", None, "hibernating");
    let destroyed = case().host("aws_instance.web", "i-1", &["delete"]).evaluate();
    assert_eq!(destroyed.accepts(&["aws_instance.web n1 Gate"]).plain_apply_errors, 1);
    case()
        .host("acme_server.web", "i-1", &["delete"])
        .evaluate()
        .refuses(RefusalKind::PossibleHost, &["--host-type acme_server=id"]);
    let kept =
        case().host("aws_instance.web", "i-1", &["no-op"]).guard(1, json!({}), &["aws_instance.web"], &["no-op"]);
    assert_eq!(kept.evaluate().accepts(&[]).warnings, "");
}

#[test]
fn an_unrecognized_state_after_the_apply_does_not_count_as_torn_down() {
    let (before, after) =
        (test_nodes::node(1, "i-1", None, "in-service"), [test_nodes::node(1, "i-1", None, "hibernating")]);
    let counts = |by| {
        let rows = vec![Row::new("aws_instance.web".to_owned(), Some(&before), None, by)];
        let deviations = Evaluation { rows, ..Evaluation::default() }.deviations(&after);
        (deviations.not_torn_down.len(), deviations.wrongly_torn_down.len())
    };
    assert_eq!([By::Guard, By::Spared].map(counts), [(1, 0), (0, 0)]);
}

#[test]
fn a_numeric_id_matches_a_node_only_on_the_same_cloud() {
    let with = |cloud| Case::default().live(1, "42", cloud).host("hcloud_server.web", "42", &["delete"]);
    with(Some("hetzner")).live(2, "42", Some("digitalocean")).evaluate().accepts(&["hcloud_server.web n1 Gate"]);
    with(Some("digitalocean")).evaluate().accepts(&["hcloud_server.web - NoAgent"]);
    with(None).evaluate().refuses(RefusalKind::PossibleHost, &["n1", "no cloud"]);
    with(Some("configdrive")).evaluate().refuses(RefusalKind::PossibleHost, &["configdrive", "--match"]);
    with(None).flag("--match hcloud_server.web=none").evaluate().accepts(&["hcloud_server.web - NoAgent"]);
    with(None).flag(&format!("--match hcloud_server.web={}", id(1))).evaluate().accepts(&["hcloud_server.web n1 Gate"]);
}

#[test]
fn an_added_type_with_numeric_ids_needs_its_cloud() {
    let case = || Case::default().live(1, "42", Some("akamai")).host("acme_server.web", "42", &["delete"]);
    case().flag("--host-type acme_server=id").evaluate().refuses(RefusalKind::PossibleHost, &["n1", "akamai"]);
    case().flag("--host-type acme_server=id@akamai").evaluate().accepts(&["acme_server.web n1 Gate"]);
    case().flag("--host-type acme_server=idd").evaluate().refuses(RefusalKind::PossibleHost, &["`idd`"]);
}

#[test]
fn each_cloud_uses_its_own_id_attribute_and_format() {
    let azure = json!({ "id": "/subscriptions/s", "virtual_machine_id": "01020304-0506-0708-090a-0b0c0d0e0f10" });
    for reported in ["01020304-0506-0708-090A-0B0C0D0E0F10", "04030201-0605-0807-090a-0b0c0d0e0f10"] {
        let case = Case::default().live(1, reported, Some("azure-china"));
        let case = case.object("azurerm_linux_virtual_machine.a", azure.clone(), &[], &["delete"]);
        case.evaluate().accepts(&["azurerm_linux_virtual_machine.a n1 Gate"]);
    }
    let gcp = json!({ "id": "projects/p/zones/z/instances/a", "instance_id": "8868159889619753631" });
    let case = Case::default().live(1, "8868159889619753631", Some("gce"));
    case.object("google_compute_instance.a", gcp, &[], &["delete"])
        .evaluate()
        .accepts(&["google_compute_instance.a n1 Gate"]);
}

#[test]
fn of_several_nodes_with_one_instance_id_the_one_in_service_is_chosen() {
    let case = Case::default().node(1, "i-1", None, "torn-down").live(2, "i-1", None).node(3, "i-1", None, "conflict");
    case.host("aws_instance.web", "i-1", &["delete"]).evaluate().accepts(&["aws_instance.web n2 Gate"]);
}

#[test]
fn a_node_that_also_matches_a_host_that_stays_is_not_torn_down() {
    let case = aws().host("aws_instance.old", "i-1", &["delete"]).host("aws_instance.new", "i-1", &["no-op"]);
    case.evaluate().refuses(RefusalKind::PossibleHost, &["aws_instance.old", "n1", "stays"]);
}

#[test]
fn a_match_that_has_outlived_its_host_does_not_hide_the_successor() {
    let case =
        || aws().node(2, "i-0", None, "torn-down").live(3, "i-3", None).host("aws_instance.web", "i-1", &["delete"]);
    case().flag(&format!("--match aws_instance.web={}", id(2))).evaluate().accepts(&["aws_instance.web n1 Gate"]);
    case()
        .flag(&format!("--match aws_instance.web={}", id(3)))
        .evaluate()
        .refuses(RefusalKind::PossibleHost, &["n1", "n3", "node forget"]);
    case()
        .flag(&format!("--match aws_instance.web={}", id(9)))
        .evaluate()
        .refuses(RefusalKind::GateOnly, &["--match", id(9).as_str()]);
}

#[test]
fn the_teardown_is_left_to_a_guard_only_if_terraform_destroys_the_guard_first() {
    let case = |depends_on| {
        let case = aws().host("aws_instance.web", "i-1", REPLACE);
        let case = case.object("terraform_data.between", json!({ "id": "b" }), &["aws_instance.web"], &["no-op"]);
        case.guard(1, json!({}), depends_on, REPLACE).evaluate()
    };
    assert_eq!(
        case(&["terraform_data.between"]).accepts(&["aws_instance.web n1 Guard"]).verdicts,
        [Verdict::Run(Reason::Replace)]
    );
    case(&[]).accepts(&["aws_instance.web n1 Gate"]);
}

#[test]
fn a_host_whose_id_is_not_the_instance_id_is_found_by_host_resource_id() {
    let case = |more, host_actions| {
        let case = aws().host("nutanix_virtual_machine.web", "vm-7", host_actions);
        case.guard(1, more, &["nutanix_virtual_machine.web"], &["delete"])
    };
    let named = || json!({ "host_resource_id": "vm-7" });
    case(named(), &["delete"]).evaluate().accepts(&["nutanix_virtual_machine.web n1 Guard"]);
    assert_eq!(
        case(named(), &["no-op"]).evaluate().accepts(&["lastrites_guard.g n1 Spared"]).verdicts,
        [Verdict::Spare]
    );
    case(json!({}), &["delete"]).evaluate().refuses(RefusalKind::Undecided, &["--host-type TYPE=ATTRIBUTE"]);
    let explicit = case(json!({}), &["delete"]).flag(&format!("--match nutanix_virtual_machine.web={}", id(1)));
    explicit.evaluate().accepts(&["nutanix_virtual_machine.web n1 Guard"]);
}

#[test]
fn a_guard_that_stays_while_its_possible_host_is_destroyed_gets_a_warning() {
    let case = aws().host("nutanix_virtual_machine.web", "vm-7", REPLACE);
    let seen = case.guard(1, json!({}), &["nutanix_virtual_machine.web"], &["no-op"]).evaluate().accepts(&[]);
    assert!(seen.warnings.contains("--host-type nutanix_virtual_machine=ATTRIBUTE"));
}

#[test]
fn a_guard_follows_a_promotion_and_is_never_evaluated_against_another_controller() {
    let case =
        |more| aws().host("aws_instance.web", "i-1", &["delete"]).guard(7, more, &["aws_instance.web"], &["delete"]);
    case(json!({})).evaluate().refuses(RefusalKind::GateOnly, &["lastrites_guard.g", id(7).as_str()]);
    case(json!({ "fleet_id": "fleet-2", "node_id": id(1) })).evaluate().refuses(RefusalKind::GateOnly, &["fleet-2"]);
    for (effective_node, by) in [(Some(id(1)), "Guard"), (None, "Gate")] {
        let mut case = case(json!({}));
        case.fleet.effective_nodes.insert(id(7), effective_node);
        case.evaluate().accepts(&[&format!("aws_instance.web n1 {by}")]);
    }
}

#[test]
fn a_hook_runs_only_if_its_before_resource_is_removed() {
    let case = |attachment, hook| {
        let case =
            aws().host("aws_instance.web", "i-1", &["no-op"]).host("aws_volume_attachment.data", "vai-1", attachment);
        case.guard(1, json!({ "before": "vai-1", "runbook": "unmount" }), &[], hook).evaluate()
    };
    assert_eq!(case(REPLACE, REPLACE).accepts(&["lastrites_hook.h n1 Hook"]).verdicts, [Verdict::Run(Reason::Replace)]);
    assert_eq!(case(&["no-op"], REPLACE).accepts(&["lastrites_hook.h n1 Spared"]).verdicts, [Verdict::Spare]);
    case(&["delete"], &["forget"]).accepts(&["lastrites_hook.h n1 Gate"]);
    case(&["no-op"], &["no-op"]).accepts(&[]);
    aws()
        .guard(1, json!({ "before": "?", "runbook": "unmount" }), &[], &["delete"])
        .evaluate()
        .refuses(RefusalKind::Undecided, &["state rm"]);
}

#[test]
fn an_attachment_that_the_guard_does_not_depend_on_gets_a_warning() {
    let warnings = |depends_on| {
        let case = aws().live(2, "i-2", None).host("aws_instance.web", "i-1", &["delete"]);
        let association = json!({ "id": "eipassoc-1", "instance_id": "i-1" });
        let case = case.object("aws_eip_association.web", association, &["aws_instance.web"], &["delete"]);
        case.guard(1, json!({}), depends_on, &["delete"]).evaluate().warnings
    };
    assert!(
        ["aws_eip_association.web", "depends_on"].iter().all(|term| warnings(&["aws_instance.web"]).contains(term))
    );
    assert_eq!(warnings(&["aws_instance.web", "aws_eip_association.web"]), "");
}

#[test]
fn replacing_all_nodes_of_a_runbook_at_once_gets_a_warning() {
    let warnings = |case: Case, actions| case.host("aws_instance.web", "i-1", actions).evaluate().warnings;
    assert!(["runbook web", "create_before_destroy"].iter().all(|term| warnings(aws(), REPLACE).contains(term)));
    assert_eq!(warnings(aws(), &["delete"]), "");
    assert_eq!(warnings(aws().live(2, "i-2", None), REPLACE), "");
}

#[test]
fn the_host_of_a_guard_is_the_dependency_that_has_the_instance_id_whatever_its_type() {
    let sources = ["acme_server.web", "acme_power.web"];
    let case = |host, attachment, guard| {
        let case = aws().host("acme_server.web", "i-1", host);
        let case = case.object("acme_power.web", json!({ "id": "i-1" }), &["acme_server.web"], attachment);
        case.guard(1, json!({}), &sources, guard).evaluate()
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
        case.guard(1, json!({ "node": "n1" }), &["lxd_instance.web"], &["delete"]).evaluate()
    };
    case(&["delete"], &["no-op"]).accepts(&["lxd_instance.web n1 Guard"]);
    case(&["no-op"], &["delete"]).accepts(&["lastrites_guard.g n1 Spared"]);
}

#[test]
fn an_unknown_type_with_the_id_of_a_live_node_stops_the_plan_until_it_is_declared() {
    let case = || aws().host("acme_server.web", "i-1", &["delete"]);
    case().evaluate().refuses(RefusalKind::PossibleHost, &["--host-type acme_server=none"]);
    case().flag("--host-type acme_server=none").evaluate().accepts(&[]);
    case().flag("--host-type acme_server=id").evaluate().accepts(&["acme_server.web n1 Gate"]);
    aws()
        .host("acme_server.web", "zone-1/i-1", &["delete"])
        .evaluate()
        .refuses(RefusalKind::PossibleHost, &["--match"]);
    case().host("aws_instance.web", "i-1", &["no-op"]).evaluate().accepts(&[]);
    aws().host("aws_ec2_instance_state.web", "i-1", &["delete"]).evaluate().accepts(&[]);
    Case::default()
        .node(1, "i-1", None, "torn-down")
        .host("acme_server.web", "i-1", &["delete"])
        .evaluate()
        .accepts(&[]);
}

#[test]
fn each_known_type_is_found_by_its_instance_id_on_its_own_cloud() {
    for (name, known) in TYPES.hosts.iter() {
        let (Some(attribute), address) = (&known.instance_id, format!("{name}.web")) else { continue };
        let id = if known.cloud.is_some() { "4815" } else { "x4815" };
        let values = json!({ attribute: if known.zoned { format!("fr-par-1/{id}") } else { id.to_owned() } });
        let case = Case::default().live(1, id, known.cloud.as_deref()).object(&address, values, &[], &["delete"]);
        case.evaluate().accepts(&[&format!("{address} n1 Gate")]);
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
        case.object(&format!("{resource_type}.web"), values, &[], &["delete"])
            .evaluate()
            .refuses(RefusalKind::PossibleHost, &["n1", "too weak"]);
    }
}

#[test]
fn a_host_that_is_abandoned_is_spared_and_one_that_is_protected_stops_the_plan() {
    let case = |values: Value| {
        let mut host = json!({ "id": "i-1", "instance_id": "i-1" });
        host.as_object_mut().unwrap().extend(values.as_object().cloned().unwrap());
        let case = Case::default().live(1, "i-1", None).object("google_compute_instance.web", host, &[], &["delete"]);
        case.guard(1, json!({}), &["google_compute_instance.web"], &["delete"]).evaluate()
    };
    case(json!({ "deletion_policy": "ABANDON" })).accepts(&["lastrites_guard.g n1 Spared"]);
    case(json!({ "deletion_protection": true })).refuses(RefusalKind::Configuration, &["deletion_protection"]);
    case(json!({ "disable_api_termination": true, "force_destroy": false }))
        .refuses(RefusalKind::Configuration, &["disable_api_termination"]);
    case(json!({ "disable_api_termination": true, "force_destroy": true }))
        .accepts(&["google_compute_instance.web n1 Guard"]);
}

#[test]
fn an_equal_id_of_another_type_is_neither_the_host_of_a_guard_nor_the_before_of_a_hook() {
    let case = || aws().host("linode_instance.web", "42", &["no-op"]).host("hcloud_server.other", "42", &["delete"]);
    for more in [json!({ "host_resource_id": "42" }), json!({ "before": "42", "runbook": "unmount" })] {
        case()
            .guard(1, more, &["linode_instance.web"], &["no-op"])
            .evaluate()
            .accepts(&["hcloud_server.other - NoAgent"]);
    }
    case()
        .guard(1, json!({ "before": "42", "runbook": "unmount" }), &[], &["no-op"])
        .evaluate()
        .refuses(RefusalKind::Undecided, &["linode_instance.web", "hcloud_server.other", "`before`"]);
}

#[test]
fn an_attachment_that_has_the_id_of_its_volume_is_the_before_of_a_hook() {
    let case = aws().host("hcloud_volume.data", "42", &["no-op"]);
    let case = case.object("hcloud_volume_attachment.data", json!({ "id": "42" }), &["hcloud_volume.data"], REPLACE);
    let hook = json!({ "before": "42", "runbook": "unmount" });
    case.guard(1, hook, &["hcloud_volume.data", "hcloud_volume_attachment.data"], REPLACE)
        .evaluate()
        .accepts(&["lastrites_hook.h n1 Hook"]);
}

#[test]
fn a_node_remembers_its_host_after_its_guard_is_destroyed() {
    let case = || {
        let mut case = aws().host("nutanix_virtual_machine.web", "vm-7", &["delete"]);
        case.fleet.nodes[0].host_resource_id = Some("vm-7".to_owned());
        case
    };
    case().evaluate().refuses(RefusalKind::PossibleHost, &["n1", "guard"]);
    let confirmed = case().flag(&format!("--match nutanix_virtual_machine.web={}", id(1)));
    confirmed.evaluate().accepts(&["nutanix_virtual_machine.web n1 Gate"]);
    case()
        .flag("--match nutanix_virtual_machine.web=none")
        .evaluate()
        .accepts(&["nutanix_virtual_machine.web - NoAgent"]);
}

#[test]
fn a_deposed_host_whose_replacement_has_failed_waits_for_the_next() {
    let case = |actions| {
        let mut case = aws().host("aws_instance.web", "i-1", &["delete"]);
        (case.prior[0]["deposed_key"], case.changes[0]["deposed"]) = (json!("0a1b"), json!("0a1b"));
        case.host("aws_instance.web", "i-2", actions).evaluate()
    };
    case(&["no-op"]).accepts(&["aws_instance.web (deposed 0a1b) n1 Gate"]);
    case(&["create", "delete"]).refuses(RefusalKind::GateOnly, &["--before-replacement"]);
}

#[test]
fn a_matching_name_is_refused_unless_instance_ids_rule_the_node_out() {
    let case = |cloud| {
        Case::default().live(1, "i-1", cloud).object(
            "aws_instance.web",
            json!({ "id": "i-2", "tags": { "Name": "n1" } }),
            &[],
            &["delete"],
        )
    };
    case(None).evaluate().refuses(RefusalKind::PossibleHost, &["n1", "name"]);
    case(None).host("aws_instance.other", "i-1", &["no-op"]).evaluate().accepts(&["aws_instance.web - NoAgent"]);
    case(Some("aws")).evaluate().accepts(&["aws_instance.web - NoAgent"]);
}

#[test]
fn a_resource_whose_id_is_the_node_name_is_the_host_only_if_all_that_contain_the_name_change_together() {
    let case = |role, machine| {
        let case = Case::default().live(1, "m1", None).host("acme_role.web", "n1", role);
        let case = case.object("acme_vm.web", json!({ "id": "7", "role": "n1" }), &["acme_role.web"], machine);
        case.guard(1, json!({ "node": "n1" }), &["acme_vm.web"], &["delete"]).evaluate()
    };
    case(&["delete"], &["no-op"]).refuses(RefusalKind::Undecided, &["acme_role.web", "acme_vm.web"]);
    case(&["no-op"], &["delete"]).refuses(RefusalKind::Undecided, &["acme_role.web", "acme_vm.web"]);
    case(&["no-op"], &["no-op"]).accepts(&["lastrites_guard.g n1 Spared"]);
    assert_eq!(case(&["delete"], &["delete"]).verdicts, [Verdict::Run(Reason::Destroy)]);
}
