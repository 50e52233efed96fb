//! Lists the commands, and dispatches to them. Each command has its arguments and its help text in its own file.

mod adopt;
mod audit;
#[cfg(target_os = "linux")]
mod backup;
mod cloud_init;
mod confirm_restore;
#[cfg(target_os = "linux")]
mod data_dir;
#[cfg(target_os = "linux")]
mod demo;
mod group;
mod key;
#[cfg(target_os = "linux")]
mod move_to_postgres;
mod namespace;
mod node;
mod notice;
mod notification;
mod rehearse;
mod results;
mod roll;
mod run;
mod run_flags;
mod runbook;
mod runbook_history;
mod secret;
#[cfg(target_os = "linux")]
mod serve;
mod status;
mod targets;
mod teardown;
mod terraform;
mod token;
mod ui;
mod whoami;

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;
use lastrites_client::{Client, Config, ConfigOverrides, ConnectionEvent};
use lastrites_model::api::{NamespaceName, Problem};
use lastrites_model::printable;
use serde_json::json;
use tokio::runtime::Builder;

use crate::exit::Exit;
use crate::screen::Screen;

const AFTER_HELP: &str = "\
To select the controller, set LASTRITES_CONFIG to a file such as its admin.toml, or set
LASTRITES_URL, LASTRITES_API_KEY and LASTRITES_CA_FILE. To try it out: lastrites demo";

