//! Scripts and runbook files in the forms in which users really write and save them.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use lastrites_tests::{Agent, Finished, Fleet, is_alive, step, until};
use nix::unistd::Pid;
use serde_json::json;

use crate::encodings::{utf16, windows};

/// One node, which can be torn down repeatedly with different runbook files.
struct Fixture {
    fleet: Fleet,
    agent: Agent,
}

impl Fixture {
    fn new() -> Self {
        let fleet = Fleet::new(&[step("stop", "true")]);
        Self { agent: fleet.join("web-1"), fleet }
    }

    #[track_caller]
    fn tear_down(&self, file: &str, content: impl AsRef<[u8]>) -> Finished {
        self.fleet.set_file("web", file, content);
        self.fleet.cli.run(&format!("teardown {} --restart", self.agent.id))
    }
}

#[test]
fn a_step_ends_with_its_script_even_if_a_child_keeps_the_output_open() {
    let script = "sleep 300 & echo $! >$SITE/$LASTRITES_STEP; echo done";
    let fleet = Fleet::new(&[step("node", script), step("controller", script).on_controller()]);
    let agent = fleet.join("web-1");
    assert_eq!(fleet.cli.ok("teardown web-1").stdout, "done\ndone\n");
    let children = ["node", "controller"].map(|step| Pid::from_raw(fleet.site.read(step).trim().parse().unwrap()));
    assert!(children.into_iter().all(is_alive), "a step's background processes keep running");

    drop((fleet, agent));
    until("the site has killed the children", || !children.into_iter().any(is_alive));
}

#[test]
fn a_file_saved_on_windows_runs_like_a_unix_file() {
    let fixture = Fixture::new();
    let script = windows("#!/bin/sh\nif true; then\n  echo größe\nfi\n");
    let utf16 = utf16(&script);
    fixture.fleet.site.write("steps/stop.sh", &script);
    for (file, content) in [
        ("web.sh", script.into_bytes()),
        ("utf16.sh", utf16),
        ("inline.toml", windows("[[step]]\nname = 'a'\nrun = '''\n#!/bin/sh\necho größe\n'''\n").into_bytes()),
        ("steps/file.toml", windows("[[step]]\nname = 'a'\nfile = 'stop.sh'\n").into_bytes()),
    ] {
        assert_eq!(fixture.tear_down(file, content).exits(0).stdout, "größe\n", "{file}");
    }
}

#[test]
fn a_script_with_no_interpreter_line_stops_at_its_first_failure() {
    let fixture = Fixture::new();
    for failure in ["false", "false | cat", "false &>/dev/null", "pid=$(false; echo 1)"] {
        let script = format!("echo one\n{failure}\necho two\n");
        assert_eq!(fixture.tear_down("web.sh", script).exits(1).stdout, "one\n", "{failure}");
    }
}

#[test]
fn a_script_with_no_interpreter_line_runs_in_bash_and_keeps_its_line_numbers() {
    let fixture = Fixture::new();
    for head in ["alias say=echo", "alias say=echo #!/bin/sh"] {
        let script = format!("{head}\nif [[ -d / ]]; then say line $LINENO; fi\n");
        assert_eq!(fixture.tear_down("web.sh", script).exits(0).stdout, "line 2\n");
    }
    assert_eq!(fixture.tear_down("web.sh", "# Drains.\n#!!! Mind this.\necho $LINENO\n").exits(0).stdout, "3\n");
}

#[test]
fn an_interpreter_line_may_be_indented_or_follow_blank_lines_and_comments() {
    let fixture = Fixture::new();
    for head in ["    ", "\t", "\n", "\n  \n  ", "# Drains the web tier.\n", "\n  # Ours.\n\n  "] {
        // The script continues after `false` only if its interpreter line is used.
        let script = format!("{head}#!/bin/bash\nif [[ -d / ]]; then false; echo $LINENO; fi\n");
        let expected = format!("{}\n", head.matches('\n').count() + 2);
        assert_eq!(fixture.tear_down("web.sh", script).exits(0).stdout, expected, "{head:?}");
    }
}

