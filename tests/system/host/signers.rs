//! Nodes that run only signed steps, with keys and signatures from OpenSSH.

use lastrites_tests::{Agent, Fleet, step};

use crate::run_checks::RunChecks;

fn fleet_with_signers() -> (Fleet, Agent) {
    let fleet = Fleet::new(&[step("stop", "echo signed")]);
    for (name, kind) in [("trusted", "ed25519"), ("other", "ed25519"), ("rsa", "rsa")] {
        fleet.site.host().spawn("ssh-keygen", ["-q", "-t", kind, "-N", "", "-f", name]).wait().exits(0);
    }
    let mut agent = fleet.agent("web-1");
    let list = format!("\u{feff}# ops\r\n\r\n{}", fleet.site.read("trusted.pub"));
    agent.trusted_signers = Some(fleet.site.write("signers", list));
    fleet.connect(&mut agent);
    (fleet, agent)
}

#[test]
fn only_a_step_that_a_trusted_key_has_signed_runs() {
    let (fleet, agent) = fleet_with_signers();
    fleet.cli.run("rehearse web-1 --json").step_fails_naming(&["--sign-key"]);
    fleet.cli.run("teardown web-1 --json").step_fails_naming(&["--sign-key"]);
    fleet.cli.run("runbook set web web.toml --sign-key rsa --json").fails_with("invalid").says("ssh-ed25519");
    fleet
        .cli
        .run("runbook set web web.toml --sign-key missing --json")
        .fails_with("invalid")
        .says("ssh-keygen")
        .says("missing");
    fleet.cli.ok("runbook set web web.toml --sign-key other");
    fleet.cli.run("teardown web-1 --json").step_fails_naming(&["trust"]);
    assert!(agent.ran().is_empty());

    fleet.cli.ok("runbook set web web.toml --sign-key trusted");
    assert_eq!(fleet.cli.ok("teardown web-1").stdout, "signed\n");
}

#[test]
fn a_step_that_was_altered_in_the_database_does_not_run() {
    let (fleet, agent) = fleet_with_signers();
    fleet.cli.ok("runbook set web web.toml --sign-key trusted");
    fleet.cli.ok("rehearse web-1");
    let alter = "UPDATE step_bodies SET body = unhex(replace(hex(body), hex('signed'), hex('forged'))) RETURNING step";
    assert_eq!(fleet.controller.store().execute(alter), 2);
    fleet.cli.run("teardown web-1 --json").step_fails_naming(&["signed"]);
    assert!(agent.ran().is_empty());
}

#[test]
fn an_empty_or_invalid_signers_file_trusts_nobody() {
    let (fleet, mut agent) = fleet_with_signers();
    fleet.cli.ok("runbook set web web.toml --sign-key trusted");
    let list = fleet.site.write("signers", "# nobody\n").display().to_string();
    fleet.cli.run("teardown web-1 --json").step_fails_naming(&[&list]);
    agent.stop();
    fleet.site.write("signers", fleet.site.read("rsa.pub"));
    agent.spawn().wait().exits(2).says(&list).says("line 1");
    assert!(agent.ran().is_empty());
}
