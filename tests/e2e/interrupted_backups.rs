//! A backup or a restore that is refused or stopped leaves nothing in anybody's way.

use std::fs;
use std::path::{Path, PathBuf};

use lastrites_tests::{Cli, Controller, Fleet, Process, Sample, Site, step, until};
use nix::sys::signal::Signal;

const SIGNALS: [Signal; 3] = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGKILL];

/// With records enough to be caught in the middle of copying them.
fn long_lived_fleet() -> Fleet {
    let fleet = Fleet::new(&[step("stop", "true")]);
    fleet.controller.store().execute(&format!(
        "WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 20000)
         INSERT INTO audit (at, id, actor, refused, what) SELECT n, 'entry', 'controller', 0, '{}' FROM numbers",
        "words ".repeat(100)
    ));
    fleet
}

fn flags(controller: &Controller) -> String {
    controller.store().arguments().join(" ")
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// Stops it once it has written to a file under the folder, and has read so many bytes.
fn interrupt(mut process: Process, folder: &Path, bytes: u64, signal: Signal) {
    let about = PathBuf::from(format!("/proc/{}", process.pid()));
    until("it is at work", || {
        assert!(process.is_running(), "it ended first");
        let open = fs::read_dir(about.join("fd")).unwrap().flatten().map(|entry| entry.path());
        let mut ours = open.filter(|it| it.read_link().is_ok_and(|file| file.starts_with(folder)));
        let counts = fs::read_to_string(about.join("io")).unwrap();
        let read: u64 = counts.lines().find_map(|line| line.strip_prefix("rchar: ")).unwrap().parse().unwrap();
        read >= bytes && ours.any(|it| it.metadata().is_ok_and(|file| file.is_file() && file.len() > 0))
    });
    process.signal(signal);
    assert!(!process.wait().status.success());
}

#[test]
fn a_backup_that_is_interrupted_or_killed_leaves_nothing() {
    let fleet = long_lived_fleet();
    let (folder, line) = (fleet.site.path("backups"), format!("backup backups/monday {}", flags(&fleet.controller)));
    fs::create_dir(&folder).unwrap();
    for signal in SIGNALS {
        interrupt(fleet.cli.spawn(&line), &folder, 0, signal);
        assert_eq!(entries(&folder), [] as [PathBuf; 0], "after {signal}");
    }
    fleet.cli.ok(&line);
    assert_eq!(entries(&folder), [folder.join("monday")]);
}

#[test]
fn a_restore_that_is_interrupted_or_killed_is_never_served_and_can_be_run_again() {
    let mut fleet = long_lived_fleet();
    fleet.cli.ok(&format!("backup backup {}", flags(&fleet.controller)));
    fleet.controller.stop();
    let mut new = Controller::new(&fleet.site.host());
    let line = format!("restore backup {}", flags(&new));
    // While it copies the backup, and while it copies the records from that.
    let size = fleet.site.path("backup").metadata().unwrap().len();
    for (bytes, signal) in [0, size + size / 10].into_iter().flat_map(|bytes| SIGNALS.map(|signal| (bytes, signal))) {
        interrupt(fleet.cli.spawn(&line), &new.data_dir, bytes, signal);
        if signal == Signal::SIGKILL {
            new.spawn().wait().exits(2).says("lastrites restore");
        } else {
            assert_eq!(entries(&new.data_dir), [] as [PathBuf; 0], "after {signal}");
        }
    }
    fleet.cli.ok(&line);
    new.listen = fleet.controller.listen;
    new.start();
    assert_eq!(new.cli().list("runbook").len(), 1);
    assert!(entries(&new.data_dir).iter().all(|entry| entry.is_file()));
}

#[test]
fn a_backup_that_is_refused_makes_no_table_and_no_file() {
    let site = Site::new();
    let database = site.write("data/lastrites.db", "");
    fs::create_dir(site.path("backups")).unwrap();
    Cli::new(&site.host()).run("backup backups/monday --data-dir data").exits(2).says("does not hold the fleet");
    assert_eq!(fs::read(&database).unwrap().len(), 0);
    assert_eq!([entries(&site.path("data")), entries(&site.path("backups"))].concat(), [database]);
}

#[test]
fn a_backup_leaves_an_earlier_release_s_database_as_it_is() {
    for sample in Sample::released("sqlite") {
        let site = Site::new();
        site.copy(sample.folder.join("data"), "data");
        Sample::keys().into_iter().for_each(|(name, text)| drop(site.write(format!("data/{name}"), text)));
        let (cli, before) = (Cli::new(&site.host()), fs::read(site.path("data/lastrites.db")).unwrap());
        cli.ok("backup backup --data-dir data");
        assert!(fs::read(site.path("data/lastrites.db")).unwrap() == before);
        cli.ok("restore backup --data-dir restored");
    }
}
