//! Invalid configuration and files: the error names the cause, and nothing changes.

use std::net::TcpListener;

use lastrites_tests::{Cli, Controller, Fleet, Site, step};

use crate::https::admin_key;
use crate::records::changes_nothing;

fn fleet() -> Fleet {
    Fleet::new(&[step("stop", "true")])
}

/// Asserts that both `runbook check` and `runbook set` refuse the file, and mention all of `causes`.
#[track_caller]
fn is_refused(fleet: &Fleet, file: &str, content: impl AsRef<[u8]>, causes: &[&str]) {
    fleet.site.write(file, content);
    for command in ["check", "set web"] {
        fleet.cli.fails(&format!("runbook {command} {file}"), 2, "invalid").mentions_all(causes);
    }
}

#[test]
fn there_is_no_default_controller() {
    let cli = Cli::new(&Site::new().host());
    for cli in [cli.clone(), cli.env("LASTRITES_API_KEY", "key"), cli.env("LASTRITES_URL", "")] {
        cli.fails("node list", 2, "invalid").mentions_all(&["LASTRITES_CONFIG", "LASTRITES_URL"]);
    }
}

#[test]
fn a_client_is_configured_by_variables_or_by_the_users_own_file() {
    let fleet = fleet();
    let bare = Cli::new(&fleet.site.host());
    bare.env("LASTRITES_URL", format!("https://{}", fleet.controller.listen))
        .env("LASTRITES_API_KEY", admin_key(&fleet.controller))
        .env("LASTRITES_CA_FILE", fleet.controller.data_dir.join("ca.pem"))
        .ok("runbook show web");

    fleet.site.write("home/.config/lastrites/config.toml", fleet.site.read(fleet.controller.admin_file()));
    bare.ok("runbook show web");
    bare.env("LASTRITES_CONFIG", "missing.toml").fails("runbook show web", 2, "invalid").mentions("missing.toml");
}

#[test]
fn a_wrong_api_key_or_ca_exits_4() {
    let fleet = fleet();
    let _agent = fleet.join("web-1");
    let mut other = Controller::new(&fleet.site.host());
    other.start();
    changes_nothing(&fleet.cli, || {
        let key = admin_key(&other);
        let teardown = |cli: Cli, code| cli.fails("teardown web-1 --missing-ok", 4, code);
        teardown(fleet.cli.env("LASTRITES_API_KEY", &key), "unauthorized").never_says(&key);
        teardown(fleet.cli.env("LASTRITES_CA_FILE", other.data_dir.join("ca.pem")), "controller-unreachable")
            .mentions("LASTRITES_CA_FILE");
    });
}

#[test]
fn a_controller_with_wrong_settings_does_not_start() {
    let site = Site::new();
    let mut controller = Controller::new(&site.host());
    controller.config = "alow_scripts = true".to_owned();
    controller.spawn().wait().exits(2).says("alow_scripts");
    controller.config.clear();
    controller.advertise = vec![format!("http://{}", controller.listen)];
    controller.spawn().wait().exits(2).says("--advertise");
    controller.advertise.clear();
    assert!(!controller.data_dir.exists());

    let _taken = TcpListener::bind(controller.listen).unwrap();
    controller.spawn().wait().exits(2).mentions_all(&[&controller.listen.to_string(), "in use"]);
}

#[test]
fn all_errors_in_a_runbook_are_reported_together_with_their_positions() {
    let fleet = fleet();
    let text = "max_paralel = 1\n[[step]]\nname = 'a'\nrun = 'true'\n  retrys = 2\ntimeout = 'soon'\n[[step]]\nname = 'a'\nrun = 'true'\n";
    let causes = ["web.toml:1:1", "max_parallel", "web.toml:5:3", "retries", "web.toml:6:11", "web.toml:8:"];
    changes_nothing(&fleet.cli, || {
        is_refused(&fleet, "web.toml", text, &causes);
        is_refused(&fleet, "web.toml", "[[step]\n", &["web.toml:1"]);
        is_refused(&fleet, "web.toml", "", &["[[step]]"]);
        is_refused(&fleet, "web.toml", "[[step]]\nname = 'a'\nfile = 'missing.sh'\n", &["missing.sh"]);
    });
}

#[test]
fn a_runbook_with_an_impossible_setting_is_refused() {
    let fleet = fleet();
    let plain = "[[step]]\nname = 'a'\nrun = 'true'\n";
    changes_nothing(&fleet.cli, || {
        is_refused(
            &fleet,
            "web.toml",
            "[[step]]\nname = 'a'\nuses = 'no.such-built-in'\n",
            &["web.toml:3:", "no.such-built-in"],
        );
        let early = format!("[[step]]\nname = 'vpn'\nrun = 'true'\nexpect_disconnect = true\n{plain}");
        is_refused(&fleet, "web.toml", early, &["web.toml:4:1"]);
        is_refused(&fleet, "web.toml", format!("on_shutdown = 'always'\n{plain}"), &["on_shutdown"]);
    });
}

#[test]
fn a_file_that_is_not_text_is_refused() {
    let fleet = fleet();
    changes_nothing(&fleet.cli, || {
        is_refused(&fleet, "program", b"\x7fELF\x02\x01\x01\0\0\0", &["program", "NUL"]);
        is_refused(&fleet, "latin1.toml", b"# gr\xf6\xdfe\n", &["latin1.toml", "UTF-8"]);
        fleet.cli.fails("runbook set web home", 2, "invalid").mentions_all(&["home", "Is a directory"]);
        fleet.cli.fails("runbook set web /dev/zero", 2, "invalid").mentions("MiB");
    });
}

#[test]
fn controller_scripts_need_allow_scripts_both_to_be_set_and_to_run() {
    let mut fleet = Fleet::new(&[step("forget", "true").on_controller()]);
    let agent = fleet.join("web-1");
    fleet.controller.config.clear();
    fleet.controller.restart();
    fleet.cli.fails("runbook set other web.toml", 2, "invalid").mentions("allow_scripts");
    fleet.cli.fails("teardown web-1", 1, "step-failed").mentions("allow_scripts");
    assert!(agent.ran().is_empty());
}

#[test]
fn a_flag_with_a_wrong_value_starts_nothing() {
    let fleet = fleet();
    let _agent = fleet.join("web-1");
    changes_nothing(&fleet.cli, || {
        for (line, cause) in [
            ("teardown web-1 --skip stpo", "stpo"),
            ("teardown web-1 --reason boredom", "boredom"),
            ("teardown web-1 --wait soon", "soon"),
            ("teardown web-1 --resume --restart", "--restart"),
            ("run start web-1 --runbook missing", "missing"),
            ("run start web-1 --runbook web --var 'a b=c'", "a b"),
            ("node set web-1 --var a=1 --runbook missing", "missing"),
            ("token create --runbook missing", "missing"),
            ("token create --runbook web --uses 0", "--uses"),
            ("runbook set ../web web.toml", "../web"),
        ] {
            fleet.cli.fails(line, 2, if cause == "missing" { "not-found" } else { "invalid" }).mentions(cause);
        }
    });
}
