//! Secrets reach the steps that list them, and nothing else.

use std::fs;
use std::path::Path;

use lastrites_tests::{Finished, Fleet, cli_binary, step};

use crate::https::Https;
use crate::records::teardown_id;

const PLANTED: &str = "pl4nted-s3cret-v4lue";

pub(crate) fn set(fleet: &Fleet, name: &str, value: &str) -> Finished {
    let line = format!("printf %s \"$VALUE\" | {:?} secret set {name}", cli_binary());
    fleet.cli.host.env("VALUE", value).spawn("sh", ["-c", &line]).wait()
}

/// The files below a folder that hold the secret.
fn holders(folder: &Path) -> Vec<String> {
    let holds = |file: &Path| fs::read(file).is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains(PLANTED));
    let below = |entry: fs::DirEntry| match entry.file_type().unwrap() {
        kind if kind.is_dir() => holders(&entry.path()),
        kind if kind.is_file() && holds(&entry.path()) => vec![entry.path().display().to_string()],
        _ => Vec::new(),
    };
    fs::read_dir(folder).into_iter().flatten().flatten().flat_map(below).collect()
}

#[test]
fn a_planted_secret_reaches_its_steps_and_is_found_in_no_file_log_or_output() {
    // It is printed in two writes, with the second held back until the first has been read.
    let print = r#"v=$LASTRITES_SECRET_DB_PASSWORD; echo "${#v} bytes"; printf "is %.9s" "$v"; gate "$LASTRITES_STEP"; echo "${v#?????????}.""#;
    let listed = "secrets = ['db-password']";
    let steps = [
        step("unlisted", r#"echo "unlisted has ${LASTRITES_SECRET_DB_PASSWORD:-none}""#),
        step("here", print).with(listed).on_controller(),
        step("there", &format!("{print}; exit 1")).with(listed),
    ];
    let mut fleet = Fleet::new(&steps);
    set(&fleet, "db-password", &format!("{PLANTED}\r\n")).exits(0);
    let agent = fleet.join("web-1");
    let mut teardown = fleet.cli.spawn("teardown web-1");
    for name in ["here", "there"] {
        let gate = fleet.site.gate(name);
        gate.wait();
        teardown.wait_for("20 bytes");
        assert_eq!(holders(fleet.site.folder()), [""; 0]);
        gate.open();
    }
    assert_eq!(teardown.wait().exits(1).stdout, "unlisted has none\n20 bytes\nis ***.\n20 bytes\nis ***.\n");
    fleet.cli.ok(&format!("run logs {} --json", teardown_id(&fleet.cli, &agent.id)));
    fleet.cli.ok("secret list --json").says("db-password");
    Https::new(&fleet.controller).call("PUT", "/v1/secrets/x", format!("{PLANTED:?}")).is_refused(400, "`value`");
    fleet.cli.ok("audit").says("secret db-password was set");
    fleet.cli.ok(&format!("backup backup {}", fleet.controller.store().arguments().join(" ")));
    fleet.controller.stop();
    fleet.site.write("dump", fleet.controller.store().dump());
    // The site has the data folder, the agent's state, and all that each command has printed.
    assert_eq!(holders(fleet.site.folder()), [""; 0]);
    fleet.site.write("control", PLANTED);
    assert_eq!(holders(fleet.site.folder()).len(), 1);
}

#[test]
fn a_step_whose_secret_is_missing_does_not_start_and_goes_on_once_it_is_set() {
    let needs = |name| step(name, r#"test "$LASTRITES_SECRET_KEY" = new"#).with("secrets = ['key']");
    let fleet = Fleet::new(&[needs("optional").with("on_failure = 'continue'").on_controller(), needs("stop")]);
    let agent = fleet.join("web-1");
    set(&fleet, "key", "old").exits(0);
    fleet.cli.ok("secret delete key");
    fleet.cli.run("rehearse web-1").exits(1).says("there is no secret key");
    fleet.cli.run("teardown web-1").exits(1).says("lastrites secret set key");
    assert!(agent.ran().is_empty());

    set(&fleet, "key", "old").exits(0);
    set(&fleet, "key", "new").exits(0);
    fleet.cli.ok("teardown web-1");
    assert_eq!(agent.ran(), ["stop"]);
}

#[test]
fn what_cannot_be_a_secret_is_refused_and_not_echoed() {
    let fleet = Fleet::new(&[]);
    set(&fleet, "key", "\n").exits(2).says("empty");
    set(&fleet, "key", &"x".repeat((16 << 10) + 1)).exits(2).says("16 KiB");
    fleet.cli.run(&format!("secret set key {PLANTED}")).exits(2).says("stdin").never_says(PLANTED);
    fleet.cli.run("secret delete key").exits(2).says("no secret key");
    fleet.site.write("web.toml", "[[step]]\nname = 'a'\nrun = 'true'\nsecrets = ['a-b', 'A_B']");
    fleet.cli.run("runbook check web.toml").exits(2).says("different names");
    assert!(fleet.cli.list("secret").is_empty());
}
