//! What each batch contains, in each way of writing a configuration.

use lastrites_tests::{Program, REQUIRED_PROVIDERS, example, text};
use serde_json::{Value, json};

use super::cluster::{Cluster, GUARDS, ONE_AT_A_TIME, counted, host, in_turn, states, steps};

const PROGRAMS: [Program; 2] = [Program::Terraform, Program::OpenTofu];

/// A resource that records its creation.
fn recorded(label: &str, repeat: &str, input: &str) -> String {
    format!(
        "resource \"terraform_data\" \"{label}\" {{\n  {repeat}\n  triggers_replace = {input}\n  \
         provisioner \"local-exec\" {{ command = \"echo {label} >>../events\" }}\n}}\n"
    )
}

fn addresses(report: &Value) -> Value {
    let hosts = |batch: &Value| {
        batch["hosts"].as_array().into_iter().flatten().map(|it| it["address"].clone()).collect::<Value>()
    };
    report["batches"].as_array().into_iter().flatten().map(hosts).collect()
}

#[test]
fn counted_hosts_are_replaced_in_turn_each_with_its_own_disk_attachment_and_guard() {
    for program in PROGRAMS {
        let configuration = [
            recorded("disk", "count = 3", "var.image"),
            counted(3).with("input = terraform_data.disk[count.index].id").to_string(),
            recorded("attachment", "count = 3", "terraform_data.web[count.index].id"),
            recorded("inventory", "", "terraform_data.web[*].id"),
            GUARDS.to_owned(),
        ];
        let cluster = Cluster::new(program, ONE_AT_A_TIME, &configuration.concat());
        let old = cluster.workspace.hosts();
        let roll = cluster.roll("").exits(0);

        let turn = |n| {
            [
                format!("stop web-{n}"),
                "disk".into(),
                format!("boot web-{n}"),
                "attachment".into(),
                format!("ready web-{n}"),
            ]
        };
        let mut expected: Vec<_> = (0..3).flat_map(turn).collect();
        expected.push("inventory".to_owned());
        assert_eq!(cluster.events(), expected);
        assert_eq!(states(&roll), ["done"; 3]);
        for (n, batch) in roll.json()["batches"].as_array().into_iter().flatten().enumerate() {
            assert_eq!(text(&batch["hosts"][0]["successor_id"]), cluster.workspace.host(&format!("web-{n}")).id);
            assert!(old.iter().any(|host| batch["hosts"][0]["node_id"] == host.id));
        }
        cluster.assert_settled();
    }
}

