//! Each configuration under `examples/` runs in the order that it documents, on Terraform and on OpenTofu.

pub(crate) mod stand_ins;

use std::fs;
use std::path::{Path, PathBuf};

use lastrites_tests::{Booted, Controller, Finished, Fleet, Program, Site, Workspace, text};

const NAME: &str = "web-staging";
const HOST: &str = "terraform_data.aws_instance_web";
const GUARD_DESTROYED: &str = "lastrites_guard.web: Destruction complete";

fn examples() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("examples")
}

fn source(name: &str) -> String {
    fs::read_to_string(examples().join(name)).expect("the example exists")
}

/// Runs `test` on each program, in a fleet that has no runbook yet.
fn on_each_program(test: impl Fn(&Workspace)) {
    for program in [Program::Terraform, Program::OpenTofu] {
        let fleet = Fleet::start(Controller::new(&Site::new().host()), &[]);
        fleet.site.write("teardown.sh", source("teardown.sh"));
        test(&Workspace::with_provider(&fleet, program).env("TF_VAR_name", NAME));
    }
}

fn configuration(name: &str) -> String {
    // A workspace is always one directory below `teardown.sh`, but some examples are two below it.
    stand_ins::without_cloud(&source(&format!("{name}/main.tf"))).replace("/../../", "/../")
}

#[track_caller]
fn assert_order(done: &Finished, lines: &[&str]) {
    let position = |line: &&str| done.stdout.find(line).unwrap_or_else(|| panic!("Terraform did not print {line:?}"));
    assert!(lines.iter().map(position).is_sorted(), "the order is not {lines:#?}");
}

fn destroying(address: &str) -> String {
    format!("{address}: Destroying...")
}

#[track_caller]
fn assert_state(workspace: &Workspace, host: &Booted, state: &str) {
    assert_eq!(workspace.cli.node(&host.id)["state"], state);
}

#[test]
fn the_examples_are_formatted_with_terraform_fmt() {
    let directory = examples().display().to_string();
    Site::new().host().spawn(Program::OpenTofu.path(), ["fmt", "-check", "-recursive", &directory]).wait().exits(0);
}

#[test]
fn on_each_cloud_the_teardown_ends_before_the_host_or_what_it_needs_is_destroyed() {
    for (name, host, needed) in [
        ("aws", "aws_instance_web", "aws_vpc_security_group_egress_rule_controller"),
        ("digitalocean", "digitalocean_droplet_web", "digitalocean_volume_attachment_data"),
        ("hetzner", "hcloud_server_web", "hcloud_volume_attachment_data"),
    ] {
        on_each_program(|workspace| {
            workspace.apply(configuration(name));
            workspace.cli.ok(&format!("rehearse {}", workspace.ok("output -raw node").stdout));
            let destroyed = workspace.ok("destroy -auto-approve");
            assert_order(&destroyed, &[GUARD_DESTROYED, &destroying(host)]);
            assert_order(&destroyed, &[GUARD_DESTROYED, &destroying(needed)]);
            assert_state(workspace, &workspace.host("web"), "torn-down");
        });
    }
}

#[test]
fn the_old_host_is_torn_down_after_the_new_one_has_joined_and_before_it_is_destroyed() {
    on_each_program(|workspace| {
        workspace.apply(configuration("new-before-old"));
        let old = workspace.host("web");
        let old_guard = workspace.attributes("lastrites_guard.web")["id"].clone();

        // A replacement whose agent never starts.
        let boot = workspace.read("boot.sh");
        workspace.write("boot.sh", "");
        let short_wait = "resource \"lastrites_guard\" \"web\" {\n  wait_for_agent = \"1s\"";
        workspace
            .configure(configuration("new-before-old").replace("resource \"lastrites_guard\" \"web\" {", short_wait));
        workspace.run(&format!("apply -auto-approve -replace={HOST}")).exits(1).never_says("Destroying...");
        assert_state(workspace, &old, "in-service");

        workspace.write("boot.sh", boot);
        workspace.configure(configuration("new-before-old"));
        let replaced = workspace.ok(&format!("apply -auto-approve -replace={HOST}"));
        let destroying_id = |id: &str| format!("Destroying... [id={id}]");
        let teardown = destroying_id(&text(&old_guard));
        let joined = "lastrites_guard.web: Creation complete";
        assert_order(&replaced, &[joined, &teardown, GUARD_DESTROYED, &destroying_id(&old.resource_id)]);
        assert_state(workspace, &old, "torn-down");
        assert_state(workspace, &workspace.host("web"), "in-service");
    });
}

