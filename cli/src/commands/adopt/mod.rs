//! `lastrites adopt`.

mod far;
mod hosts;
mod report;
mod ssh;
mod supplies;
mod visit;

use std::cell::RefCell;
use std::collections::HashSet;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use futures_util::{StreamExt, stream};
use lastrites_model::api::Problem;
use lastrites_model::runbook::RunbookName;
use lastrites_model::{check_labels, parse_duration, printable};
use lastrites_provisioning::user_data::Script;

use self::hosts::Host;
use self::report::Outcome;
use self::supplies::Supplies;
use self::visit::Plan;
use super::{Exit, client};
use crate::live::{Board, FRAME};
use crate::screen::Screen;
use crate::signals;
use crate::values::{self, Pair};

/// For the tokens that are still open at the end, as after Ctrl-C.
const REVOKE_TIME: Duration = Duration::from_secs(5);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Args)]
pub(crate) struct Adopt {
    /// A host, as ssh takes it
    #[arg(value_name = "[USER@]HOST", required_unless_present = "hosts_file")]
    hosts: Vec<Host>,
    /// More hosts, one a line, with # for comments. - is stdin
    #[arg(long, value_name = "FILE")]
    hosts_file: Option<PathBuf>,
    /// The runbook of the hosts that are no nodes yet
    #[arg(long, value_name = "NAME")]
    runbook: Option<RunbookName>,
    /// A label for them. May repeat
    #[arg(long = "label", value_name = "K=V", value_parser = values::pair)]
    labels: Vec<Pair>,
    /// The name to join under, for one host [default: its host name]
    #[arg(long, value_parser = identifier)]
    name: Option<String>,
    /// The instance id to join with, for one host [default: cloud-init's, or else its machine id]
    #[arg(long, value_name = "ID", value_parser = identifier)]
    instance_id: Option<String>,
    /// How many hosts at a time. With 1, ssh may ask questions on a terminal
    // sshd begins to refuse logins when ten are under way, and a bastion gets them all.
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(u16).range(1..=200))]
    parallel: u16,
    /// Log in and check each host, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// How long to wait for each login, and then for each node to connect
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = time_limit)]
    timeout: Duration,
    #[command(flatten)]
    ssh: ssh::Flags,
}

impl Adopt {
    pub(super) async fn execute(self, screen: &Screen) -> Exit {
        let Self { mut hosts, hosts_file, runbook, labels, name, instance_id, parallel, dry_run, timeout, ssh } = self;
        hosts.extend(hosts_file.as_deref().map(hosts::read).transpose()?.unwrap_or_default());
        let mut seen = HashSet::new();
        hosts.retain(|host| seen.insert(host.clone()));
        if hosts.len() > 1 && (name.is_some() || instance_id.is_some()) {
            let message = format!("--name and --instance-id take exactly one host, and there are {}", hosts.len());
            return Err(Problem::invalid(message).hint("Adopt them one by one."));
        }
        let labels = values::by_key("label", labels)?;
        check_labels(&labels).map_err(Problem::invalid)?;

        let client = &client(screen)?;
        Script::check_reachable(&client.controller().await?)?;
        if let Some(runbook) = &runbook {
            client.runbook(runbook).await?;
        }
        let parallel = hosts.len().min(parallel.into());
        let asks_on = Some(screen).filter(|_| parallel == 1 && io::stdin().is_terminal());
        let supplies = Supplies::new(client);
        let plan = Plan { client, supplies, ssh, asks_on, runbook, labels, name, instance_id, timeout, dry_run };

        let outcomes = adopt_all(&plan, &hosts, parallel, screen).await?;
        let _ = tokio::time::timeout(REVOKE_TIME, plan.supplies.close_all()).await;
        for id in plan.supplies.open_tokens() {
            screen.warn(format_args!("{id} may be unused. It expires soon, or run `lastrites token revoke {id}`."));
        }
        report::conclude(screen, &outcomes, dry_run);
        Ok(outcomes.iter().map(|outcome| outcome.exit_code).max().unwrap_or(0))
    }
}

/// One outcome for each host, in their order. No `ssh` outlives this.
async fn adopt_all(plan: &Plan<'_>, hosts: &[Host], parallel: usize, screen: &Screen) -> Result<Vec<Outcome>, Problem> {
    let stop = signals::stop()?;
    // It would draw over ssh's questions.
    let board = plan.asks_on.is_none().then(|| Board::open(screen.progress(), hosts.len())).flatten();
    let board = &board.map(RefCell::new);
    let mut outcomes: Vec<_> = hosts.iter().map(|_| None).collect();
    let visit = |(index, host): (usize, Host)| async move {
        let tell = |doing: &str| match board {
            Some(board) => board.borrow_mut().show(index, host.as_str(), doing.to_owned(), true),
            None => screen.note(format_args!("{}: {doing}", host.as_str())),
        };
        (index, visit::adopt(plan, &host, &tell).await)
    };
    let work = stream::iter(hosts.iter().cloned().enumerate()).map(visit).buffer_unordered(parallel);
    let work = work.for_each(|(index, outcome)| {
        board.iter().for_each(|board| board.borrow_mut().end(index, outcome.exit_code != 0));
        outcome.announce(screen, plan.dry_run);
        outcomes[index] = Some(outcome);
        async {}
    });
    let animate = async {
        while let Some(board) = board {
            tokio::time::sleep(FRAME).await;
            board.borrow().draw();
        }
        std::future::pending().await
    };
    let stopped_by = tokio::select! {
        biased;
        signal = stop => signal,
        () = work => return Ok(outcomes.into_iter().flatten().collect()),
        never = animate => never,
    };
    let stopped_by = stopped_by.hint("A first install that has not joined undoes itself. It is safe to adopt again.");
    screen.error(&stopped_by);
    let cut_short = |host| Outcome::new(host, Err(stopped_by.clone()), None, Vec::new());
    Ok(outcomes.into_iter().zip(hosts).map(|(outcome, host)| outcome.unwrap_or_else(|| cut_short(host))).collect())
}

fn identifier(text: &str) -> Result<String, &'static str> {
    let fits = (1..=255).contains(&text.len()) && text.trim() == text && printable(text) == text;
    fits.then(|| text.to_owned()).ok_or("expected 1 to 255 bytes of printable text, with no space at either end")
}

fn time_limit(text: &str) -> Result<Duration, String> {
    let limit = Some(parse_duration(text)?).filter(|limit| !limit.is_zero() && *limit <= LONGEST_TIMEOUT);
    limit.ok_or_else(|| "expected more than 0, and at most 24h".to_owned())
}
