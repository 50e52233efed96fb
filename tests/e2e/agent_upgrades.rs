//! `lastrites node upgrade`, with agents that each have a copy of the program. The `vm_slow` suite has systemd.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use lastrites_tests::{
    Agent, Cli, Controller, Finished, Fleet, ReleaseKey, Site, agent_binary, crashing_agent, is_alive, step, text,
    until, with_version,
};
use nix::unistd::Pid;
use serde_json::json;

use crate::fake_agent::FakeAgent;
use crate::records::column;

const OWN: &str = env!("CARGO_PKG_VERSION");
const UPGRADE: &str = "node upgrade --signature agent.sig";
const ALL: &str = "node upgrade --signature agent.sig --all --yes";

struct Release {
    fleet: Fleet,
    key: ReleaseKey,
}

impl Release {
    /// The controller offers the agent 9.9.9.
    fn on(site: &Site) -> Self {
        let mut controller = Controller::new(&site.host());
        controller.agent_dir = site.write("offered/empty", "").parent().map(Into::into);
        let release = Self { fleet: Fleet::start(controller, &[step("stop", "true")]), key: ReleaseKey::random() };
        release.offer(&with_version(&agent_binary(), "9.9.9"));
        release
    }

    fn offer(&self, program: &[u8]) {
        self.fleet.site.write("offered/lastrites-agent", program);
        self.fleet.site.write("agent.sig", self.key.sign(program));
    }

    fn join(&self, name: &str) -> Agent {
        self.join_with_key(name, Some(self.key.public()))
    }

    fn join_with_key(&self, name: &str, key: Option<String>) -> Agent {
        let host =
            key.into_iter().fold(self.fleet.site.host(), |host, key| host.env("LASTRITES_AGENT_RELEASE_KEY", key));
        let mut agent = self.fleet.agent_on(&host, name);
        agent.program = self.fleet.site.write(format!("{name}/lastrites-agent"), fs::read(agent_binary()).unwrap());
        fs::set_permissions(&agent.program, PermissionsExt::from_mode(0o755)).unwrap();
        self.fleet.connect(&mut agent);
        agent
    }

    #[track_caller]
    fn is_refused(&self, agent: &Agent) -> Finished {
        let refused = self.fleet.cli.fails(&format!("{UPGRADE} {}", agent.id), 1, "upgrade-failed");
        self.assert_has(agent, OWN);
        refused
    }

    /// Also that it is the same node, and that no file of an upgrade is left.
    #[track_caller]
    fn assert_has(&self, agent: &Agent, release: &str) {
        self.fleet.cli.wait_for_node(&agent.id, "connected", true);
        assert_eq!(self.fleet.cli.node(&agent.id)["agent_release"], release);
        agent.command("--version").wait().says(release);
        assert_eq!(fs::read_dir(agent.program.parent().unwrap()).unwrap().count(), 1);
        assert!(!agent.state_dir.join("trial").exists());
        assert_eq!(self.fleet.cli.list("node").iter().filter(|node| node["name"] == agent.name).count(), 1);
    }
}

#[test]
fn agents_are_upgraded_in_place_once_and_downgraded_only_on_request() {
    let release = Release::on(&Site::new());
    let (cli, mut agents) = (&release.fleet.cli, ["web-1", "web-2", "web-3"].map(|name| release.join(name)));
    cli.fails(&format!("{UPGRADE} --all"), 2, "invalid").mentions("--yes");
    assert_eq!(cli.json("node upgrade --all --dry-run").as_array().unwrap().len(), 3);
    for state in ["upgraded", "unchanged"] {
        assert!(cli.json(ALL).as_array().unwrap().iter().all(|it| it["upgrade"]["state"] == state));
    }
    for agent in &mut agents {
        release.assert_has(agent, "9.9.9");
        assert!(agent.process().is_running());
    }
    let findings = cli.json("status")["findings"].take();
    assert!(findings.as_array().unwrap().iter().any(|it| it["kind"] == "version-skew" && it["subject"] == "9.9.9"));
    cli.ok("node list").has_row(&["web-1", "9.9.9"]).mentions(OWN);

    release.offer(&fs::read(agent_binary()).unwrap());
    cli.fails(&format!("{UPGRADE} web-1"), 1, "upgrade-failed").mentions("--allow-downgrade");
    let upgrade = cli.json(&format!("{UPGRADE} web-1 --allow-downgrade"))[0]["upgrade"].take();
    assert_eq!([&upgrade["from"], &upgrade["release"]], ["9.9.9", OWN]);
    for agent in &agents[..2] {
        cli.ok(&format!("teardown {}", agent.id));
        assert_eq!(agent.ran(), ["stop"]);
    }
    cli.fails(&format!("{UPGRADE} {}", agents[0].id), 5, "conflict");
}

