//! `runbook history`, `show --version`, `diff` and `rollback`.

use lastrites_tests::{Fleet, step, text};

use crate::records::{changes_nothing, column};

/// Version 1 has the step `good`, by the admin. Version 2 has the step `bad`, by the key `ana`.
fn edited() -> Fleet {
    let fleet = Fleet::new(&[step("good", "true")]);
    let key = fleet.cli.ok("key create ana --role maintainer").stdout;
    fleet.site.write("web.toml", "[[step]]\nname = 'bad'\nrun = 'false'\n");
    fleet.cli.env("LASTRITES_API_KEY", key.trim_end()).ok("runbook set web web.toml");
    fleet
}

#[test]
fn a_bad_edit_can_be_traced_to_its_author_compared_and_undone() {
    let fleet = edited();
    let (cli, agent) = (&fleet.cli, fleet.join("web-1"));
    cli.run("teardown web-1").exits(1);
    let history = cli.json("runbook history web");
    assert_eq!(column(&history, "set_by"), ["key:ana", "key:admin"]);
    cli.ok("runbook history web").has_row(&["key:ana", &text(&history[0]["set_at"])[..10]]);
    let diff = cli.ok("runbook diff web").stdout;
    assert!(["-name = \"good\"", "+name = 'bad'"].iter().all(|line| diff.lines().any(|own| own == *line)), "{diff}");

    assert_eq!(cli.json("runbook rollback web")["version"], 3);
    assert_eq!(cli.ok("runbook show web").stdout, cli.ok("runbook show web --version 1").stdout);
    assert_eq!(cli.json("runbook history web")[0]["rollback_to"], 1);
    assert_eq!(cli.json("runbook diff web 1 3")["diff"], "");
    cli.ok("teardown web-1");
    assert_eq!(agent.ran(), ["good"]);
}

#[test]
fn repeating_a_rollback_does_not_bring_the_bad_edit_back() {
    let fleet = edited();
    fleet.cli.ok("runbook rollback web");
    changes_nothing(&fleet.cli, || {
        fleet.cli.fails("runbook rollback web", 2, "invalid").mentions("--version");
        fleet.cli.ok("runbook rollback web --version 1");
    });
}

#[test]
fn a_deleted_runbook_is_restored_with_its_files() {
    let fleet = Fleet::new(&[]);
    for script in ["echo first", "echo second"] {
        fleet.site.write("stop.sh", script);
        fleet.set_file("web", "web.toml", "[[step]]\nname = 'stop'\nfile = 'stop.sh'");
    }
    fleet.cli.ok("runbook diff web").says("stop.sh").says("-echo first").says("+echo second");
    fleet.cli.ok("runbook delete web");
    fleet.cli.ok("runbook rollback web");
    fleet.cli.ok("runbook show web").says("echo second");
    fleet.cli.ok("runbook delete web");
    fleet.cli.ok("runbook rollback web --version 1");
    let _agent = fleet.join("web-1");
    fleet.cli.ok("teardown web-1").says("first").never_says("second");
}

#[test]
fn a_version_or_a_runbook_that_does_not_exist_is_an_error_and_changes_nothing() {
    let fleet = edited();
    changes_nothing(&fleet.cli, || {
        for line in ["show web --version 3", "diff web 0", "diff web 1 3", "rollback web --version 3", "history db"] {
            fleet.cli.fails(&format!("runbook {line}"), 2, "not-found");
        }
    });
    fleet.set("new", "", &[step("stop", "true")]);
    fleet.cli.fails("runbook rollback new", 2, "invalid");
    fleet.cli.fails("runbook diff new", 2, "invalid");
}

#[test]
fn a_diff_cannot_control_the_terminal() {
    let fleet = edited();
    fleet.set_file("web", "web.toml", "# ##[error]x\n[[step]]\nname = 'a'\nrun = 'true'\n");
    fleet.cli.ok("runbook diff web").says("error").never_says("##[");
}
