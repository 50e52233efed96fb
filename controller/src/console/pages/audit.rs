//! The audit trail.

use std::time::Duration;

use lastrites_model::api::{AuditEntry, Problem};
use lastrites_model::{RunId, Time};
use maud::{Markup, html};

use crate::console::layout::Page;
use crate::console::params::Params;
use crate::console::request::Request;
use crate::console::widgets::badges::{Tone, badge};
use crate::console::widgets::{empty, forms, tables, text, times};
use crate::error::Result;
use crate::service::audit;
use crate::store::search::audit::AuditSearch;

pub(crate) async fn list(request: Request) -> Result<Page> {
    let params = &request.params;
    let search = AuditSearch {
        text: params.text("q"),
        actor: params.text("actor"),
        node: params.get("node").map(Into::into),
        refused: params.parsed("refused")?,
        since: day(params, "since")?,
        before: day(params, "until")?.map(|start| start + Duration::from_hours(24)),
        after: params.text("after"),
    };
    let page = audit::search(&request.context, &request.caller, &search).await?;
    let fields = html! {
        (forms::input(params, "Text", "q", "e.g. teardown"))
        (forms::input(params, "Actor or address", "actor", "e.g. key:ci"))
        (forms::input(params, "Node name or id", "node", "e.g. web-1"))
        (forms::select(params, "Result", "refused", [("", "Any"), ("false", "Accepted"), ("true", "Refused")]))
        @for (label, name) in [("First day, UTC", "since"), ("Last day, UTC", "until")] {
            label .field { span { (label) } input type="date" name=(name) value=[params.get(name)]; }
        }
    };
    let body = html! {
        (forms::filters(params, &request.link("/audit"), fields))
        div .card {
            @if page.items.is_empty() { (empty("No entry matches.")) } @else { (table(&request, &page.items)) }
            (tables::cursor_links(params, page.next.as_deref()))
        }
    };
    let page = Page::new("Audit", "Audit trail", body);
    // A filter may read the whole trail.
    Ok(if params.is_empty() { page.refreshed_every(10) } else { page })
}

pub(super) fn table(request: &Request, entries: &[AuditEntry]) -> Markup {
    let rows = html! {
        @for entry in entries {
            tr data-key=(entry.id) {
                td .nowrap { (times::relative(entry.at, request.now)) }
                td .actor { (text(&entry.actor)) @if let Some(from) = &entry.from { " " span .muted { (text(from)) } } }
                td .grow {
                    @if entry.refused { (badge(Tone::Failure, "Refused")) " " }
                    (text(&entry.what))
                }
                td .nowrap {
                    @if let Some(node) = &entry.node_id {
                        a href=(request.link(format_args!("/nodes/{node}"))) { "Node" }
                        // The entry for a request starts with the run's kind and id.
                        @if let Some(run) = entry.what.split(' ').nth(1).and_then(|word| word.parse::<RunId>().ok()) {
                            " · " a href=(request.link(format_args!("/runs/{run}"))) { "Run" }
                        }
                    }
                }
            }
        }
    };
    tables::table(["When", "Who", "What", "Open"], rows)
}

/// The start of the day in a date field.
fn day(params: &Params, name: &str) -> Result<Option<Time>, Problem> {
    let parse = |date| format!("{date}T00:00:00Z").parse();
    params
        .get(name)
        .map(parse)
        .transpose()
        .map_err(|_| Problem::invalid(format!("the field `{name}` must be a date like 2030-01-31")))
}
