//! A backup or restore that is refused or interrupted leaves no partial files.

use std::fs;
use std::path::{Path, PathBuf};

use lastrites_tests::{Cli, Controller, Fleet, Process, Sample, Site, step, until};
use nix::sys::signal::Signal;

const SIGNALS: [Signal; 3] = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGKILL];

/// A fleet with enough records that a test can interrupt the copying.
fn fleet_with_many_records() -> Fleet {
    let fleet = Fleet::new(&[step("stop", "true")]);
    fleet.controller.store().execute(&format!(
        "WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 20000)
         INSERT INTO audit (at, id, actor, refused, what) SELECT n, 'entry', 'controller', 0, '{}' FROM numbers",
        "words ".repeat(100)
    ));
    fleet
}

fn entries(dir: &Path) -> Vec<PathBuf> {
    fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// Sends `signal` once the process has written to a file under `dir` and has read at least `bytes`.
fn interrupt(mut process: Process, dir: &Path, bytes: u64, signal: Signal) {
    let proc_dir = PathBuf::from(format!("/proc/{}", process.pid()));
    until("the process is copying", || {
        assert!(process.is_running(), "the process exited before it could be interrupted");
        let open = fs::read_dir(proc_dir.join("fd")).unwrap().flatten().map(|entry| entry.path());
        let mut in_dir = open.filter(|it| it.read_link().is_ok_and(|file| file.starts_with(dir)));
        let counts = fs::read_to_string(proc_dir.join("io")).unwrap();
        let read: u64 = counts.lines().find_map(|line| line.strip_prefix("rchar: ")).unwrap().parse().unwrap();
        read >= bytes && in_dir.any(|it| it.metadata().is_ok_and(|file| file.is_file() && file.len() > 0))
    });
    process.signal(signal);
    assert!(!process.wait().status.success());
}

#[test]
fn a_backup_that_is_interrupted_or_killed_leaves_nothing() {
    let fleet = fleet_with_many_records();
    let (dir, line) =
        (fleet.site.path("backups"), format!("backup backups/monday {}", fleet.controller.store().flags()));
    fs::create_dir(&dir).unwrap();
    for signal in SIGNALS {
        interrupt(fleet.cli.spawn(&line), &dir, 0, signal);
        assert_eq!(entries(&dir), [] as [PathBuf; 0], "after {signal}");
    }
    fleet.cli.ok(&line);
    assert_eq!(entries(&dir), [dir.join("monday")]);
}

#[test]
fn a_restore_that_is_interrupted_or_killed_is_never_served_and_can_be_run_again() {
    let mut fleet = fleet_with_many_records();
    fleet.cli.ok(&format!("backup backup {}", fleet.controller.store().flags()));
    fleet.controller.stop();
    let mut new = Controller::new(&fleet.site.host());
    let line = format!("restore backup {}", new.store().flags());
    // Interrupt both phases: copying the backup file, and copying the records out of that file.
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
fn a_refused_backup_creates_no_table_and_no_file() {
    let site = Site::new();
    let database = site.write("data/lastrites.db", "");
    fs::create_dir(site.path("backups")).unwrap();
    Cli::new(&site.host()).fails("backup backups/monday --data-dir data", 2, "invalid").mentions("fleet");
    assert_eq!(fs::read(&database).unwrap().len(), 0);
    assert_eq!([entries(&site.path("data")), entries(&site.path("backups"))].concat(), [database]);
}

#[test]
fn a_backup_does_not_modify_an_earlier_releases_database() {
    for sample in Sample::released("sqlite") {
        let site = Site::new();
        site.copy(sample.dir.join("data"), "data");
        Sample::keys().into_iter().for_each(|(name, text)| drop(site.write(format!("data/{name}"), text)));
        let (cli, before) = (Cli::new(&site.host()), fs::read(site.path("data/lastrites.db")).unwrap());
        cli.ok("backup backup --data-dir data");
        assert!(fs::read(site.path("data/lastrites.db")).unwrap() == before);
        cli.ok("restore backup --data-dir restored");
    }
}
