//! Generates the agent's man pages and shell completions, as `lastrites manual` and `lastrites completions` do for
//! `lastrites`. It is a separate program, so that the agent's binary does not include the generators.

#[expect(dead_code, reason = "this program only describes the arguments")]
#[path = "../../../agent/src/arguments.rs"]
mod arguments;

use std::io;
use std::path::PathBuf;

use clap::{Command, CommandFactory, Parser};
use clap_complete::Shell;

/// Writes the man pages and completions of lastrites-agent
#[derive(Parser)]
enum Action {
    /// Write the man pages into a directory
    Manual { dir: PathBuf },
    /// Print the completions for a shell
    Completions { shell: Shell },
}

fn main() -> io::Result<()> {
    let agent = arguments::Arguments::command();
    match Action::parse() {
        Action::Manual { dir } => clap_mangen::generate_to(agent, dir),
        Action::Completions { shell } => {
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
