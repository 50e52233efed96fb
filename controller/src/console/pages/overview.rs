//! The overview: what needs a person, the runs in progress, readiness, and the teardowns of the last days.

use std::collections::BTreeMap;

use lastrites_model::api::{Finding, Status, StatusQuery};
use lastrites_model::runbook::RunbookName;
use maud::{Markup, html};

use super::{findings, roll};
use crate::console::layout::Page;
use crate::console::request::Request;
use crate::console::widgets::badges::Tone;
use crate::console::widgets::{self, callout, card, chart, count, empty, number, tables, times};
use crate::error::Result;
use crate::service::status::{self, Readiness};
use crate::service::{install, nodes, runs};
use crate::store::search::nodes::NodeSearch;
use crate::store::search::runs::RunSearch;

const FINDINGS_OF_EACH_KIND: usize = 5;
const RUNS: usize = 8;
const RUNBOOKS: usize = 20;

pub(crate) async fn show(request: Request) -> Result<Page> {
    let (context, caller) = (&request.context, &request.caller);
    let (status, runbooks) = status::by_runbook(context, caller, &StatusQuery::default()).await?;
    let is_new = status.nodes == 0 && nodes::search(context, caller, &NodeSearch::default()).await?.total == 0;
    let (warnings, problems): (Vec<_>, Vec<_>) = status.findings.iter().partition(|finding| finding.is_warning);
    let in_progress =
        runs::search(context, caller, &RunSearch { is_in_progress: true, ..RunSearch::default() }).await?.items;
    let teardowns = runs::count_teardowns(context, caller, chart::start(request.now)).await?;
    let all_runs = html! { a href=(request.link("/runs?state=in-progress")) { "All in progress" } };
    let body = html! {
        @if let Some(at) = install::restored_at(context, caller).await? {
            (callout(Tone::Warning, html! {
                p { strong { "The database was restored from a backup " (times::relative(at, request.now)) "." } }
                p { (widgets::hint("Nodes may be missing. Once every live node has connected, run `lastrites confirm-restore`.")) }
            }))
        }
        @if !problems.is_empty() { (finding_card(&request, "Needs attention", &problems)) }
        @if is_new {
            (first_host(&request))
        } @else {
            @if problems.is_empty() { (all_clear(&status)) }
            @if in_progress.is_empty() {
                (card("Runs in progress", html! { a href=(request.link("/runs")) { "All runs" } }, empty("Nothing is running.")))
            } @else {
                (card("Runs in progress", all_runs, tables::runs(&request, &in_progress[..in_progress.len().min(RUNS)])))
            }
            (roll::unfinished(&request).await?)
            div .columns {
                (card("Readiness by runbook", html! {}, readiness(&request, &runbooks)))
                (card("Teardowns", html! { span .muted { "Last 14 days, UTC" } }, chart::teardowns(&teardowns, request.now)))
            }
        }
        @if !warnings.is_empty() { (finding_card(&request, "Warnings", &warnings)) }
    };
    let summary = html! {
        @if status.nodes > 0 { p .muted { (number(status.ready)) " of " (count(status.nodes, "node")) " ready for a teardown" } }
    };
    // The status reads every node.
    Ok(Page::new("Overview", "Overview", body).beside_title(summary).refreshed_every(if status.nodes > 1000 {
        10
    } else {
        3
    }))
}

fn all_clear(status: &Status) -> Markup {
    let detail = if status.nodes == 0 { "Every node is torn down." } else { "No known problem would stop a teardown." };
    callout(Tone::Success, html! { p { strong { "Nothing needs attention." } " " (detail) } })
}

/// `all` is sorted by kind.
fn finding_card(request: &Request, title: &str, all: &[&Finding]) -> Markup {
    let list = html! {
        ul .findings {
            @for of_kind in all.chunk_by(|a, b| a.kind == b.kind) {
                @for finding in of_kind.iter().take(FINDINGS_OF_EACH_KIND) { (findings::item(request, finding)) }
                @if let Some(next) = of_kind.get(FINDINGS_OF_EACH_KIND) {
                    li .more {
                        a href=(request.link(format_args!("/findings/{}", next.kind))) {
                            (widgets::words(next.kind.as_str())) ": show all " (number(of_kind.len() as u64))
                        }
                    }
                }
            }
        }
    };
    card(title, html! { span .muted { (number(all.len() as u64)) } }, list)
}

fn readiness(request: &Request, runbooks: &BTreeMap<RunbookName, Readiness>) -> Markup {
    let mut worst_first: Vec<_> = runbooks.iter().collect();
    worst_first.sort_by_key(|(_, counts)| std::cmp::Reverse(counts.nodes - counts.ready));
    let rows = html! {
        @for (name, Readiness { nodes, ready, rehearsed }) in worst_first.into_iter().take(RUNBOOKS) {
            tr {
                td .strong .grow { (widgets::runbook_link(request, name)) }
                td .nowrap data-label="Ready" {
                    svg .meter aria-hidden="true" {
                        rect .failure width="100%" height="100%" {}
                        rect .success width={ (ready * 100 / nodes) "%" } height="100%" {}
                    }
                    a href=(request.link(format_args!("/nodes?runbook={name}"))) { (number(*ready)) " of " (number(*nodes)) }
                }
                td data-label="Passed a rehearsal" { (number(*rehearsed)) }
            }
        }
    };
    html! {
        @if runbooks.is_empty() { (empty("No node is in service.")) } @else { (tables::table(["Runbook", "Ready", "Passed a rehearsal"], rows)) }
        @if runbooks.len() > RUNBOOKS { p .padded { a href=(request.link("/runbooks")) { "All runbooks" } } }
    }
}

fn first_host(request: &Request) -> Markup {
    if !request.caller.key.selector.is_empty() {
        return card("No nodes", html! {}, empty("No node matches the selector of your API key."));
    }
    let namespace = &request.caller.namespace;
    let flag = if namespace.is_default() { String::new() } else { format!(" --namespace {namespace}") };
    let steps = html! {
        ol .guide {
            li {
                p { strong { "Write what must happen before a host is destroyed." } " A script is a runbook with one step." }
                pre .code { "echo 'systemctl stop app' >teardown.sh\nlastrites runbook set web teardown.sh" (flag) }
            }
            li {
                p { strong { "Start a host with this user data." } " It installs the agent, which connects to this controller." }
                pre .code { "(umask 077; lastrites cloud-init --runbook web" (flag) " >user-data)" }
                p .muted { "For a host that already runs, install the agent over SSH:" }
                pre .code { "lastrites adopt --runbook web" (flag) " admin@web-1.example.com" }
            }
            li { p { strong { "Wait here." } " The host appears as soon as it has joined." } }
        }
    };
    card("Add your first host", html! {}, steps)
}
