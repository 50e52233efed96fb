//! Tests `lastrites terraform reconcile` with states from real Terraform, and machines that have distinct MAC
//! addresses.

mod existing_fleet;

use lastrites_tests::{Fleet, Program, Workspace, cli_binary, step, vm};
use serde_json::Value;

const RECONCILE: &str = "terraform reconcile --host-type terraform_data=id";

/// Writes and applies the guards that `line` emits. They must be formatted and valid, and the apply must change nothing
/// else.
#[track_caller]
fn apply_guards(workspace: &Workspace, line: &str, count: usize) {
    workspace.write("guards.tf", workspace.cli.ok(&format!("{line} --emit guards")).stdout);
    workspace.ok("fmt -check guards.tf");
    workspace.ok("validate");
    workspace.ok("apply -auto-approve").says(&format!("{count} added, 0 changed, 0 destroyed"));
    workspace.ok("plan -detailed-exitcode");
}

#[test]
fn emitted_guards_match_a_current_state_and_tear_down_their_hosts() {
    for program in [Program::Terraform, Program::OpenTofu] {
        let fleet = Fleet::new(&[step("stop", "")]);
        let workspace = Workspace::with_provider(&fleet, program);
        std::fs::create_dir(workspace.dir.join("inner")).expect("the directory is writable");
        workspace.write("inner/main.tf", vm("inner").to_string());
        let keyed = vm("keyed").with(r#"for_each = toset(["a \"b\" $${c}"])"#);
        workspace.configure(format!("{}{keyed}module \"inner\" {{ source = \"./inner\" }}\n", vm("web")));
        workspace.ok("get");
        workspace.ok("apply -auto-approve");
        let hosts = workspace.hosts();
        let line = format!("{RECONCILE} terraform.tfstate --check");
        let guarded = |report: &Value| {
            report["hosts"].as_array().expect("it is a list").iter().filter(|host| host["guarded"] == true).count()
        };
        assert_eq!(guarded(&workspace.cli.json(&line)), 0);

        apply_guards(&workspace, &line, 3);
        let report = workspace.cli.json(&line);
        assert_eq!(guarded(&report), 3);
        let piped = format!("{:?} show -json | {:?} {RECONCILE} - --json", program.path(), cli_binary());
        let by_address = |report: &Value| {
            let mut hosts = report["hosts"].as_array().expect("it is a list").clone();
            hosts.sort_by_key(|host| host["address"].to_string());
            hosts
        };
        assert_eq!(
            by_address(&workspace.cli.host.spawn("sh", ["-c", &piped]).wait().exits(0).json()),
            by_address(&report)
        );

        workspace.ok("apply -auto-approve -replace=terraform_data.web");
        for host in hosts {
            assert_eq!(host.ran().len(), usize::from(host.name == "web"));
        }
    }
}
