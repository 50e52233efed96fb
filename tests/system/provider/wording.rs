//! A snapshot of the full text of the diagnostics that users see most, so that a change of wording is reviewed.

use lastrites_tests::{Finished, Fleet, Program, Workspace, step, text, vm};
use serde_json::Value;

use super::stack::{APPLY, DESTROY, Stack, guard, guarded};

/// The provider's diagnostics in the output of a command with `-json`, where Terraform does not wrap lines.
#[track_caller]
fn diagnostics(finished: &Finished) -> String {
    let events = finished.stdout.lines().map(|line| serde_json::from_str::<Value>(line).expect("each line is JSON"));
    let texts = events.filter(|event| event["type"] == "diagnostic").map(|event| {
        let [severity, summary, detail] = ["severity", "summary", "detail"].map(|key| text(&event["diagnostic"][key]));
        format!("{severity}: {summary}\n\n{detail}").trim_end().to_owned()
    });
    texts.filter(|text| !text.contains("development overrides")).collect::<Vec<_>>().join("\n\n")
}

/// Replaces each random id with a constant of the same length, which keeps tables aligned.
#[track_caller]
fn normalized(fleet: &Fleet, mut output: String) -> String {
    for kind in ["node", "run"] {
        let mut items = fleet.cli.list(kind);
        items.sort_by_key(|item| item["name"].to_string());
        for (number, item) in (1..).zip(items) {
            output = output.replace(&text(&item["id"]), &format!("{kind}-{number:016}"));
        }
    }
    output.replace(&fleet.controller.listen.to_string(), "127.0.0.1:7422")
}

fn failed_teardown() -> String {
    let steps = [step("drain", "echo drained"), step("unmount", "echo '/data is busy' >&2; exit 32")];
    let stack = Stack::on(Program::Terraform, &steps, &guarded(""));
    normalized(&stack.fleet, diagnostics(&stack.workspace.run(&format!("{DESTROY} -json")).exits(1)))
}

fn offline_node() -> String {
    let stack = Stack::on(Program::Terraform, &[step("stop", "true")], &guarded(r#"wait = "0s""#));
    stack.host.kill_agent(&stack.fleet.cli);
    normalized(&stack.fleet, diagnostics(&stack.workspace.run(&format!("{DESTROY} -json")).exits(1)))
}

/// The diagnostics of the apply that destroys the host, and then those of the next plan.
fn host_with_no_guard() -> String {
    let token = "resource \"lastrites_token\" \"web\" { runbook = \"web\" }\n";
    let host = vm("web").token("lastrites_token.web.token");
    let stack = Stack::on(Program::Terraform, &[step("stop", "true")], &format!("{token}{host}"));
    stack.workspace.configure(token);
    let applied = diagnostics(&stack.workspace.ok(&format!("{APPLY} -json")));
    stack.host.kill_agent(&stack.fleet.cli);
    let planned = diagnostics(&stack.workspace.ok("plan -json"));
    normalized(&stack.fleet, format!("{applied}\n\n{planned}"))
}

/// `check` prints the same table as `apply`, without Terraform's plan before it.
fn gate_table() -> String {
    let fleet = Fleet::new(&[step("stop", "true")]);
    let workspace = Workspace::with_provider(&fleet, Program::Terraform);
    let (guard, idle) = (guard("node = terraform_data.web.id"), "resource \"terraform_data\" \"idle\" {}\n");
    workspace.apply(format!("{}{guard}{}{idle}", vm("web"), vm("db")));
    workspace.host("db").kill_agent(&fleet.cli);
    workspace.ok("plan -destroy -out=saved");
    let checked = workspace.gate("check saved").exits(1);
    normalized(&fleet, format!("{}\n\n{}", checked.stdout.trim(), checked.stderr.trim()))
}

#[test]
fn key_diagnostics_keep_their_wording() {
    let sections = [
        ("A guard whose teardown fails", failed_teardown()),
        ("A guard whose node is offline", offline_node()),
        ("A host that is destroyed with no guard", host_with_no_guard()),
        ("The gate's table", gate_table()),
    ];
    let wording = sections.map(|(title, text)| format!("## {title}\n\n{text}")).join("\n\n");
    insta::assert_snapshot!(wording);
}
