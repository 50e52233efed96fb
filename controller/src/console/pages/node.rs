//! One node.

use lastrites_model::api::{Node, NodeState, Run};
use lastrites_model::{NodeId, RunId};
use maud::{Markup, html};

use super::run::decision;
use crate::console::actions::{self, Operation, Target};
use crate::console::layout::Page;
use crate::console::params::{Id, query};
use crate::console::request::Request;
use crate::console::widgets::badges::{self, Tone};
use crate::console::widgets::{self, callout, card, empty, fact, id, node_link, tables, text, times};
use crate::error::{Error, Result};
use crate::service::access::Action;
use crate::service::nodes::{self, NodeDetails};
use crate::service::{groups, runs};
use crate::store::search::NodeFilter;
use crate::store::search::nodes::{NodeSearch, Order};
use crate::store::search::runs::RunSearch;

const RUNS: usize = 10;

pub(crate) async fn show(request: Request, Id(node_id): Id<NodeId>) -> Result<Page> {
    let (context, caller) = (&request.context, &request.caller);
    let target = Target { node: nodes::details(context, caller, &node_id).await?, run: None };
    let (details, node) = (&target.node, &target.node.node);
    let runs = runs::search(
        context,
        caller,
        &RunSearch { node: Some(NodeFilter::Id(node_id.clone())), ..RunSearch::default() },
    )
    .await?
    .items;
    let teardown_id = node.teardown_id.as_ref().filter(|_| node.state != NodeState::InService);
    let drain_id = details.last_drain_or_resume.as_ref().filter(|_| node.drain.is_some());
    let more = html! {
        span .buttons {
            a href=(request.link(format_args!("/runs?node={node_id}"))) { "All runs" }
            a href=(request.link(format_args!("/audit?node={node_id}"))) { "Audit" }
        }
    };
    let body = html! {
        (conflict(&request, details).await?)
        @for run in teardown_id.into_iter().chain(drain_id) { (current_run(&request, node, run).await?) }
        div .columns {
            (card("Teardown", html! {}, teardown(&request, details).await?))
            (card("Identity", html! {}, identity(&request, node)))
        }
        (card("Runs", more, if runs.is_empty() { empty("Nothing but checks has run on this node.") } else { tables::runs(&request, &runs[..runs.len().min(RUNS)]) }))
        (namesakes(&request, node).await?)
    };
    let page = Page::new("Nodes", &node.name, body).beside_title(html! { (badges::node(node)) (badges::link(node)) });
    Ok(page.buttons(actions::buttons(&request, &target)).live())
}

/// A teardown, a drain or a resume that is in progress, or waits for a decision.
async fn current_run(request: &Request, node: &Node, id: &RunId) -> Result<Markup> {
    let (context, caller) = (&request.context, &request.caller);
    let run = runs::details(context, caller, id).await?;
    let (kind, exit_code) = (run.run.kind, run.run.exit_code);
    let link = html! { a href=(request.link(format_args!("/runs/{id}"))) { "Open the " (kind) } };
    Ok(match exit_code {
        Some(0) => html! {},
        Some(_) => {
            decision(request, &Target { node: nodes::details(context, caller, &node.id).await?, run: Some(run) }, link)
        }
        None => callout(Tone::Active, html! { p { strong { "The " (kind) " is in progress." } " " (link) } }),
    })
}

async fn conflict(
    request: &Request,
    NodeDetails { node, candidates, is_disputed, .. }: &NodeDetails,
) -> Result<Markup> {
    let mut rivals = vec![node.clone()];
    if let Some(current) = &node.conflicts_with {
        match nodes::get(&request.context, &request.caller, current).await {
            Ok(current) => rivals.insert(0, current),
            Err(Error::Refused(_)) => {}
            Err(error) => return Err(error),
        }
    }
    rivals.extend_from_slice(candidates);
    let (what, advice) = match (is_disputed, rivals.len()) {
        (false, 1) if node.state != NodeState::Conflict => return Ok(html! {}),
        (true, 1) => (
            "Two hosts have used this node's key, so nothing runs on it.",
            "If the host below is the original, stop the copy's agent and revive the node. Otherwise forget it.",
        ),
        (true, _) => {
            ("Two hosts have used this node's key, so nothing runs on it.", "Forget the node that is the copy.")
        }
        (false, _) => (
            "Several nodes claim one instance id, as after a host is re-imaged or copied.",
            "Forget the node that is not the host. The other then has the instance id.",
        ),
    };
    let may_forget = request.may(Action::ForgetNode);
    let rows = html! {
        @for rival in &rivals {
            tr data-key=(rival.id) {
                td .grow { strong { (node_link(request, &rival.id, &rival.name)) } @if rival.id == node.id { " " span .tag { "this page" } } br; (id(rival.id.as_str())) }
                td { (text(&rival.hostname)) br; span .muted { (text(&rival.addresses.join(", "))) } }
                td { (badges::node(rival)) br; (badges::link(rival)) }
                td data-label="Joined" { (times::relative(rival.joined_at, request.now)) }
                td {
                    @if may_forget {
                        a .button .small href=(actions::link(request, Operation::Forget, rival.id.as_str())) { "Forget this node…" }
                    } @else {
                        span .muted { "Needs a maintainer" }
                    }
                }
            }
        }
    };
    Ok(html! {
        (callout(Tone::Failure, html! { p { strong { (what) } " " (advice) } }))
        (card("Conflict", html! {}, tables::table(["Node", "Host", "State", "Joined", "Resolve"], rows)))
    })
}

