//! `lastrites notice`: gives, shows and releases removal notices.

use std::time::{Duration, SystemTime};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Subcommand};
use console::Style;
use lastrites_client::Client;
use lastrites_model::api::{
    Accepted, Code, Key, Notice, NoticeAction, NoticeId, NoticeRequest, NoticeState, Problem, Reason,
};
use lastrites_model::{Time, millis, parse_duration, printable};

use super::{Exit, client};
use crate::screen::Screen;
use crate::table::{Cell, cell, fields, table};
use crate::{live, signals, values};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Give notice that a host is about to be removed, and wait until it may be.
    ///
    /// Use this from an autoscaler or a hypervisor's hook. Unlike `teardown`, it waits for a host that has not joined
    /// yet, keeps to a deadline, and never repeats a step that has failed. Ctrl-C stops only the waiting.
    ///
    /// With --json: a Notice.
    ///
    /// Exits 0 if the teardown succeeded, or if the action calls for none. Otherwise the exit code is that of the
    /// notice's `error`.
    Create(Create),
    /// List notices, newest first.
    ///
    /// A notice is kept for 90 days.
    ///
    /// With --json: an array of Notice.
    List {
        /// Only notices in this state
        #[arg(long, value_parser = states())]
        state: Option<NoticeState>,
        /// How many notices to show
        #[arg(long, value_name = "N", default_value_t = 50)]
        limit: usize,
    },
    /// Show one notice.
    ///
    /// With --json: a Notice.
    Show {
        /// The notice's id
        id: NoticeId,
    },
    /// Stop holding a host, and record its notice as missed.
    ///
    /// The cloud then removes the host, even if a step is running.
    ///
    /// With --json: a Notice.
    Release {
        /// The notice's id
        id: NoticeId,
    },
}

#[derive(Args)]
pub(crate) struct Create {
    /// The host's instance id, or its node id
    host: String,
    /// What happens to the host. Only `terminate` runs its own steps, and `terminated` runs only the controller's
    #[arg(long, default_value = "terminate", value_parser = actions())]
    action: NoticeAction,
    /// When the host is removed in any case: a time such as 2030-01-01T12:00:00Z, or a duration from now
    #[arg(long, value_name = "TIME", value_parser = deadline)]
    deadline: Option<Time>,
    /// The event's own id. A repeat with the same key, action and host returns the first notice
    #[arg(long)]
    key: Option<Key>,
    /// Why the host is removed. Scripts get it as LASTRITES_REASON [default: unknown]
    #[arg(long, value_parser = values::reason())]
    reason: Option<Reason>,
    /// cloud-init's name for the host's cloud, if nodes in several clouds have this instance id
    #[arg(long, value_name = "NAME")]
    cloud: Option<String>,
    /// How long to wait for a node to join with this instance id [default: 2m]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    wait: Option<Duration>,
    /// If the teardown stops, how long to wait for an operator to finish it
    #[arg(long, value_name = "DURATION", default_value = "0", value_parser = parse_duration)]
    hold: Duration,
    /// Record the notice, and exit without waiting. Exit 0 then does not mean done
    #[arg(long)]
    detach: bool,
    /// Accept an instance id that an earlier node also had, and mean the newest node
    #[arg(long, short)]
    yes: bool,
}

fn states() -> impl TypedValueParser<Value = NoticeState> {
    PossibleValuesParser::new(NoticeState::ALL.iter().map(NoticeState::as_str)).try_map(|it| it.parse::<NoticeState>())
}

fn actions() -> impl TypedValueParser<Value = NoticeAction> {
    PossibleValuesParser::new(NoticeAction::ALL.iter().map(NoticeAction::as_str))
        .try_map(|it| it.parse::<NoticeAction>())
}

fn deadline(text: &str) -> Result<Time, &'static str> {
    let time = text.parse::<jiff::Timestamp>().ok().map(|time| Time::from_millis(time.as_millisecond()));
    let from_now = || parse_duration(text).ok().map(|duration| Time::from(SystemTime::now()) + duration);
    time.or_else(from_now).ok_or("write it like 2030-01-01T12:00:00Z or 2030-01-01T13:00:00+01:00, or like 90s")
}

impl Command {
    pub(super) async fn execute(self, screen: &Screen) -> Exit {
        let client = &client(screen)?;
        match self {
            Self::Create(create) => return create.execute(client, screen).await,
            Self::List { state, limit } => {
                let notices = client.notices(state, limit).await?;
                screen.result(&notices, || notice_table(&notices));
                if notices.is_empty() {
                    screen.note("No notices.");
                }
            }
            Self::Show { id } => show(screen, &client.notice(&id).await?),
            Self::Release { id } => {
                let notice = client.release_notice(&id).await?;
                screen.result(&notice, || summary(&notice));
            }
        }
        Ok(0)
    }
}