#[test]
fn a_volume_is_unmounted_before_it_is_detached_and_stays_attached_while_it_is_busy() {
    const ATTACHMENT: &str = "terraform_data.aws_volume_attachment_data";
    const HOOK_DESTROYED: &str = "lastrites_hook.data: Destruction complete";
    on_each_program(|workspace| {
        let directory = workspace.site.path("mnt");
        let workspace = workspace.env("TF_VAR_mount", &directory);
        workspace.write("unmount.toml", source("volume/unmount.toml").replace("\"2m\"", "\"3s\""));
        workspace.apply(configuration("volume"));
        let host = workspace.host("web");

        // The agent has a mount namespace of its own.
        let on_host = workspace.site.host().env("MOUNT", &directory);
        let on_host = on_host.under(["nsenter", "--mount", &format!("--target={}", host.agent)]);
        let sh = |script: &str| on_host.spawn("sh", ["-ec", script]);
        let mount = r#"mkdir -p "$MOUNT"; mount --no-mtab --types tmpfs volume "$MOUNT""#;
        let is_mounted = || sh(r#"findmnt --mountpoint "$MOUNT" || :"#).wait().stdout.contains("volume");
        sh(mount).wait().exits(0);
        let mut user = sh(r#"cd "$MOUNT"; echo inside; exec sleep 600"#);
        user.wait_for("inside");

        let detach = format!("apply -auto-approve -replace={ATTACHMENT}");
        workspace.run(&detach).exits(1).unfolded().says("busy").never_says(&destroying(ATTACHMENT));
        assert!(is_mounted());
        user.kill();
        assert_order(&workspace.ok(&detach), &[HOOK_DESTROYED, &destroying(ATTACHMENT)]);
        assert!(!is_mounted());
        assert_state(&workspace, &host, "in-service");

        sh(mount).wait().exits(0);
        let (hook, attachment) = (destroying("lastrites_hook.data"), destroying(ATTACHMENT));
        let destroyed = workspace.ok("destroy -auto-approve");
        assert_order(&destroyed, &[GUARD_DESTROYED, &hook, HOOK_DESTROYED, &attachment, &destroying(HOST)]);
        assert!(!is_mounted());
        assert_state(&workspace, &host, "torn-down");
    });
}

fn configure_with_module(workspace: &Workspace, more: &str) {
    workspace.write("module/main.tf", stand_ins::module());
    workspace.configure(configuration("module") + more);
    workspace.ok("get");
}

#[test]
fn the_gate_tears_down_a_host_inside_a_module_before_anything_is_destroyed() {
    on_each_program(|workspace| {
        configure_with_module(workspace, "");
        workspace.gate("apply --yes").exits(0);
        let host = workspace.host("web");
        assert_order(&workspace.gate("destroy --yes").exits(0), &["nothing to stop", "Destroying..."]);
        assert_state(workspace, &host, "torn-down");
    });
}

#[test]
fn a_guard_next_to_a_module_is_destroyed_before_everything_in_the_module() {
    let example = source("module/main.tf");
    let (_, comment) = example.split_once("\nmodule ").expect("the example has a module");
    // The guard is an indented comment after the module.
    let guard: String = comment.split_inclusive('\n').filter_map(|line| line.strip_prefix("#     ")).collect();
    on_each_program(|workspace| {
        configure_with_module(workspace, &guard);
        workspace.ok("apply -auto-approve");
        let inside = ["aws_eip_this", "aws_instance_this"].map(destroying);
        assert_order(&workspace.ok("destroy -auto-approve"), &[GUARD_DESTROYED, &inside[0], &inside[1]]);
        assert_state(workspace, &workspace.host("web"), "torn-down");
    });
}

#[test]
fn moving_from_a_provisioner_to_a_guard_tears_nothing_down_and_keeps_the_host() {
    on_each_program(|workspace| {
        workspace.cli.ok(&format!("runbook set {NAME} ../teardown.sh"));
        workspace.write("user-data", workspace.cli.token(&format!("--runbook {NAME}")));
        workspace.apply(configuration("from-provisioner/before"));
        let host = workspace.host("web");

        workspace.apply(configuration("from-provisioner/after")).never_says("Destroying...");
        assert!(workspace.cli.list("run").is_empty());
        assert!(!workspace.resources().contains(&"terraform_data.teardown".to_owned()));
        workspace.ok("plan -detailed-exitcode");

        assert_order(&workspace.ok("destroy -auto-approve"), &[GUARD_DESTROYED, &destroying(HOST)]);
        assert_state(workspace, &host, "torn-down");
    });
}
