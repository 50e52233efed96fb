//! A controller whose disk fills up.

use lastrites_tests::{Controller, Fleet, Site, step, until};

use crate::machine::Machine;

const DATA: &str = "/run/disk/data";
const MIB: u64 = 1 << 20;
/// Starts each line that the controller stores in place of dropped or pruned output.
const NOTICE: &str = "[lastrites:";

#[test]
fn on_a_full_disk_output_is_dropped_and_marked_and_results_are_still_recorded() {
    let site = Site::new();
    let mount = r#"mkdir disk; mount --no-mtab --types tmpfs --options size=64m tmpfs disk; exec "$@""#;
    let mut controller = Controller::new(&site.host().under(["unshare", "--mount", "sh", "-ec", mount, "sh"]));
    controller.data_dir = site.path("disk/data");
    controller.start();
    let disk = format!("/proc/{}/cwd/disk", controller.process().pid());
    let cli = controller.cli_on(&site.host()).env("LASTRITES_CONFIG", format!("{disk}/data/admin.toml"));
    let fleet = Fleet { site: site.clone(), controller, cli };
    fleet.set("web", "", &[step("stop", "echo before; gate stop; seq 200000"), step("save", "echo saved")]);
    let (agent, _other) = (fleet.join("web-1"), fleet.join("web-2"));
    let mut teardown = fleet.cli.spawn("teardown web-1");
    teardown.wait_for("before");

    site.host()
        .spawn("dd", ["if=/dev/zero", "bs=4k", "count=20000", &format!("of={disk}/filler")])
        .wait()
        .says("No space");
    site.gate("stop").open();

    // Each of the two steps has one notice in place of its output.
    let output = teardown.wait().exits(0).stdout;
    let lines = output.lines().filter(|line| !line.is_empty());
    let lines: Vec<_> = lines.map(|line| if line.starts_with(NOTICE) { NOTICE } else { line }).collect();
    assert_eq!(lines, ["before", NOTICE, NOTICE]);
    assert_eq!(fleet.cli.node(&agent.id)["state"], "torn-down");
    std::fs::remove_file(format!("{disk}/filler")).unwrap();
    fleet.cli.ok("teardown web-2").says("200000").says("saved");
}

/// A stopped controller on a 128 MiB disk, with `old` MiB of old output and `recent` MiB of recent output.
fn with_output(old: u64, recent: u64, last_sql: &str) -> (Fleet, Machine) {
    let site = Site::new();
    let machine = Machine::new(&site, "hub", 1);
    let mut fleet = Fleet::start(Controller::new(&machine.host), &[step("stop", "echo stopping")]);
    for (name, mebibytes) in [("old", old), ("recent", recent)] {
        let mut agent = fleet.agent_on(&machine.host, name);
        fleet.connect(&mut agent);
        fleet.cli.ok(&format!("teardown {name}"));
        fleet.controller.store().execute(&format!(
            "WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 4 * {mebibytes})
             INSERT INTO output SELECT run, n + 1, attempt_run, step, attempt, end_offset, zeroblob(262144)
             FROM numbers, output WHERE run IN (SELECT id FROM runs WHERE node = '{0}');
             UPDATE runs SET changed_at = 1 WHERE node = '{0}' AND '{name}' = 'old'",
            agent.id
        ));
    }
    fleet.controller.stop();
    fleet.controller.store().execute(last_sql);
    machine.sh("mkdir /run/disk; mount --types tmpfs --options size=128m tmpfs /run/disk");
    machine.sh(&format!("cp -a --sparse=never {} {DATA}", fleet.controller.data_dir.display()));
    fleet.controller.data_dir = DATA.into();
    (fleet, machine)
}

fn fill(machine: &Machine) {
    machine.sh("! dd if=/dev/zero bs=4k count=40000 >>/run/disk/filler");
}

fn free(machine: &Machine) -> u64 {
    machine.sh("df --block-size=1 --output=avail /run/disk | tail -n 1").trim().parse().expect("it is a number")
}

