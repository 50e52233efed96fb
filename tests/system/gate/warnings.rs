//! Plans that are allowed, and probably not what was meant.

use lastrites_tests::{Fleet, Program, step, vm};

use super::scene::{By, Scene, guard};

#[track_caller]
fn warnings(scene: &Scene, arguments: &str) -> Vec<String> {
    let shown = scene.workspace.gate(&format!("apply --dry-run --json -- {arguments}")).exits(0).json();
    shown["warnings"].as_array().expect("it is a list").iter().map(ToString::to_string).collect()
}

#[test]
fn replacing_every_node_of_a_runbook_at_once_is_warned_of() {
    let scene = Scene::new(&[step("stop", "")], By::Guard, &vm("db").to_string());
    scene.workspace.host("db");

    let both = warnings(&scene, "-replace=terraform_data.web -replace=terraform_data.db");
    assert!(matches!(&both[..], [only] if only.contains("runbook web")), "{both:?}");
    assert_eq!(warnings(&scene, "-replace=terraform_data.web"), [""; 0]);
}

#[test]
fn an_attachment_that_the_guard_does_not_depend_on_is_warned_of() {
    let attachment = "resource \"terraform_data\" \"attachment\" {\n  triggers_replace = terraform_data.web.id\n}\n";
    let with = |item: &str| {
        format!("{}{attachment}{}", vm("web"), guard(&format!("host_resource_id = terraform_data.web.id\n{item}")))
    };
    let mut scene = Scene::on(Program::Terraform, Fleet::new(&[step("stop", "")]), &with(""));
    // Or the attachment would count as a host.
    scene.workspace.host_type = "another_type=id".to_owned();

    let loose = warnings(&scene, "-destroy");
    assert!(matches!(&loose[..], [only] if only.contains("terraform_data.attachment")), "{loose:?}");
    scene.workspace.gate("destroy --dry-run").exits(0).says("depends_on");

    scene.workspace.apply(with("depends_on = [terraform_data.attachment]"));
    assert_eq!(warnings(&scene, "-destroy"), [""; 0]);
}
