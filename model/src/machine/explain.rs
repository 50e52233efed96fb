//! Puts stops and refusals into words: what happened, to which node and step, and the way out.

use std::fmt;

use super::run::Kind;
use super::{NodeRef, Refusal, Run, StopReason};
use crate::api::{Code, Problem};
use crate::{printable, shell_word};

impl fmt::Display for NodeRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", printable(self.name), self.id)
    }
}

impl StopReason {
    pub(super) fn code(&self) -> Code {
        match self {
            Self::Failed { .. } => Code::StepFailed,
            Self::Cancelled | Self::Superseded | Self::Forgotten => Code::Cancelled,
            Self::Blocked(_) => Code::Blocked,
            Self::Unreachable => Code::NodeUnreachable,
            Self::Unknown { .. } => Code::OutcomeUnknown,
            Self::Rebooted | Self::Aged | Self::OtherRunbook { .. } => Code::Stale,
            Self::Contested { .. } | Self::Candidate { .. } | Self::Disputed { .. } | Self::PossiblyRejoined { .. } => {
                Code::Conflict
            }
            Self::Interrupted | Self::ShutDown => Code::Interrupted,
        }
    }

    pub fn explain(&self, node: NodeRef<'_>, run: Option<&Run>) -> Problem {
        let id = node.id;
        let (again, restart) = match run.map(|run| (&run.kind, &run.definition.runbook)) {
            Some((Kind::Task { key, .. }, runbook)) => (
                format!("lastrites run start {id} --runbook {runbook} --key {}", shell_word(key.as_str())),
                "start a run with a new key".to_owned(),
            ),
            _ => (format!("lastrites teardown {id}"), format!("run `lastrites teardown {id} --restart`")),
        };
        let rehearsal = run.is_some_and(Run::is_rehearsal);
        let keep_or_redo = format!("To keep what was done, run `{again} --resume`. To begin from the top, {restart}.");
        let (message, hint) = match self {
            Self::Failed { step, outcome } if rehearsal => (
                format!("the check of step {step} for {node} {}", printable(&outcome.to_string())),
                format!("Mend the node or the runbook, then run `lastrites rehearse {id}`."),
            ),
            Self::Failed { step, outcome } => (
                format!("step {step} for {node} {}", printable(&outcome.to_string())),
                format!(
                    "Mend the cause, or the script with `lastrites runbook set {} FILE`. Then `{again}` goes on from \
                     this step; with `--skip {}` it passes over it.",
                    run.map_or("NAME", |run| run.definition.runbook.as_str()),
                    shell_word(step.as_str())
                ),
            ),
            Self::Cancelled if rehearsal => {
                (format!("the rehearsal of {node} was cancelled"), format!("Run `lastrites rehearse {id}` again."))
            }
            Self::Cancelled => {
                (format!("the run on {node} was cancelled"), format!("`{again}` goes on from where it stopped."))
            }
            Self::Blocked(holder) => (
                format!(
                    "{node} was not touched: the teardown {} of {} has stopped short, and keeps its place under \
                     max_parallel",
                    holder.run,
                    NodeRef { id: &holder.node_id, name: &holder.node_name }
                ),
                format!(
                    "Finish that one with `lastrites teardown {}`, or give up its place with `lastrites run cancel {}`.",
                    holder.node_id, holder.run
                ),
            ),
            Self::Unreachable if rehearsal => (
                format!("{node} is unreachable: its agent has no working link"),
                "Run `lastrites-agent status` on the host.".to_owned(),
            ),
            Self::Unreachable => (
                format!("{node} is unreachable: its agent did not answer in time"),
                format!(
                    "If the host is up, run `lastrites-agent status` on it. If it is dead, `{again} --if-unreachable \
                     skip --wait 0` runs the controller's steps alone."
                ),
            ),
            Self::Unknown { step, absent } => (
                format!(
                    "the outcome of step {step} for {node} is unknown: it may have begun, and {}",
                    if *absent { "the node has gone away" } else { "its result is lost" }
                ),
                format!(
                    "{}To run the step again, run `{again} --resume`. To pass over it, run `{again} --skip {}`.{}",
                    if *absent { "If the node comes back, so does the result. " } else { "" },
                    shell_word(step.as_str()),
                    if *absent { " If the host is dead, add `--if-unreachable skip`." } else { "" },
                ),
            ),
            Self::Rebooted => {
                (format!("{node} has rebooted since its steps were done, so its services may be back"), keep_or_redo)
            }
            Self::Aged => {
                (format!("the steps done for {node} are over 24 hours old, so its services may be back"), keep_or_redo)
            }
            Self::OtherRunbook { was } => (
                format!(
                    "the steps done for {node} were those of runbook {was}, and its new one has steps of the same names"
                ),
                keep_or_redo,
            ),
            Self::Contested { candidate } => (
                format!("{node} is away, and {candidate} claims its instance id: the host may have been re-imaged"),
                format!(
                    "If {candidate} is the host now, run `lastrites node forget {id}`, which promotes it. If it is not, \
                     run `lastrites node forget {candidate}`. Then ask again."
                ),
            ),
            Self::Disputed { candidate: None } => (
                format!("two hosts have had the key of {node}, one a copy of the other, and the other could not join"),
                format!(
                    "`lastrites node show {id}` gives the addresses of the one that kept it. If that is the original, \
                     run `lastrites node revive {id}`. If not, give the original a new token, and then run \
                     `lastrites node forget {id}`."
                ),
            ),
            Self::Disputed { candidate: Some(candidate) } => (
                format!(
                    "two hosts have had the key of {node}, one a copy of the other, and the other is now {candidate}"
                ),
                format!(
                    "`lastrites node show` gives the addresses of each. If {candidate} is the original, run `lastrites \
                     node forget {id}`, which promotes it. If it is the copy, run `lastrites node forget {candidate}`."
                ),
            ),
            Self::PossiblyRejoined { other: None } => (
                format!("{node} is away, and a host that may be the same one has tried to join with a spent token"),
                format!(
                    "Give that host a new token, and tear down the node that it becomes. If it is a copy, and this \
                     host is dead, run `{again}` with `--skip STEP` for each of the node's steps."
                ),
            ),
            Self::PossiblyRejoined { other: Some(other) } => (
                format!("{node} is away, and {other} may be the same host under another instance id"),
                format!(
                    "If it is, run `lastrites teardown {other}`. If it is a copy, and this host is dead, run `{again}` \
                     with `--skip STEP` for each of the node's steps."
                ),
            ),
            Self::Candidate { current } => (
                format!("{node} is in conflict: {current} had its instance id first, so nothing runs on it"),
                format!(
                    "If it has replaced that host, run `lastrites node forget {current}`, which promotes it. If it \
                     has not, run `lastrites node forget {id}`."
                ),
            ),
            Self::Interrupted => (
                format!("results have come from {node} that no caller was waiting for"),
                format!(
                    "`{again}` goes on from there. To return the node to service, run `lastrites node revive {id}`."
                ),
            ),
            Self::ShutDown => (
                format!("{node} ran its own steps as it powered off, and the controller's remain"),
                format!("`{again}` runs those. If the host was only stopped, run `lastrites node revive {id}`."),
            ),
            Self::Superseded => (
                format!("{node} has been revived since this teardown began, which the store did not know"),
                format!("`{again}` begins a new one."),
            ),
            Self::Forgotten => return Problem::new(self.code(), format!("{node} was forgotten before the run ended")),
        };
        Problem::new(self.code(), message).hint(hint)
    }
}

