//! Provider settings that are unknown, missing or another controller's never make a node look gone.

use std::io::ErrorKind;
use std::net::TcpListener;

use lastrites_tests::{Controller, Fleet, Program, Workspace, step};

use super::{APPLY, BOTH, DESTROY, GUARDED, Stack, fails, guarded, passes, set_provider};

const BLIND_DESTROY: &str = "destroy -auto-approve -refresh=false";

fn unconfigured(workspace: &Workspace) -> Workspace {
    workspace.under(&["env", "-u", "LASTRITES_CONFIG"])
}

#[track_caller]
fn is_untouched(stack: &Stack) {
    assert_eq!(stack.workspace.resources(), GUARDED);
    assert!(stack.host.ran().is_empty());
}

#[test]
fn settings_that_are_unknown_at_plan_time_plan_and_dial_nothing() {
    for program in BOTH {
        let fleet = Fleet::new(&[step("stop", "true")]);
        let workspace = Workspace::with_provider(&fleet, program);
        let decoy = TcpListener::bind(fleet.site.address()).unwrap();
        decoy.set_nonblocking(true).unwrap();
        // Whatever fell back on the environment would dial the decoy.
        let workspace = workspace.env("LASTRITES_URL", format!("https://{}", decoy.local_addr().unwrap()));
        let url =
            format!("resource \"terraform_data\" \"url\" {{ input = \"https://{}\" }}\n", fleet.controller.listen);
        workspace.configure(url + &guarded(""));
        set_provider(&workspace, "url = terraform_data.url.output");

        passes(&workspace, "plan -out=saved").says("4 to add");
        passes(&workspace, "apply saved");
        passes(&workspace, "plan -replace=terraform_data.url").says("1 to add, 0 to change, 1 to destroy");
        assert_eq!(decoy.accept().unwrap_err().kind(), ErrorKind::WouldBlock);

        passes(&workspace, DESTROY);
        assert_eq!(workspace.host("web").ran(), ["stop"]);
    }
}

#[test]
fn the_provider_block_alone_is_enough() {
    let stack = Stack::new();
    // The file has the block's three names, and differs only in how it quotes many lines.
    let admin = stack.fleet.site.read(stack.fleet.controller.admin_file());
    let block = admin.replacen("\"\"\"", "<<PEM", 1).replacen("\"\"\"", "PEM", 1);
    set_provider(&stack.workspace, &block);
    passes(&unconfigured(&stack.workspace), DESTROY);
    assert_eq!(stack.host.ran(), ["stop"]);
}

#[test]
fn missing_settings_fail_the_plan_of_a_new_guard_before_any_host_is_made() {
    let fleet = Fleet::new(&[step("stop", "true")]);
    let workspace = unconfigured(&Workspace::with_provider(&fleet, Program::Terraform));
    workspace.configure(guarded(""));
    fails(&workspace, APPLY).says("LASTRITES_CONFIG");
    assert!(workspace.hosts().is_empty());
}

#[test]
fn missing_settings_are_an_error_and_never_gone() {
    for program in BOTH {
        let stack = Stack::on(program, &[step("stop", "true")], &guarded(""));
        for line in [APPLY, BLIND_DESTROY] {
            fails(&unconfigured(&stack.workspace), line).says("LASTRITES_CONFIG");
        }
        is_untouched(&stack);
    }
}

#[test]
fn another_controller_is_an_error_and_never_gone_even_if_it_has_a_node_of_that_instance_id() {
    let stack = Stack::new();
    let other = Fleet::start(Controller::new(&stack.fleet.site.host()), &[step("stop", "true")]);
    let mut double = other.agent("web");
    double.instance_id = Some(stack.host.instance_id.clone());
    other.connect(&mut double);
    let astray = stack.workspace.env("LASTRITES_CONFIG", other.controller.admin_file());

    for line in [APPLY, BLIND_DESTROY] {
        fails(&astray, line).says("made on another controller").says("skip_nodes");
    }
    astray.configure(guarded(r#"vars = { role = "back" }"#));
    fails(&astray, "apply -auto-approve -refresh=false").says("made on another controller");
    is_untouched(&stack);
    assert!(double.ran().is_empty());
}

#[test]
fn a_refused_key_is_an_error_and_never_gone() {
    let stack = Stack::new();
    set_provider(&stack.workspace, r#"api_key = "not-the-key""#);
    for line in [APPLY, BLIND_DESTROY] {
        fails(&stack.workspace, line).says("API key").never_says("not-the-key");
    }
    is_untouched(&stack);
}

#[test]
fn a_database_from_before_the_node_joined_is_an_error_and_never_gone() {
    let mut fleet = Fleet::new(&[step("stop", "true")]);
    fleet.controller.stop();
    fleet.site.copy(&fleet.controller.data_dir, "backup");
    fleet.controller.start();
    let workspace = Workspace::with_provider(&fleet, Program::Terraform);
    workspace.apply(guarded(""));
    workspace.host("web").lose(&fleet.cli);
    fleet.controller.stop();
    fleet.site.copy("backup", &fleet.controller.data_dir);
    fleet.controller.start();

    for line in [APPLY, BLIND_DESTROY] {
        fails(&workspace, line).says("has never known web").says("skip_nodes");
    }
    assert_eq!(workspace.resources(), GUARDED);
}

#[test]
fn skip_nodes_leads_on_from_a_lost_controller() {
    let mut stack = Stack::new();
    stack.fleet.controller.kill();
    stack.workspace.configure("");
    fails(&stack.workspace, APPLY).says(&format!("skip_nodes = [\"{}\"]", stack.host.id));
    is_untouched(&stack);

    set_provider(&stack.workspace, &format!("skip_nodes = [\"{}\"]", stack.host.instance_id));
    passes(&unconfigured(&stack.workspace), APPLY).says("3 destroyed").says("Skipped the teardown of web");
}

#[test]
fn with_skip_nodes_a_lost_controller_s_runbook_and_token_do_not_stand_in_the_way() {
    let more = "resource \"lastrites_runbook\" \"db\" {\nname = \"db\"\nscript = \"true\"\n}\n\
                resource \"lastrites_token\" \"db\" { runbook = lastrites_runbook.db.name }\n";
    let mut stack = Stack::on(Program::OpenTofu, &[step("stop", "true")], &(guarded("") + more));
    stack.fleet.controller.kill();
    stack.workspace.configure("");
    fails(&stack.workspace, APPLY);

    set_provider(&stack.workspace, &format!("skip_nodes = [\"{}\"]", stack.host.id));
    passes(&stack.workspace, APPLY).says("5 destroyed").says("changes nothing on the controller");
}
