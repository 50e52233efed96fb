//! Tests the parsing of runbooks and the errors that it reports.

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

fn errors(text: &str) -> Vec<String> {
    load(text).unwrap_err().to_string().lines().map(str::to_owned).collect()
}

/// Checks that the errors are at exactly these lines and columns, and that each message names the given terms.
fn assert_errors(found: &RunbookErrors, expected: &[((usize, usize), &[&str])]) {
    assert_eq!(found.list.len(), expected.len(), "{found}");
    for (error, (position, terms)) in found.list.iter().zip(expected) {
        assert_eq!(found.position(error), Some(*position), "{found}");
        assert!(terms.iter().all(|term| error.message.contains(term)), "{terms:?} not in {:?}", error.message);
    }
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
        ..Outline::default()
    };
    assert_eq!(runbook.outline, outline);
    assert_eq!(runbook.vars, [("mount".into(), "/data".into()), ("port".into(), "8080".into())].into());
    let Work::Script { script, check, user } = &runbook.bodies[0].work else { panic!("expected a script") };
    assert_eq!((script.as_str(), user.as_deref()), ("#!/bin/bash\nstop\n", Some("app")));
    assert!(check.as_ref().unwrap().starts_with("#!/bin/bash\n"));
}

#[test]
fn all_errors_are_reported_with_their_position_and_the_nearest_key() {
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
    assert_errors(
        &load(text).unwrap_err(),
        &[
            ((1, 1), &["`max_paralel`", "`max_parallel`"]),
            ((5, 1), &["`timout`", "`timeout`"]),
            ((6, 1), &["disconnect", "`b`"]),
            ((9, 8), &["`gone.sh`", "no such file"]),
            ((10, 11), &["`retries`", "0 to 100"]),
            ((11, 11), &["10M", "minutes", "15m"]),
            ((12, 1), &["`max_parallel`", "top of the file"]),
            ((13, 1), &["`run`", "`file`", "`uses`"]),
            ((14, 8), &["two steps", "`a`"]),
            ((15, 1), &["`command`", "`run`"]),
        ],
    );
}

