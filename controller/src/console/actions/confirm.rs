//! The page that shows what an operation would reach and do, and asks for the name.

use std::collections::BTreeSet;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use lastrites_model::StepName;
use lastrites_model::api::{Code, Node, NodeState, Reason, Run, RunKind, RunOptions, StepState};
use lastrites_model::runbook::{RunbookName, Side};
use maud::{Markup, html};

use super::operation::Done;
use super::{Operation, Target, TargetId, name_of_several};
use crate::console::layout::Page;
use crate::console::request::Request;
use crate::console::widgets::badges::{self, Tone};
use crate::console::widgets::{self, callout, card, forms, tables, text, times, words};
use crate::error::Result;
use crate::service::{self, runbook_history};
use crate::store::search::nodes::{NodeSearch, StateFilter};

pub(crate) async fn confirm(request: Request) -> Result<Response> {
    let (operation, ids) = TargetId::all_of(&request)?;
    operation.action(None).check(&request.caller)?;
    let mut loaded = Vec::new();
    for id in &ids {
        loaded.push(id.load(&request).await?);
    }
    let (reached, left_out): (Vec<_>, Vec<_>) =
        loaded.iter().partition(|(target, _)| Operation::offered(target).contains(&operation));
    let Some((first, _)) = reached.first() else { return Ok(does_not_apply(&request, &loaded).into_response()) };
    operation.action(first.run()).check(&request.caller)?;
    let is_one = reached.len() == 1;
    let name = if is_one { first.node.node.name.clone() } else { name_of_several(reached.len()) };
    let is_teardown = operation.runs_steps() && first.run().is_none_or(|run| run.kind == RunKind::Teardown);
    // This also shows a refusal before the name is typed.
    let preview = match is_one && operation != Operation::Rehearse {
        true => Some(
            operation.perform(&request.context, &request.caller.for_dry_run(), first, RunOptions::default()).await?,
        ),
        false => None,
    };
    let steps = match preview {
        Some(Done::Run(run)) if operation.runs_steps() => steps(&request, &run, first.node.node.connected).await?,
        None if operation.runs_steps() => {
            runbooks(&request, reached.iter().map(|it| &it.0.node.node.runbook).collect()).await?
        }
        _ => html! {},
    };
    let back = if let [id] = &ids[..] { id.page(&request) } else { request.link("/nodes") };
    let label = operation.label(first);
    let body = html! {
        (callout(if operation == Operation::Rehearse { Tone::Pending } else { Tone::Warning }, effect(operation, first)))
        (card(&format!("This reaches {}", name_of_several(reached.len())), html! {}, nodes(&request, reached.iter().map(|it| &it.0.node.node))))
        @if !left_out.is_empty() {
            (card("Left out, because of their state", html! {}, nodes(&request, left_out.iter().map(|it| &it.0.node.node))))
        }
        @if operation == Operation::Forget && !first.node.candidates.is_empty() {
            (card("Promoted in its place", html! {}, nodes(&request, first.node.candidates.iter())))
        }
        @if is_one && first.node.candidates.is_empty() { (namesakes(&request, &first.node.node).await?) }
        (steps)
        form .card .padded .stack method="post" action=(request.link("/confirm")) {
            (request.form_fields())
            input type="hidden" name="do" value=(operation.as_str());
            @for (target, revision) in &reached {
                input type="hidden" name="id" value=(target.id());
                input type="hidden" name=(target.id()) value=(revision);
            }
            @if operation == Operation::TearDown {
                @let reasons = [Reason::Unknown, Reason::Destroy, Reason::Replace, Reason::Remove];
                (forms::select(&request.params, "Reason, for the steps", "reason", reasons.map(|it| (it.label(), words(it.as_str())))))
            }
            @if is_teardown && is_one && !first.node.node.connected {
                label .check {
                    input type="checkbox" name="host_is_dead";
                    span { "The host is dead. Do not wait for it, skip its steps, and run only the controller's." }
                }
            }
            (forms::confirmation((operation != Operation::Rehearse).then_some(&name), &label, &back))
        }
    };
    let title = if operation.is_for_run() { format!("{label} on {name}?") } else { format!("{label} {name}?") };
    Ok(Page::new(if operation.is_for_run() { "Runs" } else { "Nodes" }, title, html! { div .narrow .stack { (body) } })
        .into_response())
}

/// The browser's Back button also leads here, after the operation has worked.
fn does_not_apply(request: &Request, loaded: &[(Target, String)]) -> impl IntoResponse {
    let body = html! {
        (callout(Tone::Neutral, html! {
            p { "It may have been done already. This is the state now." }
            @if let [(target, _)] = loaded {
                @if let Some(run) = target.run().map(|run| &run.id).or(target.node.node.teardown_id.as_ref()) {
                    p { a href=(request.link(format_args!("/runs/{run}"))) { "Open the run" } }
                }
            }
        }))
        div .card { (nodes(request, loaded.iter().map(|it| &it.0.node.node))) }
    };
    (StatusCode::CONFLICT, Page::new("Nodes", "There is nothing to confirm", html! { div .narrow .stack { (body) } }))
}