#[test]
fn a_program_without_a_trusted_signature_is_never_run() {
    let release = Release::on(&Site::new());
    let (agent, site) = (release.join("web-1"), &release.fleet.site);
    let mut program = with_version(&agent_binary(), "9.9.9");
    site.write("agent.sig", ReleaseKey::random().sign(&program));
    release.is_refused(&agent).mentions("--release-key");

    release.offer(&program);
    release.is_refused(&release.join_with_key("web-2", None)).mentions("--release-key");
    program.push(0);
    site.write("offered/lastrites-agent", &program);
    release.is_refused(&agent).mentions("signature");
    fs::remove_file(site.path("offered/lastrites-agent")).unwrap();
    release.is_refused(&agent).mentions("no agent");

    site.write("agent.sig", "-----BEGIN OPENSSH PRIVATE KEY-----");
    release.fleet.cli.fails(ALL, 2, "invalid").mentions("agent.sig");
}

#[test]
fn the_first_failure_stops_the_rest_and_each_node_keeps_an_agent_that_works() {
    let release = Release::on(&Site::with_short_keepalive());
    let agents = ["web-1", "web-2"].map(|name| release.join(name));
    for statement in ["raise(SIGSEGV)", "return 0", "sleep(300)"] {
        release.offer(&crashing_agent(&release.fleet.site, statement));
        let results = release.fleet.cli.fails(ALL, 1, "upgrade-failed").json();
        assert_eq!((&results[0]["upgrade"]["state"], &results[1]["upgrade"]), (&json!("failed"), &json!(null)));
        release.assert_has(&agents[0], OWN);
    }
    release.fleet.cli.ok("teardown web-1");
}

#[test]
fn an_upgrade_waits_for_a_run_and_gives_up_at_its_timeout() {
    let release = Release::on(&Site::new());
    let (agent, fleet) = (release.join("web-1"), &release.fleet);
    fleet.set("task", "", &[step("long", "gate hold")]);
    let mut task = fleet.cli.spawn("run start web-1 --runbook task");
    fleet.site.gate("hold").wait();
    let linked = fleet.cli.node("web-1")["link_changed_at"].take();
    fleet.cli.fails(&format!("{ALL} --timeout 1s"), 1, "upgrade-failed").mentions("run");

    let mut upgrade = fleet.cli.spawn(ALL);
    until("the new agent is staged", || agent.program.with_file_name(".lastrites-agent.new").exists());
    assert_eq!(fleet.cli.node("web-1")["link_changed_at"], linked);
    fleet.site.gate("hold").open();
    task.wait().exits(0);
    upgrade.wait().exits(0);
    release.assert_has(&agent, "9.9.9");
    assert_eq!(agent.ran(), ["long"]);
}

