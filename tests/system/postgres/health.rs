//! `/healthz` fails while the database can be read but not changed.

use lastrites_tests::{Controller, Fleet, Postgres, Site, until};

use crate::machine::Machine;

fn serve(server: &Postgres, mut controller: Controller) -> Fleet {
    (controller.database_url, controller.config) = (Some(server.url()), "lease = '10m'".to_owned());
    let fleet = Fleet::start(controller, &[]);
    assert!(fleet.controller.is_healthy());
    fleet
}

#[test]
fn a_read_only_database_is_unhealthy() {
    let site = Site::new();
    let server = Postgres::new(&site);
    let fleet = serve(&server, Controller::new(&site.host()));
    for (setting, is_healthy) in [("on", false), ("off", true)] {
        server.ask(&format!("ALTER SYSTEM SET default_transaction_read_only = {setting}"));
        server.ask("SELECT pg_reload_conf()");
        until(&format!("read-only is {setting}"), || fleet.controller.is_healthy() == is_healthy);
    }
}

#[test]
fn a_database_with_a_full_disk_is_unhealthy_until_it_has_free_space() {
    let site = Site::new();
    let machine = Machine::new(&site, "hub", 1);
    let server = Postgres::on(&machine.host, site.address());
    machine.sh("mkdir /run/disk; mount --types tmpfs --options size=8m,mode=700,uid=$(id -u postgres) tmpfs /run/disk");
    server.ask("CREATE TABLESPACE small LOCATION '/run/disk'");
    server.ask("ALTER ROLE postgres SET default_tablespace = small");
    let fleet = serve(&server, Controller::new(&machine.host));
    site.write("web.sh", "true\n");

    machine.sh("! dd if=/dev/zero of=/run/disk/filler bs=4k count=4000");
    fleet.cli.run("runbook set web web.sh").exits(4).says("No space");
    assert!(!fleet.controller.is_healthy());
    machine.sh("rm /run/disk/filler");
    assert!(fleet.controller.is_healthy());
    fleet.cli.ok("runbook set web web.sh");
}
