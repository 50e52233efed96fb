//! The commands, and which runtime each needs. Each has its arguments beside its code.

mod adopt;
mod audit;
mod backup;
mod cloud_init;
mod demo;
mod home;
mod key;
mod move_to_postgres;
mod node;
mod rehearse;
mod results;
mod run;
mod run_flags;
mod runbook;
mod secret;
mod serve;
mod targets;
mod teardown;
mod terraform;
mod token;

use std::path::{Path, PathBuf};

use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;
use lastrites_client::{Client, Config, ConnectionEvent};
use lastrites_model::api::Problem;
use lastrites_model::printable;
use serde_json::json;
use tokio::runtime::Builder;

use crate::exit::Exit;
use crate::screen::Screen;

const AFTER_HELP: &str = "\
The controller is named by LASTRITES_CONFIG (a file such as its admin.toml), or by
LASTRITES_URL, LASTRITES_API_KEY and LASTRITES_CA_FILE. To try it all: lastrites demo

Exit codes:
  0  done, or done before
  1  a step failed, or the run was cancelled
  2  bad usage or input
  3  the node is unreachable or unknown
  4  the controller is unreachable, or refused the key
  5  the outcome is unknown, and a person must choose
  6  Terraform failed, under `lastrites terraform`";

/// Runs a host's teardown before the host is destroyed
#[derive(Parser)]
#[command(name = "lastrites", version, after_help = AFTER_HELP)]
pub(crate) struct Cli {
    /// Print one JSON document on stdout, also for an error
    #[arg(long, global = true, display_order = 900)]
    pub(crate) json: bool,
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Tear down harmless sample nodes, with a real controller and real agents
    Demo(demo::Demo),
    /// Run the controller
    Serve(serve::Serve),
    /// Set and inspect runbooks: the steps that a teardown runs
    #[command(subcommand)]
    Runbook(runbook::Command),
    /// Create and revoke the tokens that new hosts join with
    #[command(subcommand)]
    Token(token::Command),
    /// Create a token, and print user-data that makes a new host a node
    CloudInit(cloud_init::CloudInit),
    /// Install or upgrade the agent on running hosts, over your own ssh
    Adopt(adopt::Adopt),
    /// Inspect and change the nodes that have joined
    #[command(subcommand)]
    Node(node::Command),
    /// Run the teardown of nodes, and exit 0 only when it is done
    Teardown(teardown::Teardown),
    /// Try the link, and each step's interpreter, user and check, changing nothing
    Rehearse(rehearse::Rehearse),
    /// Start a runbook on a node that stays in service, and inspect any run
    #[command(subcommand)]
    Run(run::Command),
    /// Run Terraform so that every host is torn down before it goes, and install the provider
    #[command(subcommand)]
    Terraform(terraform::Command),
    /// Create and revoke API keys
    #[command(subcommand)]
    Key(key::Command),
    /// Set the secrets that steps can ask for
    #[command(subcommand)]
    Secret(secret::Command),
    /// Show who did what, when and from where
    Audit(audit::Audit),
    /// Copy a controller's records and keys to a file, while it serves
    Backup(backup::Backup),
    /// Fill an empty data folder from a backup
    Restore(backup::Restore),
    /// After a restore, tell the controller that every live node has dialled in
    ConfirmRestore,
    /// Move a stopped controller's records from SQLite to PostgreSQL
    MoveToPostgres(move_to_postgres::MoveToPostgres),
    /// Print a script that completes commands and flags in a shell
    Completions { shell: Shell },
    /// Write the man pages into a folder, for a package
    #[command(hide = true)]
    Manual { dir: PathBuf },
}

