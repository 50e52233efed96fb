//! A script with a syntax error is refused before any of it runs, by the first program that can detect the error.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use lastrites_tests::{Cli, Fleet, Site, runbook, step};
use serde_json::json;

use crate::https::{Https, Response};

const BROKEN: [&str; 3] = [
    "if true; then\n  echo drained\n",
    "  cat <<END\n  leaving\n  END\n  echo drained\n",
    "#!/bin/bash\n[[ a b ]]\necho drained\n",
];

/// Sets the runbook through the API, which bypasses the CLI's check. The provider does the same.
fn put(fleet: &Fleet, text: &str) -> Response {
    Https::new(&fleet.controller).call("PUT", "/v1/runbooks/web", json!({ "format": "toml", "text": text }))
}

#[test]
fn the_command_line_refuses_a_syntax_error_in_a_script_a_step_or_a_check() {
    let fleet = Fleet::new(&[]);
    for script in BROKEN {
        fleet.site.write("web.sh", script);
        fleet.site.write("file.toml", "[[step]]\nname = 'stop'\nfile = 'web.sh'\n");
        fleet.site.write("check.toml", format!("[[step]]\nname = 'stop'\nrun = 'true'\ncheck = {}\n", json!(script)));
        for (file, location) in
            [("web.sh", &["web.sh"][..]), ("file.toml", &["stop"]), ("check.toml", &["stop", "check "])]
        {
            fleet.cli.fails(&format!("runbook check {file}"), 2, "invalid").mentions_all(location).mentions("line ");
            fleet.cli.run(&format!("runbook set web {file}")).exits(2);
        }
    }
    assert!(fleet.cli.list("runbook").is_empty());
}

#[test]
fn an_old_or_missing_local_shell_refuses_nothing_that_a_host_may_accept() {
    let site = Site::new();
    let cli = Cli::new(&site.host()).env("PATH", site.path("bin"));
    site.write("newer.sh", "#!/bin/bash\nstop |& cat\n");
    site.write("broken.sh", "#!/bin/bash\nfi\n");
    cli.ok("runbook check newer.sh");

    let old = "#!/bin/sh\n[ \"$1\" != --version ] || { echo 'GNU bash, version 3.2.57(1)'; exit; }\nexit 2\n";
    fs::set_permissions(site.write("bin/bash", old), Permissions::from_mode(0o755)).unwrap();
    cli.ok("runbook check newer.sh");
    cli.run("runbook check broken.sh").exits(2);
}

#[test]
fn the_command_line_never_starts_the_program_that_a_script_names() {
    let site = Site::new();
    let shell = site.write("own/bash", format!("#!/bin/sh\ntouch {:?}\n", site.path("started")));
    fs::set_permissions(&shell, Permissions::from_mode(0o755)).unwrap();
    site.write("web.sh", format!("#!{}\ntrue\n", shell.display()));
    Cli::new(&site.host()).ok("runbook check web.sh");
    assert!(!site.path("started").exists());
}

#[test]
fn the_controller_refuses_a_syntax_error_in_a_controller_step() {
    let fleet = Fleet::new(&[]);
    for script in BROKEN {
        for step in [step("forget", script), step("forget", "true").with(&format!("check = {}", json!(script)))] {
            put(&fleet, &runbook(&fleet.site, "", &[step.on_controller()]))
                .fails_as_invalid()
                .mentions("forget")
                .mentions("syntax");
        }
    }
    assert!(fleet.cli.list("runbook").is_empty());
}

#[test]
fn a_node_fails_the_rehearsal_of_a_syntax_error_and_starts_none_of_the_script() {
    let fleet = Fleet::new(&[step("stop", "true")]);
    let agent = fleet.join("web-1");
    for script in BROKEN {
        assert_eq!(put(&fleet, &runbook(&fleet.site, "", &[step("stop", script)])).status, 200);
        for command in ["rehearse", "teardown"] {
            fleet.cli.fails(&format!("{command} web-1"), 1, "step-failed").mentions("syntax");
        }
        let check = format!("check = {}", json!(fleet.site.script(script)));
        assert_eq!(put(&fleet, &runbook(&fleet.site, "", &[step("stop", "true").with(&check)])).status, 200);
        fleet.cli.fails("rehearse web-1", 1, "step-failed").mentions_all(&["check", "syntax"]);
    }
    assert!(agent.ran().is_empty());
}

#[test]
fn a_script_with_extended_patterns_and_a_payload_runs() {
    let fleet = Fleet::new(&[]);
    let script = "shopt -s extglob\ncase 42 in +([0-9])) tail -n +4 \"$0\" ;; esac\nexit 0\n)( it's <<data\n";
    fleet.set_file("web", "web.sh", script);
    let _agent = fleet.join("web-1");
    fleet.cli.ok("rehearse web-1");
    assert_eq!(fleet.cli.ok("teardown web-1").stdout, ")( it's <<data\n");
}

#[test]
fn a_syntax_error_in_a_later_step_stops_a_teardown_before_its_first_step() {
    for broken in BROKEN.into_iter().take(2) {
        let fleet = Fleet::new(&[]);
        let steps = [step("drain", "true").on_controller(), step("first", "true"), step("stop", broken)];
        put(&fleet, &runbook(&fleet.site, "", &steps));
        let agent = fleet.join("web-1");
        fleet.cli.fails("teardown web-1", 1, "step-failed").mentions("--skip stop");
        assert!(agent.ran().is_empty());
        assert_eq!(fleet.cli.node("web-1")["state"], "in-service");

        fleet.cli.ok("teardown web-1 --skip stop");
        assert_eq!(agent.ran(), ["drain", "first"]);
    }
}
