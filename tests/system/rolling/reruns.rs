//! The same command, run again after a failure or a kill.

use std::fs;

use lastrites_tests::Program;

use super::cluster::{Cluster, GUARDS, ONE_AT_A_TIME, bare_host, counted, in_turn, kill_with_terraform, states};

const ALL: [&str; 3] = ["web-0", "web-1", "web-2"];

/// Runs the roll until the first successor's check, kills the gate, and lets the check end.
#[track_caller]
fn kill_after_the_first_batch(cluster: &Cluster, image: &str, arguments: &str) {
    cluster.set_image(image, "held");
    let (mut roll, ready) = (cluster.spawn_roll(arguments), cluster.fleet.site.gate("ready"));
    ready.wait();
    roll.kill();
    cluster.set_image(image, "slow");
    ready.open();
}

#[test]
fn a_rerun_does_not_apply_replace_to_a_successor() {
    for program in [Program::Terraform, Program::OpenTofu] {
        let cluster = Cluster::new(program, ONE_AT_A_TIME, &format!("{}{GUARDS}", counted(3)));
        let flags = "-replace=terraform_data.web[0] -replace terraform_data.web[1] -replace=terraform_data.web[2]";
        kill_after_the_first_batch(&cluster, "v1", &format!("-- {flags}"));

        cluster.workspace.ok(&format!("plan -out=saved {flags}"));
        cluster.roll("saved").exits(2).mentions("terraform_data.web[0]");
        assert_eq!(states(&cluster.roll(&format!("-- {flags}")).exits(0)), ["done"; 2]);
        assert_eq!(cluster.events(), in_turn(&ALL));
        cluster.assert_settled();
    }
}

#[test]
fn replacements_outlast_their_trigger_which_the_first_batch_applies() {
    let triggered = "lifecycle { replace_triggered_by = [terraform_data.trigger] }";
    let configuration = format!(
        "resource \"terraform_data\" \"trigger\" {{ input = var.image }}\n\
         resource \"terraform_data\" \"other\" {{\n  {triggered}\n}}\n{}{GUARDS}",
        bare_host("web", "web-${count.index}").with("count = 3").with(triggered)
    );
    let cluster = Cluster::new(Program::Terraform, ONE_AT_A_TIME, &configuration);
    let other = cluster.workspace.attributes("terraform_data.other");
    kill_after_the_first_batch(&cluster, "v2", "");
    cluster.workspace.ok("plan -out=saved");
    cluster.roll("saved").exits(2).mentions("-replace=terraform_data.web[2]");
    cluster.roll("-- -target=terraform_data.web[0]").exits(0);
    cluster.roll("").exits(0);
    assert_eq!(cluster.events(), in_turn(&ALL));
    assert_ne!(cluster.workspace.attributes("terraform_data.other"), other);
    cluster.assert_settled();
}

#[test]
fn a_roll_that_is_killed_together_with_terraform_in_a_teardown_goes_on_from_that_host() {
    let cluster = Cluster::of_three();
    cluster.fleet.site.write("hold-web-1", "");
    let (roll, stop) = (cluster.spawn_roll(""), cluster.fleet.site.gate("stop"));
    stop.wait();
    kill_with_terraform(roll);
    stop.open();
    cluster.roll("").exits(0);
    assert_eq!(cluster.events(), in_turn(&ALL));
    cluster.assert_settled();
}

#[test]
fn a_failed_teardown_leaves_the_other_hosts_untouched() {
    let cluster = Cluster::of_three();
    let marker = cluster.fleet.site.write("fail-web-1", "");
    assert_eq!(states(&cluster.roll("").exits(6)), ["done", "started", "pending"]);
    assert_eq!(cluster.events(), in_turn(&["web-0"]));

    fs::remove_file(marker).expect("the file exists");
    cluster.roll("").exits(0);
    assert_eq!(cluster.events(), in_turn(&ALL));
}

#[test]
fn a_host_that_was_destroyed_and_not_created_comes_back_before_the_next_goes() {
    let cluster = Cluster::of_three();
    cluster.set_image("v2", "unbootable");
    cluster.roll("").exits(6);
    let tainted = cluster.workspace.host("web-0");
    cluster.fleet.cli.ok(&format!("teardown {}", tainted.id));
    cluster.workspace.ok("state rm terraform_data.web[0]");
    cluster.workspace.run("apply -auto-approve -target=terraform_data.web[2] -target=lastrites_guard.web[2]").exits(1);

    cluster.set_image("v2", "slow");
    cluster.fleet.site.write("events", "");
    cluster.roll("").exits(0);
    assert_eq!(cluster.events(), in_turn(&ALL)[1..]);
    cluster.assert_settled();
}

#[test]
fn a_roll_that_is_killed_in_its_last_wait_succeeds_only_once_the_successor_is_ready() {
    let cluster = Cluster::new(Program::Terraform, ONE_AT_A_TIME, &counted(1).to_string());
    kill_after_the_first_batch(&cluster, "v2", "");
    cluster.roll("").exits(0);
    assert_eq!(cluster.events(), in_turn(&["web-0"]));
    cluster.assert_settled();
}