#[test]
fn a_teardown_during_the_trial_waits_for_the_node_instead_of_skipping_its_steps() {
    let release = Release::on(&Site::new());
    let (agent, fleet) = (release.join("web-1"), &release.fleet);
    release.offer(&crashing_agent(&fleet.site, r#"while (access("crash-now", F_OK)) usleep(10000); return 1"#));
    let mut upgrade = fleet.cli.spawn(ALL);
    fleet.cli.wait_for_node(&agent.id, "connected", false);
    let run = fleet.cli.ok("teardown web-1 --wait 0 --if-unreachable skip --detach").stdout;
    assert_eq!(fleet.cli.json(&format!("run show {run}"))["exit_code"], json!(null));
    fleet.site.write("crash-now", "");
    fleet.cli.ok(&format!("run logs {run} --follow"));
    upgrade.wait().exits(1);
    assert_eq!(agent.ran(), ["stop"]);
}

#[test]
fn an_agent_that_is_killed_during_the_trial_comes_back_as_it_was_and_the_controller_may_restart() {
    let mut release = Release::on(&Site::new());
    let mut agent = release.join("web-1");
    release.offer(&crashing_agent(&release.fleet.site, "sleep(300)"));
    let mut upgrade = release.fleet.cli.spawn(ALL);
    until("the trial has begun", || agent.state_dir.join("trial/identity.json").exists());
    agent.kill();
    release.fleet.controller.restart();
    agent.connect();
    upgrade.wait().exits(1);
    release.assert_has(&agent, OWN);
}

#[test]
fn an_offline_node_does_not_stop_the_others_and_an_old_agent_is_named() {
    let release = Release::on(&Site::new());
    let (mut offline, agent) = (release.join("db-1"), release.join("web-1"));
    release.fleet.kill_agent(&mut offline);
    let results = release.fleet.cli.fails(ALL, 3, "node-unreachable").json();
    assert_eq!(column(&results, "node"), [agent.id.as_str(), &offline.id]);
    release.assert_has(&agent, "9.9.9");

    let old = FakeAgent::new(&release.fleet, "old").join();
    let results = release.fleet.cli.fails(&format!("{UPGRADE} {}", old.id), 1, "upgrade-failed").json();
    assert!(text(&results[0]["upgrade"]["failure"]).contains("adopt"));
}

#[test]
fn an_agent_that_passes_its_trial_and_then_crashes_is_not_installed() {
    let release = Release::on(&Site::new());
    let mut agent = release.join("web-1");
    let statement = format!(r#"if (!fopen({:?}, "w")) raise(SIGSEGV)"#, agent.state_dir.join("trial/passed"));
    release.offer(&crashing_agent(&release.fleet.site, &statement));
    let mut upgrade = release.fleet.cli.spawn(ALL);
    assert_eq!(agent.wait().status.code(), None);
    agent.connect();
    upgrade.wait().exits(1);
    release.assert_has(&agent, OWN);
}

#[test]
fn a_trial_ends_with_the_agent_that_started_it() {
    let mut release = Release::on(&Site::new());
    let (mut agent, site) = (release.join("web-1"), release.fleet.site.clone());
    release.fleet.kill_agent(&mut agent);
    release.fleet.controller.kill();
    site.copy(&agent.state_dir, "copy");
    site.copy("copy", agent.state_dir.join("trial"));
    fs::remove_file(agent.state_dir.join("trial/status.json")).unwrap();
    let line = format!(
        "{:?} run --state-dir {:?} --instance-id {}",
        agent.program,
        agent.state_dir,
        agent.instance_id.unwrap()
    );
    let host = site.host().env("LASTRITES_AGENT_TRIAL", &agent.id);
    let mut parent = host.spawn("sh", ["-c", &format!("{line} & echo $!; wait")]);
    parent.wait_for("connecting again");
    let trial = Pid::from_raw(parent.kill().stdout.trim().parse().unwrap());
    release.fleet.controller.start();
    until("the trial has ended", || !is_alive(trial));
    assert!(!agent.state_dir.join("trial/passed").exists());
}

#[test]
fn a_node_that_has_left_service_meanwhile_stops_no_other() {
    let release = Release::on(&Site::new());
    let (fleet, agents) = (&release.fleet, ["a", "b", "c", "d"].map(|name| release.join(name)));
    fleet.cli.ok(&format!("{UPGRADE} a"));
    fleet.set("task", "", &[step("long", "gate hold")]);
    let _task = fleet.cli.spawn("run start b --runbook task");
    fleet.site.gate("hold").wait();
    let mut upgrade = fleet.cli.spawn(&format!("{ALL} --batch 1 --json"));
    until("the new agent is staged", || agents[1].program.with_file_name(".lastrites-agent.new").exists());
    fleet.cli.ok("teardown c");
    fleet.site.gate("hold").open();
    let results = upgrade.wait().exits(5).json();
    assert_eq!(results[2]["error"]["code"], "conflict");
    release.assert_has(&agents[3], "9.9.9");
}

#[test]
fn nodes_go_alone_until_one_is_really_upgraded() {
    let release = Release::on(&Site::new());
    let _agents = [release.join("a"), release.join_with_key("b", None), release.join("c")];
    release.fleet.cli.ok(&format!("{UPGRADE} a"));
    let results = release.fleet.cli.fails(ALL, 1, "upgrade-failed").json();
    assert_eq!((&results[0]["upgrade"]["state"], &results[2]["upgrade"]), (&json!("unchanged"), &json!(null)));
}

#[test]
fn a_private_key_in_the_place_of_a_public_one_is_not_printed() {
    let (site, key) = (Site::new(), "-----BEGIN OPENSSH PRIVATE KEY-----\nc2VjcmV0\n-----END OPENSSH PRIVATE KEY-----");
    let (cli, joined) = (Cli::new(&site.host()), format!("--release-key={key}"));
    for flags in [&["--release-key", key][..], &[&joined], &[&joined, "--json"]] {
        let agent = site.host().spawn(agent_binary(), [&["run"], flags].concat()).wait();
        for refused in [agent, cli.run_args([&["cloud-init", "--runbook=web"], flags].concat())] {
            refused.exits(2).mentions("private key").never_says("c2VjcmV0");
        }
    }
    site.host()
        .env("LASTRITES_AGENT_RELEASE_KEY", key)
        .spawn(agent_binary(), ["run"])
        .wait()
        .exits(2)
        .never_says("c2VjcmV0");
}
