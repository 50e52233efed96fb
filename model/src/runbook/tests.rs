//! What runbook files are read as, and what their mistakes are reported as.

use lastrites_protocol::Work;

use super::*;

fn load(text: &str) -> Result<Runbook, RunbookErrors> {
    let mut read = |path: &str| match path {
        "stop.sh" => Ok(b"\xef\xbb\xbf#!/bin/bash\r\nstop\r\n".to_vec()),
        "half.sh" => Ok(vec![b'#'; SIZE_LIMIT / 2]),
        _ => Err("no such file".to_owned()),
    };
    Source::load(Format::Toml, text.as_bytes(), None, &mut read).map(|(_, runbook)| runbook)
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
        secrets: Vec::new(),
        name: "stop".parse().unwrap(),
        on: Side::Node,
        timeout_ms: 90_000,
        retries: 2,
        repeatable: true,
        on_failure: OnFailure::Continue,
        expect_disconnect: true,
    };
    let forget = Step {
        secrets: Vec::new(),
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
    let Work::Script { script, check, user } = &runbook.bodies[0].work else { panic!("it is no script") };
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
            "line 13, column 1: this step needs `run`, `file` or `uses`",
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

const DRAIN: Signature = Signature {
    name: "some.drain",
    on: Side::Controller,
    settings: &[
        Setting::required("connection", Shape::Text),
        Setting::optional("name", Shape::Template),
        Setting::optional("force", Shape::Flag),
    ],
    check: Signature::REPEATABLE,
};

fn with_built_ins(text: &str) -> Result<Runbook, RunbookErrors> {
    Source::load(Format::Toml, text.as_bytes(), Some(&[DRAIN]), &mut |_| unreachable!()).map(|(_, runbook)| runbook)
}

#[test]
fn a_built_in_says_where_it_runs_and_keeps_its_fields_unfilled() {
    let step = "[[step]]\nname = 'a'\nuses = 'some.drain'\nwith = { connection = 'prod', name = '{{ vars.x }}' }\n";
    let Runbook { outline, bodies, .. } = with_built_ins(step).unwrap();
    assert_eq!((outline.steps[0].on, outline.steps[0].repeatable), (Side::Controller, true));
    let with = r#"{"connection":"prod","name":"{{ vars.x }}"}"#.to_owned();
    assert_eq!(bodies[0].work, Work::BuiltIn { uses: "some.drain".to_owned(), with });
    assert!(!with_built_ins(&format!("{step}repeatable = false")).unwrap().outline.steps[0].repeatable);
    assert!(mistakes_in(step).is_none(), "a reader that knows no built-ins must leave them to the controller");
}

fn mistakes_in(text: &str) -> Option<RunbookErrors> {
    Source::load(Format::Toml, text.as_bytes(), None, &mut |_| unreachable!()).err()
}

#[test]
fn all_mistakes_in_the_use_of_built_ins_come_at_once_with_their_places() {
    let text = "[[step]]\nname = 'a'\nuses = 'some.drian'\n\
                [[step]]\nname = 'b'\nuses = 'some.drain'\non = 'node'\nrun = 'true'\n\
                with = { forse = true, name = '{{ host }}', timeout = '1m' }\n\
                [[step]]\nname = 'c'\nrun = 'true'\nwith = {}\n";
    let found = with_built_ins(text).unwrap_err().to_string();
    let expected = [
        "line 3, column 8: there is no built-in `some.drian`: did you mean `some.drain`?",
        "line 7, column 1: this built-in does not run there",
        "line 8, column 1: `run` is for a script",
        "line 9, column 1: `some.drain` needs `connection`",
        "line 9, column 10: unknown key `forse`: did you mean `force`?",
        "line 9, column 31: `name`: \"host\" is no field",
        "line 9, column 45: unknown key `timeout`: it belongs in the [[step]] itself",
        "line 13, column 1: `with` is for a built-in",
    ];
    assert_eq!(found.lines().count(), expected.len(), "{found}");
    assert!(found.lines().zip(expected).all(|(line, start)| line.starts_with(start)), "{found}");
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

    let script = |size| Source::load(Format::Script, &vec![b'#'; size], None, &mut |_| unreachable!());
    assert!(script(SIZE_LIMIT).is_ok());
    assert!(script(SIZE_LIMIT + 1).unwrap_err().to_string().contains("past the limit of 1 MiB"));

    let twice = "[[step]]\nname = 'a'\nfile = 'half.sh'\n[[step]]\nname = 'b'\nfile = 'half.sh'\n";
    assert!(mistakes(twice)[0].contains("past the limit of 1 MiB"));
}

fn as_new_script(text: &str) -> Result<(), String> {
    Source::load_new(Format::Script, text.as_bytes(), None, &mut |_| unreachable!())
        .map(drop)
        .map_err(|it| it.to_string())
}

#[test]
fn a_lookalike_is_a_mistake_where_a_shell_reads_it_as_code() {
    for (script, place, name) in [
        ("echo 'it is'\nrm -f /a\u{a0}/b", "line 2, column 9", "U+00A0"),
        ("\u{a0}\u{a0}# indented\ntrue", "line 1, column 1", "U+00A0"),
        ("#!/usr/bin/env\u{a0}python3\npass", "line 1, column 1", "U+00A0"),
        ("cat <<'END'\nit's\nEND\nrm -f “$file”", "line 4, column 7", "U+201C"),
        ("echo \"$(stop –now)\"", "line 1, column 14", "U+2013"),
        ("stop \\\u{2003}\n  now", "line 1, column 7", "U+2003"),
        ("stop\u{200b} # it's", "line 1, column 5", "U+200B"),
    ] {
        let why = as_new_script(script).unwrap_err();
        assert!(why.starts_with(place) && why.contains(name), "{script}: {why}");
    }
}

#[test]
fn the_fence_of_a_markdown_block_is_named() {
    assert!(as_new_script("```bash\nstop\n```\n").unwrap_err().contains("Markdown"));
    assert!(mistakes("```toml\n[[step]]\nname = 'a'\nrun = 'true'\n```\n")[0].contains("Markdown"));
}

#[test]
fn what_is_text_to_a_shell_may_hold_anything() {
    for script in [
        "echo 'arrêt\u{a0}!' \"“$(echo \"a\u{a0}b\")”\" $'it\\'s\u{a0}' # «\u{a0}ici\u{a0}»",
        "echo l’hôte – 9–17",
        "cat >web.toml <<-END\n[[step]]\n```\u{a0}\n\tEND\n",
        "echo '\n[[step]]\n'",
        "tail -n +3 \"$0\"\nexit 0\n\u{a0}\n[[step]]",
        "#!/usr/bin/env python3\n'''\n\u{a0}it's\n'''",
        "#!/usr/local/bin/drain",
    ] {
        assert_eq!(as_new_script(script), Ok(()), "{script}");
    }
}

#[test]
fn only_a_new_runbook_is_refused_for_what_is_in_its_scripts() {
    let text = "[[step]]\nname = 'a'\nrun = ''\ncheck = ''\n[[step]]\nname = 'b'\nrun = \"true\\r\\ntrue\"\n";
    let (source, _) = Source::load(Format::Toml, text.as_bytes(), None, &mut |_| unreachable!()).unwrap();
    let found = source.reload(&[]).unwrap_err();
    let places: Vec<_> = found.list.iter().map(|mistake| found.position(mistake)).collect();
    assert_eq!(places, [Some((3, 7)), Some((7, 7))], "{found}");
}
