//! Teams that apply the same module, each with a maintainer's key for its own namespace.

use lastrites_tests::{Fleet, Program, Workspace, runbook, step, vm};

/// Everything has the same name in each team's copy. Only the runbook's step is named after the team.
fn team(fleet: &Fleet, name: &str) -> Workspace {
    fleet.cli.ok(&format!("namespace create {name}"));
    let key = fleet.cli.ok(&format!("key create ci --role maintainer --namespace {name}")).stdout;
    let workspace = Workspace::with_provider(fleet, Program::Terraform).env("LASTRITES_API_KEY", key.trim_end());
    workspace.write("web.toml", runbook(&fleet.site, "max_parallel = 1", &[step(name, "")]));
    let token = "lastrites_token.web.token";
    let (web, unguarded) = (vm("web").instance_id("i-same").token(token), vm("unguarded").token(token));
    workspace.apply(format!(
        r#"{web}{unguarded}
resource "lastrites_runbook" "web" {{
  name = "web"
  toml = file("web.toml")
}}
resource "lastrites_token" "web" {{
  runbook = lastrites_runbook.web.name
}}
resource "lastrites_guard" "web" {{
  node             = terraform_data.web.input
  host_resource_id = terraform_data.web.id
  vars             = {{ a = "b" }}
}}
resource "terraform_data" "volume" {{}}
resource "lastrites_hook" "web" {{
  node    = lastrites_guard.web.node_id
  before  = terraform_data.volume.id
  runbook = lastrites_runbook.web.name
}}
"#
    ));
    workspace
}

#[test]
fn two_teams_apply_and_destroy_one_module_without_touching_each_other() {
    let fleet = Fleet::new(&[]);
    let (payments, search) = (team(&fleet, "payments"), team(&fleet, "search"));
    let (own, other) = (payments.hosts(), search.hosts());
    let snapshot = || ["runbook", "token", "run"].map(|what| search.cli.list(what));
    let before = snapshot();

    let destroyed = payments.gate("destroy --yes").exits(0);
    other.iter().fold(destroyed, |output, host| output.never_says(&host.id));
    assert_eq!(
        (payments.host("web").ran(), payments.host("unguarded").ran()),
        (vec!["payments".into(); 2], vec!["payments".into()])
    );
    assert!(payments.resources().is_empty() && other.iter().all(|host| host.ran().is_empty()));
    assert_eq!(snapshot(), before);
    search.ok("plan -detailed-exitcode");

    search.gate("destroy --yes").exits(0);
    assert_eq!(search.host("unguarded").ran(), ["search"]);
    assert_eq!(own.iter().map(|host| host.ran().len()).sum::<usize>(), 3);
    assert!(["node", "runbook", "token", "run"].iter().all(|what| fleet.cli.list(what).is_empty()));
}

#[test]
fn with_the_wrong_namespace_neither_the_gate_nor_plain_terraform_destroys_anything() {
    let fleet = Fleet::new(&[]);
    let payments = team(&fleet, "payments");
    let (hosts, state) = (payments.hosts(), payments.resources());
    let in_default =
        payments.env("LASTRITES_API_KEY", fleet.cli.ok("key create ci --role maintainer").stdout.trim_end());
    in_default.run("destroy -auto-approve").exits(1).unfolded().says("namespace = \"payments\"");
    in_default.run("destroy -auto-approve -refresh=false").exits(1);
    for flags in ["", "-- -refresh=false", "-- -refresh=false -target=terraform_data.unguarded"] {
        assert!(!in_default.gate(&format!("destroy --yes {flags}")).status.success());
    }
    assert_eq!(payments.resources(), state);
    assert!(hosts.iter().all(|host| host.ran().is_empty()));

    // The gate passes its flag on to the provider.
    let admin = fleet.cli.ok("key create boss --role admin").stdout;
    payments.env("LASTRITES_API_KEY", admin.trim_end()).gate("destroy --yes --namespace payments").exits(0);
    assert_eq!(payments.host("unguarded").ran(), ["payments"]);
}
