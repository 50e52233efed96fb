//! Installing from user data on restricted hosts, and `uninstall`.

use lastrites_tests::until;

use crate::testbed::PORT;
use crate::vm::cloud::{Cloud, step};
use crate::vm::guest::Guest;

#[test]
fn a_controller_that_comes_up_after_the_boot_is_joined_and_uninstall_leaves_nothing() {
    let mut cloud = Cloud::new();
    cloud.set("web", &["on_shutdown = 'all'", &step("stop", "")]);
    let mut guest = cloud.guest("i-early", &cloud.user_data(""), &[]);
    cloud.fleet.controller.stop();
    guest.boot();
    guest.sh("systemctl is-enabled lastrites-install; test -d /var/lib/lastrites-install");
    assert!(!guest.succeeds("command -v lastrites-agent"));

    cloud.fleet.controller.start();
    cloud.await_node(&mut guest);
    guest.until("test ! -e /var/lib/lastrites-install");
    cloud.await_assignment(&mut guest, "joined");

    uninstall_leaves_nothing(&mut guest, "lastrites-agent");
    guest.power_off();
    assert!(guest.started_steps().is_empty());
}

#[test]
fn a_host_with_a_read_only_usr_and_only_a_proxy_joins_from_opt() {
    // The guest's DNS does not know this name. The proxy does.
    let cloud = Cloud::advertising("behind-proxy.test");
    cloud.set("web", &[&step("stop", "")]);
    cloud.fleet.site.write("tinyproxy.conf", format!("Listen 127.0.0.1\nPort 8888\nConnectPort {PORT}\n"));
    let _proxy = cloud.hub.host.spawn("tinyproxy", ["-d", "-c", "tinyproxy.conf"]);
    until("the proxy listens", || cloud.hub.listeners().contains(":8888"));

    let own = "#cloud-config\nbootcmd:\n  - mount --bind -o ro /usr /usr\n";
    let mut guest = cloud.guest("i-proxied", &cloud.merged(own, "--proxy http://10.0.2.2:8888"), &[]);
    guest.boot();
    cloud.await_node(&mut guest);

    let program = guest.sh("readlink /proc/$(systemctl show --value --property MainPID lastrites-agent)/exe");
    assert_eq!(program, "/opt/bin/lastrites-agent");
    cloud.fleet.cli.ok("teardown i-proxied --reason destroy");
    assert_eq!(guest.started_steps(), ["stop destroy"]);
    uninstall_leaves_nothing(&mut guest, &program);
}

fn uninstall_leaves_nothing(guest: &mut Guest, program: &str) {
    guest.sh(&format!("{program} uninstall"));

    // cloud-init keeps its own copy of the user data, which `uninstall` must not remove.
    let find = "find /etc /opt /run /tmp /usr/local /var -path /var/lib/cloud -prune -o -name '*lastrites*' -print";
    assert_eq!(guest.sh(find), "");
    assert_eq!(guest.sh("systemctl list-units --no-legend 'lastrites*'"), "");
    assert!(!guest.succeeds("pgrep lastrites"));
}