const CONFIGURATION_HELP: &str = "\
Environment variables:
  LASTRITES_CONFIG     A file with `url`, `api_key`, `namespace`, and `ca_pem` or `ca_file`
                       [default: lastrites/config.toml in $XDG_CONFIG_HOME or ~/.config]
  LASTRITES_URL        The controller's https:// address. Overrides the file
  LASTRITES_API_KEY    The API key. Overrides the file
  LASTRITES_CA_FILE    The only CA to trust. Overrides the file [default: the system's CAs]
  LASTRITES_NAMESPACE  The namespace. Overrides the file [default: the API key's own]
  LASTRITES_ID_TOKEN, LASTRITES_ID_TOKEN_FILE
                       A CI job's OpenID Connect token, which is used if there is no API key
                       [default: the token of HCP Terraform or GitHub Actions]
  LASTRITES_OIDC_AUDIENCE
                       The audience of that default token [default: the controller's address]
  HTTPS_PROXY          The proxy through which to reach the controller
  NO_PROXY             Hosts to reach without the proxy
  NO_COLOR             Disables colors

An empty variable counts as unset, but an empty LASTRITES_NAMESPACE is an error. If
LASTRITES_CONFIG or LASTRITES_URL is empty, the default file is not read, so that a broken
script cannot reach your own controller.";

/// The value of `--namespace`.
static NAMESPACE: OnceLock<NamespaceName> = OnceLock::new();

const EXIT_CODES_HELP: &str = "\
Exit codes:
  0         done, now or earlier
  1         a step or an outside call failed, a host is not ready, or the run was cancelled
  2         bad usage, configuration or input
  3         the node is unreachable or unknown, or its teardown was missed
  4         the controller is unreachable, or refused the API key
  5         the outcome is unknown, and a person must decide
  6         Terraform failed, under `lastrites terraform`
  130, 143  interrupted by Ctrl-C or SIGTERM; a run that has started continues";

/// Run a host's teardown before the host is destroyed.
///
/// Results and step output go to stdout. Progress, warnings and errors go to stderr. Write a duration like 30s,
/// 1h30m or 0. To try it out, run `lastrites demo`.
///
/// With --json, stdout is exactly one JSON document, and step output goes to stderr. The help of each command
/// describes its document. Types such as Node and Run are defined in the controller's OpenAPI document. A command
/// that has no result prints {"error": {code, exit_code, message, hint}}.
#[derive(Parser)]
#[command(name = "lastrites", version)]
#[command(after_help = format!("{AFTER_HELP}\n\n{EXIT_CODES_HELP}"))]
#[command(after_long_help = format!("{CONFIGURATION_HELP}\n\n{EXIT_CODES_HELP}"))]
pub(crate) struct Cli {
    /// Print one JSON document on stdout, also for an error
    #[arg(long, global = true, display_order = 900)]
    pub(crate) json: bool,
    /// The namespace to work in [default: the API key's own]
    #[arg(long, global = true, display_order = 899, value_name = "NAME")]
    namespace: Option<NamespaceName>,
    #[command(subcommand)]
    command: Command,
}

impl Cli {
    pub(crate) fn execute(self, screen: &Screen) -> Exit {
        self.namespace.into_iter().for_each(|namespace| _ = NAMESPACE.set(namespace));
        self.command.execute(screen)
    }
}

#[derive(Subcommand)]
pub(crate) enum Command {
    #[cfg(target_os = "linux")]
    Demo(demo::Demo),
    #[cfg(target_os = "linux")]
    Serve(serve::Serve),
    /// Set, inspect and roll back runbooks: the steps that a teardown runs
    #[command(subcommand)]
    Runbook(runbook::Command),
    /// Create, list and revoke the tokens that new hosts join with
    #[command(subcommand)]
    Token(token::Command),
    CloudInit(cloud_init::CloudInit),
    Adopt(adopt::Adopt),
    /// Inspect, change, drain and resume the nodes that have joined
    #[command(subcommand)]
    Node(node::Command),
    Teardown(teardown::Teardown),
    Rehearse(rehearse::Rehearse),
    Status(status::Status),
    Ui(ui::Ui),
    /// Run a runbook on a node that stays in service, and inspect or cancel any run
    #[command(subcommand)]
    Run(run::Command),
    /// Tear down the instances that an Auto Scaling group or an EKS node group removes
    #[command(subcommand)]
    Group(group::Command),
    /// Give notice that a host is about to be removed, and see what became of each notice
    #[command(subcommand)]
    Notice(notice::Command),
    /// List and test the receivers of alerts: webhooks, Slack and PagerDuty
    #[command(subcommand)]
    Notification(notification::Command),
    /// Run Terraform so that each host is torn down before it is destroyed, and install the provider
    #[command(subcommand)]
    Terraform(terraform::Command),
    /// List and give up the gate's unfinished rolling replacements
    #[command(subcommand)]
    Roll(roll::Command),
    /// Create namespaces, which keep teams apart, and grant them steps on the controller
    #[command(subcommand)]
    Namespace(namespace::Command),
    /// Show the API key, its role, the namespace and the controller.
    ///
    /// With --json: {url, fleet_id, release, namespace, key}. `key` is an ApiKey.
    Whoami,
    /// Create, list and revoke API keys
    #[command(subcommand)]
    Key(key::Command),
    /// Set, list and delete the secrets that steps can use
    #[command(subcommand)]
    Secret(secret::Command),
    Audit(audit::Audit),
    #[cfg(target_os = "linux")]
    Backup(backup::Backup),
    #[cfg(target_os = "linux")]
    Restore(backup::Restore),
    /// Confirm that every live node has connected since a restore.
    ///
    /// Until you confirm, a node that joined after the backup may be unknown to the controller. So `teardown`
    /// refuses --missing-ok and --selector, the gate does not accept unknown nodes, and no node is pruned.
    ///
    /// With --json: {restored_at}, which is null if there was no restore to confirm.
    ConfirmRestore,
    #[cfg(target_os = "linux")]
    MoveToPostgres(move_to_postgres::MoveToPostgres),
    /// Print a shell completion script.
    ///
    /// With --json: {shell, script}.
    Completions {
        /// The shell to print the script for
        shell: Shell,
    },
    /// Write the man pages into a directory, for packaging
    #[command(hide = true)]
    Manual {
        dir: PathBuf,
    },
}

impl Command {
    fn execute(self, screen: &Screen) -> Exit {
        // For a client command, starting worker threads takes more time than the threads would save.
        let mut builder = match self {
            #[cfg(target_os = "linux")]
            Self::Demo(_) | Self::Serve(_) => Builder::new_multi_thread(),
            _ => Builder::new_current_thread(),
        };
        let runtime =
            builder.enable_all().build().map_err(|error| Problem::invalid(format!("cannot start: {error}")))?;
        let exit = runtime.block_on(self.dispatch(screen));
        // Dropping the runtime would wait for any DNS lookup that is still blocked after its timeout.
        runtime.shutdown_background();
        exit
    }

    async fn dispatch(self, screen: &Screen) -> Exit {
        match self {
            #[cfg(target_os = "linux")]
            Self::Demo(demo) => demo.execute(screen).await,
            #[cfg(target_os = "linux")]
            Self::Serve(serve) => serve.execute(screen).await,
            Self::Runbook(command) => command.execute(screen).await,
            Self::Token(command) => command.execute(screen).await,
            Self::CloudInit(command) => command.execute(screen).await,
            Self::Adopt(adopt) => adopt.execute(screen).await,
            Self::Node(command) => command.execute(screen).await,
            Self::Teardown(teardown) => teardown.execute(screen).await,
            Self::Rehearse(rehearse) => rehearse.execute(screen).await,
            Self::Roll(command) => command.execute(screen).await,
            Self::Status(status) => status.execute(screen).await,
            Self::Ui(ui) => ui.execute(screen).await,
            Self::Notification(command) => command.execute(screen).await,
            Self::Run(command) => command.execute(screen).await,
            Self::Group(command) => command.execute(screen).await,
            Self::Notice(command) => command.execute(screen).await,
            Self::Terraform(command) => command.execute(screen).await,
            Self::Namespace(command) => command.execute(screen).await,
            Self::Whoami => whoami::execute(screen).await,
            Self::Key(command) => command.execute(screen).await,
            Self::Secret(command) => command.execute(screen).await,
            Self::Audit(audit) => audit.execute(screen).await,
            #[cfg(target_os = "linux")]
            Self::Backup(backup) => backup.execute(screen).await,
            #[cfg(target_os = "linux")]
            Self::Restore(restore) => restore.execute(screen).await,
            Self::ConfirmRestore => confirm_restore::execute(screen).await,
            #[cfg(target_os = "linux")]
            Self::MoveToPostgres(command) => command.execute(screen).await,
            Self::Completions { shell } => completions(screen, shell),
            Self::Manual { dir } => manual(screen, &dir),
        }
    }
}

/// Creates the client from the user's configuration. It prints a warning while the controller is unreachable.
fn client(screen: &Screen) -> Result<Client, Problem> {
    let screen = screen.clone();
    let overrides = ConfigOverrides { namespace: NAMESPACE.get().map(ToString::to_string), ..Default::default() };
    Ok(Client::new(Config::load_with_overrides(overrides)?)?.on_connection_event(move |event| match event {
        ConnectionEvent::Lost(problem) => screen.warn(format_args!("{}; trying again", printable(&problem.message))),
        ConnectionEvent::Regained => screen.note("The controller is back."),
    }))
}

fn completions(screen: &Screen, shell: Shell) -> Exit {
    // Generate into memory, because the generator panics if a write fails.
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
    fn the_argument_definitions_are_consistent() {
        Cli::command().debug_assert();
    }

    #[test]
    fn an_unset_shell_variable_never_selects_a_node() {
        for command in ["teardown", "rehearse"] {
            assert!(accepts(&[command, "web-1"]) && accepts(&[command, "--selector", "role=web"]));
            for rest in [&[][..], &[""], &["web-1", " "], &["--selector"], &["--selector", ""], &["--selector=role="]] {
                assert!(!accepts(&[&[command], rest].concat()), "{command} {rest:?}");
            }
        }
    }

    #[test]
    fn every_command_documents_its_arguments_and_its_json() {
        let mut commands: Vec<_> = Cli::command().get_subcommands().cloned().collect();
        while let Some(command) = commands.pop() {
            let name = command.get_name();
            if command.is_hide_set() {
                continue;
            }
            for argument in command.get_arguments().filter(|argument| !argument.is_hide_set()) {
                assert!(argument.get_help().is_some(), "{name} {}", argument.get_id());
            }
            let help = command.get_long_about().map(ToString::to_string).unwrap_or_default();
            assert!(command.has_subcommands() || help.contains("--json"), "{name}");
            commands.extend(command.get_subcommands().cloned());
        }
    }

    #[test]
    fn flags_that_contradict_each_other_are_refused() {
        assert!(!accepts(&["teardown", "web-1", "--selector", "role=web"]));
        assert!(!accepts(&["teardown", "web-1", "--resume", "--restart"]));
        assert!(accepts(&["teardown", "web-1", "--resume", "--skip", "stop", "--json"]));
    }
}
