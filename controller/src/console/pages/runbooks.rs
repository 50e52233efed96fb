//! Runbooks: the list, one version, and the differences between two.

use lastrites_model::api::{DiffQuery, HistoryEntry, Runbook, RunbookSummary};
use lastrites_model::runbook::{OnFailure, Outline, RunbookName, Step};
use maud::{Markup, html};

use crate::console::layout::Page;
use crate::console::params::Id;
use crate::console::request::Request;
use crate::console::widgets::badges::{Tone, badge};
use crate::console::widgets::terminal::visible;
use crate::console::widgets::{self, card, count, empty, fact, forms, tables, text, times};
use crate::error::{Error, Result};
use crate::service::{runbook_history, runbooks};

pub(crate) async fn list(request: Request) -> Result<Page> {
    let page = runbooks::list(&request.context, &request.caller, request.params.get("after")).await?;
    let rows = html! {
        @for runbook in &page.items {
            tr data-key=(runbook.name) {
                td .strong .grow { (widgets::runbook_link(&request, &runbook.name)) }
                td data-label="Version" { (runbook.version) }
                td data-label="Steps" { (runbook.outline.all_steps().count()) }
                td { (nodes_link(&request, runbook)) }
                td data-label="Changed" { (times::relative(runbook.set_at, request.now)) }
                td data-label="By" { (runbook.set_by) }
            }
        }
    };
    let body = html! {
        div .card {
            @if page.items.is_empty() {
                (empty("There is no runbook yet. Store one with `lastrites runbook set NAME FILE`."))
            } @else {
                (tables::table(["Name", "Version", "Steps", "Used by", "Changed", "By"], rows))
            }
            (tables::cursor_links(&request.params, page.next.as_deref()))
        }
    };
    Ok(Page::new("Runbooks", "Runbooks", body).refreshed_every(10))
}

pub(crate) async fn show(request: Request, Id(name): Id<RunbookName>) -> Result<Page> {
    let (context, caller) = (&request.context, &request.caller);
    let newest =
        runbook_history::list(context, caller, &name, None).await?.items.first().map_or(1, |entry| entry.version);
    let history = runbook_history::list(context, caller, &name, request.params.get("after")).await?;
    let version = request.params.parsed("version")?.unwrap_or(newest);
    let Runbook { summary, source, .. } = runbook_history::get(context, caller, &name, version).await?;
    let standing = match runbooks::get(context, caller, &name).await {
        Ok(_) if version == newest => badge(Tone::Success, &format!("Version {version}, current")),
        Ok(_) => badge(Tone::Warning, &format!("Version {version}, superseded")),
        Err(Error::Refused(_)) => badge(Tone::Failure, &format!("Version {version}, deleted")),
        Err(error) => return Err(error),
    };
    let Outline { steps, drain_steps, resume_steps, ready_steps, .. } = &summary.outline;
    let lists =
        [("Teardown", steps), ("Drain", drain_steps), ("Resume", resume_steps), ("Readiness check", ready_steps)];
    let versions = html! { (versions(&request, &name, &history.items)) (tables::cursor_links(&request.params, history.next.as_deref())) };
    let body = html! {
        (settings(&request, &summary))
        @for (title, steps) in lists.into_iter().filter(|list| !list.1.is_empty()) { (card(title, html! {}, step_table(steps))) }
        @for (title, content) in [("Source", &source.text)].into_iter().chain(source.files.iter().map(|(path, text)| (path.as_str(), text))) {
            (card(title, html! {}, html! { div .padded { pre .code { (visible(content.trim_end())) } } }))
        }
        (card("Versions", html! {}, versions))
    };
    Ok(Page::new("Runbooks", name.as_str(), body).beside_title(standing).refreshed_every(10))
}

