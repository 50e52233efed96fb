//! Hosts that share a name or a numeric id are never confused.

use lastrites_tests::{Booted, Fleet, Program, Workspace, step, vm};

use super::report::row;

const BY_NAME: &str = r#"resource "lastrites_guard" "web" {
  node       = "web"
  depends_on = [terraform_data.web]
}
"#;
const BY_NAME_AND_RESOURCE: &str = r#"resource "lastrites_guard" "web" {
  node             = "web"
  host_resource_id = terraform_data.web.id
}
"#;

fn fleet() -> Fleet {
    Fleet::new(&[step("stop", "")])
}

/// Creates a workspace with a host `web` whose resource `id` differs from its instance id.
#[track_caller]
fn boot(fleet: &Fleet, instance_id: &str, cloud: &str, guard: &str) -> (Workspace, Booted) {
    let workspace = Workspace::with_provider(fleet, Program::Terraform);
    workspace.apply(format!("{}{guard}", vm("web").instance_id(instance_id).cloud(cloud)));
    let host = workspace.host("web");
    (workspace, host)
}

fn with_host_type(workspace: &Workspace, host_type: &str) -> Workspace {
    Workspace { host_type: format!("terraform_data={host_type}"), ..workspace.clone() }
}

#[test]
fn of_two_unguarded_hosts_with_one_name_only_the_workspaces_own_is_torn_down() {
    let fleet = fleet();
    let ((workspace, ours), (_, theirs)) = (boot(&fleet, "i-ours", "aws", ""), boot(&fleet, "i-theirs", "aws", ""));
    with_host_type(&workspace, "input").gate("destroy --yes").exits(0);
    assert_eq!((ours.ran().len(), theirs.ran().len()), (1, 0));
}

#[test]
fn host_resource_id_selects_between_two_nodes_with_one_name() {
    let fleet = fleet();
    let (_, theirs) = boot(&fleet, "uuid-theirs", "none", BY_NAME_AND_RESOURCE);
    let (workspace, ours) = boot(&fleet, "uuid-ours", "none", BY_NAME_AND_RESOURCE);

    let kept = workspace.gate("apply --yes --json -- -replace=lastrites_guard.web").exits(0);
    assert_eq!(row(&kept, "spared")["node_id"], ours.id);
    assert!(fleet.cli.list("run").is_empty());

    let destroyed = workspace.gate("destroy --yes --json").exits(0);
    assert_eq!(row(&destroyed, "guard")["node_id"], ours.id);
    assert_eq!((ours.ran().len(), theirs.ran().len()), (1, 0));
}

#[test]
fn host_resource_id_finds_the_node_of_a_host_that_is_destroyed_without_its_guard() {
    let fleet = fleet();
    let (workspace, host) = boot(&fleet, "uuid-ours", "none", BY_NAME_AND_RESOURCE);
    let replaced = workspace.gate("apply --yes --json -- -target=terraform_data.web -replace=terraform_data.web");
    assert_eq!(row(&replaced.exits(0), "gate")["node_id"], host.id);
    assert_eq!(host.ran(), ["stop"]);
}

#[test]
fn a_guard_with_only_a_name_is_refused_until_match_names_its_host() {
    let fleet = fleet();
    let (workspace, host) = boot(&fleet, "uuid-ours", "none", BY_NAME);

    let refused = workspace.gate("destroy --yes --json").exits(2).fails_with("invalid").says("--match");
    assert_eq!(row(&refused, "unknown")["node_id"], host.id);
    assert!(fleet.cli.list("run").is_empty());
    assert_eq!(workspace.resources().len(), 2);

    workspace.gate(&format!("destroy --yes --match terraform_data.web={}", host.id)).exits(0);
    assert_eq!(host.ran(), ["stop"]);
}

#[test]
fn a_numeric_id_is_matched_only_on_the_cloud_of_the_hosts_type() {
    let fleet = fleet();
    let (_, theirs) = boot(&fleet, "4711", "digitalocean", "");
    let (workspace, ours) = boot(&fleet, "4711", "hetzner", "");

    let elsewhere = with_host_type(&workspace, "input@vultr").gate("destroy --dry-run --json").exits(0);
    assert_eq!(row(&elsewhere, "no-agent")["address"], "terraform_data.web");

    with_host_type(&workspace, "input@hetzner").gate("destroy --yes").exits(0);
    assert_eq!((ours.ran().len(), theirs.ran().len()), (1, 0));
}

#[test]
fn a_numeric_id_on_a_type_of_no_known_cloud_is_refused_until_match_confirms_it() {
    let fleet = fleet();
    let (_, theirs) = boot(&fleet, "4711", "digitalocean", "");
    let (workspace, ours) = boot(&fleet, "4711", "hetzner", "");
    let workspace = with_host_type(&workspace, "input");

    workspace.gate("destroy --yes").exits(2).says("--match");
    assert!(fleet.cli.list("run").is_empty());

    workspace.gate(&format!("destroy --yes --match terraform_data.web={}", ours.id)).exits(0);
    assert_eq!((ours.ran().len(), theirs.ran().len()), (1, 0));
}

#[test]
fn a_numeric_id_of_a_node_on_no_known_cloud_is_refused_until_match_dismisses_it() {
    let fleet = fleet();
    boot(&fleet, "4711", "none", "");
    let workspace = with_host_type(&Workspace::new(&fleet, Program::Terraform), "input@hetzner");
    workspace.apply("resource \"terraform_data\" \"idle\" {\n  input = \"4711\"\n}\n");

    workspace.gate("destroy --yes").exits(2).says("--match");
    assert_eq!(workspace.resources(), ["terraform_data.idle"]);

    workspace.gate("destroy --yes --match terraform_data.idle=none").exits(0);
    assert!(workspace.resources().is_empty() && fleet.cli.list("run").is_empty());
}
