//! A copy of a node's disk that boots as another instance.

use crate::vm::cloud::{Cloud, step};

/// The copy has no user data of its own, so only the enabled unit starts its agent. The agent must wait for cloud-init,
/// because the disk still contains the original's instance id.
#[test]
fn a_copy_of_a_disk_is_a_new_node_and_its_last_step_may_power_it_off_under_on_shutdown() {
    let cloud = Cloud::new();
    let steps = [step("who", r#"echo "$LASTRITES_INSTANCE_ID""#), step("off", "poweroff")];
    cloud.set("web", &["on_shutdown = 'all'", &steps.join("\n"), "expect_disconnect = true"]);
    let (mut original, original_id) = cloud.launch("i-original");
    cloud.await_assignment(&mut original, "joined");
    original.sh("sync");
    original.cut_power();

    let mut copy = cloud.guest("i-copy", "#cloud-config\n{}\n", &[]);
    copy.copy_disk_of(&original);
    copy.boot();
    let id = cloud.await_node(&mut copy);

    assert_ne!(id, original_id);
    let log = copy.sh("journalctl --boot --unit lastrites-agent");
    assert!(log.contains(&id) && !log.contains(&original_id), "{log}");
    let cli = &cloud.fleet.cli;
    cli.wait_for_node(&original_id, "connected", false);
    cli.run("teardown i-original --wait 0").exits(3);
    assert!(copy.started_steps().is_empty());

    let mut teardown = cli.spawn("teardown i-copy --reason destroy");
    copy.await_power_off();
    assert_eq!(teardown.wait().exits(0).stdout, "i-copy\n");
    assert_eq!(copy.started_steps(), ["who destroy", "off destroy"]);
    assert_eq!(cli.node(&original_id)["state"], "in-service");
}
