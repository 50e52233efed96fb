//! Does for the agent what `lastrites manual` and `lastrites completions` do for `lastrites`. It is
//! a program of its own so that no host has to carry the generators.

#[expect(dead_code, reason = "nothing is parsed with these")]
#[path = "../../../agent/src/arguments.rs"]
mod arguments;

use std::io;
use std::path::PathBuf;

use clap::{Command, CommandFactory, Parser};
use clap_complete::Shell;

/// Writes the man pages and completions of lastrites-agent
#[derive(Parser)]
enum Request {
    /// Write the man pages into a folder
    Manual { dir: PathBuf },
    /// Print the completions for a shell
    Completions { shell: Shell },
}

fn main() -> io::Result<()> {
    let agent = arguments::Arguments::command();
    match Request::parse() {
        Request::Manual { dir } => clap_mangen::generate_to(agent, dir),
        Request::Completions { shell } => {
            clap_complete::generate(shell, &mut visible(&agent), agent.get_name(), &mut io::stdout());
            Ok(())
        }
    }
}

/// clap_complete would offer the hidden commands too.
fn visible(agent: &Command) -> Command {
    Command::new("lastrites-agent")
        .version(env!("CARGO_PKG_VERSION"))
        .args(agent.get_arguments())
        .subcommands(agent.get_subcommands().filter(|command| !command.is_hide_set()))
}
