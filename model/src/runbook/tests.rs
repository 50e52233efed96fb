//! What runbook files are read as, and what their mistakes are reported as.

use lastrites_protocol::Work;

use super::*;

fn load(text: &str) -> Result<Runbook, Mistakes> {
    let mut read = |path: &str| match path {
        "stop.sh" => Ok(b"\xef\xbb\xbf#!/bin/bash\r\nstop\r\n".to_vec()),
        "half.sh" => Ok(vec![b'#'; SIZE_LIMIT / 2]),
        _ => Err("no such file".to_owned()),
    };
    Source::load(Format::Toml, text.as_bytes(), &mut read).map(|(_, runbook)| runbook)
}

fn mistakes(text: &str) -> Vec<String> {
    load(text).unwrap_err().to_string().lines().map(str::to_owned).collect()
}

#[test]
fn every_key_is_read() {
    let runbook = load(
        r#"
        max_parallel = 2
        if_unreachable = "skip"
        on_shutdown = "node-steps"
        [vars]
        mount = "/data"
        port = 8080
        [[step]]
        name = "stop"
        file = "stop.sh"
        check = """
            #!/bin/bash
            test -x stop"""
        user = "app"
        timeout = "1m30s"
        retries = 2
        repeatable = true
        on_failure = "continue"
        expect_disconnect = true
        [[step]]
        name = "forget"
        on = "controller"
        run = "true"
        "#,
    )
    .unwrap();
    let stop = Step {
        name: "stop".parse().unwrap(),
        on: Side::Node,
        timeout_ms: 90_000,
        retries: 2,
        repeatable: true,
        on_failure: OnFailure::Continue,
        expect_disconnect: true,
    };
    let forget = Step {
        name: "forget".parse().unwrap(),
        on: Side::Controller,
        timeout_ms: 600_000,
        retries: 0,
        repeatable: false,
        on_failure: OnFailure::Stop,
        expect_disconnect: false,
    };
    let outline = Outline {
        max_parallel: Some(2),
        if_unreachable: IfUnreachable::Skip,
        on_shutdown: OnShutdown::NodeSteps,
        steps: vec![stop, forget],
    };
    assert_eq!(runbook.outline, outline);
    assert_eq!(runbook.vars, [("mount".into(), "/data".into()), ("port".into(), "8080".into())].into());
    let Work::Script { script, check, user } = &runbook.bodies[0].work;
    assert_eq!((script.as_str(), user.as_deref()), ("#!/bin/bash\nstop\n", Some("app")));
    assert!(check.as_ref().unwrap().starts_with("#!/bin/bash\n"));
}

#[test]
fn all_mistakes_come_at_once_with_their_place_and_the_nearest_key() {
    let text = r#"max_paralel = 1
[[step]]
name = "a"
run = "true"
timout = "1s"
expect_disconnect = true
[[step]]
name = "b"
file = "gone.sh"
retries = "2"
timeout = "10M"
max_parallel = 1
[[step]]
name = "a"
command = "true"
"#;
    assert_eq!(
        mistakes(text),
        [
            "line 1, column 1: unknown key `max_paralel`: did you mean `max_parallel`?",
            "line 5, column 1: unknown key `timout`: did you mean `timeout`?",
            "line 6, column 1: only the last node step may expect a disconnect, and `b` follows",
            "line 9, column 8: cannot use the file `gone.sh`: no such file",
            "line 10, column 11: `retries` must be a whole number from 0 to 100",
            "line 11, column 11: \"10M\" is no duration: minutes are a small m; write it like 30s, 15m or 1h30m",
            "line 12, column 1: unknown key `max_parallel`: it belongs at the top of the file",
            "line 13, column 1: this step needs `run` or `file`",
            "line 14, column 8: two steps are named `a`, and progress is kept by name",
            "line 15, column 1: unknown key `command`: did you mean `run`?",
        ]
    );
}

#[test]
fn a_syntax_error_does_not_hide_an_unknown_key() {
    let found = mistakes("[[step]]\nname = stop\nrun = 'true'\nretrys = 1\n");
    assert_eq!(found.len(), 2, "{found:?}");
    assert!(found[0].starts_with("line 2, column 8: "), "{found:?}");
    assert_eq!(found[1], "line 4, column 1: unknown key `retrys`: did you mean `retries`?");
}

#[test]
fn what_this_release_cannot_do_is_refused() {
    let found = mistakes("[[step]]\nname = 'drain'\nuses = 'kubernetes.drain'\n");
    assert!(found[0].contains("no built-in steps"), "{found:?}");
}

#[test]
fn a_runbook_needs_a_list_of_steps() {
    assert_eq!(mistakes(""), ["the runbook has no steps: add a [[step]]"]);
    assert!(mistakes("[step]\nname = 'a'\nrun = 'true'\n")[0].contains("begin each step with [[step]]"));
}

#[test]
fn the_limits_hold_exactly() {
    let steps = |count| (0..count).map(|n| format!("[[step]]\nname = 's{n}'\nrun = ''\n")).collect::<String>();
    assert_eq!(load(&steps(STEP_LIMIT)).unwrap().bodies.len(), STEP_LIMIT);
    assert!(mistakes(&steps(STEP_LIMIT + 1))[0].ends_with("201 steps are past the limit of 200"));

    let script = |size| Source::load(Format::Script, &vec![b'#'; size], &mut |_| unreachable!());
    assert!(script(SIZE_LIMIT).is_ok());
    assert!(script(SIZE_LIMIT + 1).unwrap_err().to_string().contains("past the limit of 1 MiB"));

    let twice = "[[step]]\nname = 'a'\nfile = 'half.sh'\n[[step]]\nname = 'b'\nfile = 'half.sh'\n";
    assert!(mistakes(twice)[0].contains("past the limit of 1 MiB"));
}
