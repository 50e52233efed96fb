//! Compares lastrites with similar tools, for docs/performance.md. Start it with `tests/benches/run`.

mod agent;
mod console;
mod fleet;
mod history;
mod hundred;
mod latency;
mod measure;
mod notice;
mod one;
mod output;
mod plot;
mod scale;
mod sshd;
mod status;
mod swarms;
mod table;
mod throughput;

use std::env;
use std::path::PathBuf;
use std::process::ExitCode;

use lastrites_tests::{Agent, Controller, Fleet, Site};

use crate::table::Table;

/// A script that does nothing. An empty file would be rejected.
const EMPTY_SCRIPT: &str = "true\n";

type Part = fn(&mut Table);

const PARTS: [(&str, Part); 11] = [
    ("one", one::measure),
    ("hundred", hundred::measure),
    ("output", output::measure),
    ("agent", agent::measure),
    ("notice", notice::measure),
    ("fleet", fleet::measure),
    ("status", status::measure),
    ("console", console::measure),
    ("history", history::measure),
    ("throughput", throughput::measure),
    ("scale", scale::measure),
];

fn main() -> ExitCode {
    if let [_, subcommand, prefix, token, size] = &Vec::from_iter(env::args())[..]
        && subcommand == swarms::SUBCOMMAND
    {
        swarms::serve(prefix, token, size.parse().expect("the size is a number"));
        return ExitCode::SUCCESS;
    }
    let mut arguments = env::args().skip(1);
    let (directory, wanted) = (arguments.next().map(PathBuf::from), Vec::from_iter(arguments));
    let names = PARTS.map(|(name, _)| name);
    let (Some(directory), true) = (directory, wanted.iter().all(|name| names.contains(&name.as_str()))) else {
        eprintln!("usage: tests/benches/run [PART...], with parts from: {}", names.join(" "));
        return ExitCode::from(2);
    };
    let mut table = Table::new(directory);
    for (_, part) in PARTS.iter().filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|it| it == name)) {
        part(&mut table);
    }
    table.save();
    ExitCode::SUCCESS
}

/// A controller on SQLite, whose runbook `web` is this script.
fn fleet_with(script: &str) -> Fleet {
    fleet_of(Controller::new(&Site::new().host()), script)
}

fn fleet_of(controller: Controller, script: &str) -> Fleet {
    let fleet = Fleet::start(controller, &[]);
    fleet.set_file("web", "teardown.sh", script);
    fleet
}

/// A connected agent, with its runtime directory on tmpfs as under systemd.
fn join(fleet: &Fleet, name: &str, token: &str) -> Agent {
    let host = fleet.site.host().env("RUNTIME_DIRECTORY", "/run/lastrites");
    let mut agent = Agent::new(&host, name, token);
    fleet.connect(&mut agent);
    agent
}
