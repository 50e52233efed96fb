//! Error messages for stop reasons and refusals: what happened, to which node and step, and what to do.

use super::run::Kind;
use super::{Refusal, Run, StopReason};
use crate::api::{Code, Node, NodeRef, Problem};
use crate::{printable, shell_word};

impl Node {
    /// The error that explains why nothing can run on this node, if the node is in conflict.
    pub fn conflict(&self) -> Option<Problem> {
        Some(StopReason::Candidate { current: self.conflicts_with.clone()? }.explain(self.node_ref(), None))
    }
}

impl StopReason {
    /// The error code, which also determines the exit code.
    pub(super) fn code(&self) -> Code {
        match self {
            Self::Failed { .. } => Code::StepFailed,
            Self::Cancelled | Self::Superseded | Self::Forgotten => Code::Cancelled,
            Self::Blocked(_) => Code::Blocked,
            Self::Unreachable => Code::NodeUnreachable,
            Self::Unknown { .. } => Code::OutcomeUnknown,
            Self::Rebooted | Self::TooOld | Self::OtherRunbook { .. } => Code::Stale,
            Self::HasCandidate { .. }
            | Self::Candidate { .. }
            | Self::Disputed { .. }
            | Self::PossiblyRejoined { .. } => Code::Conflict,
            Self::Missed => Code::Missed,
            Self::Interrupted | Self::ShutDown => Code::Interrupted,
        }
    }

    pub fn explain(&self, node: NodeRef<'_>, run: Option<&Run>) -> Problem {
        let id = node.id;
        let restartable = |command: String| (command.clone(), format!("run `{command} --restart`"));
        let (again, restart) = match run.map(|run| (&run.kind, &run.definition.runbook)) {
            Some((Kind::Task { key, .. }, runbook)) => (
                format!("lastrites run start {id} --runbook {runbook} --key {}", shell_word(key.as_str())),
                "start a run with a new key".to_owned(),
            ),
            Some((Kind::Drain { .. }, _)) => restartable(format!("lastrites node drain {id}")),
            Some((Kind::Resume { .. }, _)) => restartable(format!("lastrites node resume {id}")),
            _ => restartable(format!("lastrites teardown {id}")),
        };
        let is_resume = run.is_some_and(|run| matches!(run.kind, Kind::Resume { .. }));
        let give_up = match run.map(|run| &run.kind) {
            Some(Kind::Drain { .. }) => format!(" To undo the drain, run `lastrites node resume {id}`."),
            _ => String::new(),
        };
        let rehearsal = run.is_some_and(Run::is_rehearsal);
        let resume_or_restart =
            format!("To keep the completed steps, run `{again} --resume`. To start from the first step, {restart}.");
        let (message, hint) = match self {
            Self::Failed { step, outcome } if rehearsal => (
                format!("the check of step {step} for {node} {}", printable(&outcome.to_string())),
                format!("Fix the node or the runbook, then run `lastrites rehearse {id}`."),
            ),
            Self::Failed { step, outcome } => (
                format!("step {step} for {node} {}", printable(&outcome.to_string())),
                format!(
                    "Fix the cause, or update the script with `lastrites runbook set {} FILE`. Then run `{again}` to \
                     continue from this step, or add `--skip {}` to skip the step.{give_up}",
                    run.map_or("NAME", |run| run.definition.runbook.as_str()),
                    shell_word(step.as_str())
                ),
            ),
            Self::Cancelled if rehearsal => {
                (format!("the rehearsal of {node} was cancelled"), format!("Run `lastrites rehearse {id}` again."))
            }
            Self::Cancelled => {
                (format!("the run on {node} was cancelled"), format!("To continue where it stopped, run `{again}`."))
            }
            Self::Blocked(holder) => (
                format!(
                    "{node} was not touched: the teardown {} of {} stopped before finishing, and still holds its slot \
                     under max_parallel",
                    holder.run,
                    NodeRef { id: &holder.node_id, name: &holder.node_name }
                ),
                format!(
                    "Finish that teardown with `lastrites teardown {}`, or release its slot with `lastrites run cancel \
                     {}`.",
                    holder.node_id, holder.run
                ),
            ),
            Self::Unreachable if rehearsal => (
                format!("{node} is unreachable: its agent has no working link"),
                "Run `lastrites-agent status` on the host.".to_owned(),
            ),
            Self::Unreachable if is_resume => (
                format!("{node} is not back, so it stays drained: its agent did not answer in time"),
                format!("Start the host, or run `lastrites-agent status` on it. Then run `{again}`."),
            ),
            Self::Unreachable => (
                format!("{node} is unreachable: its agent did not answer in time"),
                format!(
                    "If the host is up, run `lastrites-agent status` on it. If the host is dead, `{again} \
                     --if-unreachable skip --wait 0` runs only the controller's steps."
                ),
            ),
            Self::Unknown { step, offline } => (
                format!(
                    "the outcome of step {step} for {node} is unknown: the step may have started, and {}",
                    if *offline { "the node is offline" } else { "its result is lost" }
                ),
                format!(
                    "{}To run the step again, run `{again} --resume`. To skip it, run `{again} --skip {}`.{}",
                    if *offline { "If the node reconnects, it will report the result. " } else { "" },
                    shell_word(step.as_str()),
                    if *offline { " If the host is dead, add `--if-unreachable skip`." } else { "" },
                ),
            ),
            Self::Rebooted => (
                format!("{node} has rebooted since its steps ran, so its services may be running again"),
                resume_or_restart,
            ),
            Self::TooOld => (
                format!("the completed steps for {node} are over 24 hours old, so its services may be running again"),
                resume_or_restart,
            ),
            Self::OtherRunbook { was } => (
                format!(
                    "the completed steps for {node} belong to runbook {was}, and the node's new runbook has steps with \
                     the same names"
                ),
                resume_or_restart,
            ),
            Self::HasCandidate { candidate } => (
                format!("{node} is offline, and {candidate} claims its instance id: the host may have been re-imaged"),
                format!(
                    "If {candidate} is now the host, run `lastrites node forget {id}`, which promotes {candidate}. \
                     Otherwise, run `lastrites node forget {candidate}`. Then try again."
                ),
            ),
            Self::Disputed { candidate: None } => (
                format!(
                    "two hosts have used the key of {node}: one is a copy of the other, and the second to connect could \
                     not join as a new node"
                ),
                format!(
                    "`lastrites node show {id}` shows the addresses of the host that kept the key. If that host is the \
                     original, run `lastrites node revive {id}`. Otherwise, give the original a new join token, and \
                     then run `lastrites node forget {id}`."
                ),
            ),
            Self::Disputed { candidate: Some(candidate) } => (
                format!(
                    "two hosts have used the key of {node}: one is a copy of the other, and the second to connect is \
                     now {candidate}"
                ),
                format!(
                    "`lastrites node show` shows the addresses of each node. If {candidate} is the original, run \
                     `lastrites node forget {id}`, which promotes {candidate}. If it is the copy, run `lastrites node \
                     forget {candidate}`."
                ),
            ),
            Self::PossiblyRejoined { other: None } => (
                format!(
                    "{node} is offline, and a host that may be the same host tried to join with a token that is no \
                     longer valid"
                ),
                format!(
                    "Give that host a new token, and tear down the node that it joins as. If that host is a copy and \
                     the original is dead, run `{again}` with `--skip STEP` for each of the node's steps."
                ),
            ),
            Self::PossiblyRejoined { other: Some(other) } => (
                format!("{node} is offline, and {other} may be the same host under another instance id"),
                format!(
                    "If it is the same host, run `lastrites teardown {other}`. If it is a copy and the original is \
                     dead, run `{again}` with `--skip STEP` for each of the node's steps."
                ),
            ),
            Self::Candidate { current } => (
                format!("{node} is in conflict, so nothing runs on it: {current} had its instance id first"),
                format!(
                    "If {id} has replaced that host, run `lastrites node forget {current}`, which promotes {id}. \
                     Otherwise, run `lastrites node forget {id}`."
                ),
            ),
            Self::Interrupted => (
                format!("{node} reported results that no caller was waiting for, and the run has not finished"),
                format!(
                    "To continue the run, run `{again}`. To return the node to service, run `lastrites node revive \
                     {id}`."
                ),
            ),
            Self::ShutDown => (
                format!("{node} ran its own steps as it was being shut down, and the controller's steps have not run"),
                format!("To run them, run `{again}`. If the host was only stopped, run `lastrites node revive {id}`."),
            ),
            Self::Missed => (
                format!("the host of {node} was gone before its own steps had succeeded"),
                format!(
                    "The controller's steps are done. If a caller needs a success, run `{again} --if-unreachable skip`."
                ),
            ),
            Self::Superseded => (
                format!("{node} was revived after this teardown started, and the database had no record of that"),
                format!("To start a new teardown, run `{again}`."),
            ),
            Self::Forgotten => (
                format!("{node} was forgotten before the run ended"),
                "If the host still exists, have it join again with a new token, and start a run on the new node."
                    .to_owned(),
            ),
        };
        Problem::new(self.code(), message).hint(hint)
    }
}

