//! `terraform-provider-lastrites`, which Terraform and OpenTofu start as a plugin.
//!
//! Each module uses only those below it:
//! - `resources`: the resources and the data source, one file each. To add one, list it in [`resources::catalogue`].
//! - `provider`: the `provider` block, with its settings, its client and its checks of the whole plan.
//! - `parent_plan`: fetches and evaluates the plan of the Terraform process that started the provider.
//! - `plugin`: Terraform's plugin protocol. It is generic over the provider.
//!
//! The evaluation of a plan is shared with the gate, and is in the crate `terraform/`. To add a host type, edit
//! `terraform/src/hosts/types.toml`.

mod parent_plan;
mod plugin;
mod provider;
mod resources;

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

const NAME: &str = env!("CARGO_BIN_NAME");

fn main() -> ExitCode {
    #[cfg(target_os = "linux")]
    lastrites_script::restrict_nss_lookups();
    if std::env::args_os().nth(1).is_some_and(|argument| argument == "--version" || argument == "-V") {
        let _ = writeln!(io::stdout(), "{NAME} {}", env!("CARGO_PKG_VERSION"));
        return ExitCode::SUCCESS;
    }
    if let [_, command, pid, directory] = &std::env::args_os().collect::<Vec<_>>()[..]
        && command == parent_plan::CLEAN_UP
    {
        let cleaned =
            pid.to_string_lossy().parse().is_ok_and(|pid| parent_plan::clean_up(pid, directory.as_ref()).is_ok());
        return if cleaned { ExitCode::SUCCESS } else { ExitCode::FAILURE };
    }
    // For `packaging/build`.
    if let [_, command, directory] = &std::env::args_os().collect::<Vec<_>>()[..]
        && command == "docs"
    {
        return exit(resources::catalogue().write_docs(directory.as_ref()));
    }
    if !plugin::started_by_terraform() {
        let _ = writeln!(
            io::stderr(),
            "{NAME} is a plugin, which Terraform or OpenTofu starts automatically.\n\
             `lastrites terraform install` puts it where `terraform init` finds it."
        );
        return ExitCode::from(2);
    }
    exit(plugin::serve(resources::catalogue()))
}

fn exit(result: Result<(), impl Display>) -> ExitCode {
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(io::stderr(), "{NAME}: {error}");
            ExitCode::FAILURE
        }
    }
}
