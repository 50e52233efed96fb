//! `lastrites adopt`: its arguments, its progress and its table of results. The workflow is in the provisioning
//! crate.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::num::NonZeroU16;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use console::Style;
use lastrites_model::api::{Node, Problem};
use lastrites_model::runbook::RunbookName;
use lastrites_model::{parse_duration, printable};
use lastrites_provisioning::adopt::{
    AdoptEvent, AdoptOptions, Adoption, AdoptionSummary, Host, HostChange, HostResult, SshOptions, read_hosts_file,
};
use lastrites_provisioning::user_data::ReleaseKeys;

use super::{Exit, client};
use crate::live::{Board, FRAME_INTERVAL};
use crate::screen::{Screen, paint};
use crate::table::{Cell, cell, table};
use crate::values::{self, Pair};
use crate::{format, signals};

const MAX_TIMEOUT: Duration = Duration::from_secs(24 * 60 * 60);

/// Install or upgrade the agent on running hosts, over your own ssh.
///
/// Waits until each host is a connected node. A host needs systemd, flock, timeout and sha256sum, a login that
/// is root or may run `sudo -n sh`, and a network path to the controller. An existing node keeps its identity,
/// runbook and labels. If one host fails, the others continue. It is always safe to adopt a host again.
///
/// With --json: an array of {host, result, exit_code, node, warnings, error}. `result` is adopted, upgraded,
/// unchanged, packaged or failed.
///
/// The exit code is the highest of all hosts: 1 if the agent could not be stored or installed; 2 if the host
/// does not meet the requirements; 3 if ssh failed, the agent did not connect in time, or the node is forgotten
/// or belongs to another controller; 5 if the node is in conflict.
#[derive(Args)]
pub(crate) struct Adopt {
    /// A host or an alias from your SSH config. To give a port, write ssh://USER@HOST:PORT
    #[arg(value_name = "[USER@]HOST", required_unless_present = "hosts_file")]
    hosts: Vec<Host>,
    /// Read more hosts from this file, one on each line, with # for comments. - is stdin
    #[arg(long, value_name = "FILE")]
    hosts_file: Option<PathBuf>,
    /// The runbook for new nodes. Required if any host is not a node yet
    #[arg(long, value_name = "NAME")]
    runbook: Option<RunbookName>,
    /// A label for new nodes. Can be repeated
    #[arg(long = "label", value_name = "K=V", value_parser = values::label)]
    labels: Vec<Pair>,
    /// The name to join with, for a single host [default: its host name]
    #[arg(long, value_parser = identifier)]
    name: Option<String>,
    /// The instance id to join with, for a single host [default: cloud-init's, or else the machine id]
    #[arg(long, value_name = "ID", value_parser = identifier)]
    instance_id: Option<String>,
    /// Let `node upgrade` install agents that are signed by this ssh-ed25519 public key, also on existing nodes. Give
    /// the key's text
    #[arg(long = "release-key", value_name = "KEY")]
    release_keys: Option<ReleaseKeys>,
    /// How many hosts to adopt at a time, from 1 to 200.
    ///
    /// ssh can prompt for a password or a host key only if stdin is a terminal, and there is one host or this is 1.
    // The default is under ten, because sshd starts to refuse logins when ten are in progress, and a bastion
    // receives all of them.
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(u16).range(1..=200))]
    parallel: u16,
    /// Log in and check each host, but change nothing.
    ///
    /// This does not test whether the host can reach the controller.
    #[arg(long)]
    dry_run: bool,
    /// How long to wait for each login, and then for each node to connect. At most 24h
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = time_limit)]
    timeout: Duration,
    #[command(flatten)]
    ssh: SshFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Passed to ssh")]
struct SshFlags {
    /// The bastion to connect through
    #[arg(short = 'J', value_name = "BASTION")]
    jump: Option<OsString>,
    /// A private key. Can be repeated
    #[arg(short = 'i', value_name = "FILE")]
    identities: Vec<OsString>,
    /// The SSH port of the hosts that do not specify one
    #[arg(short = 'p', value_name = "PORT")]
    port: Option<NonZeroU16>,
    /// The SSH configuration file to use instead of ~/.ssh/config
    #[arg(short = 'F', value_name = "FILE")]
    config: Option<OsString>,
    /// An option in the format of the SSH configuration file. Can be repeated
    #[arg(short = 'o', value_name = "OPTION")]
    options: Vec<OsString>,
}

