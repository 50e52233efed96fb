//! Rolling replacements, and their batches.

use lastrites_model::NodeId;
use lastrites_model::api::{Code, Lineage, Node, NodeState, Problem, Roll, RollHost};
use maud::{Markup, html};

use crate::console::layout::Page;
use crate::console::params::Id;
use crate::console::request::Request;
use crate::console::widgets::badges::{self, Tone, badge};
use crate::console::widgets::tables::{self, PAGE_SIZE, Pager};
use crate::console::widgets::{self, card, count, id};
use crate::error::Result;
use crate::service::access::Action;
use crate::service::{nodes, rolls};
use crate::store::search::nodes::NodeSearch;

pub(crate) async fn show(request: Request, Id(lineage): Id<Lineage>) -> Result<Page> {
    let all = rolls::list(&request.context, &request.caller).await?.items;
    let ended = || {
        Problem::new(Code::NotFound, "this rolling replacement has ended, or never existed")
            .hint("Its teardowns are under Runs.")
    };
    let roll = all.into_iter().find(|roll| roll.lineage == lineage).ok_or_else(ended)?;
    let pager = Pager::new(&request.params)?;
    let hosts = pager.slice(&roll.hosts);
    let ids = Some(hosts.iter().filter_map(|host| host.node_id.clone()).collect());
    let nodes =
        nodes::search(&request.context, &request.caller, &NodeSearch { ids, ..NodeSearch::default() }).await?.nodes;
    let body = html! {
        @for batch in hosts.chunk_by(|a, b| a.batch == b.batch) { (batch_card(&request, &roll, batch, &nodes)) }
        (pager.links(&request.params, roll.hosts.len() as u64))
    };
    let summary = html! { p .muted { (size(&roll)) ", in the Terraform state " (id(lineage.as_str())) } };
    Ok(Page::new("Runs", "Rolling replacement", body).beside_title(summary).live())
}

fn batch_card(request: &Request, roll: &Roll, hosts: &[RollHost], nodes: &[Node]) -> Markup {
    let node_of = |host: &RollHost| nodes.iter().find(|node| Some(&node.id) == host.node_id.as_ref());
    let states: Vec<_> = hosts.iter().filter_map(node_of).map(|node| node.state).collect();
    let all = |state| states.iter().all(|it| *it == state);
    let progress = match () {
        () if states.is_empty() => html! {},
        () if all(NodeState::TornDown) => badge(Tone::Success, "Torn down"),
        () if all(NodeState::InService) => badge(Tone::Pending, "Not started"),
        () => badge(Tone::Warning, "Started"),
    };
    let rows = html! {
        @for host in hosts {
            tr {
                td .grow { (id(&host.address)) }
                @if let Some(node) = node_of(host) {
                    td { (widgets::node_link(request, &node.id, &node.name)) }
                    td { (badges::node(node)) }
                    td { @if let Some(run) = &node.teardown_id { a href=(request.link(format_args!("/runs/{run}"))) { "Open the teardown" } } }
                } @else {
                    td .muted colspan="3" { (if host.node_id.is_some() { "Its node is forgotten" } else { "It had no node" }) }
                }
            }
        }
    };
    let table = html! { div .even { (tables::table(["Resource", "Old node", "State", "Run"], rows)) } };
    card(&batch_name(roll, hosts[0].batch), progress, table)
}

/// A card that lists the unfinished ones, if there are any.
pub(super) async fn unfinished(request: &Request) -> Result<Markup> {
    let rolls = visible(request).await?;
    let rows = html! {
        @for roll in rolls.iter().take(PAGE_SIZE) {
            tr {
                td .strong .grow {
                    a href=(request.link(format_args!("/rolls/{}", roll.lineage))) {
                        (widgets::text(roll.hosts.first().map_or(roll.lineage.as_str(), |host| &host.address)))
                    }
                }
                td { (size(roll)) }
            }
        }
    };
    Ok(if rolls.is_empty() {
        html! {}
    } else {
        card("Rolling replacements", html! {}, tables::table(["Starts with", "Size"], rows))
    })
}

/// A link to the node's batch, if an unfinished roll replaces it.
pub(super) async fn batch_of(request: &Request, node: &NodeId) -> Result<Option<Markup>> {
    Ok(visible(request).await?.iter().find_map(|roll| {
        let (index, host) = roll.hosts.iter().enumerate().find(|(_, host)| host.node_id.as_ref() == Some(node))?;
        let link = request.link(format_args!("/rolls/{}?page={}", roll.lineage, index / PAGE_SIZE + 1));
        Some(html! { a href=(link) { (batch_name(roll, host.batch)) } })
    }))
}

async fn visible(request: &Request) -> Result<Vec<Roll>> {
    Ok(if request.may(Action::ReadRolls) {
        rolls::list(&request.context, &request.caller).await?.items
    } else {
        Vec::new()
    })
}

fn batches(roll: &Roll) -> usize {
    roll.hosts.iter().map(|host| host.batch).max().unwrap_or(0)
}

fn batch_name(roll: &Roll, batch: usize) -> String {
    if batch == 0 { "Replaced by an earlier apply".to_owned() } else { format!("Batch {batch} of {}", batches(roll)) }
}

fn size(roll: &Roll) -> String {
    let batches = batches(roll);
    format!(
        "{} in {batches} {}",
        count(roll.hosts.len() as u64, "host"),
        if batches == 1 { "batch" } else { "batches" }
    )
}
