//! A host that is already running, and gets its agent from `lastrites adopt` through a bastion.

use std::fs;

use lastrites_tests::{Cli, Finished, text};

use super::cloud::{Cloud, built, step};
use super::guest::{Guest, SSH_PORT};
use super::operator::{Operator, ssh};
use crate::lab::PORT;
use crate::run_checks::RunChecks;

const AGENT: &str = "lastrites-agent-x86_64";
const MAIN_PID: &str = "$(systemctl show --value --property MainPID lastrites-agent)";
/// Writes down the arguments and the environment of each program that starts, in full.
const STRACE: &str = "strace -f -qq -v -s 1000000 -e trace=execve,execveat -e signal=none";
/// Every name in the places where an install or its drafts could be. sudo keeps notes of its own.
const FILES: &str = "find /etc /home /opt /root /tmp /usr/local /var/lib /var/tmp /dev/shm \
        -path /var/lib/sudo -prune -o -print | sort
    find /run -name '*lastrites*'";

struct Scene {
    operator: Operator,
    guest: Guest,
    cloud: Cloud,
    /// What [`FILES`] printed before any `adopt`.
    files: String,
}

#[test]
fn a_running_host_is_adopted_through_a_bastion_and_torn_down_without_its_ssh_server() {
    let mut scene = Scene::new();
    scene.only_the_bastion_leads_to_the_host_and_it_runs_nothing();

    scene.guest.sh("mount --bind -o ro /usr /usr");
    scene.an_unknown_host_key_leaves_nothing();
    scene.a_sudo_that_wants_a_password_leaves_nothing();
    scene.an_unsupported_architecture_leaves_nothing();
    scene.a_dry_run_changes_nothing();
    scene.a_controller_that_the_host_cannot_reach_leaves_nothing();

    let id = scene.the_host_joins_from_opt_and_no_process_is_given_the_token();
    scene.adopting_again_keeps_the_node_and_upgrades_its_agent(&id);
    scene.once_installed_with_signers_it_takes_only_signed_steps(&id);
    scene.the_teardown_needs_no_ssh_server(&id);

    scene.guest.sh("/opt/bin/lastrites-agent uninstall; mount -o remount,bind,rw /usr; systemctl start ssh");
    scene.root_adopts_it_from_a_hosts_file_past_a_host_that_fails(&id);
}

impl Scene {
    fn new() -> Self {
        let mut cloud = Cloud::new();
        cloud.set("web", &[&step("stop", "id -un")]);
        // A copy, to be changed for the upgrade.
        cloud.fleet.site.write(format!("agents/{AGENT}"), fs::read(built(AGENT)).expect("it is readable"));
        cloud.fleet.controller.agent_dir = Some(cloud.fleet.site.path("agents"));
        // Every address of the hub's namespace, so that the operator's machine reaches it too.
        cloud.fleet.controller.listen = ([0, 0, 0, 0], PORT).into();
        cloud.fleet.controller.restart();
        let mut guest = cloud.guest("i-adopted", "", &[]);
        guest.boot_without_cloud_init();
        let operator = Operator::new(&cloud, &mut guest);
        let files = guest.sh(FILES);
        Self { operator, guest, cloud, files }
    }

    fn only_the_bastion_leads_to_the_host_and_it_runs_nothing(&self) {
        let (from, hub) = (&self.operator.cli.host, self.cloud.hub.address);
        for direct in ["web-1".to_owned(), format!("-o HostName={hub} web-1")] {
            ssh(from, &format!("-F ssh_config -p {SSH_PORT} {direct} true")).exits(255).says("Connection refused");
        }
        ssh(from, "-F ssh_config bastion true").exits(255).says("open failed");
        assert_eq!(self.operator.bastion.logins(), 1);
    }

    fn an_unknown_host_key_leaves_nothing(&mut self) {
        let known = self.cloud.fleet.site.read("known_hosts");

        self.adopt("ops@stranger").fails_with("node-unreachable").says("known_hosts");

        assert_eq!(self.cloud.fleet.site.read("known_hosts"), known);
        self.has_nothing();
    }

    fn a_sudo_that_wants_a_password_leaves_nothing(&mut self) {
        self.adopt("visitor@web-1").fails_with("invalid").says("a password is required").says("NOPASSWD");
        self.has_nothing();
    }

