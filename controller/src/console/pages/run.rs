//! One run: why it has stopped, who asked for it, and the timeline of its steps.

use axum::response::Redirect;
use lastrites_model::api::{Code, Problem, Reason, Run, RunKind, RunStep, StepState, WaitKind};
use lastrites_model::machine::AttemptView;
use lastrites_model::{RunId, Time};
use maud::{Markup, html};

use super::{audit, output, roll};
use crate::console::actions::{self, Operation, Target};
use crate::console::layout::Page;
use crate::console::params::Id;
use crate::console::request::Request;
use crate::console::widgets::badges::{self, Tone};
use crate::console::widgets::{self, callout, card, fact, sentence, tables, text, times, words};
use crate::error::{Error, Result};
use crate::service::output::RunOutput;
use crate::service::runs::{self, RunDetails};
use crate::service::{self, access, nodes};
use crate::store::search::NodeFilter;
use crate::store::search::audit::AuditSearch;

/// How many bytes of output a page shows, for all steps together.
const OUTPUT_BUDGET: usize = 128 << 10;

/// The URL that the API and notifications give has no namespace.
pub(crate) async fn find(request: Request, Id(id): Id<RunId>) -> Result<Redirect> {
    let namespace = access::namespace_of(&request.context, &request.caller, &id).await?;
    let missing = || Problem::new(Code::NotFound, format!("there is no run {id} in the namespaces of your API key"));
    Ok(Redirect::to(&format!("/ui/ns/{}/runs/{id}", namespace.ok_or_else(missing)?)))
}

pub(crate) async fn show(request: Request, Id(id): Id<RunId>) -> Result<Page> {
    let (context, caller) = (&request.context, &request.caller);
    let details = runs::details(context, caller, &id).await?;
    // After the state, so that a run that has ended is shown with all of its output.
    let timeline = timeline(&request, &details, &service::output::open(context, caller, &id).await?).await?;
    let run = &details.run.clone();
    let target = match nodes::details(context, caller, &run.node_id).await {
        Ok(node) => Some(Target { node, run: Some(details) }),
        // The node is forgotten.
        Err(Error::Refused(_)) => None,
        Err(error) => return Err(error),
    };
    let search = AuditSearch {
        node: Some(NodeFilter::Id(run.node_id.clone())),
        text: Some(id.to_string()),
        ..AuditSearch::default()
    };
    let requests = service::audit::search(context, caller, &search).await?.items;
    let body = html! {
        @match (&run.error, &target) {
            (Some(_), Some(target)) => (decision(&request, target, html! {})),
            (Some(problem), None) => (widgets::problem(problem)),
            (None, _) => {}
        }
        (summary(&request, run).await?)
        (timeline)
        @if !requests.is_empty() { (card("Requests", html! {}, audit::table(&request, &requests))) }
    };
    let buttons = target.filter(|_| run.exit_code.is_none()).map(|target| actions::buttons(&request, &target));
    let page = Page::new("Runs", format!("{} of {}", words(run.kind.as_str()), run.node_name), body);
    let caveats = tables::caveats(run).map(|caveats| badges::badge(Tone::Warning, &caveats)).unwrap_or_default();
    let page = page.beside_title(html! { (badges::run(run.state)) (caveats) }).buttons(buttons.unwrap_or_default());
    Ok(if run.exit_code.is_none() { page.refreshed_every(1) } else { page.live() })
}

/// Why the target's run has stopped, and the choices.
pub(super) fn decision(request: &Request, target: &Target, link: Markup) -> Markup {
    let Some((run, problem)) = target.run().and_then(|run| Some((run, run.error.as_ref()?))) else { return html! {} };
    let offered = Operation::offered(target);
    let is_superseded =
        matches!(run.kind, RunKind::Teardown | RunKind::Drain | RunKind::Resume) && problem.code != Code::Missed;
    let needed = offered.iter().map(|operation| operation.action(Some(run))).find(|action| !request.may(*action));
    let body = html! {
        p { strong { (sentence(&problem.message)) } " " (link) }
        @if offered.is_empty() && is_superseded {
            p {
                "The node has moved on since, so there is nothing to decide here. "
                a href=(request.link(format_args!("/nodes/{}", run.node_id))) { "See its state and its later runs" }
            }
        }
        @if !offered.is_empty() {
            div .buttons { (actions::buttons(request, target)) }
            @if let Some(action) = needed { p { "Deciding needs an API key with the role " (action.least_role()) "." } }
            @if let Some(hint) = &problem.hint { details { summary { "What to consider, and the commands" } p { (widgets::hint(hint)) } } }
        }
    };
    callout(Tone::of_run(run.state), body)
}