#[test]
fn hosts_with_keys_and_no_guards_are_replaced_in_turn() {
    for program in PROGRAMS {
        let hosts = host("web", "web-${each.value}").with(r#"for_each = { "eu \"west\"" = "a", "us[1]" = "b" }"#);
        let cluster = Cluster::new(program, ONE_AT_A_TIME, &hosts.to_string());
        cluster.roll("").exits(0);
        assert_eq!(cluster.events(), in_turn(&["web-a", "web-b"]));
        cluster.assert_settled();
    }
}

#[test]
fn the_hosts_of_a_repeated_module_are_replaced_in_turn_from_a_saved_plan() {
    for program in PROGRAMS {
        let cluster = Cluster::with(program, ONE_AT_A_TIME, |workspace| {
            let guard = "resource \"lastrites_guard\" \"web\" { node = terraform_data.web.id }\n";
            let variables = "variable \"image\" {}\nvariable \"name\" {}\n";
            workspace.write(
                "member/main.tf",
                format!("{REQUIRED_PROVIDERS}{variables}{}{guard}", host("web", "${var.name}")),
            );
            workspace.configure(
                "module \"member\" {\n  source = \"./member\"\n  for_each = toset([\"a\", \"b\", \"c\"])\n  \
                 name = each.key\n  image = var.image\n}\n",
            );
            workspace.ok("get");
        });
        cluster.workspace.ok("plan -out=saved -var image=v3");
        cluster.workspace.gate("apply saved --yes").exits(0).has_row(&[
            "2",
            "module.member[\"b\"].terraform_data.web",
            "yes",
        ]);
        assert_eq!(cluster.events(), in_turn(&["a", "b", "c"]));
        cluster.workspace.ok("plan -detailed-exitcode -var image=v3");
    }
}

#[test]
fn a_percentage_sets_the_size_of_the_batches_and_a_dry_run_shows_them() {
    let cluster = Cluster::new(Program::Terraform, "max_unavailable = '45%'", &counted(5).to_string());
    let report = cluster.roll("--dry-run").exits(0).json();
    let web = |n| format!("terraform_data.web[{n}]");
    assert_eq!(addresses(&report), json!([[web(0), web(1)], [web(2), web(3)], [web(4)]]));
    assert!(cluster.events().is_empty() && cluster.fleet.cli.list("roll").is_empty());

    cluster.roll("").exits(0);
    let events = cluster.events();
    let mut down = 0;
    for event in &events {
        down += i32::from(event.starts_with("stop")) - i32::from(event.starts_with("ready"));
        assert!(down <= 2, "{events:?}");
    }
    assert_eq!((events.len(), down), (15, 0));
}

#[test]
fn a_successor_is_ready_before_its_predecessor_is_torn_down_under_create_before_destroy() {
    let first = "lifecycle { create_before_destroy = true }";
    let guards = GUARDS.replace("count = length", &format!("{first}\n  count = length"));
    for program in PROGRAMS {
        let cluster = Cluster::new(
            program,
            "max_unavailable = 1\nready_timeout = '8s'",
            &format!("{}{guards}", counted(2).with(first)),
        );
        cluster.set_image("v2", "broken");
        cluster.roll("").exits(6);
        assert_eq!(cluster.events(), ["boot web-0"]);
        cluster.roll("").exits(1).fails_with("not-ready");

        cluster.fleet.set("web", ONE_AT_A_TIME, &steps());
        cluster.set_image("v2", "slow");
        cluster.set_behaviour("web-0", "slow");
        cluster.roll("").exits(0);
        assert_eq!(
            cluster.events(),
            ["boot web-0", "ready web-0", "stop web-0", "boot web-1", "ready web-1", "stop web-1"]
        );
        cluster.assert_settled();
    }
}

#[test]
fn hosts_that_others_depend_on_are_replaced_first() {
    let token = |runbook: &str| format!("resource \"lastrites_token\" \"{runbook}\" {{ runbook = \"{runbook}\" }}\n");
    let configuration = [
        token("bastion"),
        host("zz_server", "server-${count.index}").with("count = 2").to_string(),
        host("zz_bastion", "bastion")
            .token("lastrites_token.bastion.token")
            .with("input = terraform_data.zz_server[*].id")
            .to_string(),
        counted(2).with("input = terraform_data.zz_bastion.id").to_string(),
    ];
    let cluster = Cluster::with(Program::Terraform, ONE_AT_A_TIME, |workspace| {
        workspace.configure(configuration.concat());
        workspace.write("bastion.sh", "true");
        workspace.cli.ok("runbook set bastion bastion.sh");
    });
    cluster.roll("").exits(0);
    let expected = [in_turn(&["server-0", "server-1"]), vec!["boot bastion".to_owned()], in_turn(&["web-0", "web-1"])];
    assert_eq!(cluster.events(), expected.concat());
    cluster.assert_settled();
}

#[test]
fn scaling_in_and_destroying_are_not_replacements() {
    let cluster = Cluster::new(Program::Terraform, ONE_AT_A_TIME, &format!("{}{GUARDS}", counted(4)));
    cluster.set_image("v1", "old");
    cluster.workspace.apply(format!("{}{GUARDS}", counted(2)));
    let destroy = cluster.workspace.gate("destroy --yes --json").exits(0);
    assert_eq!((cluster.events().len(), states(&destroy).len()), (4, 0));
}

#[test]
fn a_limit_that_the_same_plan_adds_applies_to_it() {
    let runbook = |settings: &str| {
        let toml = format!("{settings}\n[[step]]\nname = 'stop'\nrun = 'true'");
        format!(
            "resource \"lastrites_runbook\" \"own\" {{\n  name = \"own\"\n  toml = {toml:?}\n}}\n\
             resource \"lastrites_token\" \"own\" {{ runbook = lastrites_runbook.own.name }}\n{}",
            counted(2).token("lastrites_token.own.token")
        )
    };
    let cluster = Cluster::new(Program::Terraform, "", &runbook(""));
    cluster.workspace.configure(runbook(ONE_AT_A_TIME));
    assert_eq!(states(&cluster.roll("").exits(0)), ["done"; 2]);
    cluster.assert_settled();
}

#[test]
fn a_plain_apply_that_exceeds_the_limit_tears_nothing_down() {
    for program in PROGRAMS {
        let cluster = Cluster::new(program, ONE_AT_A_TIME, &format!("{}{GUARDS}", counted(3)));
        let (workspace, before) = (&cluster.workspace, cluster.workspace.resources());
        workspace
            .run("apply -auto-approve")
            .exits(1)
            .unfolded()
            .mentions_all(&["max_unavailable", "lastrites terraform apply"]);
        workspace.ok("plan -out=saved");
        workspace.gate("check saved").exits(1).mentions("max_unavailable");
        workspace.run("apply saved").exits(1).unfolded().mentions("max_unavailable");
        assert!(cluster.events().is_empty() && cluster.fleet.cli.list("run").is_empty());
        assert_eq!(workspace.resources(), before);

        cluster.set_image("v1", "old");
        workspace.ok("apply -auto-approve -replace=terraform_data.web[1]");
        assert_eq!(cluster.events(), ["stop web-1", "boot web-1"]);

        workspace.host("web-0").kill_agent(&cluster.fleet.cli);
        workspace.run("apply -auto-approve -replace=terraform_data.web[2]").exits(1);
        assert_eq!(cluster.events().len(), 2);
    }
}

#[test]
fn the_manuals_commands_roll() {
    let cluster = Cluster::of_three();
    let lines = example("rolling", "--dry-run").replace("lastrites terraform apply", "gate");
    cluster
        .workspace
        .cli
        .sh(&format!("gate() {{ lastrites {} \"$@\"; }}\n{lines}", cluster.workspace.gate_line("apply --yes")))
        .exits(0);
    assert_eq!(cluster.events(), in_turn(&["web-0", "web-1", "web-2"]));
}

#[test]
fn a_disk_goes_with_its_host_whatever_names_it_and_also_while_the_cluster_grows() {
    for reference in ["terraform_data.disk[count.index].input", "length(terraform_data.disk[count.index].id)"] {
        let configuration = |count: usize| {
            let disks = recorded("disk", &format!("count = {count}\n  input = \"disk-${{count.index}}\""), "var.image");
            format!("{disks}{}", counted(count).with(&format!("input = {reference}")))
        };
        let cluster = Cluster::new(Program::Terraform, ONE_AT_A_TIME, &configuration(2));
        cluster.workspace.configure(configuration(3));
        cluster.roll("").exits(0);
        let turn = |n| [format!("stop web-{n}"), "disk".into(), format!("boot web-{n}"), format!("ready web-{n}")];
        assert_eq!(cluster.events(), [&turn(2)[1..], &turn(0), &turn(1)].concat(), "{reference}");
    }
}

#[test]
fn a_batch_that_would_destroy_the_disk_of_a_later_host_is_not_applied() {
    let disks = recorded("disk", r#"for_each = toset(["b", "c"])"#, "var.image");
    let hosts = host("web", "web-${each.key}").with(r#"for_each = toset(["a", "b", "c"])"#);
    let hosts = hosts.with("input = try(terraform_data.disk[each.key].id, null)");
    let cluster = Cluster::new(Program::Terraform, ONE_AT_A_TIME, &format!("{disks}{hosts}"));
    cluster.roll("").exits(2).mentions(r#"terraform_data.disk["b"]"#);
    assert!(cluster.events().is_empty() && cluster.fleet.cli.list("roll").is_empty());
}

#[test]
fn a_failed_successor_is_replaced_with_a_corrected_image_while_its_predecessor_serves() {
    let first = "lifecycle { create_before_destroy = true }";
    let guards = GUARDS.replace("count = length", &format!("{first}\n  count = length"));
    let cluster = Cluster::new(
        Program::Terraform,
        "max_unavailable = 1\nready_timeout = '3s'",
        &format!("{}{guards}", counted(1).with(first)),
    );
    let old = cluster.workspace.host("web-0");
    cluster.set_image("v2", "broken");
    cluster.roll("").exits(6);
    cluster.fleet.set("web", ONE_AT_A_TIME, &steps());
    cluster.set_image("v3", "held");
    let (mut roll, ready) = (cluster.spawn_roll(""), cluster.fleet.site.gate("ready"));
    ready.wait();
    assert_eq!(cluster.fleet.cli.node(&old.id)["state"], "in-service");
    ready.open();
    roll.wait().exits(0);
    assert_eq!(cluster.events(), ["boot web-0", "stop web-0", "boot web-0", "ready web-0", "stop web-0"]);
    cluster.assert_settled();
}
