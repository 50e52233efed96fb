//! `on_shutdown` under real systemd.

use lastrites_tests::{text, until};

use crate::run_checks::step_states;
use crate::vm::app;
use crate::vm::cloud::{Cloud, step};

const ALL: &str = "on_shutdown = 'all'";

#[test]
fn only_a_poweroff_tears_down_and_it_does_so_while_everything_is_still_up() {
    let cloud = Cloud::new();
    let steps = [
        step("done", ""),
        step("look", r#"test "$LASTRITES_REASON" = shutdown; gate look; getent hosts step.controller.test"#),
        step("stop", "systemctl stop app"),
        step("unmount", "umount /data; gate last"),
    ];
    cloud.set("web", &[ALL, &steps.join("\n")]);
    let (mut guest, id) = cloud.launch("i-off");
    app::install(&mut guest);
    cloud.await_assignment(&mut guest, "joined");

    for unit in ["lastrites-agent", "lastrites-shutdown"] {
        guest.sh(&format!("systemctl is-active {unit}; systemctl restart {unit}"));
    }
    guest.reboot();
    assert_eq!(cloud.await_node(&mut guest), id);
    assert!(guest.started_steps().is_empty() && cloud.fleet.cli.list("run").is_empty());

    guest.sh("systemctl start started; systemd-run --unit part --property PartOf=app.service sleep infinity");
    cloud.fleet.cli.run("teardown i-off --reason destroy").exits(1);
    guest.request("poweroff");
    guest.await_gate("look");
    // When only one job is running, every unit that does not wait for the teardown has had time to stop.
    guest.until("test $(systemctl list-jobs --no-legend | grep -c running) = 1");
    for unit in ["app", "started", "part", "data.mount", "systemd-networkd", "systemd-resolved", "dbus"] {
        guest.sh(&format!("systemctl is-active {unit}"));
    }
    guest.sh("curl --silent --show-error --fail --insecure https://controller.test:7422/healthz");
    guest.open_gate("look");
    guest.await_gate("last");
    assert!(!app::is_running(&mut guest) && !app::is_mounted(&mut guest));
    assert!(!guest.succeeds("systemctl is-active part"), "a stop must spread as it does at any other time");
    guest.sh("systemctl is-active started");
    guest.open_gate("last");
    guest.await_power_off();

    assert_eq!(cloud.fleet.cli.node(&id)["state"], "torn-down");
    cloud.fleet.cli.ok("teardown i-off");
    assert_eq!(
        guest.started_steps(),
        ["done destroy", "look destroy", "look shutdown", "stop shutdown", "unmount shutdown"]
    );
}

#[test]
fn a_node_that_powers_off_offline_reports_later_and_once_revived_obeys_its_shutdown_timeout() {
    let mut cloud = Cloud::new();
    let steps = [step("stop", "systemctl stop app; echo stopped alone"), step("last", "[ ! -e /run/hang ] || gate no")];
    cloud.set("web", &[ALL, &steps.join("\n")]);
    // In this first boot, cloud-final starts the units. Later boots start them normally.
    let (mut guest, id) = cloud.launch("i-alone");
    app::install(&mut guest);
    cloud.await_assignment(&mut guest, "joined");

    cloud.fleet.controller.stop();
    guest.power_off();
    assert_eq!(guest.started_steps(), ["stop shutdown", "last shutdown"]);

    cloud.fleet.controller.start();
    let cli = &cloud.fleet.cli;
    guest.boot();
    assert_eq!(cloud.await_node(&mut guest), id);
    // The node does not count as torn down, because the host has booted again and its services are running.
    cli.wait_for_node(&id, "state", "tearing-down");
    let run = text(&cli.node(&id)["teardown_id"]);
    until("its output arrives", || cli.ok(&format!("run logs {run}")).stdout.contains("stopped alone"));
    cli.run("teardown i-alone").exits(5);
    assert_eq!(guest.started_steps().len(), 2);

    cli.ok("node revive i-alone");
    assert_eq!(cli.node(&id)["state"], "in-service");
    cloud.await_assignment(&mut guest, "revived");
    guest.sh("touch /run/hang; echo LASTRITES_AGENT_SHUTDOWN_TIMEOUT=30s >>/etc/lastrites/agent.env");
    guest.power_off();
    let run = cli.json(&format!("run show {}", text(&cli.node(&id)["teardown_id"])));
    assert_eq!(step_states(&run), ["succeeded", "cancelled"]);
    assert_eq!(guest.started_steps()[2..], ["stop shutdown", "last shutdown"]);
    assert_eq!(cli.node(&id)["state"], "tearing-down");
}
