//! A host that installs its agent through an HTTPS proxy.

use crate::https_proxy::server::{Kind, Proxy, SYSTEM_CAS};
use crate::vm::cloud::{Cloud, step};

fn installs_and_is_torn_down_through(kind: Kind, at_boot: &str) {
    let mut cloud = Cloud::new();
    cloud.fleet.controller.advertise = vec!["https://proxy.controller.test".to_owned()];
    cloud.fleet.controller.restart();
    cloud.set("web", &[&step("stop", "echo before; gate hold; echo after")]);
    let mut proxy = Proxy::start(kind, &cloud.hub, "proxy.controller.test", &cloud.fleet.controller.data_dir);

    let trust = serde_json::json!(format!("echo '{}' >>{SYSTEM_CAS}; {at_boot}", proxy.ca));
    let mut guest = cloud.guest("i-far", &cloud.merged(&format!("#cloud-config\nbootcmd: [{trust}]\n"), ""), &[]);
    guest.boot();
    cloud.await_node(&mut guest);
    assert!(guest.sh("ss --no-header --numeric --tcp state established").ends_with("10.0.2.2:443"));

    let mut teardown = cloud.fleet.cli.spawn("teardown i-far --reason destroy");
    guest.await_gate("hold");
    proxy.restart(&cloud.hub);
    guest.open_gate("hold");
    assert_eq!(teardown.wait().exits(0).stdout, "before\nafter\n");
    assert_eq!(guest.started_steps(), ["stop destroy"]);
}

#[test]
fn a_host_joins_through_nginx() {
    installs_and_is_torn_down_through(Kind::Nginx, "true");
}

#[test]
fn a_host_without_curl_joins_through_traefik() {
    installs_and_is_torn_down_through(Kind::Traefik, "rm /usr/bin/curl");
}
