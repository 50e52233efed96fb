//! `examples/recipes/chef` under real Terraform. The test simulates cloud-init and systemd.

use std::fs;
use std::path::Path;

use lastrites_tests::{Booted, Host, Program, Workspace, agent_binary, text, until, vm};
use serde_json::json;

use super::NEITHER;
use super::server::{Chef, script};

/// Runs in the agent's mount namespace, which already has a private `/run`.
const IMAGE: &str = r#"
mkdir /run/upper /run/work
mount --no-mtab --types overlay --options lowerdir=/etc,upperdir=/run/upper,workdir=/run/work overlay /etc
mount --no-mtab --types tmpfs tmpfs /usr/local/sbin
mkdir -p /etc/systemd/system
stand_in() {
    printf '#!/bin/sh\n%s\n' "$2" >"/usr/local/sbin/$1"
    chmod +x "/usr/local/sbin/$1"
}
stand_in systemctl "echo \"\$*\" >>'$1'"
stand_in chef-client "exec ruby '$2' \"\$@\""
stand_in lastrites-agent "exec '$3' --state-dir '$4' \"\$@\""
"#;

/// Skips the agent's installer, because the agent is already running.
const CLOUD_INIT: &str = r#"
config = YAML.safe_load(ENV.fetch("USER_DATA"))
config.fetch("write_files").each do |file|
  FileUtils.mkdir_p(File.dirname(file["path"]))
  File.write(file["path"], file["content"], perm: file["permissions"].to_i(8))
end
config.fetch("runcmd").grep_v(/lastrites\.sh/).each { |command| system(command, exception: true) }
"#;

/// Loads the recipe. Its instance becomes a `terraform_data` that is replaced when any argument changes.
fn load(workspace: &Workspace) {
    let recipe = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("examples/recipes/chef");
    let source = |name: &str| fs::read_to_string(recipe.join(name)).expect("the recipe has this file");
    for name in ["runbook.toml", "run-chef.sh", "first-boot.sh"] {
        workspace.write(name, source(name));
    }
    let main = source("main.tf");
    let (_, blocks) = main.split_once("\n}\n").expect("it begins with the providers");
    let (before, rest) = blocks.split_once("resource \"aws_instance\" \"web\" {").expect("it has an instance");
    let (arguments, after) = rest.split_once("\n}\n").expect("the block ends");
    let host = vm("web").token("lastrites_token.web.token").with(&format!("triggers_replace = {{{arguments}\n}}"));
    workspace.configure(format!("{before}{host}{}", after.replace("aws_instance.", "terraform_data.")));
}

/// Runs the user data. Commands that start on the result run on that host.
#[track_caller]
fn first_boot(workspace: &Workspace, booted: &Booted) -> Host {
    let host = (workspace.site.host().under(["nsenter", "--mount", &format!("--target={}", booted.agent)]))
        .env("PATH", "/usr/local/sbin:/usr/sbin:/usr/bin:/sbin:/bin")
        .env("OHAI", json!({ "ec2": { "instance_id": booted.instance_id } }).to_string());
    let state_dir = workspace.dir.join("agents").join(&booted.resource_id);
    let paths = [workspace.dir.join("systemctl.log"), script("chef_client.rb"), agent_binary(), state_dir];
    host.under(["sh", "-ec", IMAGE]).spawn("image", paths).wait().exits(0);

    let user_data = text(&workspace.attributes("terraform_data.web")["triggers_replace"]["value"]["user_data"]);
    assert!(user_data.starts_with("#cloud-config\n") && user_data.len() < 16_000, "AWS would refuse it");
    host.env("USER_DATA", user_data).spawn("ruby", ["-ryaml", "-rfileutils", "-e", CLOUD_INIT]).wait().exits(0);
    host
}

#[test]
fn a_run_list_changes_without_replacing_the_host_and_a_replacement_registers_under_its_name() {
    let chef = Chef::new();
    chef.fleet.cli.ok("runbook delete web");
    let workspace = Workspace::with_provider(&chef.fleet, Program::Terraform);
    load(&workspace);
    let inputs = json!({
        "name": "web", "ami": "any", "subnet_id": "any", "chef_server_url": chef.url,
        "validation_client_name": "chef-validator", "validation_key": chef.fleet.site.read("chef-validator.pem"),
    });
    workspace.write("terraform.tfvars.json", inputs.to_string());
    let node = || chef.admin(&["GET", "nodes/web"]);

    workspace.ok("apply -auto-approve");
    let host = first_boot(&workspace, &workspace.host("web"));
    assert_eq!(node()["run_list"], json!(["role[base]"]));
    host.spawn("test", ["-e", "/etc/chef/validation.pem"]).wait().exits(1);

    let run_list = json!(["role[base]", "recipe[app::web@1.2.0]"]);
    workspace.write("run_list.auto.tfvars.json", json!({ "run_list": run_list }).to_string());
    workspace
        .ok("plan -out=plan")
        .says("0 to add, 1 to change, 0 to destroy")
        .says("lastrites_guard.web will be updated");
    workspace.ok("apply plan");
    until("the agent has the new var", || host.spawn("lastrites-agent", ["vars"]).wait().stdout.contains("app::web"));
    host.spawn("run-chef", [""; 0]).wait().exits(0);
    assert_eq!(node()["run_list"], run_list);
    assert_eq!(workspace.hosts().len(), 1);
    assert!(chef.fleet.cli.list("run").is_empty());

    workspace.ok("apply -auto-approve -replace=terraform_data.web");
    assert_eq!(chef.records("web"), NEITHER);
    assert!(workspace.read("systemctl.log").ends_with("disable --now run-chef.timer\nstop run-chef.service\n"));
    let new = workspace.host("web");
    first_boot(&workspace, &new);
    let node = node();
    assert_eq!((&node["run_list"], &node["automatic"]["ec2"]["instance_id"]), (&run_list, &json!(new.instance_id)));
}
