//! Tests that this version opens what each release stored in PostgreSQL and in Terraform's state, and generates this
//! version's own samples.
#![expect(clippy::unwrap_used, reason = "a panic in a helper fails the test")]

mod generate;

use std::path::Path;
use std::{fs, thread};

use lastrites_tests::{Postgres, Program, Sample, Site, Workspace};
use nix::sched::{CloneFlags, unshare};

/// Runs `work`, and every program that it starts, in new network, UTS and mount namespaces.
fn isolated(work: impl FnOnce() + Send) {
    let work = || {
        unshare(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWUTS | CloneFlags::CLONE_NEWNS).unwrap();
        Site::new().host().spawn("sh", ["-ec", "mount --make-rprivate /; ip link set lo up"]).wait().exits(0);
        work();
    };
    thread::scope(|scope| scope.spawn(work).join()).unwrap();
}

fn opens_on_postgres(sample: &Sample) {
    let site = Site::new();
    let (server, dump) = (Postgres::new(&site), sample.dir.join("database.sql").display().to_string());
    site.host().spawn("psql", ["--set=ON_ERROR_STOP=1", "--file", &dump, &server.url()]).wait().exits(0);
    sample.check(&sample.serve(&site, Some(server.url())));
}

fn opens_in_terraform(sample: &Sample, program: Program) {
    let fleet = sample.serve(&Site::new(), None);
    let (_agent, workspace) = (sample.agent(&fleet, "guarded"), Workspace::with_provider(&fleet, program));
    for name in ["main.tf", "terraform.tfstate"] {
        workspace.write(name, fs::read(sample.dir.join(name)).unwrap());
    }
    workspace.ok("plan -detailed-exitcode");
    assert_eq!(workspace.gate("destroy --dry-run --json").json()["rows"][0]["node_name"], "guarded");
    // This state contains neither the guard's host nor the hook's `before` resource.
    workspace.write("provider.tf", r#"provider "lastrites" { tear_down_nodes = ["i-guarded"] }"#);
    workspace.ok("destroy -auto-approve").says("4 destroyed");
    let runs = fleet.cli.json("run list --node i-guarded");
    let runs: Vec<_> = runs.as_array().unwrap().iter().map(|run| [&run["runbook"], &run["state"]]).collect();
    assert_eq!(runs, [["web", "succeeded"], ["free", "succeeded"]]);
}

#[test]
fn the_postgresql_database_of_each_release_opens_with_all_its_data() {
    isolated(|| Sample::released("postgres").iter().for_each(opens_on_postgres));
}

#[test]
fn the_terraform_state_of_each_release_plans_nothing_and_still_tears_down() {
    for program in [Program::Terraform, Program::OpenTofu] {
        isolated(|| Sample::released("sqlite").iter().for_each(|sample| opens_in_terraform(sample, program)));
    }
}

/// The samples stay in `target/tmp/formats`, and are copied from there for a release.
#[test]
fn the_samples_that_this_version_writes_open_too() {
    let sample = |store| Sample { dir: Path::new(env!("CARGO_TARGET_TMPDIR")).join("formats").join(store) };
    let (sqlite, postgres) = (sample("sqlite"), sample("postgres"));
    isolated(|| generate::write(&sqlite.dir, false));
    isolated(|| generate::write(&postgres.dir, true));
    isolated(|| {
        sqlite.check(&sqlite.serve(&Site::new(), None));
        sqlite.check(&sqlite.restore(&Site::new()));
        opens_on_postgres(&postgres);
        opens_in_terraform(&sqlite, Program::Terraform);
    });
}
