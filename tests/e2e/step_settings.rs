//! `retries` and `timeout`, and cancelling a step.

use lastrites_tests::{Fleet, Site, is_alive, step, until};
use nix::unistd::Pid;

use crate::records::{teardown, teardown_id, wait_for_steps};

/// Starts one child that exits on SIGTERM and one that ignores it, and writes all three process ids to a file.
const SCRIPT_WITH_CHILDREN: &str = r#"
    pids=$SITE/$LASTRITES_NODE_NAME.pids
    (trap 'echo polite >>$SITE/signalled; exit' TERM; sleep 300 & wait) & polite=$!
    trap '' TERM
    sleep 300 & stubborn=$!
    trap - TERM
    echo $$ $polite $stubborn >$pids
    echo ready
    wait
"#;

fn process_ids(site: &Site, node: &str) -> Vec<Pid> {
    let pids = site.read(format!("{node}.pids"));
    let pids: Vec<_> = pids.split_whitespace().map(|pid| Pid::from_raw(pid.parse().unwrap())).collect();
    assert_eq!(pids.len(), 3);
    pids
}

#[test]
fn a_step_gets_one_more_attempt_for_each_retry() {
    let second_time = "[ -e $SITE/tried ] || { touch $SITE/tried; exit 1; }";
    let fleet =
        Fleet::new(&[step("flaky", second_time).with("retries = 5"), step("broken", "false").with("retries = 1")]);
    let agent = fleet.join("web-1");
    fleet.cli.fails("teardown web-1", 1, "step-failed");
    assert_eq!(agent.ran(), ["flaky", "flaky", "broken", "broken"]);
    assert_eq!(teardown(&fleet.cli, &agent.id)["steps"][1]["attempts"], 2);
}

/// This is a single test so that the cases wait for the grace period between SIGTERM and SIGKILL concurrently.
#[test]
fn a_timeout_and_a_cancel_end_the_whole_process_group_on_either_side() {
    let fleet = Fleet::new(&[]);
    let cases = [
        ("node-timeout", "timeout = '3s'"),
        ("node-cancel", ""),
        ("controller-timeout", "on = 'controller'\ntimeout = '3s'"),
        ("controller-cancel", "on = 'controller'"),
    ];
    let mut in_progress = cases.map(|(name, settings)| {
        fleet.set(name, "", &[step("hang", SCRIPT_WITH_CHILDREN).with(settings), step("last", "true")]);
        let agent = fleet.join_with(name, &format!("--runbook {name}"));
        let mut caller = fleet.cli.spawn(&format!("teardown {name} --json"));
        caller.wait_for("ready");
        let cancel = format!("run cancel {} --json", teardown_id(&fleet.cli, name));
        let cancel = name.ends_with("cancel").then(|| fleet.cli.spawn(&cancel));
        (agent, caller, cancel)
    });

    for (agent, caller, cancel) in &mut in_progress {
        let stopped = caller.wait().exits(1);
        if cancel.is_some() {
            stopped.fails_with("cancelled");
        } else {
            stopped.fails_with("step-failed").mentions_on_one_line(&["timed out", "3s"]);
        }
        assert!(!process_ids(&fleet.site, &agent.name).into_iter().any(is_alive), "{}", agent.name);
        cancel.iter_mut().for_each(|cancel| assert_eq!(cancel.wait().exits(0).json()["state"], "cancelled"));
        assert_eq!(agent.ran(), ["hang"]);
    }
    assert_eq!(fleet.site.read("signalled"), "polite\n".repeat(4), "TERM comes before KILL");
}

#[test]
fn a_script_that_exits_0_on_a_cancel_has_not_succeeded() {
    let fleet = Fleet::new(&[step("stop", "trap 'exit 0' TERM; gate hold")]);
    let agent = fleet.join("web-1");
    let mut caller = fleet.cli.spawn("teardown web-1");
    fleet.site.gate("hold").wait();
    fleet.cli.ok(&format!("run cancel {}", teardown_id(&fleet.cli, &agent.id)));
    caller.wait().exits(1);

    fleet.site.gate("hold").open();
    fleet.cli.ok("teardown web-1");
    assert_eq!(agent.ran(), ["stop", "stop"]);
}

#[test]
fn a_timeout_is_enforced_while_the_agent_is_down() {
    let fleet = Fleet::new(&[step("hang", "gate hold").with("timeout = '2s'")]);
    let mut agent = fleet.join("web-1");
    let mut caller = fleet.cli.spawn("teardown web-1");
    let script = fleet.site.gate("hold").script();
    agent.kill();
    until("the script is killed", || !is_alive(script));
    agent.start();
    caller.wait().exits(1).mentions("timed out");
}

#[test]
fn a_cancel_reaches_a_node_that_was_offline_when_it_was_requested() {
    let fleet = Fleet::new(&[step("hang", "gate hold")]);
    let mut agent = fleet.join("web-1");
    let id = fleet.cli.ok("teardown web-1 --detach").stdout;
    let script = fleet.site.gate("hold").script();
    fleet.kill_agent(&mut agent);
    fleet.cli.ok(&format!("run cancel {id}"));
    agent.start();
    wait_for_steps(&fleet.cli, &agent.id, &["cancelled"]);
    assert!(!is_alive(script));
}