async fn summary(request: &Request, run: &Run) -> Result<Markup> {
    let runbook = request.link(format_args!("/runbooks/{}?version={}", run.runbook, run.runbook_version));
    Ok(html! {
        dl .card .summary {
            (fact("Node", widgets::node_link(request, &run.node_id, &run.node_name)))
            (fact("Requested by", text(&run.requested_by)))
            (fact("Reason", if run.reason == Reason::Unknown { "None given".to_owned() } else { words(run.reason.as_str()) }))
            (fact("Runbook", html! { a href=(runbook) { (run.runbook) ", version " (run.runbook_version) } }))
            (fact("Started", times::relative(run.created_at, request.now)))
            (fact(if run.ended_at.is_some() { "Took" } else { "So far" }, times::elapsed(run.created_at, run.ended_at, request.now)))
            @if let Some(key) = &run.key { (fact("Key", widgets::id(key.as_str()))) }
            @if let Some(batch) = roll::batch_of(request, &run.node_id).await? { (fact("Rolling replacement", batch)) }
            (fact("Id", widgets::id(run.id.as_str())))
        }
    })
}

async fn timeline(
    request: &Request,
    RunDetails { run, attempts, .. }: &RunDetails,
    output: &RunOutput,
) -> Result<Markup> {
    let budget = OUTPUT_BUDGET / run.steps.len().max(8);
    let list = html! {
        ol .timeline {
            @for step in &run.steps {
                @let (tone, own) = (Tone::of_step(step.state), attempts.iter().filter(|it| it.step == step.name).collect::<Vec<_>>());
                @let written = |number: u32| output.attempts.iter().rfind(|it| it.step == step.name && it.attempt == number);
                li class=(tone.class()) data-key=(step.name) {
                    span .marker { (tone.icon()) }
                    div .stack {
                        (step_heading(request, run, step, &own))
                        @if let Some(note) = note(request, step) { p { (note) } }
                        @if own.len() > 1 {
                            ul .attempts {
                                @for attempt in &own {
                                    li {
                                        "Attempt " (attempt.number) " " (badges::step(attempt.state))
                                        span .muted { (took(attempt, request.now)) @if let Some(detail) = &attempt.detail { ", " (text(detail)) } }
                                        @if let Some(written) = written(attempt.number) { a href=(output::link(request, &run.id, written)) { "Output" } }
                                    }
                                }
                            }
                        }
                        @if let Some(written) = own.last().and_then(|last| written(last.number)) {
                            (output::tail(request, &run.id, output, written, budget, if step.state == StepState::Succeeded { 6 } else { 25 }).await?)
                        }
                    }
                }
            }
        }
    };
    let download = html! {
        @if !output.attempts.is_empty() { a href=(request.link(format_args!("/runs/{}/download", run.id))) { "Download all output" } }
    };
    Ok(card("Steps", download, if run.steps.is_empty() { widgets::empty("This run has no steps.") } else { list }))
}

fn step_heading(request: &Request, run: &Run, step: &RunStep, attempts: &[&AttemptView]) -> Markup {
    let total = run.ended_at.unwrap_or(request.now).since(run.created_at).as_secs_f64().max(0.001);
    let percent = |time: Time| (time.since(run.created_at).as_secs_f64() * 100.0 / total).min(100.0);
    html! {
        div .step {
            h3 { (text(step.name.as_str())) }
            (badges::step(step.state))
            span .tag { "on the " (step.on.as_str()) }
            @if let Some(last) = attempts.last() {
                span .took title={ "Started " (times::exact(last.started_at)) } { (took(last, request.now)) }
                svg .span aria-hidden="true" {
                    @for attempt in attempts {
                        @let start = percent(attempt.started_at).min(98.0);
                        @let width = (percent(attempt.ended_at.unwrap_or(request.now)) - start).max(2.0);
                        rect class=(Tone::of_step(attempt.state).class()) x=(format!("{start:.1}%")) width=(format!("{width:.1}%")) height="100%" {}
                    }
                }
            }
        }
    }
}

/// Empty if nobody knows when the attempt ended.
fn took(attempt: &AttemptView, now: Time) -> String {
    if attempt.state == StepState::Unknown {
        String::new()
    } else {
        times::elapsed(attempt.started_at, attempt.ended_at, now)
    }
}

fn note(request: &Request, step: &RunStep) -> Option<Markup> {
    let Some(wait) = &step.waiting else {
        return step.detail.as_ref().map(|detail| html! { (sentence(&format!("it {detail}"))) });
    };
    let (what, then) = match wait.kind {
        WaitKind::EarlierRun => ("an earlier run on this node", ""),
        WaitKind::Slot => ("a slot under the runbook's max_parallel", "The wait ends"),
        WaitKind::Node => ("the node", "The wait ends"),
        WaitKind::Retry => ("the next attempt", "It starts"),
        WaitKind::Unrecognized(_) => (wait.kind.as_str(), "The wait ends"),
    };
    Some(
        html! { "Waiting for " (what) "." @if let Some(until) = wait.until { " " (then) " " (times::relative(until, request.now)) "." } },
    )
}
