//! The agent or the controller is rolled back to an earlier copy of its data. No step may run twice.

use lastrites_tests::{Fleet, step};

use crate::records::{step_states, teardown_id, wait_for_steps, wait_for_waiting_run};

/// Stops the controller, copies its records, and starts it again.
fn back_up(fleet: &mut Fleet) {
    fleet.controller.kill();
    fleet.controller.store().back_up(&fleet.site.path("backup"));
    fleet.controller.start();
}

fn restore(fleet: &mut Fleet) {
    fleet.controller.kill();
    fleet.controller.store().restore(&fleet.site.path("backup"));
    fleet.controller.start();
}

#[test]
fn a_state_directory_from_before_a_step_does_not_prove_that_it_never_ran() {
    let (fleet, relay) = Fleet::behind_relay(&[step("first", "gate first"), step("stop", "gate stop")]);
    let mut agent = fleet.join("web-1");
    let mut caller = fleet.cli.spawn("teardown web-1 --json");
    fleet.site.gate("first").wait();
    relay.freeze_responses();
    fleet.site.gate("first").finish_step();
    wait_for_steps(&fleet.cli, &agent.id, &["succeeded", "running"]);
    fleet.site.copy(&agent.state_dir, "snapshot");

    // The start request arrives, but the controller never receives the confirmation.
    relay.freeze_requests();
    fleet.site.gate("stop").finish_step();
    agent.kill();
    relay.cut();
    relay.thaw();
    fleet.site.copy("snapshot", &agent.state_dir);
    agent.start();

    caller.wait().exits(5).fails_with("outcome-unknown").mentions("--skip stop");
    assert_eq!(agent.ran(), ["first", "stop"]);
    assert_eq!(fleet.cli.list("node").len(), 1);
}

#[test]
fn a_state_directory_from_before_a_finished_teardown_repeats_nothing() {
    let fleet = Fleet::new(&[step("stop", "true")]);
    let mut agent = fleet.join("web-1");
    agent.stop();
    fleet.site.copy(&agent.state_dir, "snapshot");
    agent.start();
    fleet.cli.ok("teardown web-1");

    fleet.kill_agent(&mut agent);
    fleet.site.copy("snapshot", &agent.state_dir);
    fleet.connect(&mut agent);
    fleet.cli.ok(&format!("teardown {}", agent.id));
    assert_eq!(agent.ran(), ["stop"]);
}

#[test]
fn a_database_from_before_a_teardown_repeats_no_node_step() {
    let mut fleet = Fleet::new(&[step("stop", "true"), step("unmount", "[ -e $SITE/fixed ]")]);
    let agent = fleet.join("web-1");
    back_up(&mut fleet);
    fleet.cli.run("teardown web-1").exits(1);

    restore(&mut fleet);
    fleet.cli.ok("node wait web-1");
    fleet.site.write("fixed", "");
    fleet.cli.ok("teardown web-1");
    assert_eq!(agent.ran(), ["stop", "unmount", "unmount"]);
}

#[test]
fn a_teardown_requested_after_a_restore_and_before_the_node_reconnects_repeats_nothing() {
    let mut fleet = Fleet::new(&[step("stop", "true"), step("unmount", "true")]);
    let mut agent = fleet.join("web-1");
    back_up(&mut fleet);
    fleet.cli.ok("teardown web-1");
    agent.kill();

    restore(&mut fleet);
    let mut caller = fleet.cli.spawn("teardown web-1");
    wait_for_waiting_run(&fleet.cli, &agent.id, "node");
    agent.start();
    caller.wait().exits(0);
    assert_eq!(agent.ran(), ["stop", "unmount"]);
}

#[test]
fn a_database_from_the_middle_of_a_teardown_catches_up_with_the_node() {
    let mut fleet = Fleet::new(&[step("stop", "gate hold"), step("unmount", "true"), step("leave", "true")]);
    let agent = fleet.join("web-1");
    fleet.cli.ok("teardown web-1 --detach");
    fleet.site.gate("hold").wait();
    back_up(&mut fleet);
    fleet.site.gate("hold").open();
    fleet.cli.ok(&format!("teardown {}", agent.id));

    restore(&mut fleet);
    fleet.cli.ok(&format!("teardown {}", agent.id));
    assert_eq!(agent.ran(), ["stop", "unmount", "leave"]);
}