    fn an_unsupported_architecture_leaves_nothing(&mut self) {
        self.guest.sh(r#"cp /usr/bin/uname /run/real-uname
            printf '#!/bin/sh\n/run/real-uname "$@" | sed s/x86_64/riscv64/\n' >/etc/uname
            chmod 755 /etc/uname
            mount --bind /etc/uname /usr/bin/uname"#);

        self.adopt("ops@web-1").fails_with("not-found").says("riscv64");

        self.guest.sh("umount /usr/bin/uname; rm /etc/uname");
        self.has_nothing();
    }

    fn a_dry_run_changes_nothing(&mut self) {
        let tokens = self.operator.cli.list("token");

        assert_eq!(self.adopt("ops@web-1 --dry-run").exits(0).json()[0]["result"], "adopted");

        assert_eq!(self.operator.cli.list("token"), tokens);
        self.has_nothing();
    }

    fn a_controller_that_the_host_cannot_reach_leaves_nothing(&mut self) {
        self.guest.sh(&format!("ip rule add dport {PORT} prohibit"));

        self.adopt("ops@web-1 --timeout 10s").fails_with("node-unreachable").says("controller.test");

        self.guest.sh(&format!("ip rule delete dport {PORT} prohibit"));
        assert!(self.guest.console().contains("Started lastrites-agent.service"), "there was nothing to undo");
        self.has_nothing();
    }

    /// Returns the node's id. In the guest, all that `adopt` starts descends from sshd or from systemd.
    fn the_host_joins_from_opt_and_no_process_is_given_the_token(&mut self) -> String {
        self.guest.sh(&format!(
            "sshd=$(cat /run/sshd.pid)
            {STRACE} -o /run/execs -p 1 -p $sshd >/dev/console 2>&1 &
            echo $! >/run/strace.pid"
        ));
        self.guest.until("! grep -x 'TracerPid:.0' /proc/1/status /proc/$(cat /run/sshd.pid)/status");
        let traced = self.operator.under(&format!("{STRACE} -o execs"));

        let adopted = adopt(&traced, "ops@web-1 --name db-7 --instance-id i-adopted --label rack=r4").exits(0);

        let node = self.operator.cli.node("i-adopted");
        assert_eq!(node["connected"], true);
        assert_eq!([&node["name"], &node["runbook"], &node["labels"]["rack"]], ["db-7", "web", "r4"]);
        let token = self.guest.sh("cat /etc/lastrites/token");
        let (near, far) = (self.cloud.fleet.site.read("execs"), self.guest.sh("cat /run/execs"));
        assert!(near.contains(r#""-W""#) && near.contains("LASTRITES_URL="), "{near}");
        for sign in [r#""install""#, "SUDO_USER=ops", r#"["/opt/bin/lastrites-agent", "run""#] {
            assert!(far.contains(sign), "{sign} is not in {far}");
        }
        for record in [near, far, self.guest.console(), adopted.stdout, adopted.stderr] {
            assert_eq!(record.lines().find(|line| line.contains(&token)), None);
        }

        // Both records would have shown it.
        ssh(&traced.host, &format!("-F ssh_config ops@metal true {token}")).exits(0);
        assert!(self.cloud.fleet.site.read("execs").contains(&token));
        assert!(self.guest.sh("cat /run/execs").contains(&token));
        self.guest.sh("kill $(cat /run/strace.pid)");

        self.runs_the_controllers_agent_from("/opt/bin");
        self.has_no_usable_token();
        text(&node["id"])
    }

    fn adopting_again_keeps_the_node_and_upgrades_its_agent(&mut self, id: &str) {
        let process = self.guest.sh(&format!("echo {MAIN_PID}"));
        assert_eq!(self.adopt("ops@web-1").exits(0).json()[0]["result"], "unchanged");
        assert_eq!(self.guest.sh(&format!("echo {MAIN_PID}")), process);
        self.has_only_the_node(id);

        // Bytes after its end make it another file, and it still runs.
        self.cloud.hub.sh(&format!("echo newer >>agents/{AGENT}"));
        // Without its settings it would start under its machine id, as another node.
        self.guest.sh("mv /etc/lastrites/agent.env /run/agent.env");
        self.adopt("ops@web-1").fails_with("step-failed").says(r#"LASTRITES_AGENT_INSTANCE_ID="i-adopted""#);
        assert_eq!(self.guest.sh(&format!("mv /run/agent.env /etc/lastrites; echo {MAIN_PID}")), process);

        assert_eq!(self.adopt("ops@web-1").exits(0).json()[0]["result"], "upgraded");
        self.has_only_the_node(id);
        self.runs_the_controllers_agent_from("/opt/bin");
    }

    fn once_installed_with_signers_it_takes_only_signed_steps(&mut self, id: &str) {
        let key = self.cloud.hub.sh("ssh-keygen -q -t ed25519 -N '' -f signer; cat signer.pub");
        let install = "/opt/bin/lastrites-agent install --trusted-signers /run/signers";
        self.guest.sh(&format!("echo '{}' >/run/signers; {install}; rm /run/signers", key.trim()));

        let cli = &self.cloud.fleet.cli;
        cli.run(&format!("rehearse {id} --wait 2m --json")).step_fails_naming(&["--sign-key"]);
        cli.ok("runbook set web web.toml --sign-key signer");
    }

    fn the_teardown_needs_no_ssh_server(&mut self, id: &str) {
        self.guest.sh("systemctl stop ssh");
        self.guest.until("! pgrep sshd");

        assert_eq!(self.operator.cli.ok(&format!("teardown {id} --reason destroy")).stdout, "root\n");

        assert_eq!(self.guest.began(), ["stop destroy"]);
    }

    fn root_adopts_it_from_a_hosts_file_past_a_host_that_fails(&mut self, old_id: &str) {
        // Root needs no sudo, and many hosts have none.
        self.guest.sh("rm /usr/bin/sudo");
        self.cloud.fleet.site.write("hosts", "# Rack 4\r\nroot@gone\r\n\r\n  root@metal  # the database\r\n");

        let adopted = self.operator.cli.run("adopt -F ssh_config --hosts-file hosts --runbook web --parallel 1 --json");

        let node = self.operator.cli.node(&self.guest.sh("cat /etc/machine-id"));
        let results = adopted.fails_with("node-unreachable").json();
        assert_eq!([&results[0]["host"], &results[0]["result"]], ["root@gone", "failed"]);
        assert_eq!([&results[1]["host"], &results[1]["result"]], ["root@metal", "adopted"]);
        assert_eq!(results[1]["node"]["id"], node["id"]);
        assert_eq!(node["connected"], true);
        assert_ne!(node["id"], old_id);
        self.runs_the_controllers_agent_from("/usr/local/bin");
        self.has_no_usable_token();
    }

    #[track_caller]
    fn adopt(&self, line: &str) -> Finished {
        adopt(&self.operator.cli, &format!("{line} --json"))
    }

    #[track_caller]
    fn has_nothing(&mut self) {
        self.guest.until("! pgrep --uid ops,visitor");
        let files = self.guest.sh(FILES);
        let only_in = |one: &str, other: &str| -> Vec<String> {
            one.lines().filter(|file| !other.lines().any(|line| line == *file)).map(str::to_owned).collect()
        };
        let (new, lost) = (only_in(&files, &self.files), only_in(&self.files, &files));
        assert!(new.is_empty() && lost.is_empty(), "new: {new:#?}, lost: {lost:#?}");
        assert_eq!(self.guest.sh("systemctl list-units --all --no-legend 'lastrites*'; pgrep -a lastrites || :"), "");
        assert!(self.operator.cli.list("node").is_empty());
        self.has_no_usable_token();
    }

    #[track_caller]
    fn has_no_usable_token(&self) {
        let tokens = self.operator.cli.list("token");
        assert!(tokens.iter().all(|token| text(&token["state"]) != "active"), "{tokens:#?}");
    }

    #[track_caller]
    fn has_only_the_node(&self, id: &str) {
        let nodes = self.operator.cli.list("node");
        assert_eq!(nodes.len(), 1, "{nodes:#?}");
        assert_eq!(nodes[0]["connected"], true);
        assert_eq!([&nodes[0]["id"], &nodes[0]["name"], &nodes[0]["labels"]["rack"]], [id, "db-7", "r4"]);
        self.has_no_usable_token();
    }

    #[track_caller]
    fn runs_the_controllers_agent_from(&mut self, folder: &str) {
        let running = self.guest.sh(&format!("program=/proc/{MAIN_PID}/exe; readlink $program; cksum <$program"));
        let offered = self.cloud.hub.sh(&format!("cksum <agents/{AGENT}"));
        assert_eq!(running, format!("{folder}/lastrites-agent\n{}", offered.trim_end()));
    }
}

#[track_caller]
fn adopt(cli: &Cli, line: &str) -> Finished {
    cli.run(&format!("adopt {} --runbook web {line}", Operator::way()))
}
