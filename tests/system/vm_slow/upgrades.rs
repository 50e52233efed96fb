//! `lastrites node upgrade` under systemd.

use std::fs;

use lastrites_tests::{Process, crashing_agent, example, with_version};

use crate::vm::cloud::{Cloud, built, step};
use crate::vm::guest::Guest;

const AGENT: &str = "lastrites-agent-x86_64";
const MAIN_PID: &str = "systemctl show --value --property MainPID lastrites-agent";

struct Upgrades {
    guest: Guest,
    cloud: Cloud,
    id: String,
}

#[test]
fn a_node_stays_itself_through_a_crash_a_changed_byte_a_power_cut_and_an_upgrade() {
    let mut it = Upgrades::new();
    let site = it.cloud.fleet.site.clone();
    let (old, new) = (fs::read(built(AGENT)).unwrap(), with_version(&built(AGENT), "9.9.9"));
    let process = it.guest.sh(MAIN_PID);

    it.offer(&crashing_agent(&site, "raise(SIGSEGV)"));
    it.upgrade().wait().exits(1).mentions("SIGSEGV");
    it.assert_same_node_has(&old);

    it.offer(&new);
    let mut changed = new.clone();
    changed[new.len() / 2] ^= 1;
    site.write(AGENT, changed);
    it.upgrade().wait().exits(1).mentions("signature");
    it.assert_same_node_has(&old);
    assert_eq!(it.guest.sh(MAIN_PID), process);

    it.offer(&crashing_agent(&site, r#"if (!fopen("/var/lib/lastrites/trial/passed", "w")) raise(SIGSEGV)"#));
    it.upgrade().wait().exits(1).mentions("crashed");
    it.assert_same_node_has(&old);

    it.offer(&crashing_agent(&site, "sync(); pause()"));
    let mut upgrade = it.upgrade();
    it.guest.until("test -e /var/lib/lastrites/trial/identity.json");
    it.guest.cut_power();
    upgrade.kill();
    it.guest.boot();
    it.assert_same_node_has(&old);

    let process = it.guest.sh(MAIN_PID);
    site.write(AGENT, &new);
    site.write("lastrites-agent-aarch64", "for other hosts");
    it.cloud.hub.sh("rm *.sig");
    it.cloud.fleet.cli.sh(&format!("{} --yes", example("agent-upgrades", "node upgrade").trim_end())).exits(0);
    assert_eq!(it.guest.sh(MAIN_PID), process);
    it.guest.cut_power();
    it.guest.boot();
    it.assert_same_node_has(&new);
    assert_eq!(it.guest.sh("lastrites-agent --version"), "lastrites-agent 9.9.9");

    it.offer(&old);
    it.cloud.fleet.cli.ok(&format!("node upgrade {} --signature {AGENT}.sig --allow-downgrade", it.id));
    it.assert_same_node_has(&old);
    it.cloud.await_assignment(&mut it.guest, "upgraded");
    it.guest.power_off();
    assert_eq!(it.guest.started_steps(), ["stop shutdown"]);
}

impl Upgrades {
    fn new() -> Self {
        let mut cloud = Cloud::new();
        let site = cloud.fleet.site.clone();
        site.write(AGENT, fs::read(built(AGENT)).expect("it is readable"));
        cloud.fleet.controller.agent_dir = Some(site.dir().to_owned());
        cloud.fleet.controller.restart();
        cloud.set("web", &["on_shutdown = 'all'", &step("stop", "")]);
        let lines = example("agent-upgrades", "ssh-keygen -t").replace("-f release", "-N '' -f release");
        cloud.fleet.cli.sh(&lines).exits(0);
        let mut guest = cloud.guest("i-upgraded", &site.read("user-data"), &[]);
        guest.boot();
        let id = cloud.await_node(&mut guest);
        cloud.fleet.cli.ok(&format!("node set {id} --label env=staging"));
        Self { guest, cloud, id }
    }

    fn offer(&self, program: &[u8]) {
        self.cloud.fleet.site.write(AGENT, program);
        self.cloud.hub.sh(&format!("rm -f *.sig; ssh-keygen -Y sign -n lastrites-agent -f release {AGENT}"));
    }

    fn upgrade(&self) -> Process {
        self.cloud.fleet.cli.spawn(&format!("node upgrade {} --signature {AGENT}.sig", self.id))
    }

    /// Also that no upgrade was taken for a shutdown, and that the node can be torn down.
    #[track_caller]
    fn assert_same_node_has(&mut self, program: &[u8]) {
        assert_eq!(self.cloud.await_node(&mut self.guest), self.id);
        let cli = &self.cloud.fleet.cli;
        assert_eq!(cli.list("node").len(), 1);
        let hash = hex::encode(ring::digest::digest(&ring::digest::SHA256, program));
        let hashes = self.guest.sh(&format!("sha256sum /proc/$({MAIN_PID})/exe /usr/local/bin/lastrites-agent"));
        assert_eq!(hashes.matches(&hash).count(), 2);
        assert_eq!(self.guest.sh(&format!("cat /proc/$({MAIN_PID})/comm")), "lastrites-agent");
        assert_eq!(self.guest.sh("ls -A /usr/local/bin"), "lastrites-agent");

        assert!(self.guest.started_steps().is_empty());
        cli.ok(&format!("teardown {} --reason destroy", self.id));
        assert_eq!(self.guest.take_started_steps(), ["stop destroy"]);
        cli.ok(&format!("node revive {}", self.id));
    }
}
