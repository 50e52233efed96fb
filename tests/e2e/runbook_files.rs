//! Runbooks that were pasted from a web page, saved under another name, or left empty.

use lastrites_tests::Fleet;
use serde_json::json;

use crate::https::Https;

const STEPS: &str = "[[step]]\nname = \"stop\"\nrun = \"echo stopped\"\n";

/// Asserts that both the CLI and the API refuse the runbook, and mention `cause`.
#[track_caller]
fn is_refused(fleet: &Fleet, format: &str, text: &str, cause: &str) {
    fleet.site.write(format!("web.{format}"), text);
    fleet.cli.fails(&format!("runbook check web.{format}"), 2, "invalid").mentions(cause);
    let source = json!({ "format": format, "text": text });
    Https::new(&fleet.controller).call("PUT", "/v1/runbooks/web", source).fails_as_invalid().mentions(cause);
}

#[test]
fn the_error_for_a_lookalike_character_names_its_code_point() {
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
fn a_script_with_no_commands_is_refused() {
    let fleet = Fleet::new(&[]);
    for script in ["", " \n", "#!/bin/bash\n# To do.\n", "#!/bin/bash systemctl stop app"] {
        is_refused(&fleet, "script", script, "empty");
        is_refused(&fleet, "toml", &format!("[[step]]\nname = 'stop'\nrun = {}\n", json!(script)), "empty");
        fleet.site.write("file.toml", "[[step]]\nname = 'stop'\nfile = 'web.script'\n");
        fleet.cli.fails("runbook set web file.toml", 2, "invalid").mentions("web.script");
    }
}

#[test]
fn a_toml_runbook_saved_with_a_txt_extension_is_read_as_toml() {
    let fleet = Fleet::new(&[]);
    fleet.set_file("web", "Web.TOML.txt", STEPS);
    let _agent = fleet.join("web-1");
    assert_eq!(fleet.cli.ok("teardown web-1").stdout, "stopped\n");
}

#[test]
fn toml_given_as_a_script_and_a_script_given_as_toml_are_refused() {
    let fleet = Fleet::new(&[]);
    is_refused(&fleet, "script", &format!("# The web tier's.\nmax_parallel = 1\n\n{STEPS}"), ".toml");
    is_refused(&fleet, "toml", "#!/bin/sh\nsystemctl stop app\n", "script");
}
