//! The manual's examples that need Terraform, jq, ssh-keygen or a YAML parser, exactly as the manual prints them.

mod oidc;

use lastrites_tests::{Cli, Finished, Fleet, Program, Site, Workspace, example, step, vm};

use crate::examples::stand_ins::without_cloud;

/// Under the gate, the stand-ins must be named as hosts.
#[track_caller]
fn play(workspace: &Workspace, lines: &str) -> Finished {
    let wrapper = r#"lastrites() {
        case "$1 $2" in
        'terraform install') command lastrites "$@" ;;
        terraform*) command lastrites "$@" --host-type terraform_data=id ;;
        *) command lastrites "$@" ;;
        esac
    }"#;
    let answered = lines.replace("\nterraform apply ", "\nterraform apply -auto-approve ");
    let answered = answered.replace("\nterraform destroy ", "\nterraform destroy -auto-approve ");
    workspace.cli.sh(&format!(
        "{wrapper}\n{}",
        answered.replace("lastrites terraform apply\n", "lastrites terraform apply --yes\n")
    ))
}

/// The script of a pipeline's last step, by Python's reading of its YAML.
fn script_of(fleet: &Fleet, yaml: &str, path: &str) -> String {
    let program = format!("import sys, yaml; job = yaml.safe_load(sys.argv[1]); print({path})");
    fleet.site.host().spawn("/usr/bin/python3", ["-c", &program, yaml]).wait().exits(0).stdout
}

#[test]
fn the_tutorial_tears_its_node_down_by_hand_and_then_through_terraform() {
    let site = Site::new();
    site.write("web.toml", example("tutorial", "[[step]]"));
    site.write("main.tf", example("tutorial", "lastrites_guard"));
    let commands = [
        example("tutorial", "lastrites serve").replace("127.0.0.1:7422", &site.address().to_string()),
        example("tutorial", "lastrites runbook set"),
        example("tutorial", "lastrites rehearse"),
        example("tutorial", "terraform init"),
    ];
    let cli = Cli::new(&site.host()).env("CHECKPOINT_DISABLE", "1").env("TERRAFORM", Program::Terraform.path());
    let output = cli.sh(&format!("terraform() {{ $TERRAFORM \"$@\"; }}\n{}", commands.concat())).exits(0).stdout;
    assert_eq!(output.matches("draining web-1").count(), 1, "{output}");

    let runs = cli.env("LASTRITES_CONFIG", site.path("data/admin.toml")).list("run");
    let summary: Vec<_> = runs.iter().map(|run| (run["reason"].as_str(), run["exit_code"].as_u64())).collect();
    assert_eq!(summary, [(Some("destroy"), Some(0)), (Some("remove"), Some(0))]);
}

#[test]
fn a_first_configuration_installs_the_provider_and_tears_its_host_down() {
    let fleet = Fleet::new(&[]);
    let workspace = Workspace::new(&fleet, Program::Terraform);
    let configuration = example("terraform", "required_providers");
    let (versions, _) = configuration.split_once("\n\n").expect("it has several blocks");
    workspace.configure(format!("{versions}\n{}", without_cloud(&configuration)));
    workspace.write("cli.tfrc", "");
    workspace.write("teardown.sh", "echo goodbye");
    play(&workspace, &example("terraform", "terraform init")).exits(0).says("5 destroyed");
    assert_eq!(fleet.cli.node(&workspace.host("web").id)["state"], "torn-down");
}

#[test]
fn a_guard_finds_its_node_by_name_and_host_resource_id() {
    let fleet = Fleet::new(&[step("stop", "")]);
    let workspace = Workspace::with_provider(&fleet, Program::Terraform);
    let guard = example("terraform", "vsphere_virtual_machine").replace("vsphere_virtual_machine", "terraform_data");
    workspace.apply(format!("{}{}", vm("web").with(r#"input = "web""#), guard.replace(".name", ".input")));
    workspace.ok("destroy -auto-approve");
    assert_eq!(workspace.host("web").ran(), ["stop"]);
}

#[test]
fn saved_plans_are_checked_and_applied_and_a_pipeline_destroys_through_the_gate() {
    let fleet = Fleet::new(&[step("stop", "")]);
    let workspace = Workspace::with_installed_provider(&fleet, Program::Terraform, "");
    workspace.configure(vm("web").to_string());
    play(&workspace, &example("existing-fleet", "terraform check plan")).exits(0);
    play(&workspace, &example("gate", "-out=plan")).exits(0);
    let host = workspace.host("web");
    fleet.cli.ok(&format!("node set {} --label cluster=mercury", host.id));
    play(&workspace, &example("existing-fleet", "--emit guards")).exits(0).says("1 added");
    let job = script_of(&fleet, &example("ci", "remove-review"), r"'\n'.join(job['remove-review']['script'])");
    play(&workspace, &job).exits(0).says("2 destroyed");
    assert_eq!(host.ran(), ["stop"]);
}

#[test]
fn a_pipeline_rehearses_and_tells_why_a_teardown_failed() {
    let fleet = Fleet::new(&[step("stop", "exit 9")]);
    let _agents = ["prod", "pr-1234"].map(|env| fleet.join_with(env, &format!("--runbook web --label env={env}")));
    let job = script_of(&fleet, &example("ci", "cron"), "job['jobs']['rehearse']['steps'][0]['run']");
    let ca = fleet.site.read(fleet.controller.data_dir.join("ca.pem"));
    fleet.cli.env("RUNNER_TEMP", fleet.site.dir()).env("CA_PEM", ca).sh(&job).exits(0).says("prod");
    assert!(fleet.cli.sh(&example("ci", "jq -r")).exits(1).stdout.contains("stop"));
}

#[test]
fn a_runbook_is_signed_with_a_key_from_the_home_folder() {
    let fleet = Fleet::new(&[step("stop", "")]);
    fleet.cli.sh("mkdir ~/.ssh; ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/ops").exits(0);
    fleet.cli.sh(&example("security", "--sign-key")).exits(0);
    assert!(fleet.cli.json("runbook show web")["source"]["signatures"]["stop"].is_string());
}

#[test]
fn the_commands_of_the_atlantis_workflow_review_and_then_apply_its_plan() {
    let fleet = Fleet::new(&[step("stop", "")]);
    let workspace = Workspace::new(&fleet, Program::Terraform).env("PLANFILE", "default.tfplan");
    workspace.apply(vm("web").to_string());
    let host = workspace.host("web");
    workspace.configure("");
    workspace.ok("plan -input=false -out=default.tfplan");
    let command = |stage: &str| {
        let path = format!("job['workflows']['lastrites']['{stage}']['steps'][-1]['run']");
        script_of(&fleet, &example("atlantis", "workflows"), &path)
    };
    play(&workspace, &command("plan")).exits(0).says(&host.id);
    assert!(host.ran().is_empty());
    play(&workspace, &command("apply")).exits(0);
    assert!(host.ran() == ["stop"] && workspace.resources().is_empty());
}
