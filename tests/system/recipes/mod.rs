//! The recipes whose real programs are not available. They run against stand-ins that record their calls.

use crate::recipe_files::{put_on_path, recipe};
use crate::testbed::Testbed;

fn testbed(file: &str) -> Testbed {
    let testbed = Testbed::new(&[]);
    testbed.fleet.set_file("web", file, recipe(file));
    testbed
}

/// A `systemctl` with one unit, named in the file `unit`, which is active until it is stopped.
const SYSTEMCTL: &str = r#"
for unit; do :; done
[ "$unit" = "$(cat unit)" ]
case $1 in
    is-active) [ ! -e stopped ] ;;
    kill) [ ! -e stopped ]; echo "$*" >>calls ;;
    stop) touch stopped; echo "$*" >>calls ;;
esac"#;

#[test]
fn a_dcos_agent_is_signalled_and_then_stopped_and_a_host_without_one_fails() {
    let testbed = testbed("dcos-agent.toml");
    let (site, cli, _agent) = (&testbed.fleet.site, &testbed.fleet.cli, testbed.join());
    put_on_path(&testbed.node, "systemctl", SYSTEMCTL);
    site.write("unit", "other");
    cli.run("rehearse web-1").exits(1);
    cli.run("run start web-1 --runbook web --json").fails_with("step-failed").says("DC/OS");
    assert_eq!(site.read("calls"), "");

    for unit in ["dcos-mesos-slave", "dcos-mesos-slave-public"] {
        testbed.node.sh(&format!("echo {unit} >unit; rm -f calls stopped"));
        cli.ok("rehearse web-1");
        cli.ok("run start web-1 --runbook web");
        cli.ok("run start web-1 --runbook web");
        assert_eq!(site.read("calls"), format!("kill -s SIGUSR1 {unit}\nstop {unit}\nstop {unit}\n"));
    }
}

const DOCKER_MACHINE: &str = r#"
case $* in
    version) ;;
    "ls --quiet") ls "$MACHINE_STORAGE_PATH/machines" ;;
    "rm -y "*) rmdir "$MACHINE_STORAGE_PATH/machines/$3" ;;
    *) exit 1 ;;
esac"#;

#[test]
fn docker_machine_removes_only_this_node_and_keeps_a_name_that_a_successor_has() {
    const MACHINES: &str = "/var/lib/lastrites-controller/docker-machine/machines";
    let testbed = testbed("docker-machine.toml");
    let (cli, old) = (&testbed.fleet.cli, testbed.join());
    put_on_path(&testbed.hub, "docker-machine", DOCKER_MACHINE);
    let machines = || testbed.hub.sh(&format!("ls {MACHINES}"));
    cli.run("run start web-1 --runbook web --json")
        .fails_with("step-failed")
        .says(MACHINES.trim_end_matches("/machines"));

    testbed.hub.sh(&format!("mkdir -p {MACHINES}/web-1/stuck {MACHINES}/web-10"));
    cli.ok("rehearse web-1");
    let new = testbed.join();
    cli.ok(&format!("teardown {}", old.id)).says(&new.id);
    cli.run(&format!("teardown {}", new.id)).exits(1);
    assert_eq!(machines(), "web-1\nweb-10\n");

    testbed.hub.sh(&format!("rmdir {MACHINES}/web-1/stuck"));
    cli.ok(&format!("teardown {}", new.id));
    assert_eq!(machines(), "web-10\n");
    cli.ok(&format!("node revive {}", new.id));
    cli.ok(&format!("teardown {}", new.id));
    assert_eq!(machines(), "web-10\n");
}
