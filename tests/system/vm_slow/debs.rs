//! The debs, installed, upgraded and removed in a guest.

use lastrites_tests::{ReleaseKey, example};

use crate::vm::cloud::{Cloud, built, step};
use crate::vm::guest::Guest;

/// `tests/system/run` builds both versions.
const AGENT: [&str; 2] = ["lastrites-agent_1_amd64.deb", "lastrites-agent_2_amd64.deb"];
const CONTROLLER: [&str; 2] = ["lastrites_1_amd64.deb", "lastrites_2_amd64.deb"];
const NO_USER_DATA: &str = "#cloud-config\n{}\n";
const ADMIN: &str = "export LASTRITES_CONFIG=/var/lib/lastrites-controller/admin.toml";

fn install(guest: &mut Guest, deb: &str) {
    guest.sh(&format!("dpkg --install /mnt/{deb}"));
}

fn main_pid(guest: &mut Guest, unit: &str) -> String {
    guest.sh(&format!("systemctl show --value --property MainPID {unit}"))
}

#[test]
fn a_baked_image_joins_with_a_token_from_its_first_boot_and_an_upgrade_in_mid_step_loses_nothing() {
    let cloud = Cloud::new();
    let steps = [step("long", "echo before; gate long; echo after"), step("next", "")];
    cloud.set("web", &["on_shutdown = 'all'", &steps.join("\n")]);
    let mut builder = cloud.guest("i-builder", NO_USER_DATA, &AGENT.map(built));
    builder.boot();
    builder.mount_seed();
    install(&mut builder, AGENT[0]);
    builder.power_off();

    let (cli, token) = (&cloud.fleet.cli, cloud.fleet.cli.token("--runbook web"));
    let file = format!("{{path: /etc/lastrites/token, permissions: '0600', content: {token}}}");
    let mut guest = cloud.guest("i-baked", &format!("#cloud-config\nwrite_files: [{file}]\n"), &AGENT.map(built));
    guest.copy_disk_of(&builder);
    guest.boot();
    let id = cloud.await_node(&mut guest);
    guest.mount_seed();
    cloud.fleet.site.write("agent.sig", ReleaseKey::random().sign(b"any program"));
    assert_eq!(cli.json("node upgrade i-baked --signature agent.sig")[0]["upgrade"]["state"], "packaged");

    let mut teardown = cli.spawn("teardown i-baked --reason destroy");
    guest.await_gate("long");
    let before = main_pid(&mut guest, "lastrites-agent");
    install(&mut guest, AGENT[1]);
    assert_ne!(main_pid(&mut guest, "lastrites-agent"), before);
    guest.open_gate("long");
    assert_eq!(teardown.wait().exits(0).stdout, "before\nafter\n");
    assert_eq!(guest.started_steps(), ["long destroy", "next destroy"]);

    cli.ok("node revive i-baked");
    guest.sh("dpkg --remove lastrites-agent");
    cli.wait_for_node(&id, "connected", false);
    install(&mut guest, AGENT[1]);
    assert_eq!(cloud.await_node(&mut guest), id);
    cloud.await_assignment(&mut guest, "reinstalled");
    guest.power_off();
    assert_eq!(guest.started_steps()[2..], ["long shutdown", "next shutdown"]);
}

#[test]
fn the_packaged_controller_serves_unprivileged_and_the_agents_package_takes_over_from_user_data() {
    let cloud = Cloud::new();
    let mut guest = cloud.guest("i-both", NO_USER_DATA, &[CONTROLLER[0], CONTROLLER[1], AGENT[0]].map(built));
    guest.boot();
    guest.mount_seed();
    // `tests/system/run` has already run the example's first line.
    let lines = example("controller", "dpkg --install").replace("packaging/build\n", "");
    guest.sh(&lines.replace("target/dist/lastrites_0.1.0_amd64.deb", &format!("/mnt/{}", CONTROLLER[0])));
    assert_eq!(main_pid(&mut guest, "lastrites"), "0");
    guest.sh("lastrites demo");

    // 10.0.2.15 is the address that QEMU gives the guest.
    guest.sh(&example("controller", "systemctl enable").replace("lastrites.example.com", "10.0.2.15"));
    let controller = main_pid(&mut guest, "lastrites");
    assert_eq!(guest.sh(&format!("stat --format %U /proc/{controller}")), "lastrites");
    let status = guest.sh(&format!("cat /proc/{controller}/status"));
    for line in ["CapBnd:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2"] {
        assert!(status.contains(line), "{status}");
    }

    guest.sh(&format!(
        "{ADMIN}; echo 'echo once >>/root/ran' >/root/web.sh
        lastrites runbook set web /root/web.sh
        lastrites cloud-init --runbook web >/root/user-data
        sh /root/user-data
        lastrites node wait i-both --timeout 2m"
    ));
    let node = "lastrites-agent status --json | grep -o '\"node_id\":\"[^\"]*\"'";
    guest.until(node);
    let id = guest.sh(node);

    install(&mut guest, CONTROLLER[1]);
    assert_ne!(main_pid(&mut guest, "lastrites"), controller);
    install(&mut guest, AGENT[0]);
    assert_eq!(guest.sh("find /etc/systemd/system /usr/local -name '*lastrites*' ! -type l"), "");

    guest.reboot();
    guest.until("lastrites-agent status");
    assert_eq!(guest.sh(node), id);
    guest.sh(&format!("{ADMIN}; lastrites teardown i-both"));
    assert_eq!(guest.sh("cat /root/ran"), "once");

    guest.sh("dpkg --purge lastrites-agent");
    guest.sh(&format!(
        "{ADMIN}; cd /root; lastrites token create --runbook web >token; ssh-keygen -q -t ed25519 -N '' -f ops
        cp /usr/lib/lastrites/lastrites-agent-x86_64 lastrites-agent\n{}{}",
        example("agent", "--token-file"),
        example("security", "--trusted-signers")
    ));
    guest.until(node);
    assert!(guest.sh(&format!("{ADMIN}; lastrites rehearse i-both --wait 1m 2>&1 || :")).contains("--sign-key"));

    guest.sh("lastrites-agent uninstall; dpkg --purge lastrites");
    assert_eq!(guest.sh("find /etc /usr /var/lib -name '*lastrites*' -prune"), "/var/lib/lastrites-controller");
}