pub(crate) async fn diff(request: Request, Id(name): Id<RunbookName>) -> Result<Page> {
    let query = DiffQuery { from: request.params.parsed("from")?, to: request.params.parsed("to")? };
    let diff = runbook_history::diff(&request.context, &request.caller, &name, query).await?;
    let lines = html! {
        div .padded {
            pre .code .diff {
                @for line in visible(&diff.diff).split_inclusive('\n') {
                    @match line.as_bytes()[0] {
                        b'+' => ins { (line) },
                        b'-' => del { (line) },
                        b'@' => span .muted { (line) },
                        _ => span { (line) },
                    }
                }
            }
        }
    };
    let fields = html! {
        (forms::input(&request.params, "From version", "from", &diff.from.version.to_string()))
        (forms::input(&request.params, "To version", "to", &diff.to.version.to_string()))
    };
    let by = html! { span .muted { (diff.to.set_by) ", " (times::relative(diff.to.set_at, request.now)) } };
    let body = html! {
        form .fields { (fields) div .buttons { button { "Compare" } } }
        (card(&format!("Version {} to {}", diff.from.version, diff.to.version), by, if diff.diff.is_empty() { empty("They are the same.") } else { lines }))
    };
    let back = html! { a .button href=(request.link(format_args!("/runbooks/{name}"))) { "Back to the runbook" } };
    Ok(Page::new("Runbooks", format!("Changes to {name}"), body).buttons(back))
}

fn nodes_link(request: &Request, runbook: &RunbookSummary) -> Markup {
    html! { a href=(request.link(format_args!("/nodes?runbook={}", runbook.name))) { (count(runbook.node_count, "node")) } }
}

fn settings(request: &Request, runbook: &RunbookSummary) -> Markup {
    let outline = &runbook.outline;
    let value = |setting| {
        serde_json::to_value(setting).ok().and_then(|it| Some(widgets::words(it.as_str()?))).unwrap_or_default()
    };
    html! {
        dl .card .summary {
            (fact("Used by", nodes_link(request, runbook)))
            (fact("Stored", html! { (times::relative(runbook.set_at, request.now)) " by " (runbook.set_by) }))
            @if runbook.owner.is_some() { (fact("Managed by", "Terraform")) }
            (fact("If unreachable", widgets::words(outline.if_unreachable.as_str())))
            (fact("On shutdown", value(outline.on_shutdown)))
            (fact("On notice", value(outline.on_notice)))
            @if let Some(limit) = outline.max_parallel { (fact("Max parallel", limit)) }
            @if let Some(limit) = &outline.max_unavailable { (fact("Max unavailable", limit.to_string())) }
            @if let Some(every) = outline.rehearse_every_ms { (fact("Rehearsed every", times::of_millis(every))) }
        }
    }
}

fn step_table(steps: &[Step]) -> Markup {
    let rows = html! {
        @for step in steps {
            @let flags = [(step.repeatable, "repeatable"), (step.on_failure == OnFailure::Continue, "may fail"), (step.expect_disconnect, "disconnects")];
            tr {
                td .strong .grow { (text(step.name.as_str())) }
                td { "on the " (step.on.as_str()) }
                td data-label="Timeout" { (times::of_millis(step.timeout_ms)) }
                td data-label="Retries" { (step.retries) }
                td {
                    @for (_, flag) in flags.iter().filter(|flag| flag.0) { span .tag { (flag) } " " }
                    @for secret in &step.secrets { span .tag { "secret " (secret) } " " }
                }
            }
        }
    };
    tables::table(["Step", "Where", "Timeout", "Retries", "Settings"], rows)
}

fn versions(request: &Request, name: &RunbookName, history: &[HistoryEntry]) -> Markup {
    let rows = html! {
        @for HistoryEntry { version, set_at, set_by, rollback_to } in history {
            tr {
                td .grow {
                    a .strong href=(request.link(format_args!("/runbooks/{name}?version={version}"))) { "Version " (version) }
                    @if let Some(earlier) = rollback_to { span .muted { ", a rollback to " (earlier) } }
                }
                td { (times::relative(*set_at, request.now)) }
                td data-label="By" { (set_by) }
                td { @if *version > 1 { a href=(request.link(format_args!("/runbooks/{name}/diff?to={version}"))) { "Show changes" } } }
            }
        }
    };
    tables::table(["Version", "Stored", "By", "Changes"], rows)
}