async fn teardown(request: &Request, NodeDetails { node, last_rehearsal, .. }: &NodeDetails) -> Result<Markup> {
    let (context, caller) = (&request.context, &request.caller);
    let groups = if request.may(Action::ReadGroups) { groups::list(context, caller).await?.items } else { Vec::new() };
    let group = groups.iter().find(|group| group.members.iter().any(|member| member.instance_id == node.instance_id));
    let group = match (group, &node.cloud_group) {
        (Some(group), _) => html! { a href=(request.link(format_args!("/groups/{}", group.name))) { (group.name) } },
        (None, Some(name)) => text(name),
        (None, None) => {
            html! { span .muted { (if request.may(Action::ReadGroups) { "None" } else { "Not visible to this key" }) } }
        }
    };
    let rehearsal = match last_rehearsal {
        Some(id) => rehearsal(request, &runs::get(context, caller, id).await?),
        None => html! { span .muted { "Never" } },
    };
    let vars = html! {
        details {
            summary { (widgets::count(node.vars.len() as u64, "var")) }
            @for (name, value) in &node.vars { p { code { (text(name)) "=" (text(&widgets::shortened(value, 200))) } } }
        }
    };
    Ok(html! {
        dl .facts {
            (fact("Runbook", widgets::runbook_link(request, &node.runbook)))
            (fact("Last rehearsal", rehearsal))
            (fact("Group", group))
            (fact("Labels", if node.labels.is_empty() { html! { span .muted { "None" } } } else { widgets::labels(request, &node.labels, usize::MAX) }))
            @if !node.vars.is_empty() { (fact("Vars", vars)) }
            @if let Some(resource) = &node.host_resource_id { (fact("Terraform resource", id(resource))) }
            @if let Some(until) = node.stop_expected_until.filter(|until| *until > request.now) {
                (fact("Expected stop ends", times::relative(until, request.now)))
            }
            (fact(if node.connected { "Connected" } else { "Disconnected" }, times::relative(node.link_changed_at, request.now)))
            (fact("Agent release", text(&node.agent_release)))
        }
    })
}

fn rehearsal(request: &Request, run: &Run) -> Markup {
    html! {
        (badges::run(run.state)) " "
        a href=(request.link(format_args!("/runs/{}", run.id))) { (times::relative(run.ended_at.unwrap_or(run.created_at), request.now)) }
        span .muted { ", version " (run.runbook_version) }
    }
}

fn identity(request: &Request, node: &Node) -> Markup {
    html! {
        dl .facts {
            (fact("Node id", id(node.id.as_str())))
            (fact("Instance id", id(&node.instance_id)))
            @if let Some(cloud) = &node.cloud { (fact("Cloud", text(cloud))) }
            (fact("Hostname", text(&node.hostname)))
            @if let Some(machine_id) = &node.machine_id { (fact("Machine id", id(machine_id))) }
            @if !node.addresses.is_empty() { (fact("Addresses", id(&node.addresses.join(", ")))) }
            @if !node.macs.is_empty() { (fact("MAC addresses", id(&node.macs.join(", ")))) }
            (fact("Joined", html! { (times::relative(node.joined_at, request.now)) " with " (id(node.token_id.as_str())) }))
        }
    }
}

/// The hosts that had the node's name before it, and after it.
async fn namesakes(request: &Request, node: &Node) -> Result<Markup> {
    let search = NodeSearch {
        name: Some(node.name.clone()),
        order: Order::Joined,
        is_descending: true,
        ..NodeSearch::default()
    };
    let found = nodes::search(&request.context, &request.caller, &search).await?;
    let rows = html! {
        @for other in &found.nodes {
            tr data-key=(other.id) {
                td .strong {
                    @if other.id == node.id {
                        "This host"
                    } @else {
                        a href=(request.link(format_args!("/nodes/{}", other.id))) { (if other.joined_at < node.joined_at { "Earlier" } else { "Later" }) }
                    }
                }
                td .grow { (id(&other.instance_id)) }
                td { (badges::node(other)) }
                td { (badges::link(other)) }
                td data-label="Joined" { (times::relative(other.joined_at, request.now)) }
            }
        }
    };
    let all = html! {
        @if found.total > found.nodes.len() as u64 {
            a href={ (request.link("/nodes")) (query([("q", node.name.as_str()), ("sort", "-joined")])) } { "All " (widgets::number(found.total)) }
        }
    };
    let table = tables::table(["Host", "Instance id", "State", "Link", "Joined"], rows);
    Ok(if found.total > 1 {
        card("Hosts with this name", all, table)
    } else {
        html! {}
    })
}
