//! Wrong configuration and wrong files: an error that names the cause, and no change.

use std::net::TcpListener;

use lastrites_tests::{Cli, Controller, Fleet, Site, step};

use crate::https::admin_key;
use crate::records::changes_nothing;

fn fleet() -> Fleet {
    Fleet::new(&[step("stop", "true")])
}

/// Both `check` and `set` refuse the file, each with all of `causes`.
#[track_caller]
fn is_refused(fleet: &Fleet, file: &str, content: impl AsRef<[u8]>, causes: &[&str]) {
    fleet.site.write(file, content);
    for command in ["check", "set web"] {
        causes
            .iter()
            .fold(fleet.cli.run(&format!("runbook {command} {file}")).exits(2), |ended, cause| ended.says(cause));
    }
}

#[test]
fn there_is_no_default_controller() {
    let cli = Cli::new(&Site::new().host());
    for cli in [cli.clone(), cli.env("LASTRITES_API_KEY", "key"), cli.env("LASTRITES_URL", "")] {
        cli.run("node list").exits(2).says("no controller is configured");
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
    bare.env("LASTRITES_CONFIG", "missing.toml").run("runbook show web").exits(2).says("missing.toml");
}

#[test]
fn a_wrong_api_key_or_ca_exits_4() {
    let fleet = fleet();
    let _agent = fleet.join("web-1");
    let mut other = Controller::new(&fleet.site.host());
    other.start();
    changes_nothing(&fleet.cli, || {
        let key = admin_key(&other);
        let teardown = |cli: Cli| cli.run("teardown web-1 --missing-ok").exits(4);
        teardown(fleet.cli.env("LASTRITES_API_KEY", &key)).says("refused the API key").never_says(&key);
        teardown(fleet.cli.env("LASTRITES_CA_FILE", other.data_dir.join("ca.pem"))).says("CA");
    });
}

#[test]
fn a_controller_with_wrong_settings_does_not_start() {
    let site = Site::new();
    let mut controller = Controller::new(&site.host());
    controller.config = "alow_scripts = true".to_owned();
    controller.spawn().wait().exits(2).says("alow_scripts");
    controller.config.clear();
    controller.advertise = vec![format!("https://{}", controller.listen)];
    controller.spawn().wait().exits(2).says("--advertise");
    controller.advertise.clear();
    assert!(!controller.data_dir.exists());

    let _taken = TcpListener::bind(controller.listen).unwrap();
    controller.spawn().wait().exits(2).says("cannot listen");
}

#[test]
fn all_of_a_runbooks_mistakes_come_at_once_with_their_places() {
    let fleet = fleet();
    let text = "max_paralel = 1\n[[step]]\nname = 'a'\nrun = 'true'\n  retrys = 2\ntimeout = 'soon'\n[[step]]\nname = 'a'\nrun = 'true'\n";
    let causes = ["web.toml:1:1", "max_parallel", "web.toml:5:3", "retries", "web.toml:6:11", "two steps are named"];
    changes_nothing(&fleet.cli, || {
        is_refused(&fleet, "web.toml", text, &causes);
        is_refused(&fleet, "web.toml", "[[step]\n", &["web.toml:1"]);
        is_refused(&fleet, "web.toml", "", &["no steps"]);
        is_refused(&fleet, "web.toml", "[[step]]\nname = 'a'\nfile = 'missing.sh'\n", &["missing.sh"]);
    });
}

#[test]
fn a_runbook_that_asks_for_what_cannot_be_done_is_refused() {
    let fleet = fleet();
    let plain = "[[step]]\nname = 'a'\nrun = 'true'\n";
    changes_nothing(&fleet.cli, || {
        is_refused(&fleet, "web.toml", "[[step]]\nname = 'a'\nuses = 'no.such-built-in'\n", &["built-in"]);
        let early = format!("[[step]]\nname = 'vpn'\nrun = 'true'\nexpect_disconnect = true\n{plain}");
        is_refused(&fleet, "web.toml", early, &["only the last node step"]);
        is_refused(&fleet, "web.toml", format!("on_shutdown = 'always'\n{plain}"), &["on_shutdown"]);
    });
}

#[test]
fn a_file_that_is_no_text_is_refused() {
    let fleet = fleet();
    changes_nothing(&fleet.cli, || {
        is_refused(&fleet, "program", b"\x7fELF\x02\x01\x01\0\0\0", &["not text"]);
        is_refused(&fleet, "latin1.toml", b"# gr\xf6\xdfe\n", &["not text", "UTF-8"]);
        fleet.cli.run("runbook set web home").exits(2).says("cannot read home");
        fleet.cli.run("runbook set web /dev/zero").exits(2).says("limit");
    });
}

#[test]
fn scripts_on_the_controller_need_its_leave_when_they_are_set_and_when_they_run() {
    let mut fleet = Fleet::new(&[step("forget", "true").on_controller()]);
    let agent = fleet.join("web-1");
    fleet.controller.config.clear();
    fleet.controller.restart();
    fleet.cli.run("runbook set other web.toml").exits(2).says("allow_scripts");
    fleet.cli.run("teardown web-1").exits(1).says("allow_scripts");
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
            fleet.cli.run(line).exits(2).says(cause);
        }
    });
}