#[test]
fn a_script_that_runs_itself_again_keeps_its_shell_and_still_stops_at_a_failure() {
    let fixture = Fixture::new();
    for again in ["exec \"$0\"", "exec sh \"$0\"", "exec env \"$0\"", "bash \"$0\""] {
        let script = format!("[ $# = 1 ] || {again} again\n[[ -d / ]] && echo $1\nfalse | cat\necho unreached\n");
        assert_eq!(fixture.tear_down("web.sh", script).exits(1).stdout, "again\n", "{again}");
    }
}

#[test]
fn output_through_a_filter_process_arrives_completely() {
    let late = "until grep -qs ') Z' /proc/$$/stat || [ ! -e /proc/$$ ]; do sleep 0.01; done; cat";
    for filter in ["tee -a /dev/null", late] {
        let script = format!("#!/bin/bash\nexec > >({filter}) 2>&1\necho farewell");
        let step = |number, on| format!("[[step]]\nname = '{on}{number}'\non = '{on}'\nrun = {}\n", json!(script));
        let steps: String = (0..5).flat_map(|number| [step(number, "node"), step(number, "controller")]).collect();
        assert_eq!(Fixture::new().tear_down("web.toml", steps).exits(0).stdout, "farewell\n".repeat(10));
    }
}

#[test]
fn a_pipe_into_a_quiet_grep_is_true_when_it_matches_and_other_pipes_still_fail() {
    let script = "if yes | grep -q y; then echo plain; fi
        inside() { yes | grep -Eq y && echo inside; }
        inside
        true kept && echo \"$_\" 👩\u{200d}🚀
        yes | grep --max-count=1 y
        false | cat
        echo unreached";
    assert_eq!(Fixture::new().tear_down("web.sh", script).exits(1).stdout, "plain\ninside\nkept 👩\u{200d}🚀\ny\n");
}

#[test]
fn an_interpreter_line_is_used_with_its_argument() {
    let fixture = Fixture::new();
    assert_eq!(fixture.tear_down("web.sh", "#!/bin/sh\nfalse\necho on\n").exits(0).stdout, "on\n");
    fixture.tear_down("web.sh", "#!/bin/sh -eu\necho $UNSET\n").exits(1).says("UNSET");
    assert_eq!(
        fixture.tear_down("web.sh", "#!/usr/bin/env cat\nno shell\n").exits(0).stdout,
        "#!/usr/bin/env cat\nno shell\n"
    );

    let own = fixture.fleet.site.write("interpreter", "#!/bin/sh\necho \"$1: $(tail -n 1 \"$2\")\"\n");
    fs::set_permissions(&own, Permissions::from_mode(0o755)).unwrap();
    assert_eq!(
        fixture.tear_down("web.sh", format!("#!{} -a -b\nbody\n", own.display())).exits(0).stdout,
        "-a -b: body\n"
    );
}

#[test]
fn a_missing_interpreter_is_named_by_a_teardown_and_by_a_rehearsal() {
    let fixture = Fixture::new();
    for line in ["#!/opt/no-such-python", "#!/usr/bin/env no-such-python"] {
        fixture.fleet.set_file("web", "web.py", line);
        fixture.fleet.cli.fails("rehearse web-1", 1, "step-failed").mentions("no-such-python");
        let results = fixture.fleet.cli.fails("teardown web-1", 1, "step-failed").mentions("no-such-python").json();
        assert!(results[0]["run"]["steps"][0]["exit_status"].is_null(), "the script must not have started");
    }
}

#[test]
fn a_script_that_is_killed_fails() {
    let fixture = Fixture::new();
    fixture.tear_down("web.sh", "kill -9 $$").exits(1).mentions_on_one_line(&["signal", "9"]);
}

#[test]
fn a_steps_file_is_read_when_the_runbook_is_set() {
    let fixture = Fixture::new();
    fixture.fleet.site.write("stop.sh", "echo as it was");
    fixture.fleet.set_file("web", "web.toml", "[[step]]\nname = 'stop'\nfile = 'stop.sh'\n");
    fixture.fleet.site.write("stop.sh", "echo edited");
    assert_eq!(fixture.fleet.cli.ok("teardown web-1").stdout, "as it was\n");
}