fn start_pruning(fleet: &mut Fleet) {
    fleet.controller.config += "keep_output = '30d'";
    fleet.controller.start();
}

#[track_caller]
fn assert_keeps_output(fleet: &Fleet, machine: &Machine) {
    let mut agent = fleet.agent_on(&machine.host, "new");
    fleet.connect(&mut agent);
    assert_eq!(fleet.cli.ok("teardown new").stdout, "stopping\n");
    assert!(fleet.controller.is_healthy());
}

#[test]
fn pruning_frees_a_disk_that_is_full_to_the_last_byte_with_its_reserve_used_up() {
    let (mut fleet, machine) = with_output(60, 20, "SELECT 1");
    fleet.controller.start();
    fill(&machine);
    fleet.cli.token("--runbook web");
    fill(&machine);
    assert!(!fleet.controller.is_healthy());
    fleet.controller.kill();
    fill(&machine);

    start_pruning(&mut fleet);
    until("the disk has free space", || free(&machine) > 40 * MIB);
    assert_keeps_output(&fleet, &machine);
}

/// Makes the database like one that the first release created, which cannot shrink.
const CANNOT_SHRINK: &str = "PRAGMA auto_vacuum = NONE; VACUUM";

#[test]
fn pruning_frees_a_full_disk_with_a_first_release_database_if_little_data_remains() {
    let (mut fleet, machine) = with_output(60, 1, CANNOT_SHRINK);
    machine.sh(&format!("rm -f {DATA}/reserve-for-pruning"));
    fill(&machine);
    start_pruning(&mut fleet);
    until("the disk has free space", || free(&machine) > 40 * MIB);
    assert_keeps_output(&fleet, &machine);
}

#[test]
fn output_reuses_pruned_space_in_a_database_file_that_cannot_shrink_yet() {
    let (mut fleet, machine) = with_output(60, 20, CANNOT_SHRINK);
    machine.sh(&format!("rm -f {DATA}/reserve-for-pruning"));
    fill(&machine);
    start_pruning(&mut fleet);
    let logs = format!("run logs {}", fleet.cli.list("node")[0]["teardown_id"]);
    until("the output is pruned", || fleet.cli.ok(&logs).stdout.contains(NOTICE));
    assert_keeps_output(&fleet, &machine);

    fleet.controller.stop();
    machine.sh("rm /run/disk/filler");
    fleet.controller.start();
    assert!(free(&machine) > 80 * MIB);
}

#[test]
fn a_database_that_can_no_longer_be_written_is_unhealthy() {
    let site = Site::new();
    let machine = Machine::new(&site, "hub", 1);
    machine.sh("truncate --size 128m disk; mkfs.ext4 -q disk; mkdir /run/disk; mount --options loop disk /run/disk");
    let mut controller = Controller::new(&machine.host);
    controller.data_dir = DATA.into();
    controller.start();
    for (flag, is_healthy) in [("+i", false), ("-i", true)] {
        machine.sh(&format!("chattr {flag} {DATA}/lastrites.db-wal"));
        assert_eq!(controller.is_healthy(), is_healthy);
    }
}

/// Like NFS, bindfs has no `O_TMPFILE`, and keeps a deleted file under a hidden name while it is open.
#[test]
fn a_backup_can_be_written_to_a_file_system_without_o_tmpfile() {
    let site = Site::new();
    let machine = Machine::new(&site, "hub", 1);
    let fleet = Fleet::start(Controller::new(&machine.host), &[]);
    machine.sh("mkdir share /run/backups; bindfs share /run/backups");
    fleet.cli.ok(&format!("backup /run/backups/monday --data-dir {}", fleet.controller.data_dir.display()));
    until("only the backup is there", || machine.sh("ls --almost-all share") == "monday\n");
    fleet.cli.ok("restore /run/backups/monday --data-dir restored");
}