/// The typed name cannot tell these from the node.
async fn namesakes(request: &Request, node: &Node) -> Result<Markup> {
    let search = NodeSearch { name: Some(node.name.clone()), state: StateFilter::Present, ..NodeSearch::default() };
    let mut others = service::nodes::search(&request.context, &request.caller, &search).await?.nodes;
    others.retain(|other| other.id != node.id && other.state != NodeState::TornDown);
    let warning = badges::badge(Tone::Warning, "Check the ids");
    Ok(if others.is_empty() {
        html! {}
    } else {
        card("Not reached, but with the same name", warning, nodes(request, others.iter()))
    })
}

/// For several nodes, whose dry runs would delay the writer.
async fn runbooks(request: &Request, names: BTreeSet<&RunbookName>) -> Result<Markup> {
    let mut rows = Vec::new();
    for name in names {
        let versions = runbook_history::list(&request.context, &request.caller, name, None).await?.items;
        let version = versions.first().map_or(1, |newest| newest.version);
        let steps = runbook_history::get(&request.context, &request.caller, name, version).await?.summary.outline.steps;
        let steps: Vec<_> = steps.iter().map(|step| step.name.as_str()).collect();
        rows.push(html! { tr { td { (widgets::runbook_link(request, name)) ", version " (version) } td .grow { (text(&steps.join(", "))) } } });
    }
    Ok(card("Steps", html! {}, tables::table(["Runbook", "Steps"], html! { @for row in rows { (row) } })))
}

fn effect(operation: Operation, target: &Target) -> Markup {
    let run = target.run();
    let is_unknown = target.error_code() == Some(Code::OutcomeUnknown);
    let what = match operation {
        Operation::Rehearse => "A rehearsal checks that each step could run, and runs none of them.",
        Operation::TearDown => {
            "The teardown runs now, and takes the node out of service. It does not destroy the host."
        }
        Operation::Revive => {
            "The node counts as in service again, and its next teardown starts from the first step. No step is undone."
        }
        Operation::Forget => {
            "The node's key is blocked for good, and its runs end. No teardown runs, and the host is not changed."
        }
        Operation::Cancel if run.is_some_and(|run| run.exit_code.is_some()) => {
            "The teardown stays unfinished, and the runbook's other teardowns no longer wait for it."
        }
        Operation::Cancel => {
            "The running step is stopped, and whoever waits for the run gets an error. No step is undone."
        }
        Operation::Retry if is_unknown => {
            "The step may already have run, in part or in full. Retry it only if running it a second time is safe."
        }
        Operation::Retry => "The run continues where it stopped, with the newest version of the runbook.",
        Operation::Skip => {
            "The step is not run again, and the run continues after it. The run can then succeed without it."
        }
        Operation::Restart => "Every step runs again, including those that have succeeded.",
    };
    html! {
        p { strong { (what) } }
        @if operation == Operation::Retry && target.has_doubtful_progress() {
            p { "The steps that are done stay done, even if the host has rebooted since." }
        }
        @if operation == Operation::Retry && target.has_other_runbook() {
            p { "The node now has another runbook. Its steps count as done if steps of the same names were done." }
        }
        @if operation == Operation::Cancel && run.is_some_and(|run| run.steps.iter().any(|step| step.state == StepState::Skipped)) {
            p { "If the run is continued later, the steps that were skipped on request run again." }
        }
        @if operation == Operation::Retry && target.error_code() == Some(Code::Cancelled) {
            p { "The step that was cancelled runs again, and so do steps that were skipped before the cancellation." }
        }
    }
}

fn nodes<'a>(request: &Request, nodes: impl Iterator<Item = &'a Node>) -> Markup {
    let rows = html! {
        @for node in nodes {
            tr {
                td .grow { strong { (widgets::node_link(request, &node.id, &node.name)) } br; (widgets::id(node.id.as_str())) }
                td { (widgets::id(&node.instance_id)) br; span .muted { (text(node.addresses.first().map_or("", String::as_str))) } }
                td { (badges::node(node)) br; (badges::link(node)) }
                td data-label="Runbook" { (node.runbook) }
                td data-label="Joined" { (times::relative(node.joined_at, request.now)) }
            }
        }
    };
    tables::table(["Node", "Host", "State", "Runbook", "Joined"], rows)
}

/// `run` is the result of a dry run.
async fn steps(request: &Request, run: &Run, is_connected: bool) -> Result<Markup> {
    let runbook = runbook_history::get(&request.context, &request.caller, &run.runbook, run.runbook_version).await?;
    let is_planned = |name: &StepName| runbook.summary.outline.all_steps().any(|step| step.name == *name);
    let rows = html! {
        @for step in &run.steps {
            tr {
                td .grow .strong { (text(step.name.as_str())) }
                td { "on the " (step.on.as_str()) }
                td {
                    @match step.state {
                        _ if !is_planned(&step.name) => (badges::badge(Tone::Neutral, "No longer in the runbook")),
                        StepState::Pending if step.on == Side::Node && !is_connected => (badges::badge(Tone::Pending, "Runs only if the host connects")),
                        StepState::Pending => (badges::badge(Tone::Pending, "Will run")),
                        StepState::Failed | StepState::Cancelled | StepState::Unknown => (badges::badge(Tone::Warning, "Will run again")),
                        StepState::Succeeded => (badges::badge(Tone::Success, "Already done")),
                        other => (badges::step(other)),
                    }
                }
            }
        }
    };
    let version = html! { span .muted { (run.runbook) ", version " (run.runbook_version) } };
    Ok(html! {
        @if let Some(problem) = &run.error { (widgets::problem(problem)) }
        (card("Steps", version, tables::table(["Step", "Where", "What happens"], rows)))
    })
}
