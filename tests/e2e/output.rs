//! A step's output is streamed live, complete, sanitized and limited in size.

use std::fmt::Write;

use lastrites_tests::{Cli, Fleet, step, until};

use crate::records::{teardown_id, wait_for_steps};

const MIB: usize = 1 << 20;
const LINE: usize = 1024;

/// Numbered lines of equal size, so that any lost, repeated or reordered line is detected.
fn numbered(bytes: usize) -> String {
    (0..bytes / LINE).fold(String::new(), |mut text, number| {
        writeln!(text, "{number:<0$}", LINE - 1).unwrap();
        text
    })
}

/// Returns the output before and after the marker that replaces `omitted` bytes.
#[track_caller]
pub(crate) fn split_at_gap(output: &str, omitted: usize) -> (&str, &str) {
    let (head, rest) = output.split_once("\n[lastrites:").expect("the output has a marker");
    let (marker, tail) = rest.split_once("]\n").expect("the marker ends its line");
    assert!(marker.split(' ').any(|word| word == omitted.to_string()), "{marker}");
    (head, tail)
}

#[test]
fn output_is_shown_before_its_step_ends() {
    let talk = |gate: &str| format!("echo out-{gate}; echo err-{gate} >&2; gate {gate}");
    let fleet = Fleet::new(&[step("here", &talk("node")), step("there", &talk("controller")).on_controller()]);
    let _agent = fleet.join("web-1");
    let mut caller = fleet.cli.spawn("teardown web-1");
    for gate in ["node", "controller"] {
        caller.wait_for(&format!("out-{gate}\nerr-{gate}\n"));
        fleet.site.gate(gate).open();
    }
    assert_eq!(caller.wait().exits(0).stdout, "out-node\nerr-node\nout-controller\nerr-controller\n");
}

#[test]
fn with_several_nodes_each_line_is_prefixed_with_its_node() {
    let fleet = Fleet::new(&[step("stop", "printf 'I am '; gate hold; printf $LASTRITES_NODE_NAME")]);
    let agents = [fleet.join("a"), fleet.join("b")];
    let mut caller = fleet.cli.spawn("teardown a b");
    until("both steps have started", || agents.iter().all(|agent| !agent.ran().is_empty()));
    fleet.site.gate("hold").open();
    let output = caller.wait().exits(0).stdout;
    let mut lines: Vec<_> = output.lines().collect();
    lines.sort_unstable();
    assert_eq!(lines, ["a | I am a", "b | I am b"]);
}

#[test]
fn binary_output_can_neither_move_the_cursor_nor_break_the_json() {
    let fleet = Fleet::new(&[step("stop", r"printf '\033[2Ja\000\377b\n'")]);
    let agent = fleet.join("web-1");
    assert_eq!(fleet.cli.json("teardown web-1")[0]["exit_code"], 0);
    assert_eq!(fleet.cli.ok(&format!("teardown {} --restart", agent.id)).stdout, "a\u{fffd}b\n");
}

#[test]
fn a_script_that_prints_8_mib_and_exits_at_once_loses_nothing() {
    let fleet = Fleet::new(&[step("talk", "exec cat $SITE/text")]);
    let text = numbered(8 * MIB);
    fleet.site.write("text", &text);
    let _agent = fleet.join("web-1");
    assert!(fleet.cli.ok("teardown web-1").stdout == text);
}

#[test]
fn over_8_mib_the_first_and_last_4_mib_are_kept_and_the_step_does_not_wait_for_a_reader() {
    let (fleet, relay) = Fleet::behind_relay(&[step("talk", "gate hold; cat $SITE/text")]);
    let text = numbered(12 * MIB);
    fleet.site.write("text", &text);
    let _agent = fleet.join("web-1");
    let mut caller = fleet.cli.spawn("teardown web-1");
    fleet.site.gate("hold").wait();
    relay.freeze();
    fleet.site.gate("hold").finish_step();
    relay.thaw();

    let output = caller.wait().exits(0).stdout;
    assert!(split_at_gap(&output, 4 * MIB) == (&text[..4 * MIB], &text[8 * MIB..]));
}

#[test]
fn a_caller_whose_output_is_not_read_blocks_no_run_and_still_gets_its_exit_code() {
    let fleet = Fleet::new(&[step("talk", "cat $SITE/text"), step("last", "exit 3")]);
    fleet.site.write("text", numbered(MIB));
    let agent = fleet.join("web-1");
    let pipeline = r#"{ "$@"; echo "exit code $?" >&2; } | until [ -e hang-up ]; do sleep 0.02; done"#;
    let mut caller = Cli::new(&fleet.cli.host.under(["sh", "-c", pipeline, "sh"])).spawn("teardown web-1");
    fleet.cli.wait_for_node(&agent.id, "state", "tearing-down");
    wait_for_steps(&fleet.cli, &agent.id, &["succeeded", "failed"]);

    fleet.site.write("hang-up", "");
    caller.wait().says("exit code 1\n");
    assert_eq!(fleet.cli.ok(&format!("run logs {}", teardown_id(&fleet.cli, &agent.id))).stdout.len(), MIB);
}
