//! A host that is already running, and gets its agent from `lastrites adopt` through a bastion.

use std::fs;

use lastrites_tests::{Cli, Finished, ReleaseKey, text};

use super::cloud::{Cloud, built, step};
use super::guest::{Guest, SSH_PORT};
use super::operator::{Operator, ssh};
use crate::run_checks::RunChecks;
use crate::testbed::PORT;

const AGENT: &str = "lastrites-agent-x86_64";
const MAIN_PID: &str = "$(systemctl show --value --property MainPID lastrites-agent)";
/// Records the full arguments and environment of each program that starts.
const STRACE: &str = "strace -f -qq -v -s 1000000 -e trace=execve,execveat -e signal=none";
/// Lists every path where an install could leave files. sudo's own state is excluded.
const FILES: &str = "find /etc /home /opt /root /tmp /usr/local /var/lib /var/tmp /dev/shm \
        -path /var/lib/sudo -prune -o -print | sort
    find /run -name '*lastrites*'";

struct Adoption {
    operator: Operator,
    guest: Guest,
    cloud: Cloud,
    /// What [`FILES`] printed before any `adopt`.
    files: String,
}

#[test]
fn a_running_host_is_adopted_through_a_bastion_and_torn_down_without_its_ssh_server() {
    let mut adoption = Adoption::new();
    adoption.only_the_bastion_leads_to_the_host_and_it_runs_nothing();

    adoption.guest.sh("mount --bind -o ro /usr /usr");
    adoption.an_unknown_host_key_leaves_nothing();
    adoption.a_sudo_that_wants_a_password_leaves_nothing();
    adoption.an_unsupported_architecture_leaves_nothing();
    adoption.a_dry_run_changes_nothing();
    adoption.a_controller_that_the_host_cannot_reach_leaves_nothing();

    let id = adoption.the_host_joins_from_opt_and_no_process_is_given_the_token();
    adoption.adopting_again_keeps_the_node_and_upgrades_its_agent(&id);
    adoption.adopting_again_gives_it_a_release_key(&id);
    adoption.once_installed_with_signers_it_takes_only_signed_steps(&id);
    adoption.the_teardown_needs_no_ssh_server(&id);

    adoption.guest.sh("/opt/bin/lastrites-agent uninstall; mount -o remount,bind,rw /usr; systemctl start ssh");
    adoption.root_adopts_it_from_a_hosts_file_past_a_host_that_fails(&id);
}

impl Adoption {
    fn new() -> Self {
        let mut cloud = Cloud::new();
        cloud.set("web", &[&step("stop", "id -un")]);
        // Use a copy, because the upgrade case changes the file.
        cloud.fleet.site.write(format!("agents/{AGENT}"), fs::read(built(AGENT)).expect("it is readable"));
        cloud.fleet.controller.agent_dir = Some(cloud.fleet.site.path("agents"));
        // Listen on every address of the hub's namespace, so that the operator's machine can connect too.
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

        self.adopt("ops@unknown-key").fails_with("node-unreachable").says("known_hosts");

        assert_eq!(self.cloud.fleet.site.read("known_hosts"), known);
        self.assert_nothing_installed();
    }

    fn a_sudo_that_wants_a_password_leaves_nothing(&mut self) {
        self.adopt("visitor@web-1").fails_with("invalid").says("a password is required").says("NOPASSWD");
        self.assert_nothing_installed();
    }

