//! The list of runs.

use lastrites_model::api::{RunKind, RunState};
use maud::html;

use super::roll;
use crate::console::layout::Page;
use crate::console::request::Request;
use crate::console::widgets::{empty, forms, tables, words};
use crate::error::Result;
use crate::service::runs;
use crate::store::search::runs::RunSearch;

const IN_PROGRESS: &str = "in-progress";

pub(crate) async fn list(request: Request) -> Result<Page> {
    let params = &request.params;
    let is_in_progress = params.get("state") == Some(IN_PROGRESS);
    let search = RunSearch {
        node: params.get("node").map(Into::into),
        kind: params.parsed("kind")?,
        state: if is_in_progress { None } else { params.parsed("state")? },
        is_in_progress,
        after: params.text("after"),
    };
    let page = runs::search(&request.context, &request.caller, &search).await?;
    let option = |value: &'static str| (value, words(value));
    let kinds =
        [("", "All but checks".to_owned())].into_iter().chain(RunKind::ALL.iter().map(|kind| option(kind.label())));
    let states = [("", "Any".to_owned()), option(IN_PROGRESS)]
        .into_iter()
        .chain(RunState::ALL.iter().map(|state| option(state.label())));
    let fields = html! {
        (forms::select(params, "Kind", "kind", kinds))
        (forms::select(params, "State", "state", states))
        (forms::input(params, "Node name or id", "node", "e.g. web-1"))
    };
    let body = html! {
        (forms::filters(params, &request.link("/runs"), fields))
        (roll::unfinished(&request).await?)
        div .card {
            @if page.items.is_empty() { (empty("No run matches.")) } @else { (tables::runs(&request, &page.items)) }
            (tables::cursor_links(params, page.next.as_deref()))
        }
    };
    Ok(Page::new("Runs", "Runs", body).live())
}
