//! Steps that are interrupted by a restart of the agent, a hard reset, or their own poweroff.

use crate::vm::cloud::{Cloud, step};

#[test]
fn a_step_survives_an_agent_restart_but_not_a_hard_reset_and_the_last_step_may_power_off() {
    let cloud = Cloud::new();
    let steps = [
        step("restarted", "echo before; gate restarted; echo after"),
        step("reset", "gate reset"),
        step("off", "poweroff"),
    ];
    cloud.set("web", &[&steps.join("\n"), "expect_disconnect = true"]);
    let (mut guest, id) = cloud.launch("i-cut");
    let cli = &cloud.fleet.cli;

    let mut teardown = cli.spawn("teardown i-cut --reason destroy --wait 10m");
    guest.await_gate("restarted");
    guest.sh("systemctl restart lastrites-agent");
    guest.open_gate("restarted");
    guest.await_gate("reset");
    teardown.wait_for("after");

    guest.cut_power();
    guest.boot();
    assert_eq!(cloud.await_node(&mut guest), id);
    assert_eq!(teardown.wait().exits(5).stdout, "before\nafter\n");
    cli.run("teardown i-cut").exits(5);
    assert_eq!(guest.started_steps(), ["restarted destroy", "reset destroy"]);

    let mut teardown = cli.spawn("teardown i-cut --reason destroy --resume --skip reset");
    guest.await_power_off();
    teardown.wait().exits(0);
    assert_eq!(guest.started_steps(), ["restarted destroy", "reset destroy", "off destroy"]);
}