impl Refusal {
    pub fn explain(&self, node: NodeRef<'_>) -> Problem {
        match self {
            Self::Stopped(stop) => stop.explain(node, None),
            Self::Distrusted(stop, run) => stop.explain(node, Some(run)),
            Self::NoSuchStep { step, definition } => {
                let names: Vec<_> = definition.outline.steps.iter().map(|step| step.name.as_str()).collect();
                Problem::invalid(format!("runbook {} of {node} has no step {step} to skip", definition.runbook))
                    .hint(format!("Its steps are: {}.", names.join(", ")))
            }
            Self::StillGoing(run) => Problem::invalid(format!("the teardown of {node} is still going"))
                .hint(format!("Wait for it, or run `lastrites run cancel {run}` first.")),
            Self::StepRunning(step, run) => {
                Problem::invalid(format!("step {step} for {node} is running, and cannot be skipped"))
                    .hint(format!("Wait for it, or run `lastrites run cancel {run}` first."))
            }
            Self::KeyTaken { key, runbook } => Problem::invalid(format!(
                "on {node}, the key {key} belongs to a run of runbook {runbook}, with its own vars"
            ))
            .hint("For another runbook or other vars, use another key."),
            Self::AlreadySucceeded(run) => Problem::invalid(format!("{run} on {node} has already succeeded")),
            Self::NoSuchRun(run) => Problem::new(Code::NotFound, format!("{node} has no run {run}")),
            Self::LinkReplaced => Problem::new(Code::Internal, format!("another link of {node} has replaced this one")),
        }
    }
}
