//! `lastrites backup` and `restore`, and a database that knows its keys.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use lastrites_tests::{Controller, Finished, Fleet, step, until};

fn back_up(fleet: &Fleet) -> Finished {
    fleet.cli.run(&format!("backup backup {}", fleet.controller.store().arguments().join(" ")))
}

fn restore(fleet: &Fleet, file: &str, into: &Controller) -> Finished {
    fleet.cli.run(&format!("restore {file} {}", into.store().arguments().join(" ")))
}

/// Into another folder and database, which then take over the address.
fn fail_over(fleet: &mut Fleet) {
    let mut new = Controller::new(&fleet.site.host());
    restore(fleet, "backup", &new).exits(0).says("revoked after the backup work again");
    (new.listen, new.config) = (fleet.controller.listen, fleet.controller.config.clone());
    fleet.controller.kill();
    new.start();
    (fleet.cli, fleet.controller) = (new.cli(), new);
}

#[test]
fn a_backup_taken_under_load_serves_the_same_agents_elsewhere_and_repeats_no_node_step() {
    let chatter = r#"until [ -e "$SITE/quiet" ]; do seq 100; sleep 0.01; done"#;
    let mut fleet = Fleet::new(&[step("first", "true"), step("chatter", chatter), step("last", "true")]);
    let agents = ["busy-1", "busy-2", "busy-3", "later", "never"].map(|name| fleet.join(name));
    let mut busy = fleet.cli.spawn("teardown busy-1 busy-2 busy-3");
    until("each is in mid-step", || agents[..3].iter().all(|agent| agent.ran().len() == 2));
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
fn a_controller_s_step_that_an_open_run_had_before_it_is_unknown_and_not_run_again() {
    let mut fleet = Fleet::new(&[step("stop", "gate stop"), step("bill", "true").on_controller()]);
    let agent = fleet.join("web-1");
    let mut teardown = fleet.cli.spawn("teardown web-1");
    fleet.site.gate("stop").wait();
    back_up(&fleet).exits(0);
    fleet.site.gate("stop").open();
    teardown.wait().exits(0);

    fail_over(&mut fleet);
    fleet.cli.wait_for_node(&agent.id, "connected", true);
    fleet.cli.run("teardown web-1").exits(5).says("step bill");
    fleet.cli.ok("teardown web-1 --skip bill");
    assert_eq!(agent.ran(), ["stop", "bill"]);
}

#[test]
fn an_unknown_node_is_not_excused_until_the_restore_is_confirmed() {
    let mut fleet = Fleet::new(&[step("stop", "true")]);
    let mut old = fleet.join("old");
    fleet.cli.ok("teardown old");
    fleet.lose(&mut old);
    back_up(&fleet).exits(0);
    fail_over(&mut fleet);
    fleet.cli.run(&format!("teardown {}", old.id)).exits(5).says("may have been revived");
    let lines = ["teardown newer --missing-ok", "teardown --selector role=web --missing-ok --yes"];
    for line in lines {
        fleet.cli.run(line).exits(2).says("confirm-restore");
    }
    fleet.cli.ok("confirm-restore").says("is confirmed");
    for line in lines {
        fleet.cli.ok(line);
    }
    fleet.cli.ok(&format!("teardown {}", old.id));
    fleet.cli.ok("audit").says("was restored").says("was confirmed");
}

#[test]
fn nothing_is_overwritten_and_what_is_no_whole_backup_leaves_nothing() {
    let fleet = Fleet::new(&[step("stop", "true")]);
    back_up(&fleet).exits(0);
    back_up(&fleet).exits(2).says("it exists");
    let (whole, new) = (fs::read(fleet.site.path("backup")).unwrap(), Controller::new(&fleet.site.host()));
    for bytes in [&[][..], b"some text that is long enough", &whole[..whole.len() / 2]] {
        fleet.site.write("damaged", bytes);
        restore(&fleet, "damaged", &new).exits(2).says("no whole backup");
    }
    restore(&fleet, "backup", &new).exits(0);
    restore(&fleet, "backup", &new).exits(2).says("not empty");
    assert!(fs::read(fleet.site.path("backup")).unwrap() == whole);
}

#[test]
fn a_controller_with_other_keys_refuses_the_database() {
    let (mut fleet, other) = (Fleet::new(&[]), Fleet::new(&[]));
    fleet.controller.stop();
    for file in ["ca.key", "ca.pem", "secrets.key"] {
        fs::copy(other.controller.data_dir.join(file), fleet.controller.data_dir.join(file)).unwrap();
    }
    fleet.controller.spawn().wait().exits(2).says("other keys").says("ca.pem, secrets.key");
}