impl Command {
    pub(crate) fn execute(self, screen: &Screen) -> Exit {
        // Starting worker threads would cost a client command more than they could save it.
        let mut builder = match self {
            Self::Demo(_) | Self::Serve(_) => Builder::new_multi_thread(),
            _ => Builder::new_current_thread(),
        };
        let runtime =
            builder.enable_all().build().map_err(|error| Problem::invalid(format!("cannot start: {error}")))?;
        let exit = runtime.block_on(self.dispatch(screen));
        // Dropping it would wait for a name lookup that has long been given up on.
        runtime.shutdown_background();
        exit
    }

    async fn dispatch(self, screen: &Screen) -> Exit {
        match self {
            Self::Demo(demo) => demo.execute(screen).await,
            Self::Serve(serve) => serve.execute(screen).await,
            Self::Runbook(command) => command.execute(screen).await,
            Self::Token(command) => command.execute(screen).await,
            Self::CloudInit(command) => command.execute(screen).await,
            Self::Adopt(adopt) => adopt.execute(screen).await,
            Self::Node(command) => command.execute(screen).await,
            Self::Teardown(teardown) => teardown.execute(screen).await,
            Self::Rehearse(rehearse) => rehearse.execute(screen).await,
            Self::Run(command) => command.execute(screen).await,
            Self::Terraform(command) => command.execute(screen).await,
            Self::Key(command) => command.execute(screen).await,
            Self::Secret(command) => command.execute(screen).await,
            Self::Audit(audit) => audit.execute(screen).await,
            Self::Backup(backup) => backup.execute(screen).await,
            Self::Restore(restore) => restore.execute(screen).await,
            Self::ConfirmRestore => backup::confirm_restore(screen).await,
            Self::MoveToPostgres(command) => command.execute(screen).await,
            Self::Completions { shell } => completions(screen, shell),
            Self::Manual { dir } => manual(screen, &dir),
        }
    }
}

/// The client for the user's configuration.
fn client(screen: &Screen) -> Result<Client, Problem> {
    let screen = screen.clone();
    Ok(Client::new(Config::load()?)?.on_connection_event(move |contact| match contact {
        ConnectionEvent::Lost(problem) => screen.warn(format_args!("{}; trying again", printable(&problem.message))),
        ConnectionEvent::Regained => screen.note("The controller is back."),
    }))
}

fn completions(screen: &Screen, shell: Shell) -> Exit {
    // Into memory, since the generator panics if a write fails.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "lastrites", &mut script);
    let script = String::from_utf8_lossy(&script);
    screen.result(&json!({ "shell": shell.to_string(), "script": script }), || script.to_string());
    Ok(0)
}

fn manual(screen: &Screen, dir: &Path) -> Exit {
    let name = dir.to_string_lossy();
    std::fs::create_dir_all(dir)
        .and_then(|()| clap_mangen::generate_to(Cli::command(), dir))
        .map_err(|error| Problem::invalid(format!("cannot write the man pages into {name}: {error}")))?;
    screen.document(&json!({ "dir": name }));
    Ok(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn accepts(arguments: &[&str]) -> bool {
        Cli::try_parse_from(["lastrites"].iter().chain(arguments)).is_ok()
    }

    #[test]
    fn the_definitions_of_the_arguments_agree_with_each_other() {
        Cli::command().debug_assert();
    }

    #[test]
    fn nothing_that_an_unset_variable_leaves_behind_names_a_node() {
        for command in ["teardown", "rehearse"] {
            assert!(accepts(&[command, "web-1"]) && accepts(&[command, "--selector", "role=web"]));
            for rest in [&[][..], &[""], &["web-1", " "], &["--selector"], &["--selector", ""], &["--selector=role="]] {
                assert!(!accepts(&[&[command], rest].concat()), "{command} {rest:?}");
            }
        }
    }

    #[test]
    fn flags_that_contradict_each_other_are_refused() {
        assert!(!accepts(&["teardown", "web-1", "--selector", "role=web"]));
        assert!(!accepts(&["teardown", "web-1", "--resume", "--restart"]));
        assert!(accepts(&["teardown", "web-1", "--resume", "--skip", "stop", "--json"]));
    }
}
