//! The operations, when each applies, and the use case that it calls.

use std::str::FromStr;
use std::sync::Arc;

use lastrites_model::api::{
    Code, DrainRequest, NodeState, RehearsalRequest, Run, RunKind, RunOptions, TaskRequest, TeardownRequest,
};
use lastrites_model::runbook::IfUnreachable;
use lastrites_model::{NodeId, StepName};

use super::Target;
use crate::context::Context;
use crate::error::Result;
use crate::service::access::Action;
use crate::service::{nodes, runs};
use crate::store::Caller;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Operation {
    Rehearse,
    TearDown,
    Revive,
    Forget,
    Cancel,
    /// Continues a run that has stopped, from the step that it stopped at.
    Retry,
    Skip,
    Restart,
}

/// What an operation has led to.
pub(super) enum Done {
    Run(Box<Run>),
    Node(Option<NodeId>),
}

impl FromStr for Operation {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let all = [
            Self::Rehearse,
            Self::TearDown,
            Self::Revive,
            Self::Forget,
            Self::Cancel,
            Self::Retry,
            Self::Skip,
            Self::Restart,
        ];
        all.into_iter().find(|operation| operation.as_str() == text).ok_or("there is no such operation")
    }
}

impl Operation {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Rehearse => "rehearse",
            Self::TearDown => "tear-down",
            Self::Revive => "revive",
            Self::Forget => "forget",
            Self::Cancel => "cancel",
            Self::Retry => "retry",
            Self::Skip => "skip",
            Self::Restart => "restart",
        }
    }

    pub(super) fn label(self, target: &Target) -> String {
        let run = target.run();
        match (self, target.stopped_step(), run) {
            (Self::Rehearse, ..) => "Rehearse".to_owned(),
            (Self::TearDown, ..) => "Tear down".to_owned(),
            (Self::Revive, ..) => "Revive".to_owned(),
            (Self::Forget, ..) => "Forget".to_owned(),
            (Self::Cancel, _, Some(Run { exit_code: Some(_), .. })) => "Release the slot".to_owned(),
            (Self::Cancel, ..) => "Cancel the run".to_owned(),
            (Self::Retry, Some(step), _) => format!("Retry {step}"),
            (Self::Retry, None, _) => format!("Continue the {}", run.map_or("run", |run| run.kind.as_str())),
            (Self::Skip, step, _) => format!("Skip {}", step.map_or("the step", StepName::as_str)),
            (Self::Restart, ..) => "Start over".to_owned(),
        }
    }

    pub(super) fn is_for_run(self) -> bool {
        matches!(self, Self::Cancel | Self::Retry | Self::Skip | Self::Restart)
    }

    pub(super) fn takes_several(self) -> bool {
        matches!(self, Self::Rehearse | Self::TearDown)
    }

    /// Whether it runs steps that change a host.
    pub(super) fn runs_steps(self) -> bool {
        matches!(self, Self::TearDown | Self::Retry | Self::Skip | Self::Restart)
    }

    /// Without the run, the least that the operation needs.
    pub(crate) fn action(self, run: Option<&Run>) -> Action {
        match (self, run.map(|run| run.kind)) {
            (Self::Rehearse, _) => Action::Rehearse,
            (Self::Revive, _) => Action::Revive,
            (Self::Forget, _) => Action::ForgetNode,
            (Self::Cancel, _) => Action::Cancel,
            (_, Some(RunKind::Task)) => Action::StartTask,
            (_, Some(RunKind::Drain | RunKind::Resume)) => Action::Drain,
            _ => Action::TearDown,
        }
    }

    pub(crate) fn offered(target: &Target) -> Vec<Self> {
        let (details, node) = (&target.node, &target.node.node);
        let only = |choices: &[(Self, bool)]| choices.iter().filter(|choice| choice.1).map(|choice| choice.0).collect();
        let Some(stored) = &target.run else {
            let is_usable = node.state == NodeState::InService && !details.is_disputed;
            let has_begun =
                matches!(node.state, NodeState::TearingDown | NodeState::TornDown) && !details.is_teardown_active;
            let is_in_conflict = node.state == NodeState::Conflict || !details.candidates.is_empty();
            return only(&[
                (Self::Rehearse, is_usable),
                (Self::TearDown, is_usable),
                (Self::Revive, if details.is_disputed { details.candidates.is_empty() } else { has_begun }),
                (Self::Forget, !node.connected || is_in_conflict || details.is_disputed),
            ]);
        };
        let run = &stored.run;
        // A request names a node and not a run. For any other than the node's current run, it would start a new one.
        let is_current = match run.kind {
            RunKind::Teardown => node.teardown_id.as_ref() == Some(&run.id),
            RunKind::Drain | RunKind::Resume => {
                node.state == NodeState::InService && details.last_drain_or_resume.as_ref() == Some(&run.id)
            }
            RunKind::Task => true,
            RunKind::Rehearsal | RunKind::ReadinessCheck | RunKind::Unrecognized(_) => false,
        };
        let has_stopped = is_current && run.error.as_ref().is_some_and(|error| error.code != Code::Missed);
        only(&[
            (Self::Retry, has_stopped),
            (Self::Skip, has_stopped && target.stopped_step().is_some()),
            (Self::Restart, has_stopped && target.has_doubtful_progress() && run.kind != RunKind::Task),
            (Self::Cancel, run.exit_code.is_none() || stored.has_slot),
        ])
    }

    /// `options` has what the form adds.
    pub(super) async fn perform(
        self,
        context: &Context,
        caller: &Arc<Caller>,
        target: &Target,
        mut options: RunOptions,
    ) -> Result<Done> {
        let (node, run, restart) = (&target.node.node.id, target.run(), self == Self::Restart);
        options.resume = self == Self::Retry && target.has_doubtful_progress();
        options.skip.extend(target.stopped_step().filter(|_| self == Self::Skip).cloned());
        // A run that has started no step would otherwise lose its reason.
        options.reason = options.reason.or(run.map(|run| run.reason));
        // The runbook's `skip` would leave out steps of which the confirmation says that they run.
        options.if_unreachable.get_or_insert(IfUnreachable::Fail);
        let around_stop = |options| DrainRequest { options, restart, by_gate: false };
        let accepted = match (self, run) {
            (Self::Revive, _) => return Ok(Done::Node(Some(nodes::revive(context, caller, node).await?.id))),
            (Self::Forget, _) => {
                let promoted = nodes::forget(context, caller, node).await?.promoted.map(|node| node.id);
                return Ok(Done::Node(promoted.or(target.node.node.conflicts_with.clone())));
            }
            (Self::Cancel, Some(run)) => return Ok(Done::Run(runs::cancel(context, caller, &run.id).await?.into())),
            (Self::Rehearse, _) => runs::request_rehearsal(context, caller, node, RehearsalRequest::default()).await,
            (_, Some(Run { kind: RunKind::Drain, .. })) => {
                runs::request_drain(context, caller, node, around_stop(options)).await
            }
            (_, Some(Run { kind: RunKind::Resume, .. })) => {
                runs::request_resume(context, caller, node, around_stop(options)).await
            }
            (_, Some(Run { key: Some(key), runbook, .. })) => {
                let task =
                    TaskRequest { runbook: runbook.clone(), key: key.clone(), vars: Default::default(), options };
                runs::request_task(context, caller, node, task).await
            }
            _ => {
                runs::request_teardown(context, caller, node, TeardownRequest { options, restart, dry_run: false })
                    .await
            }
        };
        Ok(Done::Run(accepted?.run.into()))
    }
}
