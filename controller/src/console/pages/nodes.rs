//! The list of nodes.

use lastrites_model::api::{Node, NodeState, Problem};
use maud::{Markup, html};

use crate::console::actions::Operation;
use crate::console::layout::Page;
use crate::console::params::{Params, parse_field};
use crate::console::request::Request;
use crate::console::widgets::tables::Pager;
use crate::console::widgets::{self, badges, count, empty, forms, times, words};
use crate::error::Result;
use crate::service::access::Action;
use crate::service::nodes;
use crate::store::search::nodes::{FoundNodes, NodeSearch, Order, StateFilter};

/// The value of `sort`, and the heading.
const ORDERS: [(Order, &str, &str); 5] = [
    (Order::Name, "name", "Name"),
    (Order::State, "state", "State"),
    (Order::Link, "link", "Link"),
    (Order::Runbook, "runbook", "Runbook"),
    (Order::Joined, "joined", "Joined"),
];

pub(crate) async fn list(request: Request) -> Result<Page> {
    let (params, pager) = (&request.params, Pager::new(&request.params)?);
    let states =
        [("", "Current"), ("any", "Any"), ("offline", "Offline")].map(|(value, label)| (value, label.to_owned()));
    let states = states.into_iter().chain(NodeState::ALL.iter().map(|state| (state.label(), words(state.as_str()))));
    let fields = html! {
        (forms::input(params, "Name, id or address", "q", "e.g. web-1"))
        (forms::input(params, "Labels", "selector", "e.g. role=web, zone=a"))
        (forms::input(params, "Runbook", "runbook", "e.g. web"))
        (forms::select(params, "State", "state", states))
        @if let Some(sort) = params.get("sort") { input type="hidden" name="sort" value=(sort); }
    };
    // A mistyped search is shown beside its form.
    let results = match read_search(params, &pager) {
        Ok(search) => {
            results(&request, &search, &pager, nodes::search(&request.context, &request.caller, &search).await?)
        }
        Err(problem) => widgets::problem(&problem),
    };
    Ok(Page::new("Nodes", "Nodes", html! { (forms::filters(params, &request.link("/nodes"), fields)) (results) })
        .live())
}

fn read_search(params: &Params, pager: &Pager) -> Result<NodeSearch, Problem> {
    let state = match params.get("state") {
        // Whoever searches for a name also wants a host that is gone.
        None if params.get("q").is_none() => StateFilter::Present,
        None | Some("any") => StateFilter::Any,
        Some("offline") => StateFilter::Offline,
        Some(state) => StateFilter::In(parse_field("state", state)?),
    };
    let sort = params.get("sort").unwrap_or("name");
    let order = ORDERS.iter().find(|order| order.1 == sort.trim_start_matches('-'));
    Ok(NodeSearch {
        text: params.text("q"),
        selector: params.labels("selector")?,
        runbook: params.parsed("runbook")?,
        state,
        order: order.ok_or_else(|| Problem::invalid("there is no such column to sort by"))?.0,
        is_descending: sort.starts_with('-'),
        offset: pager.offset(),
        ..NodeSearch::default()
    })
}

fn results(request: &Request, search: &NodeSearch, pager: &Pager, FoundNodes { nodes, total }: FoundNodes) -> Markup {
    let can_act = request.may(Action::TearDown) && !nodes.is_empty();
    let buttons = html! {
        @if can_act {
            form #selection .buttons action=(request.link("/confirm")) {
                button .small name="do" value=(Operation::Rehearse.as_str()) { "Rehearse selected…" }
                button .small name="do" value=(Operation::TearDown.as_str()) { "Tear down selected…" }
            }
        }
    };
    let table = html! {
        @if nodes.is_empty() && total > 0 {
            (empty("The list is shorter than that."))
        } @else if nodes.is_empty() {
            (empty(if search.state == StateFilter::Present { "No node matches. Those that are torn down and offline are under the state Any." } else { "No node matches." }))
        } @else {
            table .sortable {
                thead {
                    tr {
                        @if can_act { th .select { input type="checkbox" data-select-all aria-label="Select all on this page"; } }
                        @for column in ORDERS { (heading(&request.params, search, column)) }
                        th .unsorted scope="col" { "Labels" }
                    }
                }
                tbody { @for node in &nodes { (row(request, node, can_act)) } }
            }
        }
        (pager.links(&request.params, total))
    };
    widgets::card(&count(total, "node"), buttons, table)
}

fn heading(params: &Params, search: &NodeSearch, (order, value, label): (Order, &str, &str)) -> Markup {
    let direction = (order == search.order).then_some(if search.is_descending { "descending" } else { "ascending" });
    let next = if direction == Some("ascending") { format!("-{value}") } else { value.to_owned() };
    html! { th scope="col" aria-sort=[direction] { a href=(params.link_with(&[("sort", &next), ("page", "")])) { (label) } } }
}

fn row(request: &Request, node: &Node, can_act: bool) -> Markup {
    html! {
        tr data-key=(node.id) {
            @if can_act {
                td .select { input type="checkbox" form="selection" name="id" value=(node.id) aria-label={ "Select " (node.node_ref()) }; }
            }
            td .grow { strong { (widgets::node_link(request, &node.id, &node.name)) } br; (widgets::id(&node.instance_id)) }
            td { (badges::node(node)) }
            td { (badges::link(node)) }
            td data-label="Runbook" { (widgets::runbook_link(request, &node.runbook)) }
            td .nowrap data-label="Joined" { (times::relative(node.joined_at, request.now)) }
            td .labels { (widgets::labels(request, &node.labels, 4)) }
        }
    }
}
