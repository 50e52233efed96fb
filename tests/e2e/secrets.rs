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

/// The files under `dir` that contain the secret.
fn files_with_secret(dir: &Path) -> Vec<String> {
    let has_secret = |file: &Path| fs::read(file).is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains(PLANTED));
    let below = |entry: fs::DirEntry| match entry.file_type().unwrap() {
        kind if kind.is_dir() => files_with_secret(&entry.path()),
        kind if kind.is_file() && has_secret(&entry.path()) => vec![entry.path().display().to_string()],
        _ => Vec::new(),
    };
    fs::read_dir(dir).into_iter().flatten().flatten().flat_map(below).collect()
}

#[test]
fn a_planted_secret_reaches_its_steps_and_is_found_in_no_file_log_or_output() {
    // The step prints the secret in two writes, and the gate delays the second until the first has been read.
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
        assert_eq!(files_with_secret(fleet.site.dir()), [""; 0]);
        gate.open();
    }
    assert_eq!(teardown.wait().exits(1).stdout, "unlisted has none\n20 bytes\nis ***.\n20 bytes\nis ***.\n");
    fleet.cli.ok(&format!("run logs {} --json", teardown_id(&fleet.cli, &agent.id)));
    fleet.cli.ok("secret list --json").says("db-password");
    Https::new(&fleet.controller)
        .call("PUT", "/v1/secrets/x", format!("{PLANTED:?}"))
        .fails_as_invalid()
        .mentions("`value`");
    fleet.cli.ok("audit").says("db-password");
    fleet.cli.ok(&format!("backup backup {}", fleet.controller.store().flags()));
    fleet.controller.stop();
    fleet.site.write("dump", fleet.controller.store().dump());
    // The site contains the data directory, the agent's state directory and the output of every command.
    assert_eq!(files_with_secret(fleet.site.dir()), [""; 0]);
    fleet.site.write("control", PLANTED);
    assert_eq!(files_with_secret(fleet.site.dir()).len(), 1);
}

#[test]
fn a_step_whose_secret_is_missing_does_not_start_until_the_secret_is_set() {
    let needs = |name| step(name, r#"test "$LASTRITES_SECRET_KEY" = new"#).with("secrets = ['key']");
    let fleet = Fleet::new(&[needs("optional").with("on_failure = 'continue'").on_controller(), needs("stop")]);
    let agent = fleet.join("web-1");
    set(&fleet, "key", "old").exits(0);
    fleet.cli.ok("secret delete key");
    fleet.cli.fails("rehearse web-1", 1, "step-failed").mentions("lastrites secret set key");
    fleet.cli.fails("teardown web-1", 1, "step-failed").mentions("lastrites secret set key");
    assert!(agent.ran().is_empty());

    set(&fleet, "key", "old").exits(0);
    set(&fleet, "key", "new").exits(0);
    fleet.cli.ok("teardown web-1");
    assert_eq!(agent.ran(), ["stop"]);
}

#[test]
fn an_invalid_secret_is_refused_and_not_echoed() {
    let fleet = Fleet::new(&[]);
    set(&fleet, "key", "\n").exits(2).mentions("empty");
    set(&fleet, "key", &"x".repeat((16 << 10) + 1)).exits(2).says("16 KiB");
    fleet.cli.run(&format!("secret set key {PLANTED}")).exits(2).says("stdin").never_says(PLANTED);
    fleet.cli.fails("secret delete key", 2, "not-found");
    fleet.site.write("web.toml", "[[step]]\nname = 'a'\nrun = 'true'\nsecrets = ['a-b', 'A_B']");
    fleet.cli.fails("runbook check web.toml", 2, "invalid").mentions_all(&["web.toml:4:", "`secrets`"]);
    assert!(fleet.cli.list("secret").is_empty());
}
