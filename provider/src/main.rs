//! `terraform-provider-lastrites`, which Terraform and OpenTofu start as a plugin.

mod binding;
mod deletion;
mod guard;
mod hook;
mod node;
mod order;
mod oversight;
mod ownership;
mod parent;
mod plugin;
mod provider;
mod review;
mod runbook;
mod token;

use std::io::{self, Write};
use std::process::ExitCode;

use plugin::Catalogue;

const NAME: &str = env!("CARGO_BIN_NAME");

fn catalogue() -> Catalogue {
    Catalogue::default()
        .resource::<guard::Guard>()
        .resource::<hook::Hook>()
        .resource::<runbook::Runbook>()
        .resource::<token::Token>()
        .data_source::<node::Node>()
}

fn main() -> ExitCode {
    if std::env::args_os().nth(1).is_some_and(|word| word == "--version" || word == "-V") {
        let _ = writeln!(io::stdout(), "{NAME} {}", env!("CARGO_PKG_VERSION"));
        return ExitCode::SUCCESS;
    }
    if let [_, word, pid, folder] = &std::env::args_os().collect::<Vec<_>>()[..]
        && word == parent::CLEAN_UP
    {
        let cleaned = pid.to_string_lossy().parse().is_ok_and(|pid| parent::clean_up(pid, folder.as_ref()).is_ok());
        return if cleaned { ExitCode::SUCCESS } else { ExitCode::FAILURE };
    }
    if !plugin::started_by_terraform() {
        let _ = writeln!(
            io::stderr(),
            "{NAME} is a plugin, which Terraform or OpenTofu starts by itself.\n\
             `lastrites terraform install` puts it where `terraform init` finds it."
        );
        return ExitCode::from(2);
    }
    match plugin::serve(catalogue()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(io::stderr(), "{NAME}: {error}");
            ExitCode::FAILURE
        }
    }
}
