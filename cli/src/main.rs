//! The `lastrites` command line. It parses arguments and prints text or JSON. The rules and workflows are in the
//! client, provisioning and terraform crates.

mod commands;
mod exit;
mod findings;
mod format;
mod live;
mod runbook_errors;
mod screen;
mod signals;
mod signing;
mod table;
mod values;

use std::process::ExitCode;

use clap::Parser;
use clap::error::ErrorKind;
use lastrites_model::api::Problem;
use lastrites_model::printable;
use lastrites_provisioning::user_data::instead_of_private_key;

use crate::commands::Cli;
use crate::exit::Exit;
use crate::screen::Screen;

fn main() -> ExitCode {
    #[cfg(target_os = "linux")]
    lastrites_script::restrict_nss_lookups();
    let (screen, exit) = match Cli::try_parse() {
        Ok(cli) => {
            let screen = Screen::new(cli.json);
            let exit = cli.execute(&screen);
            (screen, exit)
        }
        Err(error) => {
            let mut flags = std::env::args_os().take_while(|argument| argument != "--");
            let screen = Screen::new(flags.any(|flag| flag == "--json"));
            let exit = print_usage(&screen, &error);
            (screen, exit)
        }
    };
    let code = screen.finish(exit);
    signals::reraise_if_interrupted(code);
    ExitCode::from(code)
}

/// Prints the help, the version, or the error in the arguments.
fn print_usage(screen: &Screen, error: &clap::Error) -> Exit {
    if error.kind() == ErrorKind::UnknownArgument
        && let Some(problem) = misplaced_terraform_flag()
    {
        return Err(problem);
    }
    let text = error.to_string();
    if let Some(message) = instead_of_private_key(&text) {
        return Err(Problem::invalid(message));
    }
    let _ = error.print();
    if !error.use_stderr() {
        return Ok(0);
    }
    let what = text.strip_prefix("error: ").and_then(|text| text.split("\n\n").next());
    let message = what.unwrap_or("a command is missing").split_whitespace().collect::<Vec<_>>().join(" ");
    Ok(screen.error_document(&Problem::invalid(message).hint("Add --help to see the usage.")))
}

/// clap would read `-auto-approve` as the short flag `-a`, and report that.
fn misplaced_terraform_flag() -> Option<Problem> {
    let arguments = std::env::args_os().skip(1).take_while(|argument| argument != "--");
    let arguments: Vec<_> = arguments.map(|argument| argument.to_string_lossy().into_owned()).collect();
    let command =
        arguments.windows(2).find(|pair| pair[0] == "terraform" && ["apply", "destroy"].contains(&&*pair[1]))?;
    let flag = arguments.iter().find(|it| it.len() > 2 && it.starts_with('-') && !it.starts_with("--"))?;
    // The value may be a secret.
    let name = printable(flag.split('=').next()?);
    let hint = format!("Put Terraform's own arguments after `--`: `lastrites terraform {} -- {name}`.", command[1]);
    Some(Problem::invalid(format!("{name} is not a flag of lastrites")).hint(hint))
}
