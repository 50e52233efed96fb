//! What a person can do to a node or a run. A button leads to a confirmation, which names the exact nodes and records
//! their revisions. Submitting it acts on those ids, once, and only if they have not changed.

mod confirm;
mod operation;
mod submit;

use std::collections::HashSet;

use lastrites_model::api::{Code, Problem, Run};
use lastrites_model::{NodeId, RunId, StepName};
use maud::{Markup, html};

pub(super) use self::confirm::confirm;
pub(super) use self::operation::Operation;
pub(super) use self::submit::submit;
use super::params::{parse_field, query};
use super::request::Request;
use super::widgets::count;
use super::widgets::tables::PAGE_SIZE;
use crate::error::Result;
use crate::service::nodes::{self, NodeDetails};
use crate::service::preconditions;
use crate::service::runs::{self, RunDetails};
use crate::store::Subject;

/// A node, or a run and its node.
pub(super) struct Target {
    pub(super) node: NodeDetails,
    pub(super) run: Option<RunDetails>,
}

/// The id of a [`Target`].
enum TargetId {
    Node(NodeId),
    Run(RunId),
}

impl TargetId {
    /// The operation, and the targets that a query or a form names.
    fn all_of(request: &Request) -> Result<(Operation, Vec<Self>), Problem> {
        let operation: Operation = request.params.required("do")?;
        let mut given: Vec<_> = request.params.all("id").collect();
        let mut seen = HashSet::new();
        given.retain(|id| seen.insert(*id));
        let limit = if operation.takes_several() { PAGE_SIZE } else { 1 };
        if !(1..=limit).contains(&given.len()) {
            let message = format!("this needs at least one node, and at most {}", count(limit as u64, "node"));
            return Err(Problem::invalid(message).hint("Select the nodes first."));
        }
        let parse = |id| match operation.is_for_run() {
            true => parse_field("id", id).map(Self::Run),
            false => parse_field("id", id).map(Self::Node),
        };
        Ok((operation, given.into_iter().map(parse).collect::<Result<_, _>>()?))
    }

    fn as_str(&self) -> &str {
        match self {
            Self::Node(id) => id.as_str(),
            Self::Run(id) => id.as_str(),
        }
    }

    fn page(&self, request: &Request) -> String {
        request.link(format_args!("/{}/{}", if matches!(self, Self::Run(_)) { "runs" } else { "nodes" }, self.as_str()))
    }

    async fn subject(&self, request: &Request) -> Result<Subject> {
        Ok(match self {
            Self::Node(id) => Subject::Node(id.clone(), None),
            Self::Run(id) => {
                Subject::Node(runs::get(&request.context, &request.caller, id).await?.node_id, Some(id.clone()))
            }
        })
    }

    /// Returns the target, and a revision that is no newer.
    async fn load(&self, request: &Request) -> Result<(Target, String)> {
        let (context, caller) = (&request.context, &request.caller);
        let revision = preconditions::revision(context, caller, &self.subject(request).await?).await?;
        let target = match self {
            Self::Node(id) => Target { node: nodes::details(context, caller, id).await?, run: None },
            Self::Run(id) => {
                let run = runs::details(context, caller, id).await?;
                Target { node: nodes::details(context, caller, &run.run.node_id).await?, run: Some(run) }
            }
        };
        Ok((target, revision))
    }
}

impl Target {
    pub(super) fn run(&self) -> Option<&Run> {
        self.run.as_ref().map(|details| &details.run)
    }

    /// A task keeps its runbook, and every other run continues with the node's.
    fn has_other_runbook(&self) -> bool {
        self.run().is_some_and(|run| run.key.is_none() && run.runbook != self.node.node.runbook)
    }

    /// The step that the run would continue with, if it has failed or its outcome is unknown.
    fn stopped_step(&self) -> Option<&StepName> {
        self.run.as_ref()?.stopped_step.as_ref().filter(|_| !self.has_other_runbook())
    }

    /// Whether continuing the run needs `resume`.
    fn has_doubtful_progress(&self) -> bool {
        self.has_other_runbook() || matches!(self.error_code(), Some(Code::OutcomeUnknown | Code::Stale))
    }

    fn error_code(&self) -> Option<Code> {
        Some(self.run()?.error.as_ref()?.code)
    }

    fn id(&self) -> &str {
        self.run().map_or(self.node.node.id.as_str(), |run| run.id.as_str())
    }
}

/// A button for each operation that applies to the target, and that the key may use.
pub(super) fn buttons(request: &Request, target: &Target) -> Markup {
    let offered = Operation::offered(target).into_iter().filter(|it| request.may(it.action(target.run())));
    html! {
        @for operation in offered {
            @if operation == Operation::Rehearse {
                form method="post" action=(request.link("/confirm")) data-key="rehearse" {
                    (request.form_fields())
                    input type="hidden" name="id" value=(target.id());
                    input type="hidden" name="do" value=(operation.as_str());
                    button { (operation.label(target)) }
                }
            } @else {
                a .button href=(link(request, operation, target.id())) { (operation.label(target)) "…" }
            }
        }
    }
}

/// The URL of a confirmation.
pub(super) fn link(request: &Request, operation: Operation, id: &str) -> String {
    request.link(format_args!("/confirm{}", query([("do", operation.as_str()), ("id", id)])))
}

/// What must be typed to confirm an operation on several nodes.
fn name_of_several(nodes: usize) -> String {
    count(nodes as u64, "node")
}
