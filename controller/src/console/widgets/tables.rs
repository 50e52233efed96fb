//! Tables, and the links between their pages.

use lastrites_model::api::{Problem, Run, StepState};
use maud::{Markup, Render, html};

use super::{badges, count, node_link, number, runbook_link, times, words};
use crate::console::params::Params;
use crate::console::request::Request;
pub(crate) use crate::store::search::PAGE_SIZE;

/// On a narrow screen, each row becomes a block, and a cell with `data-label` shows that label.
pub(crate) fn table<H: Render>(headings: impl IntoIterator<Item = H>, rows: Markup) -> Markup {
    html! { table { thead { tr { @for heading in headings { th scope="col" { (heading) } } } } tbody { (rows) } } }
}

/// One page of a list whose length is known.
pub(crate) struct Pager {
    /// Starts at 1.
    page: u32,
}

impl Pager {
    pub(crate) fn new(params: &Params) -> Result<Self, Problem> {
        Ok(Self { page: params.parsed::<u32>("page")?.unwrap_or(1).max(1) })
    }

    pub(crate) fn offset(&self) -> u32 {
        (self.page - 1).saturating_mul(PAGE_SIZE as u32)
    }

    pub(crate) fn slice<'a, T>(&self, all: &'a [T]) -> &'a [T] {
        let rest = all.get(self.offset() as usize..).unwrap_or_default();
        &rest[..rest.len().min(PAGE_SIZE)]
    }

    pub(crate) fn links(&self, params: &Params, total: u64) -> Markup {
        page_links(params, self.page.into(), total.div_ceil(PAGE_SIZE as u64))
    }
}

pub(crate) fn page_links(params: &Params, page: u64, pages: u64) -> Markup {
    let link = |to: u64, label: &str| html! { a .button .small href=(params.link_with(&[("page", &to.to_string())])) { (label) } };
    let pages = pages.max(1);
    html! {
        @if pages > 1 || page > 1 {
            nav .pager aria-label="Pages" {
                span .muted { "Page " (number(page)) " of " (number(pages)) }
                @if page > 1 { (link(1, "First")) (link((page - 1).min(pages), "Previous")) }
                @if page < pages { (link(page + 1, "Next")) (link(pages, "Last")) }
            }
        }
    }
}

/// For a list that continues `after` a cursor.
pub(crate) fn cursor_links(params: &Params, next: Option<&str>) -> Markup {
    html! {
        @if next.is_some() || params.get("after").is_some() {
            nav .pager aria-label="Pages" {
                @if params.get("after").is_some() { a .button .small href=(params.link_with(&[("after", "")])) { "First" } }
                @if let Some(next) = next { a .button .small href=(params.link_with(&[("after", next)])) { "Next" } }
            }
        }
    }
}

pub(crate) fn runs(request: &Request, runs: &[Run]) -> Markup {
    let rows = html! {
        @for run in runs {
            tr data-key=(run.id) {
                td { a .strong href=(request.link(format_args!("/runs/{}", run.id))) { (words(run.kind.as_str())) } }
                td .grow { (node_link(request, &run.node_id, &run.node_name)) }
                td { (badges::run(run.state)) }
                td .muted { (progress(run)) }
                td data-label="Runbook" { (runbook_link(request, &run.runbook)) }
                td data-label="By" { (run.requested_by) }
                td .nowrap { (times::relative(run.created_at, request.now)) }
                td .nowrap data-label="Took" { (times::elapsed(run.created_at, run.ended_at, request.now)) }
            }
        }
    };
    table(["Run", "Node", "State", "Step", "Runbook", "Requested by", "Started", "Took"], rows)
}

/// Counts the steps that a run has moved past without seeing them succeed.
pub(crate) fn caveats(run: &Run) -> Option<String> {
    let states = [StepState::Skipped, StepState::Missed, StepState::Tolerated, StepState::Assumed];
    let counts = states.map(|state| (run.steps.iter().filter(|step| step.state == state).count(), state));
    let parts: Vec<_> = counts
        .iter()
        .filter(|it| it.0 > 0)
        .map(|(steps, state)| format!("{} {state}", count(*steps as u64, "step")))
        .collect();
    (!parts.is_empty()).then(|| parts.join(", "))
}

/// The step that a run is at, or has stopped at.
fn progress(run: &Run) -> String {
    // Steps that the runbook no longer has come first, and may have failed too.
    let has_begun =
        |state| matches!(state, StepState::Running | StepState::Failed | StepState::Cancelled | StepState::Unknown);
    let steps = || run.steps.iter().enumerate().filter(|_| run.exit_code != Some(0));
    let current = steps().rfind(|(_, step)| step.waiting.is_some() || has_begun(step.state));
    match current.or_else(|| steps().find(|(_, step)| step.state == StepState::Pending)) {
        Some((index, step)) => format!("{} ({} of {})", step.name, index + 1, run.steps.len()),
        None => caveats(run).unwrap_or_else(|| count(run.steps.len() as u64, "step")),
    }
}