impl Adopt {
    pub(super) async fn execute(self, screen: &Screen) -> Exit {
        let Self {
            mut hosts,
            hosts_file,
            runbook,
            labels,
            name,
            instance_id,
            release_keys,
            parallel,
            dry_run,
            timeout,
            ssh,
        } = self;
        hosts.extend(hosts_file.as_deref().map(read_hosts_file).transpose()?.unwrap_or_default());
        let SshFlags { jump, identities, port, config, options } = ssh;
        let options = AdoptOptions {
            runbook,
            labels: values::by_key("label", labels)?,
            name,
            instance_id,
            release_keys,
            parallel: parallel.into(),
            timeout,
            dry_run,
            has_terminal: io::stdin().is_terminal(),
            ssh: SshOptions { jump, identities, port, config, options },
        };
        let client = client(screen)?;
        let mut adoption = Adoption::prepare(&client, hosts, options).await?;
        let stopped_by = run_with_progress(&mut adoption, screen, dry_run).await?;
        let AdoptionSummary { results, unrevoked_tokens } = adoption.finish(stopped_by).await;

        for id in unrevoked_tokens {
            screen.warn(format_args!("{id} may be unused. It expires soon, or run `lastrites token revoke {id}`."));
        }
        warn_about_duplicates(screen, &results);
        let headers = ["HOST", "RESULT", "NAME", "NODE", "INSTANCE ID", "ERROR"];
        screen.result(&results, || table(headers, results.iter().map(|result| row(result, dry_run))));
        Ok(results.iter().map(|result| result.exit_code).max().unwrap_or(0))
    }
}

/// Returns the interruption, if a signal stopped the adoption before it finished.
async fn run_with_progress(
    adoption: &mut Adoption<'_>,
    screen: &Screen,
    dry_run: bool,
) -> Result<Option<Problem>, Problem> {
    let stop = signals::stop()?;
    // The board would draw over the prompts of `ssh`.
    let board = if adoption.is_interactive() { None } else { Board::open(screen.progress(), adoption.host_count()) };
    let board = &board.map(RefCell::new);
    let on_event = |index, host: &Host, event: AdoptEvent<'_>| match event {
        AdoptEvent::Started(phase) => match board {
            Some(board) => board.borrow_mut().show(index, host.as_str(), phase.to_string(), true),
            None => screen.note(format_args!("{}: {phase}", host.as_str())),
        },
        AdoptEvent::LoginOutput(line) => screen.note(printable(line)),
        AdoptEvent::Finished(result) => {
            board.iter().for_each(|board| board.borrow_mut().end(index, result.exit_code != 0));
            print_result(screen, result, dry_run);
        }
    };
    let animate = async {
        while let Some(board) = board {
            tokio::time::sleep(FRAME_INTERVAL).await;
            board.borrow().draw();
        }
        std::future::pending().await
    };
    let signal = tokio::select! {
        biased;
        signal = stop => signal,
        () = adoption.run(&on_event) => return Ok(None),
        never = animate => never,
    };
    let signal = signal.hint("A first install that has not joined undoes itself. It is safe to adopt again.");
    screen.error(&signal);
    Ok(Some(signal))
}

fn print_result(screen: &Screen, result: &HostResult, dry_run: bool) {
    let host = result.host.as_str();
    match &result.error {
        Some(problem) => screen.problem(format_args!("{} {host}:", paint("error:").red().bold()), problem),
        None => {
            let node = result.node.as_ref().map(|node| format!(", {}", format::node(node))).unwrap_or_default();
            screen.note(format_args!("{host}: {}{node}", describe(result.result, dry_run)));
        }
    }
    result.warnings.iter().for_each(|warning| screen.warn(format_args!("{host}: {}", printable(warning))));
}

fn warn_about_duplicates(screen: &Screen, results: &[HostResult]) {
    let mut first_hosts = HashMap::new();
    for (host, node) in results.iter().filter_map(|result| Some((result.host.as_str(), result.node.as_ref()?))) {
        let first = *first_hosts.entry(&node.id).or_insert(host);
        if first != host {
            screen.warn(format_args!("{first} and {host} are one machine, {}.", format::node(node)));
        }
    }
}

fn describe(change: HostChange, dry_run: bool) -> &'static str {
    match (change, dry_run) {
        (HostChange::Adopted, false) => "adopted",
        (HostChange::Adopted, true) => "would adopt",
        (HostChange::Upgraded, false) => "upgraded",
        (HostChange::Upgraded, true) => "would upgrade",
        (HostChange::Unchanged, _) => "unchanged",
        (HostChange::Packaged, _) => "managed by its package",
        (HostChange::Failed, _) => "failed",
    }
}

fn row(HostResult { host, result, node, error, .. }: &HostResult, dry_run: bool) -> [Cell; 6] {
    let style = if error.is_some() { Style::new().red() } else { Style::new().green() };
    let node_cell = |field: fn(&Node) -> &str| cell(node.as_ref().map(field).unwrap_or_default());
    [
        cell(host.as_str()),
        Cell::styled(describe(*result, dry_run), style),
        node_cell(|node| &node.name),
        node_cell(|node| node.id.as_str()),
        node_cell(|node| &node.instance_id),
        cell(error.iter().flat_map(|problem| problem.message.lines()).next().unwrap_or_default()),
    ]
}

fn identifier(text: &str) -> Result<String, &'static str> {
    let is_valid = (1..=255).contains(&text.len()) && text.trim() == text && printable(text) == text;
    is_valid.then(|| text.to_owned()).ok_or("expected 1 to 255 bytes of printable text, with no space at either end")
}

fn time_limit(text: &str) -> Result<Duration, String> {
    let limit = Some(parse_duration(text)?).filter(|limit| !limit.is_zero() && *limit <= MAX_TIMEOUT);
    limit.ok_or_else(|| "expected more than 0, and at most 24h".to_owned())
}
