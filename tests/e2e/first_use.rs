//! What a new user tries first.

use lastrites_tests::{Fleet, step};

#[test]
fn a_teardown_runs_its_steps_in_order() {
    let fleet = Fleet::new(&[step("stop", "echo stopping"), step("forget", "true").on_controller()]);
    let agent = fleet.join("web-1");
    fleet.cli.ok("teardown web-1").says("stopping");
    assert_eq!(agent.ran(), ["stop", "forget"]);
}
