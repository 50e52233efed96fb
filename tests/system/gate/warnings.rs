//! The gate warns about plans that are allowed but are probably errors.

use lastrites_tests::{Fleet, Program, step, vm};

use super::stack::{By, Stack, guard};

#[track_caller]
fn warnings(stack: &Stack, arguments: &str) -> Vec<String> {
    let shown = stack.workspace.gate(&format!("apply --dry-run --json -- {arguments}")).exits(0).json();
    shown["warnings"].as_array().expect("it is a list").iter().map(ToString::to_string).collect()
}

#[test]
fn replacing_every_node_of_a_runbook_at_once_causes_a_warning() {
    let stack = Stack::new(&[step("stop", "")], By::Guard, &vm("db").to_string());
    stack.workspace.host("db");

    let both = warnings(&stack, "-replace=terraform_data.web -replace=terraform_data.db");
    assert!(matches!(&both[..], [only] if only.contains("web") && only.contains("create_before_destroy")), "{both:?}");
    assert_eq!(warnings(&stack, "-replace=terraform_data.web"), [""; 0]);
}

#[test]
fn an_attachment_that_the_guard_does_not_depend_on_causes_a_warning() {
    let attachment = "resource \"terraform_data\" \"attachment\" {\n  triggers_replace = terraform_data.web.id\n}\n";
    let with = |item: &str| {
        format!("{}{attachment}{}", vm("web"), guard(&format!("host_resource_id = terraform_data.web.id\n{item}")))
    };
    let mut stack = Stack::on(Program::Terraform, Fleet::new(&[step("stop", "")]), &with(""));
    // With the default host type, the attachment would count as a host.
    stack.workspace.host_type = "another_type=id".to_owned();

    let independent = warnings(&stack, "-destroy");
    assert!(matches!(&independent[..], [only] if only.contains("terraform_data.attachment")), "{independent:?}");
    stack.workspace.gate("destroy --dry-run").exits(0).says("depends_on");

    stack.workspace.apply(with("depends_on = [terraform_data.attachment]"));
    assert_eq!(warnings(&stack, "-destroy"), [""; 0]);
}
