//! If the provider's settings are unknown, missing or for another controller, the provider must not treat a node as
//! removed.

use std::io::ErrorKind;
use std::net::TcpListener;

use lastrites_tests::{Controller, Fleet, Program, Workspace, step, text};

use super::diagnostics::Diagnostics;
use super::stack::{APPLY, DESTROY, GUARDED, PROGRAMS, Stack, fails, guarded, set_provider, succeeds};

const DESTROY_WITHOUT_REFRESH: &str = "destroy -auto-approve -refresh=false";

fn unconfigured(workspace: &Workspace) -> Workspace {
    workspace.under(&["env", "-u", "LASTRITES_CONFIG"])
}

#[track_caller]
fn assert_untouched(stack: &Stack) {
    assert_eq!(stack.workspace.resources(), GUARDED);
    assert!(stack.host.ran().is_empty());
}

#[test]
fn settings_that_are_unknown_at_plan_time_allow_a_plan_and_open_no_connection() {
    for program in PROGRAMS {
        let fleet = Fleet::new(&[step("stop", "true")]);
        let workspace = Workspace::with_provider(&fleet, program);
        let decoy = TcpListener::bind(fleet.site.address()).unwrap();
        decoy.set_nonblocking(true).unwrap();
        // If the provider fell back on the environment, it would connect to the decoy.
        let workspace = workspace.env("LASTRITES_URL", format!("https://{}", decoy.local_addr().unwrap()));
        let url =
            format!("resource \"terraform_data\" \"url\" {{ input = \"https://{}\" }}\n", fleet.controller.listen);
        workspace.configure(url + &guarded(""));
        set_provider(&workspace, "url = terraform_data.url.output");

        succeeds(&workspace, "plan -out=saved").says("4 to add");
        succeeds(&workspace, "apply saved");
        succeeds(&workspace, "plan -replace=terraform_data.url").says("1 to add, 0 to change, 1 to destroy");
        assert_eq!(decoy.accept().unwrap_err().kind(), ErrorKind::WouldBlock);

        succeeds(&workspace, DESTROY);
        assert_eq!(workspace.host("web").ran(), ["stop"]);
    }
}

#[test]
fn the_provider_block_alone_is_enough() {
    let stack = Stack::new();
    // The admin file has the same three keys as the provider block. Only the syntax of multi-line strings differs.
    let admin = stack.fleet.site.read(stack.fleet.controller.admin_file());
    let block = admin.replacen("\"\"\"", "<<PEM", 1).replacen("\"\"\"", "PEM", 1);
    set_provider(&stack.workspace, &block);
    succeeds(&unconfigured(&stack.workspace), DESTROY);
    assert_eq!(stack.host.ran(), ["stop"]);
}

#[test]
fn missing_settings_fail_the_plan_of_a_new_guard_before_any_host_is_created() {
    let fleet = Fleet::new(&[step("stop", "true")]);
    let workspace = unconfigured(&Workspace::with_provider(&fleet, Program::Terraform));
    workspace.configure(guarded(""));
    fails(&workspace, APPLY).says("LASTRITES_CONFIG");
    assert!(workspace.hosts().is_empty());
}

#[test]
fn missing_settings_are_an_error_and_the_guard_stays() {
    for program in PROGRAMS {
        let stack = Stack::on(program, &[step("stop", "true")], &guarded(""));
        for line in [APPLY, DESTROY_WITHOUT_REFRESH] {
            fails(&unconfigured(&stack.workspace), line).says("LASTRITES_CONFIG");
        }
        assert_untouched(&stack);
    }
}

#[test]
fn another_controller_is_an_error_and_the_guard_stays_even_if_it_has_a_node_of_that_instance_id() {
    let stack = Stack::new();
    let other = Fleet::start(Controller::new(&stack.fleet.site.host()), &[step("stop", "true")]);
    let mut same_instance_id = other.agent("web");
    same_instance_id.instance_id = Some(stack.host.instance_id.clone());
    other.connect(&mut same_instance_id);
    let misdirected = stack.workspace.env("LASTRITES_CONFIG", other.controller.admin_file());
    let fleet_id = text(&stack.workspace.attributes("lastrites_guard.web")["fleet_id"]);
    let other_address = other.controller.listen.to_string();

    for line in [APPLY, DESTROY_WITHOUT_REFRESH] {
        fails(&misdirected, line).has_error(&[&fleet_id, &other_address, "skip_nodes"]);
    }
    misdirected.configure(guarded(r#"vars = { role = "back" }"#));
    fails(&misdirected, "apply -auto-approve -refresh=false").has_error(&[&fleet_id, &other_address]);
    assert_untouched(&stack);
    assert!(same_instance_id.ran().is_empty());
}

#[test]
fn a_refused_key_is_an_error_and_the_guard_stays() {
    let stack = Stack::new();
    set_provider(&stack.workspace, r#"api_key = "not-the-key""#);
    for line in [APPLY, DESTROY_WITHOUT_REFRESH] {
        fails(&stack.workspace, line).has_error(&["api_key", "LASTRITES_API_KEY"]).never_says("not-the-key");
    }
    assert_untouched(&stack);
}

#[test]
fn a_database_from_before_the_node_joined_is_an_error_and_the_guard_stays() {
    let mut fleet = Fleet::new(&[step("stop", "true")]);
    fleet.controller.stop();
    fleet.site.copy(&fleet.controller.data_dir, "backup");
    fleet.controller.start();
    let workspace = Workspace::with_provider(&fleet, Program::Terraform);
    workspace.apply(guarded(""));
    let host = workspace.host("web");
    host.kill_agent(&fleet.cli);
    fleet.controller.stop();
    fleet.site.copy("backup", &fleet.controller.data_dir);
    fleet.controller.start();

    for line in [APPLY, DESTROY_WITHOUT_REFRESH] {
        fails(&workspace, line).has_error(&[&format!("web ({})", host.id), "terraform state rm", "skip_nodes"]);
    }
    assert_eq!(workspace.resources(), GUARDED);
}

#[test]
fn skip_nodes_allows_a_destroy_after_the_controller_is_lost() {
    let mut stack = Stack::new();
    stack.fleet.controller.kill();
    stack.workspace.configure("");
    fails(&stack.workspace, APPLY).says(&format!("skip_nodes = [\"{}\"]", stack.host.id));
    assert_untouched(&stack);

    set_provider(&stack.workspace, &format!("skip_nodes = [\"{}\"]", stack.host.instance_id));
    let applied = succeeds(&unconfigured(&stack.workspace), APPLY).says("3 destroyed");
    applied.has_warning(&[&stack.host.id, "skip_nodes", "lastrites node forget"]);
}

#[test]
fn with_skip_nodes_the_runbook_and_token_of_a_lost_controller_can_be_destroyed() {
    let more = "resource \"lastrites_runbook\" \"db\" {\nname = \"db\"\nscript = \"true\"\n}\n\
                resource \"lastrites_token\" \"db\" { runbook = lastrites_runbook.db.name }\n";
    let mut stack = Stack::on(Program::OpenTofu, &[step("stop", "true")], &(guarded("") + more));
    stack.fleet.controller.kill();
    stack.workspace.configure("");
    fails(&stack.workspace, APPLY);

    set_provider(&stack.workspace, &format!("skip_nodes = [\"{}\"]", stack.host.id));
    let address = stack.fleet.controller.listen.to_string();
    succeeds(&stack.workspace, APPLY).says("5 destroyed").has_warning(&[&address, "skip_nodes"]);
}