impl Refusal {
    pub fn explain(&self, node: NodeRef<'_>) -> Problem {
        match self {
            Self::Stopped(stop) => stop.explain(node, None),
            Self::Stale(stop, run) => stop.explain(node, Some(run)),
            Self::NoSuchStep { step, definition } => {
                let names: Vec<_> = definition.outline.steps.iter().map(|step| step.name.as_str()).collect();
                Problem::invalid(format!("runbook {} of {node} has no step {step} to skip", definition.runbook))
                    .hint(format!("Its steps are: {}.", names.join(", ")))
            }
            Self::InProgress(kind, run) => Problem::invalid(format!("the {kind} of {node} is still in progress"))
                .hint(format!("Wait for it, or run `lastrites run cancel {run}` first.")),
            Self::Connected => Problem::new(Code::Conflict, format!("{node} is connected, so its host still exists")),
            Self::NotInService => {
                Problem::invalid(format!("the teardown of {node} has started, so it is not in service"))
                    .hint(format!("To keep the host, run `lastrites node revive {}` first.", node.id))
            }
            Self::NotDrained => Problem::invalid(format!("{node} is not drained, so there is nothing to resume")),
            Self::DrainedByHand => {
                Problem::invalid(format!("{node} was drained by hand, so the gate does not resume it"))
                    .hint(format!("Run `lastrites node resume {}` when the host is ready.", node.id))
            }
            Self::StepRunning(step, run) => {
                Problem::invalid(format!("step {step} for {node} is running, and cannot be skipped"))
                    .hint(format!("Wait for it, or run `lastrites run cancel {run}` first."))
            }
            Self::KeyTaken { key, runbook } => Problem::invalid(format!(
                "on {node}, the key {key} belongs to a run of runbook {runbook}, and this request has a different \
                 runbook or different vars"
            ))
            .hint("Use a new key, or repeat the request with the runbook and vars of that run."),
            Self::AlreadySucceeded(run) => {
                Problem::invalid(format!("{run} on {node} has already succeeded, so there is nothing to cancel"))
            }
            Self::NoSuchRun(run) => Problem::new(Code::NotFound, format!("{node} has no run {run}"))
                .hint("Run `lastrites run list` to see the run ids."),
            Self::LinkReplaced => Problem::new(Code::Internal, format!("another link of {node} has replaced this one")),
        }
    }
}