#[test]
fn a_syntax_error_does_not_hide_an_unknown_key() {
    let found = load("[[step]]\nname = stop\nrun = 'true'\nretrys = 1\n").unwrap_err();
    assert_errors(&found, &[((2, 8), &[]), ((4, 1), &["`retrys`", "`retries`"])]);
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
fn a_built_in_decides_where_it_runs_and_keeps_its_template_fields() {
    let step = "[[step]]\nname = 'a'\nuses = 'some.drain'\nwith = { connection = 'prod', name = '{{ vars.x }}' }\n";
    let Runbook { outline, bodies, .. } = with_built_ins(step).unwrap();
    assert_eq!((outline.steps[0].on, outline.steps[0].repeatable), (Side::Controller, true));
    let with = r#"{"connection":"prod","name":"{{ vars.x }}"}"#.to_owned();
    assert_eq!(bodies[0].work, Work::BuiltIn { uses: "some.drain".to_owned(), with });
    assert!(!with_built_ins(&format!("{step}repeatable = false")).unwrap().outline.steps[0].repeatable);
    assert!(
        errors_without_built_ins(step).is_none(),
        "a parser with no signatures of built-ins must leave their steps to the controller"
    );
}

fn errors_without_built_ins(text: &str) -> Option<RunbookErrors> {
    Source::load(Format::Toml, text.as_bytes(), None, &mut |_| unreachable!()).err()
}

#[test]
fn all_errors_in_built_in_steps_are_reported_with_their_positions() {
    let text = "[[step]]\nname = 'a'\nuses = 'some.drian'\n\
                [[step]]\nname = 'b'\nuses = 'some.drain'\non = 'node'\nrun = 'true'\n\
                with = { forse = true, name = '{{ host }}', timeout = '1m' }\n\
                [[step]]\nname = 'c'\nrun = 'true'\nwith = {}\n";
    assert_errors(
        &with_built_ins(text).unwrap_err(),
        &[
            ((3, 8), &["`some.drian`", "`some.drain`"]),
            ((7, 1), &["built-in", "`on`"]),
            ((8, 1), &["`run`", "`uses`"]),
            ((9, 1), &["`some.drain`", "`connection`"]),
            ((9, 10), &["`forse`", "`force`"]),
            ((9, 31), &["`name`", "\"host\""]),
            ((9, 45), &["`timeout`", "[[step]]"]),
            ((13, 1), &["`with`", "`uses`"]),
        ],
    );
}

#[test]
fn a_runbook_needs_a_list_of_steps() {
    let empty = load("").unwrap_err();
    assert!(
        matches!(&empty.list[..], [RunbookError { message, span: None }] if message.contains("no steps")),
        "{empty}"
    );
    let single_table = load("[step]\nname = 'a'\nrun = 'true'\n").unwrap_err();
    assert_errors(&single_table, &[((1, 1), &["`step`", "[[step]]"])]);
}

#[test]
fn input_at_a_limit_is_accepted_and_one_more_is_refused() {
    let steps = |count| (0..count).map(|n| format!("[[step]]\nname = 's{n}'\nrun = ''\n")).collect::<String>();
    assert_eq!(load(&steps(STEP_LIMIT)).unwrap().bodies.len(), STEP_LIMIT);
    assert_errors(&load(&steps(STEP_LIMIT + 1)).unwrap_err(), &[((601, 1), &["201", "200"])]);

    let script = |size| Source::load(Format::Script, &vec![b'#'; size], None, &mut |_| unreachable!());
    assert!(script(SIZE_LIMIT).is_ok());
    assert!(script(SIZE_LIMIT + 1).unwrap_err().to_string().contains("1 MiB"));

    let twice = "[[step]]\nname = 'a'\nfile = 'half.sh'\n[[step]]\nname = 'b'\nfile = 'half.sh'\n";
    assert!(errors(twice)[0].contains("1 MiB"));
}

fn as_new_script(text: &str) -> Result<(), String> {
    Source::load_new(Format::Script, text.as_bytes(), None, &mut |_| unreachable!())
        .map(drop)
        .map_err(|it| it.to_string())
}

#[test]
fn a_lookalike_is_an_error_where_a_shell_reads_it_as_code() {
    for (script, position, name) in [
        ("echo 'it is'\nrm -f /a\u{a0}/b", "line 2, column 9", "U+00A0"),
        ("\u{a0}\u{a0}# indented\ntrue", "line 1, column 1", "U+00A0"),
        ("#!/usr/bin/env\u{a0}python3\npass", "line 1, column 1", "U+00A0"),
        ("cat <<'END'\nit's\nEND\nrm -f “$file”", "line 4, column 7", "U+201C"),
        ("echo \"$(stop –now)\"", "line 1, column 14", "U+2013"),
        ("stop \\\u{2003}\n  now", "line 1, column 7", "U+2003"),
        ("stop\u{200b} # it's", "line 1, column 5", "U+200B"),
    ] {
        let why = as_new_script(script).unwrap_err();
        assert!(why.starts_with(position) && why.contains(name), "{script}: {why}");
    }
}

#[test]
fn the_fence_of_a_markdown_block_is_named() {
    assert!(as_new_script("```bash\nstop\n```\n").unwrap_err().contains("Markdown"));
    assert!(errors("```toml\n[[step]]\nname = 'a'\nrun = 'true'\n```\n")[0].contains("Markdown"));
}

#[test]
fn text_that_a_shell_does_not_run_may_contain_any_character() {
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
fn only_a_new_runbook_is_refused_for_the_contents_of_its_scripts() {
    let text = "[[step]]\nname = 'a'\nrun = ''\ncheck = ''\n[[step]]\nname = 'b'\nrun = \"true\\r\\ntrue\"\n";
    let (source, _) = Source::load(Format::Toml, text.as_bytes(), None, &mut |_| unreachable!()).unwrap();
    let found = source.reload(&[]).unwrap_err();
    let positions: Vec<_> = found.list.iter().map(|error| found.position(error)).collect();
    assert_eq!(positions, [Some((3, 7)), Some((7, 7))], "{found}");
}