    fn an_unsupported_architecture_leaves_nothing(&mut self) {
        self.guest.sh(r#"cp /usr/bin/uname /run/real-uname
            printf '#!/bin/sh\n/run/real-uname "$@" | sed s/x86_64/riscv64/\n' >/etc/uname
            chmod 755 /etc/uname
            mount --bind /etc/uname /usr/bin/uname"#);

        self.adopt("ops@web-1").fails_with("not-found").says("riscv64");

        self.guest.sh("umount /usr/bin/uname; rm /etc/uname");
        self.assert_nothing_installed();
    }

    fn a_dry_run_changes_nothing(&mut self) {
        let tokens = self.operator.cli.list("token");

        assert_eq!(self.adopt("ops@web-1 --dry-run").exits(0).json()[0]["result"], "adopted");

        assert_eq!(self.operator.cli.list("token"), tokens);
        self.assert_nothing_installed();
    }

    fn a_controller_that_the_host_cannot_reach_leaves_nothing(&mut self) {
        self.guest.sh(&format!("ip rule add dport {PORT} prohibit"));

        self.adopt("ops@web-1 --timeout 10s").fails_with("node-unreachable").says("controller.test");

        self.guest.sh(&format!("ip rule delete dport {PORT} prohibit"));
        assert!(self.guest.console().contains("Started lastrites-agent.service"), "there was nothing to undo");
        self.assert_nothing_installed();
    }

    /// Returns the node's id. In the guest, every process that `adopt` starts descends from sshd or systemd.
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
        let (operator_trace, guest_trace) = (self.cloud.fleet.site.read("execs"), self.guest.sh("cat /run/execs"));
        assert!(operator_trace.contains(r#""-W""#) && operator_trace.contains("LASTRITES_URL="), "{operator_trace}");
        for expected in [r#""install""#, "SUDO_USER=ops", r#"["/opt/bin/lastrites-agent", "run""#] {
            assert!(guest_trace.contains(expected), "{expected} is not in {guest_trace}");
        }
        for record in [operator_trace, guest_trace, self.guest.console(), adopted.stdout, adopted.stderr] {
            assert_eq!(record.lines().find(|line| line.contains(&token)), None);
        }

        // Control case: both traces do show a token that is passed as an argument.
        ssh(&traced.host, &format!("-F ssh_config ops@metal true {token}")).exits(0);
        assert!(self.cloud.fleet.site.read("execs").contains(&token));
        assert!(self.guest.sh("cat /run/execs").contains(&token));
        self.guest.sh("kill $(cat /run/strace.pid)");

        self.assert_runs_controllers_agent_from("/opt/bin");
        self.assert_no_usable_token();
        text(&node["id"])
    }

    fn adopting_again_keeps_the_node_and_upgrades_its_agent(&mut self, id: &str) {
        let process = self.guest.sh(&format!("echo {MAIN_PID}"));
        assert_eq!(self.adopt("ops@web-1").exits(0).json()[0]["result"], "unchanged");
        assert_eq!(self.guest.sh(&format!("echo {MAIN_PID}")), process);
        self.assert_only_node(id);

        // Appending bytes changes the binary's checksum, and the binary still runs.
        self.cloud.hub.sh(&format!("echo newer >>agents/{AGENT}"));
        // Without its settings, the agent would start with its machine id, as a different node.
        self.guest.sh("mv /etc/lastrites/agent.env /run/agent.env");
        self.adopt("ops@web-1").fails_with("step-failed").says(r#"LASTRITES_AGENT_INSTANCE_ID="i-adopted""#);
        assert_eq!(self.guest.sh(&format!("mv /run/agent.env /etc/lastrites; echo {MAIN_PID}")), process);

        assert_eq!(self.adopt("ops@web-1").exits(0).json()[0]["result"], "upgraded");
        self.assert_only_node(id);
        self.assert_runs_controllers_agent_from("/opt/bin");
    }

    fn adopting_again_gives_it_a_release_key(&mut self, id: &str) {
        let (key, fleet) = (ReleaseKey::random(), &self.cloud.fleet);
        self.cloud.hub.sh(&format!("echo newest >>agents/{AGENT}"));
        self.adopt(&format!("ops@web-1 --release-key '{}'", key.public())).exits(0);
        self.cloud.hub.sh(&format!("echo signed >>agents/{AGENT}"));
        fleet.site.write("agent.sig", key.sign(&fs::read(fleet.site.path("agents").join(AGENT)).expect("it is there")));
        assert_eq!(
            fleet.cli.json(&format!("node upgrade {id} --signature agent.sig"))[0]["upgrade"]["state"],
            "upgraded"
        );
        self.assert_only_node(id);
        self.assert_runs_controllers_agent_from("/opt/bin");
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

        assert_eq!(self.guest.started_steps(), ["stop destroy"]);
    }

    fn root_adopts_it_from_a_hosts_file_past_a_host_that_fails(&mut self, old_id: &str) {
        // Root needs no sudo, and many hosts have none.
        self.guest.sh("rm /usr/bin/sudo");
        self.cloud.fleet.site.write("hosts", "# Rack 4\r\nroot@unreachable\r\n\r\n  root@metal  # the database\r\n");

        let adopted = self.operator.cli.run("adopt -F ssh_config --hosts-file hosts --runbook web --parallel 1 --json");

        let node = self.operator.cli.node(&self.guest.sh("cat /etc/machine-id"));
        let results = adopted.fails_with("node-unreachable").json();
        assert_eq!([&results[0]["host"], &results[0]["result"]], ["root@unreachable", "failed"]);
        assert_eq!([&results[1]["host"], &results[1]["result"]], ["root@metal", "adopted"]);
        assert_eq!(results[1]["node"]["id"], node["id"]);
        assert_eq!(node["connected"], true);
        assert_ne!(node["id"], old_id);
        self.assert_runs_controllers_agent_from("/usr/local/bin");
        self.assert_no_usable_token();
    }

    #[track_caller]
    fn adopt(&self, line: &str) -> Finished {
        adopt(&self.operator.cli, &format!("{line} --json"))
    }

    #[track_caller]
    fn assert_nothing_installed(&mut self) {
        self.guest.until("! pgrep --uid ops,visitor");
        let files = self.guest.sh(FILES);
        let only_in = |one: &str, other: &str| -> Vec<String> {
            one.lines().filter(|file| !other.lines().any(|line| line == *file)).map(str::to_owned).collect()
        };
        let (new, lost) = (only_in(&files, &self.files), only_in(&self.files, &files));
        assert!(new.is_empty() && lost.is_empty(), "new: {new:#?}, lost: {lost:#?}");
        assert_eq!(self.guest.sh("systemctl list-units --all --no-legend 'lastrites*'; pgrep -a lastrites || :"), "");
        assert!(self.operator.cli.list("node").is_empty());
        self.assert_no_usable_token();
    }

    #[track_caller]
    fn assert_no_usable_token(&self) {
        let tokens = self.operator.cli.list("token");
        assert!(tokens.iter().all(|token| text(&token["state"]) != "active"), "{tokens:#?}");
    }

    #[track_caller]
    fn assert_only_node(&self, id: &str) {
        let nodes = self.operator.cli.list("node");
        assert_eq!(nodes.len(), 1, "{nodes:#?}");
        assert_eq!(nodes[0]["connected"], true);
        assert_eq!([&nodes[0]["id"], &nodes[0]["name"], &nodes[0]["labels"]["rack"]], [id, "db-7", "r4"]);
        self.assert_no_usable_token();
    }

    #[track_caller]
    fn assert_runs_controllers_agent_from(&mut self, directory: &str) {
        let running = self.guest.sh(&format!("program=/proc/{MAIN_PID}/exe; readlink $program; cksum <$program"));
        let offered = self.cloud.hub.sh(&format!("cksum <agents/{AGENT}"));
        assert_eq!(running, format!("{directory}/lastrites-agent\n{}", offered.trim_end()));
    }
}

#[track_caller]
fn adopt(cli: &Cli, line: &str) -> Finished {
    cli.run(&format!("adopt {} --runbook web {line}", Operator::ssh_flags()))
}
