//! What a controller does with its own steps when it gets SIGTERM.

use lastrites_tests::{Controller, Fleet, Site, step, until};
use nix::sys::signal::Signal;

use crate::https::Https;

#[test]
fn a_running_step_is_finished_and_the_next_is_left_to_the_next_start() {
    let mut fleet = Fleet::new(&[step("first", "gate hold").on_controller(), step("second", "true").on_controller()]);
    let (agent, mut teardown) = (fleet.join("web-1"), fleet.cli.spawn("teardown web-1"));
    fleet.site.gate("hold").wait();
    fleet.controller.process().signal(Signal::SIGTERM);
    until("it reports that it is stopping", || Https::new(&fleet.controller).get("/healthz").status != 200);
    fleet.cli.ok("node list");
    fleet.site.gate("hold").open();
    fleet.controller.wait().exits(0);
    assert_eq!(agent.ran(), ["first"]);

    fleet.controller.start();
    teardown.wait().exits(0);
    assert_eq!(agent.ran(), ["first", "second"]);
}

#[test]
fn a_step_that_outlasts_the_shutdown_timeout_has_an_unknown_outcome() {
    let mut controller = Controller::new(&Site::new().host());
    controller.config = "shutdown_timeout = '100ms'".to_owned();
    let mut fleet = Fleet::start(controller, &[step("first", "gate hold").on_controller()]);
    let (agent, mut teardown) = (fleet.join("web-1"), fleet.cli.spawn("teardown web-1"));
    fleet.site.gate("hold").wait();
    fleet.controller.stop();
    fleet.controller.start();
    teardown.wait().exits(5);
    assert_eq!(agent.ran(), ["first"]);
}

#[test]
fn a_script_that_is_signalled_together_with_the_controller_is_neither_retried_nor_tolerated() {
    let script = r#"gate hold; kill "$(cat "$SITE/controller")" $$; sleep 60"#;
    let mut fleet = Fleet::new(&[step("first", script).on_controller().with("retries = 1\non_failure = 'continue'")]);
    fleet.site.write("controller", fleet.controller.process().pid().to_string());
    let (agent, mut teardown) = (fleet.join("web-1"), fleet.cli.spawn("teardown web-1"));
    fleet.site.gate("hold").open();
    fleet.controller.wait().exits(0);
    fleet.controller.start();
    teardown.wait().exits(5);
    assert_eq!(agent.ran(), ["first"]);
}
