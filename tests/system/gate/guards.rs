//! Guards that are forgotten, that outlive their host's record, or that insist on the gate.

use lastrites_tests::{Fleet, Program, step, vm};

use super::report::row;
use super::scene::{By, PROGRAMS, Scene, WEB, guard};

fn guarded(program: Program) -> Scene {
    Scene::on(program, Fleet::new(&[step("stop", "")]), &format!("{}{}", vm("web"), guard("")))
}

fn forget(address: &str) -> String {
    format!("removed {{\n  from = {address}\n  lifecycle {{ destroy = false }}\n}}\n")
}

#[test]
fn a_host_that_goes_while_its_guard_is_forgotten_is_torn_down_by_the_gate() {
    for program in PROGRAMS {
        let scene = guarded(program);
        scene.workspace.configure(forget("lastrites_guard.web"));
        assert_eq!(row(&scene.workspace.gate("apply --yes --json").exits(0), "gate")["reason"], "remove");
        scene.assert_destroyed_after(&["stop"]);
    }
}

#[test]
fn a_host_that_is_forgotten_while_its_guard_goes_is_spared() {
    for program in PROGRAMS {
        let scene = guarded(program);
        scene.workspace.configure(forget(WEB));
        assert_eq!(row(&scene.workspace.gate("apply --yes --json").exits(0), "spared")["node_id"], scene.web.id);
        assert!(scene.workspace.resources().is_empty());
        scene.assert_no_run();
    }
}

#[test]
fn a_guard_that_does_not_depend_on_its_host_is_not_trusted_to_come_first() {
    let scene = Scene::new(&[step("stop", "")], By::Gate, "provider \"lastrites\" {}\n");
    let workspace = &scene.workspace;
    let loose = guard("").replace("terraform_data.web.id", &format!("{:?}", scene.web.instance_id));
    workspace.apply(format!("{}{loose}", vm("web")));

    assert_eq!(row(&workspace.gate("destroy --yes --json").exits(0), "gate")["node_id"], scene.web.id);
    scene.assert_destroyed_after(&["stop"]);
}

#[test]
fn under_require_gate_a_plain_destroy_fails_and_the_gates_succeeds() {
    let scene = Scene::new(&[step("stop", "")], By::Guard, "provider \"lastrites\" {\n  require_gate = true\n}\n");
    scene.workspace.run("destroy -auto-approve").exits(1).unfolded().says("lastrites terraform");
    scene.assert_no_run();
    assert!(scene.has_host());

    scene.workspace.gate("destroy --yes").exits(0);
    scene.assert_destroyed_after(&["stop"]);
}
