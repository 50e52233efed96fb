//! A real etcd cluster of three members, each a Terraform resource, with a client that writes all the time.

use std::collections::HashSet;
use std::{env, fs};

use lastrites_tests::{Finished, Fleet, Process, Program, Step, Workspace, step, until, vm};

use super::cluster::{GUARDS, kill_with_terraform};

const LIFE: &str = r#"provisioner "local-exec" { command = "sh ../etcd.sh boot ${self.id}" }
  provisioner "local-exec" {
    when    = destroy
    command = "sh ../etcd.sh destroy ${self.id}"
  }"#;

struct Etcd {
    fleet: Fleet,
    workspace: Workspace,
    writer: Process,
}

fn steps() -> [Step; 2] {
    let call = |command: &str| format!("sh \"$SITE/etcd.sh\" {command} \"$LASTRITES_INSTANCE_ID\"");
    let leave =
        format!("[ ! -e \"$SITE/hold-$LASTRITES_NODE_NAME\" ] || gate leave\n: >\"$SITE/left\"\n{}", call("leave"));
    let healthy = format!("[ ! -e \"$SITE/unready\" ] || [ ! -e \"$SITE/left\" ] || exit 1\n{}", call("check"));
    [step("leave", &leave), step("healthy", &healthy).with("when = 'ready'")]
}

impl Etcd {
    /// A running cluster, whose next apply replaces all three members.
    #[track_caller]
    fn start(program: Program) -> Self {
        let fleet = Fleet::new(&[]);
        fleet.set("web", "max_unavailable = 1", &steps());
        let site = &fleet.site;
        site.write("etcd.sh", include_str!("etcd.sh"));
        site.write("path", env::var("PATH").expect("PATH is set"));
        site.write("addresses", (0..6).map(|_| format!("{}\n", site.address().ip())).collect::<String>());
        site.write("boots/none", "");
        let workspace = Workspace::with_provider(&fleet, program);
        let members = |image: u8| {
            let hosts = vm("web").named("etcd-${count.index}").with("count = 3").with(LIFE);
            format!("{}{GUARDS}", hosts.with(&format!("triggers_replace = {image}")))
        };
        workspace.apply(members(1));
        workspace.configure(members(2));
        let writer = site.host().spawn("sh", ["etcd.sh", "write"]);
        let etcd = Self { fleet, workspace, writer };
        etcd.await_a_write();
        until("every member is healthy", || etcd.control("endpoint health").status.success());
        etcd
    }

    fn control(&self, line: &str) -> Finished {
        self.fleet.site.host().spawn("sh", ["etcd.sh", "control"].into_iter().chain(line.split(' '))).wait()
    }

    #[track_caller]
    fn await_a_write(&self) {
        let before = self.fleet.site.read("acknowledged").len();
        until("another write is acknowledged", || self.fleet.site.read("acknowledged").len() > before);
    }

    /// Asserts that two members had a quorum after each destruction, and that no acknowledged write is lost.
    #[track_caller]
    fn assert_survived(mut self, destroyed: usize, members: usize) {
        self.await_a_write();
        let site = &self.fleet.site;
        site.write("stop-writing", "");
        self.writer.wait().exits(0);
        assert_eq!(
            (site.read("quorum"), site.read("started")),
            ("quorum\n".repeat(destroyed), "2\n".repeat(destroyed))
        );
        let stored = self.control("get key- --prefix --keys-only").exits(0).stdout;
        let (stored, acknowledged): (HashSet<_>, _) = (stored.lines().collect(), site.read("acknowledged"));
        assert_eq!(Vec::from_iter(acknowledged.lines().filter(|key| !stored.contains(key))), [""; 0]);
        assert_eq!(self.control("member list").exits(0).stdout.matches(", started,").count(), members);
        println!("{} writes were acknowledged", acknowledged.lines().count());
    }

    /// The gate needs longer than a test waits for one thing, so this waits for each batch.
    #[track_caller]
    fn finish(&self, mut roll: Process, from: usize) {
        (from..3).for_each(|number| roll.wait_for(&format!("terraform_data.web[{number}] is ready")));
        roll.wait().exits(0);
        self.workspace.ok("plan -detailed-exitcode");
    }
}

#[test]
fn all_members_are_replaced_through_the_gate_and_none_by_a_plain_apply() {
    let etcd = Etcd::start(Program::Terraform);
    etcd.workspace.run("apply -auto-approve").exits(1).unfolded().mentions("lastrites terraform apply");
    assert!(etcd.fleet.cli.list("run").is_empty());
    etcd.finish(etcd.workspace.spawn_gate("apply --yes"), 0);
    etcd.assert_survived(3, 3);
}

#[test]
fn the_cluster_survives_a_gate_that_is_killed_twice_and_run_again() {
    let etcd = Etcd::start(Program::OpenTofu);
    // The first successor could otherwise be ready at its first check.
    let unready = etcd.fleet.site.write("unready", "");
    let mut roll = etcd.workspace.spawn_gate("apply --yes");
    roll.wait_for("is not ready");
    roll.kill();
    fs::remove_file(unready).unwrap();

    etcd.fleet.site.write("hold-etcd-1", "");
    let (roll, leave) = (etcd.workspace.spawn_gate("apply --yes"), etcd.fleet.site.gate("leave"));
    leave.wait();
    kill_with_terraform(roll);
    leave.open();

    etcd.finish(etcd.workspace.spawn_gate("apply --yes"), 1);
    etcd.assert_survived(3, 3);
}

#[test]
fn a_successor_that_never_becomes_ready_leaves_two_members_serving() {
    let etcd = Etcd::start(Program::Terraform);
    etcd.fleet.set("web", "max_unavailable = 1\nready_timeout = '10s'", &steps());
    etcd.fleet.site.write("broken", "");
    for _ in 0..2 {
        etcd.workspace.gate("apply --yes --json").exits(1).fails_with("not-ready");
    }
    etcd.assert_survived(1, 2);
}
