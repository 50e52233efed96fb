//! `lastrites backup` and `restore`, and the check that a database belongs to its data directory.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use lastrites_tests::{Controller, Finished, Fleet, step, text, until};
use serde_json::Value;

fn back_up(fleet: &Fleet) -> Finished {
    fleet.cli.run(&format!("backup backup {}", fleet.controller.store().flags()))
}

fn restore(fleet: &Fleet, file: &str, into: &Controller) -> Finished {
    fleet.cli.run(&format!("restore {file} {}", into.store().flags()))
}

/// Restores the backup into a new data directory and database, and starts that controller on the old address.
fn fail_over(fleet: &mut Fleet) {
    let mut new = Controller::new(&fleet.site.host());
    restore(fleet, "backup", &new).exits(0).mentions_all(&["revoked", "lastrites confirm-restore"]);
    (new.listen, new.config) = (fleet.controller.listen, fleet.controller.config.clone());
    fleet.controller.kill();
    new.start();
    (fleet.cli, fleet.controller) = (new.cli(), new);
}

#[test]
fn a_backup_taken_under_load_serves_the_same_agents_after_a_restore_and_repeats_no_node_step() {
    let chatter = r#"until [ -e "$SITE/quiet" ]; do seq 100; sleep 0.01; done"#;
    let mut fleet = Fleet::new(&[step("first", "true"), step("chatter", chatter), step("last", "true")]);
    let agents = ["busy-1", "busy-2", "busy-3", "later", "never"].map(|name| fleet.join(name));
    let mut busy = fleet.cli.spawn("teardown busy-1 busy-2 busy-3");
    until("each busy node is in its second step", || agents[..3].iter().all(|agent| agent.ran().len() == 2));
    back_up(&fleet).exits(0);
    fleet.site.write("quiet", "");
    busy.wait().exits(0);
    fleet.cli.ok("teardown later");

    fail_over(&mut fleet);
    for agent in &agents {
        fleet.cli.wait_for_node(&agent.id, "connected", true);
        fleet.cli.ok(&format!("teardown {}", agent.id));
        assert_eq!(agent.ran(), ["first", "chatter", "last"]);
    }
    assert_eq!(fleet.site.path("backup").metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_controller_step_that_was_pending_at_the_backup_is_unknown_and_not_run_again() {
    let mut fleet = Fleet::new(&[step("stop", "gate stop"), step("bill", "true").on_controller()]);
    let agent = fleet.join("web-1");
    let mut teardown = fleet.cli.spawn("teardown web-1");
    fleet.site.gate("stop").wait();
    back_up(&fleet).exits(0);
    fleet.site.gate("stop").open();
    teardown.wait().exits(0);

    fail_over(&mut fleet);
    fleet.cli.wait_for_node(&agent.id, "connected", true);
    fleet.cli.fails("teardown web-1", 5, "outcome-unknown").mentions("--skip bill");
    fleet.cli.ok("teardown web-1 --skip bill");
    assert_eq!(agent.ran(), ["stop", "bill"]);
}

#[test]
fn missing_ok_is_refused_until_the_restore_is_confirmed() {
    let mut fleet = Fleet::new(&[step("stop", "true")]);
    let mut old = fleet.join("old");
    fleet.cli.ok("teardown old");
    fleet.kill_agent(&mut old);
    back_up(&fleet).exits(0);
    fail_over(&mut fleet);
    fleet.cli.fails(&format!("teardown {}", old.id), 5, "stale").mentions("confirm-restore");
    let lines = ["teardown newer --missing-ok", "teardown --selector role=web --missing-ok --yes"];
    for line in lines {
        fleet.cli.fails(line, 2, "invalid").mentions("confirm-restore");
    }
    assert!(fleet.cli.json("confirm-restore")["restored_at"].is_string());
    for line in lines {
        fleet.cli.ok(line);
    }
    fleet.cli.ok(&format!("teardown {}", old.id));
    // The restore and its confirmation.
    let entries = fleet.cli.json("audit");
    let is_about_the_restore = |entry: &&Value| entry["refused"] == false && text(&entry["what"]).contains("restore");
    assert_eq!(entries.as_array().unwrap().iter().filter(is_about_the_restore).count(), 2, "{entries}");
}

#[test]
fn backup_and_restore_overwrite_nothing_and_a_damaged_backup_leaves_nothing_behind() {
    let fleet = Fleet::new(&[step("stop", "true")]);
    back_up(&fleet).exits(0);
    back_up(&fleet).exits(2).mentions("exists");
    let (whole, new) = (fs::read(fleet.site.path("backup")).unwrap(), Controller::new(&fleet.site.host()));
    for bytes in [&[][..], b"some text that is long enough", &whole[..whole.len() / 2]] {
        fleet.site.write("damaged", bytes);
        restore(&fleet, "damaged", &new).exits(2).mentions("damaged");
    }
    restore(&fleet, "backup", &new).exits(0);
    restore(&fleet, "backup", &new).exits(2).mentions(&new.data_dir.display().to_string());
    assert!(fs::read(fleet.site.path("backup")).unwrap() == whole);
}

#[test]
fn a_controller_with_other_keys_refuses_the_database() {
    let (mut fleet, other) = (Fleet::new(&[]), Fleet::new(&[]));
    fleet.controller.stop();
    for file in ["ca.key", "ca.pem", "secrets.key"] {
        fs::copy(other.controller.data_dir.join(file), fleet.controller.data_dir.join(file)).unwrap();
    }
    fleet.controller.spawn().wait().exits(2).mentions_all(&["ca.pem", "secrets.key", "next_host_keys"]);
}
