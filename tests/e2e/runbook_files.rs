//! Runbooks that were pasted from a web page, saved under another name, or left empty.

use lastrites_tests::Fleet;
use serde_json::json;

use crate::https::Https;

const STEPS: &str = "[[step]]\nname = \"stop\"\nrun = \"echo stopped\"\n";

/// By the command line and by the API alike.
#[track_caller]
fn is_refused(fleet: &Fleet, format: &str, text: &str, cause: &str) {
    fleet.site.write(format!("web.{format}"), text);
    fleet.cli.run(&format!("runbook check web.{format}")).exits(2).says(cause);
    let source = json!({ "format": format, "text": text });
    Https::new(&fleet.controller).call("PUT", "/v1/runbooks/web", source).is_refused(400, cause);
}

#[test]
fn a_character_that_only_looks_right_is_named() {
    let fleet = Fleet::new(&[]);
    for (plain, pasted, name) in [
        (" = ", "\u{a0}=\u{a0}", "U+00A0"),
        ("\nname", "\n\u{a0}\u{a0}name", "U+00A0"),
        ("]]", "]]\u{200b}", "U+200B"),
        ("\"stop\"", "“stop”", "U+201C"),
        ("echo stopped", "rm -f /run/a\u{a0}/run/b", "U+00A0"),
    ] {
        is_refused(&fleet, "toml", &STEPS.replace(plain, pasted), name);
    }
    is_refused(&fleet, "script", "if [\u{a0}-e /run/app.pid ]; then\n  stop\nfi\n", "U+00A0");
}

#[test]
fn a_script_that_would_succeed_with_nothing_done_is_refused() {
    let fleet = Fleet::new(&[]);
    for script in ["", " \n", "#!/bin/bash\n# To do.\n", "#!/bin/bash systemctl stop app"] {
        is_refused(&fleet, "script", script, "empty");
        is_refused(&fleet, "toml", &format!("[[step]]\nname = 'stop'\nrun = {}\n", json!(script)), "empty");
        fleet.site.write("file.toml", "[[step]]\nname = 'stop'\nfile = 'web.script'\n");
        fleet.cli.run("runbook set web file.toml").exits(2).says("web.script");
    }
}

#[test]
fn steps_that_were_saved_as_text_are_steps() {
    let fleet = Fleet::new(&[]);
    fleet.set_file("web", "Web.TOML.txt", STEPS);
    let _agent = fleet.join("web-1");
    assert_eq!(fleet.cli.ok("teardown web-1").stdout, "stopped\n");
}

#[test]
fn steps_are_never_taken_for_a_script_nor_a_script_for_steps() {
    let fleet = Fleet::new(&[]);
    is_refused(&fleet, "script", &format!("# The web tier's.\nmax_parallel = 1\n\n{STEPS}"), "list of steps");
    is_refused(&fleet, "toml", "#!/bin/sh\nsystemctl stop app\n", "is a script");
}
