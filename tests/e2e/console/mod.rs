//! The console's rules at the server. The `console` suite of the system tests uses it in a browser.

mod access;
mod address;
mod decisions;
mod lists;
mod output;
mod sessions;

use lastrites_tests::{Cli, Console, Fleet};

fn admin(fleet: &Fleet) -> Console {
    Console::signed_in(&fleet.controller, &fleet.cli)
}

/// Creates a key with these arguments of `key create`.
fn cli_with_key(fleet: &Fleet, arguments: &str) -> Cli {
    fleet.cli.env("LASTRITES_API_KEY", fleet.cli.ok(&format!("key create {arguments}")).stdout.trim_end())
}

fn console_with_key(fleet: &Fleet, arguments: &str) -> Console {
    Console::signed_in(&fleet.controller, &cli_with_key(fleet, arguments))
}

fn refusals(fleet: &Fleet) -> usize {
    fleet.cli.json("audit").as_array().unwrap().iter().filter(|entry| entry["refused"] == true).count()
}