impl Create {
    async fn execute(self, client: &Client, screen: &Screen) -> Exit {
        let Self { host, action, deadline, key, reason, cloud, wait, hold, detach, yes: allow_successor } = self;
        let (wait_ms, hold_ms) = (wait.map(millis), millis(hold));
        let request = NoticeRequest { host, action, key, cloud, reason, deadline, wait_ms, hold_ms, allow_successor };
        if deadline.is_some_and(|deadline| deadline <= Time::from(SystemTime::now())) {
            screen.warn("the deadline has passed. A teardown starts, but this command does not wait for it");
        }
        let stop = signals::stop()?;
        let mut notice = client.create_notice(&request).await?;
        if !detach {
            notice = tokio::select! {
                ended = follow(client, screen, notice) => ended?,
                signal = stop => return Err(signal.hint("The teardown continues: see `lastrites notice list`.")),
            };
        }
        screen.result(&notice, || summary(&notice));
        let problem = problem_of(&notice).filter(|_| notice.ended_at.is_some());
        problem.iter().for_each(|problem| screen.error(problem));
        Ok(problem.map_or(0, |problem| problem.exit_code))
    }
}

/// Shows the notice's teardown, and returns the notice once it has ended.
async fn follow(client: &Client, screen: &Screen, mut notice: Notice) -> Result<Notice, Problem> {
    let mut output_after = 0;
    while notice.ended_at.is_none() {
        let changed = client.changed_notice(&notice);
        notice = match (notice.state, &notice.run_id, notice.held_until) {
            (NoticeState::TearingDown, Some(id), _) => {
                let accepted = Accepted { run: client.run(id).await?, output_after };
                output_after = i64::MAX.unsigned_abs();
                let mut changed = std::pin::pin!(changed);
                let mut shown = std::pin::pin!(live::follow_run(client, screen, accepted));
                tokio::select! {
                    () = &mut shown => changed.await?,
                    // At the deadline the notice ends, and the run does not.
                    notice = &mut changed => (tokio::time::timeout(Duration::from_secs(2), shown).await, notice?).1,
                }
            }
            (NoticeState::Held, _, Some(until)) => {
                notice.error.iter().for_each(|problem| screen.error(problem));
                screen.note(format_args!("The host is held until {until}, for an operator to finish its teardown."));
                changed.await?
            }
            (NoticeState::Waiting, ..) if notice.node_id.is_none() => {
                screen.note(format_args!("No node has this instance id yet. Waiting until {}.", notice.wait_until));
                changed.await?
            }
            _ => changed.await?,
        };
    }
    Ok(notice)
}

/// Why a notice that has ended is not a success.
pub(super) fn problem_of(notice: &Notice) -> Option<Problem> {
    let is_fine = matches!(notice.state, NoticeState::Succeeded | NoticeState::Ignored);
    let other = || (!is_fine).then(|| Problem::new(Code::Other, format!("{} is {}", notice.id, notice.state)));
    notice.error.clone().or_else(other)
}

fn summary(Notice { id, instance_id, state, .. }: &Notice) -> String {
    format!("{id} for {}: {state}", printable(instance_id))
}

pub(super) fn notice_table(notices: &[Notice]) -> String {
    let row = |notice: &Notice| {
        let Notice { id, instance_id, node_name, source, action, run_id, created_at, .. } = notice;
        let (node, run) = (node_name.clone().unwrap_or_default(), run_id.as_ref().map(ToString::to_string));
        [
            cell(id),
            cell(instance_id),
            cell(node),
            cell(source),
            cell(action),
            state_cell(notice),
            cell(run.unwrap_or_default()),
            cell(created_at),
        ]
    };
    table(["ID", "INSTANCE", "NODE", "SOURCE", "ACTION", "STATE", "RUN", "CREATED"], notices.iter().map(row))
}

fn state_cell(notice: &Notice) -> Cell {
    let style = match notice.state {
        NoticeState::Succeeded => Style::new().green(),
        NoticeState::Waiting | NoticeState::TearingDown => Style::new().cyan(),
        NoticeState::Held | NoticeState::Missed => Style::new().red(),
        NoticeState::Ignored | NoticeState::Unrecognized(_) => Style::new(),
    };
    let until = notice.held_until.map(|until| format!(" until {until}")).unwrap_or_default();
    Cell::styled(format!("{}{until}", notice.state), style)
}

fn show(screen: &Screen, notice: &Notice) {
    screen.result(notice, || {
        let mut lines = vec![
            ("id", cell(&notice.id)),
            ("state", state_cell(notice)),
            ("action", cell(notice.action)),
            ("reason", cell(notice.reason)),
            ("instance id", cell(&notice.instance_id)),
            ("source", cell(notice.source)),
        ];
        let node = notice.node_name.as_ref().zip(notice.node_id.as_ref());
        lines.extend(notice.group.iter().map(|group| ("group", cell(group))));
        lines.extend(node.map(|(name, id)| ("node", cell(format!("{name} ({id})")))));
        lines.extend(notice.run_id.iter().map(|run| ("teardown", cell(run))));
        lines.extend((notice.state == NoticeState::Waiting).then(|| ("waits until", cell(notice.wait_until))));
        lines.extend(notice.deadline.map(|at| ("deadline", cell(at))));
        lines.push(("created", cell(format!("{} by {}", notice.created_at, notice.created_by))));
        lines.extend(notice.ended_at.map(|at| ("ended", cell(at))));
        fields(lines)
    });
    notice.error.iter().for_each(|problem| screen.problem("why:", problem));
    if notice.state == NoticeState::Held {
        screen.note(format_args!(
            "To let the host go without its teardown, run `lastrites notice release {}`.",
            notice.id
        ));
    }
}
