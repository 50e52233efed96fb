//! Agents, the API and the console through real proxies. The `vm_slow` suite has the install through them.

pub(crate) mod server;

use std::thread;
use std::time::Duration;

use lastrites_tests::{Cli, Controller, Fleet, Site, example, step, text};

use self::server::{Kind, NAME, Proxy};
use crate::machine::Machine;
use crate::testbed::PORT;

const LONGER_THAN_IDLE_TIMEOUT: Duration = Duration::from_secs(75);

fn everything_works_through(kind: Kind) {
    let site = Site::new();
    let (hub, outside) = (Machine::new(&site, "hub", 1), Machine::new(&site, "outside", 2));
    hub.wire_to(&outside);
    let mut controller = Controller::new(&hub.host);
    controller.listen = ([127, 0, 0, 1], PORT).into();
    controller.advertise = vec![format!("https://{NAME}")];
    controller.config = example("proxy", "trusted =");
    let fleet = Fleet::start(controller, &[step("stop", "echo one; gate quiet; echo two; gate restart; echo three")]);
    let mut proxy = Proxy::start(kind, &hub, NAME, &fleet.controller.data_dir);
    proxy.announce(&hub, &outside);
    let config = fleet.cli.ok("key create ana --role admin --print-config").stdout;
    let cli = Cli::new(&outside.host).env("LASTRITES_CONFIG", site.write("ana.toml", config));

    let [idle, busy] = ["idle", "busy"].map(|name| {
        let mut agent = fleet.agent_on(&outside.host, name);
        fleet.connect(&mut agent);
        agent
    });
    let links = || [&idle, &busy].map(|agent| cli.node(&agent.id)["link_changed_at"].take());
    let (before, mut teardown) = (links(), cli.spawn("teardown busy"));
    teardown.wait_for("one");
    thread::sleep(LONGER_THAN_IDLE_TIMEOUT);
    assert_eq!(links(), before);
    site.gate("quiet").open();
    teardown.wait_for("two");

    proxy.restart(&hub);
    site.gate("restart").open();
    assert_eq!(teardown.wait().exits(0).stdout, "one\ntwo\nthree\n");
    cli.ok("teardown idle");
    assert_eq!([idle.ran(), busy.ran()], [["stop"], ["stop"]]);

    let link = text(&cli.json("ui")["url"]);
    let (sign_in, code) = link.split_once('#').expect("it has a code");
    let curl = format!("curl -sS -b jar -c jar -H 'origin: https://{NAME}' -H 'x-forwarded-for: 192.0.2.66'");
    assert!(outside.sh(&format!("{curl} -fL --data code={code} {sign_in}")).contains("Sign out"));
    assert_eq!(outside.sh(&format!("{curl} -o /dev/null -w '%{{http_code}}' https://{NAME}/metrics")), "404");

    let audit = cli.json("audit");
    let own = audit.as_array().expect("it is a list").iter().filter(|entry| text(&entry["actor"]).ends_with("ana"));
    let addresses: Vec<_> = own.map(|entry| text(&entry["from"])).collect();
    assert!(addresses.len() >= 3 && addresses.iter().all(|it| *it == outside.address.to_string()), "{audit:#}");
}

#[test]
fn nginx_keeps_an_idle_link_and_its_restart_repeats_no_step() {
    everything_works_through(Kind::Nginx);
}

#[test]
fn traefik_keeps_an_idle_link_and_its_restart_repeats_no_step() {
    everything_works_through(Kind::Traefik);
}