#[test]
fn a_running_step_that_the_restored_database_has_no_record_of_is_awaited_and_its_output_kept() {
    let mut fleet = Fleet::new(&[step("unmount", "echo stopping; gate hold; echo stopped")]);
    let agent = fleet.join("web-1");
    back_up(&mut fleet);
    fleet.cli.ok("teardown web-1 --detach");
    fleet.site.gate("hold").wait();

    restore(&mut fleet);
    fleet.cli.ok("node wait web-1");
    let mut caller = fleet.cli.spawn("teardown web-1");
    // The caller prints the step's name once it follows the run.
    caller.wait_for("unmount");
    fleet.site.gate("hold").open();
    caller.wait().exits(0).says("stopped");
    assert_eq!(fleet.cli.ok(&format!("run logs {}", teardown_id(&fleet.cli, &agent.id))).stdout, "stopping\nstopped\n");
    assert_eq!(agent.ran(), ["unmount"]);
}

#[test]
fn a_node_that_the_controller_has_lost_joins_again_with_its_stored_token_and_its_progress() {
    let mut fleet = Fleet::new(&[step("stop", "true")]);
    let mut agent = fleet.agent("web-1");
    back_up(&mut fleet);
    fleet.connect(&mut agent);
    fleet.cli.ok("teardown web-1");
    let first_id = agent.id.clone();
    agent.kill();

    restore(&mut fleet);
    assert!(fleet.cli.list("node").is_empty());
    agent.token = None;
    fleet.connect(&mut agent);
    fleet.cli.ok(&format!("teardown {}", agent.id));
    assert_eq!(step_states(&fleet.cli, &agent.id), ["succeeded"]);
    assert_eq!((fleet.site.ran(&first_id).len(), agent.ran().len()), (1, 0));
}

#[test]
fn a_database_from_before_a_revive_does_not_report_the_old_success_as_current() {
    let mut fleet = Fleet::new(&[step("stop", "true")]);
    let agent = fleet.join("web-1");
    fleet.cli.ok("teardown web-1");
    back_up(&mut fleet);
    fleet.cli.ok(&format!("node revive {}", agent.id));
    fleet.sync(&agent, "revived");

    restore(&mut fleet);
    fleet.cli.wait_for_node(&agent.id, "connected", true);
    fleet.cli.ok(&format!("teardown {}", agent.id));
    assert_eq!(agent.ran(), ["stop", "stop"]);
}

#[test]
fn a_copy_of_the_whole_data_directory_serves_the_same_fleet() {
    let mut fleet = Fleet::new(&[step("stop", "true")]);
    let agent = fleet.join("web-1");
    fleet.controller.stop();
    fleet.site.copy(&fleet.controller.data_dir, "copy");
    fleet.controller.start();
    fleet.cli.ok("teardown web-1");

    fleet.controller.kill();
    fleet.site.copy("copy", &fleet.controller.data_dir);
    fleet.controller.start();
    fleet.cli.ok(&format!("teardown {}", agent.id));
    assert_eq!(agent.ran(), ["stop"]);
}

#[test]
fn a_controller_step_of_a_teardown_that_started_after_the_backup_is_unknown() {
    let (stop, bill) = (step("stop", "true"), step("bill", "true").on_controller());
    for steps in [&[stop, bill.clone()][..], &[bill]] {
        let mut fleet = Fleet::new(steps);
        let agent = fleet.join("web-1");
        back_up(&mut fleet);
        fleet.cli.ok("node wait web-1");
        fleet.cli.ok("teardown web-1");
        fleet.sync(&agent, "done");

        restore(&mut fleet);
        fleet.cli.ok("node wait web-1");
        fleet.cli.fails("teardown web-1", 5, "outcome-unknown").mentions("--skip bill");
        fleet.cli.ok("teardown web-1 --skip bill");
        assert_eq!(agent.ran().len(), steps.len());
    }
}

#[test]
fn nodes_with_the_same_name_keep_their_order_when_they_rejoin_a_restored_database() {
    let mut fleet = Fleet::new(&[step("stop", "echo \"successor=${LASTRITES_SUCCESSOR-none}\"")]);
    let (mut older, mut newer) = (fleet.agent("web-1"), fleet.agent("web-1"));
    back_up(&mut fleet);
    for agent in [&mut older, &mut newer] {
        fleet.connect(agent);
        fleet.cli.ok(&format!("rehearse {}", agent.id));
        agent.kill();
    }

    restore(&mut fleet);
    fleet.connect(&mut newer);
    fleet.connect(&mut older);
    fleet.cli.ok(&format!("teardown {}", older.id)).says(&format!("successor={}", newer.id));
    fleet.cli.ok(&format!("teardown {}", newer.id)).says("successor=none");
}
