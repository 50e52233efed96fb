//! The page that shows what an operation would reach and do, and asks for the name.

use lastrites_model::api::{Code, Node, Problem, Reason, Run, RunKind, RunOptions, StepState, TeardownRequest};
use maud::{Markup, html};

use super::operation::{keeps_doubtful_progress, stopped_step};
use super::{Operation, Target, TargetId, name_of_several};
use crate::console::layout::Page;
use crate::console::request::Request;
use crate::console::widgets::badges::{self, Tone};
use crate::console::widgets::{self, callout, card, forms, tables, text, times, words};
use crate::error::Result;
use crate::service::runs;

pub(crate) async fn confirm(request: Request) -> Result<Page> {
    let (operation, ids) = TargetId::all_of(&request)?;
    operation.action(None).check(&request.caller)?;
    let mut loaded = Vec::new();
    for id in &ids {
        loaded.push(id.load(&request).await?);
    }
    let (reached, left_out): (Vec<_>, Vec<_>) =
        loaded.iter().partition(|(target, _)| Operation::offered(target).contains(&operation));
    let Some((first, _)) = reached.first() else {
        let problem = Problem::new(Code::Stale, "this no longer applies, or does not apply to this state");
        return Err(problem.hint("Look at it again, and then decide.").into());
    };
    operation.action(first.run()).check(&request.caller)?;
    let is_one = reached.len() == 1;
    let name = if is_one { first.node.node.name.clone() } else { name_of_several(reached.len()) };
    let is_teardown = operation.runs_steps() && first.run().is_none_or(|run| run.kind == RunKind::Teardown);
    let steps = match first.run() {
        _ if is_teardown && is_one => {
            let dry_run = TeardownRequest { dry_run: true, ..operation.request(first.run(), RunOptions::default()) };
            Some(steps(
                &runs::request_teardown(&request.context, &request.caller, &first.node.node.id, dry_run).await?.run,
            ))
        }
        _ => None,
    };
    let back = if let [id] = &ids[..] { id.page(&request) } else { request.link("/nodes") };
    let label = operation.label(first.run());
    let body = html! {
        (callout(if operation == Operation::Rehearse { Tone::Pending } else { Tone::Warning }, effect(operation, first)))
        (card(&format!("This reaches {}", name_of_several(reached.len())), html! {}, nodes(&request, reached.iter().map(|it| &it.0.node.node))))
        @if !left_out.is_empty() {
            (card("Left out, because of their state", html! {}, nodes(&request, left_out.iter().map(|it| &it.0.node.node))))
        }
        @if operation == Operation::Forget && !first.node.candidates.is_empty() {
            (card("Promoted in its place", html! {}, nodes(&request, first.node.candidates.iter())))
        }
        @if let Some(steps) = steps { (steps) }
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
    Ok(Page::new(if operation.is_for_run() { "Runs" } else { "Nodes" }, title, html! { div .narrow .stack { (body) } }))
}

fn effect(operation: Operation, target: &Target) -> Markup {
    let run = target.run();
    let is_unknown = run.and_then(stopped_step).is_some_and(|step| step.state == StepState::Unknown);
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
        @if operation == Operation::Retry && run.is_some_and(keeps_doubtful_progress) {
            p { "The steps that are done stay done, even if the host has rebooted since." }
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
fn steps(run: &Run) -> Markup {
    let rows = html! {
        @for step in &run.steps {
            tr {
                td .grow .strong { (text(step.name.as_str())) }
                td { "on the " (step.on.as_str()) }
                td {
                    @match step.state {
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
    html! {
        @if let Some(problem) = &run.error { (widgets::problem(problem)) }
        (card("Steps", version, tables::table(["Step", "Where", "What happens"], rows)))
    }
}
