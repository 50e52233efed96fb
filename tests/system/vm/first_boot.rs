//! A host that boots with what `lastrites cloud-init` prints.

use super::app;
use super::cloud::{Cloud, step};
use super::guest::Guest;
use crate::run_checks::{assert_failed_step_names, step_states};

const OWN_CONFIG: &str = "#cloud-config
bootcmd:
  - rm /usr/bin/curl
write_files:
  - path: /etc/greeting
    content: grüß dich
runcmd:
  - lastrites-agent vars --wait mount --timeout 2m >/root/vars
";

fn cloud() -> Cloud {
    let cloud = Cloud::new();
    let who = step("who", r#"echo "$(id -un) in $(id -Gn) at $HOME""#);
    let (stop, unmount) = (step("stop", "systemctl stop app"), step("unmount", r#"umount "$LASTRITES_VAR_MOUNT""#));
    cloud.set("web", &["vars.mount = '/data'", &who, "user = 'app'", &stop, &unmount]);
    cloud
}

/// cloud-final starts the agent, so a boot that completes shows that the two do not deadlock.
#[test]
fn a_host_that_boots_with_the_printed_user_data_joins_and_is_torn_down() {
    let cloud = cloud();
    let (mut guest, id) = cloud.launch("i-plain");
    app::install(&mut guest);

    only_systemd_listens(&mut guest);
    running_the_user_data_again_changes_nothing(&mut guest);
    the_token_is_kept_secret(&mut guest);
    a_private_tmp_would_make_umount_succeed_without_effect(&cloud, &mut guest);

    assert_eq!(cloud.await_node(&mut guest), id);
    users_are_found_where_the_host_finds_them(&cloud, &mut guest);
    a_teardown_stops_the_app_and_unmounts_its_disk(&cloud, &mut guest);
}

#[test]
fn a_host_that_has_only_wget_joins_with_merged_user_data_and_loses_nothing_of_its_own() {
    let cloud = cloud();
    let mut guest = cloud.guest("i-merged", &cloud.merged(OWN_CONFIG, ""), &[]);
    guest.boot();
    cloud.await_node(&mut guest);

    assert!(!guest.succeeds("command -v curl"));
    assert_eq!(guest.sh("cat /etc/greeting"), "grüß dich");
    assert_eq!(guest.sh("cat /root/vars"), r#"{"mount":"/data"}"#);
    the_token_is_kept_secret(&mut guest);
    app::install(&mut guest);
    a_teardown_stops_the_app_and_unmounts_its_disk(&cloud, &mut guest);
}

fn only_systemd_listens(guest: &mut Guest) {
    let listeners = guest.sh("ss --no-header --numeric --listening --processes --tcp --udp --raw");
    let is_systemds = |line: &str| ["systemd-resolve", "systemd-network"].iter().any(|name| line.contains(name));
    assert!(listeners.lines().all(is_systemds), "{listeners}");
}

fn running_the_user_data_again_changes_nothing(guest: &mut Guest) {
    let look = "systemctl show --property MainPID lastrites-agent
        find /etc/lastrites /etc/systemd/system /usr/local/bin ! -type d -printf '%p %i %m %T@\n' | sort
        ls -d /var/lib/lastrites*";
    let before = guest.sh(look);
    guest.sh("sh /var/lib/cloud/instance/user-data.txt >/dev/console 2>&1");
    assert_eq!(guest.sh(look), before);
}

fn the_token_is_kept_secret(guest: &mut Guest) {
    assert_eq!(guest.sh("stat --format '%a %U' /etc/lastrites/token"), "600 root");
    let token = guest.sh("cat /etc/lastrites/token");
    let logs = [guest.console(), guest.sh("journalctl --all"), guest.sh("cat /var/log/cloud-init*.log")];
    for log in logs {
        // The installer suggests this command, which shows that the log has the installer's output.
        assert!(log.contains("lastrites-agent status") && !log.contains(&token), "{log}");
    }
    let as_nobody = "setpriv --reuid nobody --regid nogroup --clear-groups";
    let search = format!("{as_nobody} grep -rlsFf - /etc /run /tmp /var/lib/cloud /var/lib/lastrites* /var/log");
    assert_eq!(guest.sh(&format!("{search} </etc/lastrites/token || :")), "", "anybody can read it there");
}

/// Shows why the agent's unit has no sandboxing options.
fn a_private_tmp_would_make_umount_succeed_without_effect(cloud: &Cloud, guest: &mut Guest) {
    let shares_mounts = r#"agent=$(systemctl show --value --property MainPID lastrites-agent)
        test "$(readlink /proc/$agent/ns/mnt)" = "$(readlink /proc/1/ns/mnt)""#;
    assert!(guest.succeeds(shares_mounts));

    guest.sh("mkdir /run/systemd/system/lastrites-agent.service.d
        printf '[Service]\nPrivateTmp=yes\n' >/run/systemd/system/lastrites-agent.service.d/private.conf
        systemctl daemon-reload
        systemctl restart lastrites-agent");
    cloud.await_node(guest);
    assert!(!guest.succeeds(shares_mounts));
    cloud.fleet.set_file("unmount", "unmount.sh", "umount /data");
    cloud.fleet.cli.ok(&format!("run start {} --runbook unmount", guest.instance_id));
    assert!(app::is_mounted(guest));

    guest.sh("rm -r /run/systemd/system/lastrites-agent.service.d
        systemctl daemon-reload
        systemctl restart lastrites-agent");
}

/// The image's NSS has systemd's modules, which a static program cannot load.
fn users_are_found_where_the_host_finds_them(cloud: &Cloud, guest: &mut Guest) {
    guest.sh(r#"mkdir /run/userdb; cd /run/userdb
        echo '{"userName": "remote", "uid": 4000, "gid": 4000}' >remote.user
        ln -s remote.user 4000.user
        echo '{}' >remote:adm.membership"#);
    let step = |user: &str| format!("[[step]]\nname = '{user}'\nuser = '{user}'\nrun = 'id -G'");
    cloud.set("users", &[&step("remote"), &step("missing")]);

    let run = cloud.fleet.cli.run(&format!("run start {} --runbook users", guest.instance_id));

    assert_eq!(run.exits(1).stdout, "4000 4\n");
    let run = &cloud.fleet.cli.list("run")[0];
    assert_eq!(step_states(run), ["succeeded", "failed"]);
    assert_failed_step_names(run, &["missing"]);
}

fn a_teardown_stops_the_app_and_unmounts_its_disk(cloud: &Cloud, guest: &mut Guest) {
    let teardown = cloud.fleet.cli.ok(&format!("teardown {} --reason destroy", guest.instance_id));

    assert_eq!(teardown.stdout, "app in app adm at /home/app\n");
    assert!(!app::is_running(guest) && !app::is_mounted(guest));
    assert_eq!(guest.started_steps(), ["who destroy", "stop destroy", "unmount destroy"]);
    assert_eq!(cloud.fleet.cli.list("node").len(), 1);
}
