//! Groups, their instances, and the latest notices.

use lastrites_model::api::{Group, GroupName, Notice, NoticeQuery};
use maud::{Markup, html};

use crate::console::layout::Page;
use crate::console::params::{Id, query};
use crate::console::request::Request;
use crate::console::widgets::badges::{self, Tone, badge};
use crate::console::widgets::tables::{self, PAGE_SIZE, Pager};
use crate::console::widgets::{self, card, count, empty, fact, id, text, times, words};
use crate::error::Result;
use crate::service::{groups, notices};

pub(crate) async fn list(request: Request) -> Result<Page> {
    let groups = groups::list(&request.context, &request.caller).await?.items;
    let rows = html! {
        @for group in &groups {
            tr data-key=(group.name) {
                td .strong .grow { a href=(request.link(format_args!("/groups/{}", group.name))) { (group.name) } }
                td { (state(group)) }
                td data-label="Auto Scaling group" { (text(&group.auto_scaling_group)) }
                td { (count(group.members.len() as u64, "instance")) }
                td data-label="Checked" { (times::relative(group.checked_at, request.now)) }
            }
        }
    };
    let body = html! {
        div .card {
            @if groups.is_empty() {
                (empty("There is no group. With one, the instances that an Auto Scaling group removes are torn down first: see `lastrites group --help`."))
            } @else {
                (tables::table(["Name", "State", "Auto Scaling group", "Size", "Checked"], rows))
            }
        }
        (latest_notices(&request, None).await?)
    };
    Ok(Page::new("Groups", "Groups", body).live())
}

pub(crate) async fn show(request: Request, Id(name): Id<GroupName>) -> Result<Page> {
    let group = groups::get(&request.context, &request.caller, &name).await?;
    let (pager, size) = (Pager::new(&request.params)?, group.members.len() as u64);
    let rows = html! {
        @for member in pager.slice(&group.members) {
            tr {
                td .grow { a href={ (request.link("/nodes")) (query([("q", member.instance_id.as_str())])) } { (text(&member.instance_id)) } }
                td { (text(&member.lifecycle_state)) }
            }
        }
    };
    let members = html! {
        @if size == 0 { (empty("The group is empty.")) } @else { (tables::table(["Instance", "Lifecycle state"], rows)) }
        (pager.links(&request.params, size))
    };
    let body = html! {
        @for problem in group.error.iter().chain(&group.dead_hosts_error) { (widgets::problem(problem)) }
        dl .card .summary {
            (fact("Auto Scaling group", text(&group.auto_scaling_group)))
            (fact("Connection", text(&group.connection)))
            (fact("Lifecycle hook", id(group.id.as_str())))
            (fact("Hold after a failure", times::of_millis(group.hold_ms)))
            (fact("Wait for an agent", times::of_millis(group.wait_ms)))
            (fact("Checked", times::relative(group.checked_at, request.now)))
        }
        (card(&count(size, "instance"), html! {}, members))
        (latest_notices(&request, Some(&name)).await?)
    };
    Ok(Page::new("Groups", name.as_str(), body).beside_title(state(&group)).live())
}

fn state(group: &Group) -> Markup {
    match group {
        Group { error: Some(_), .. } => badge(Tone::Failure, "Broken"),
        Group { is_being_removed: true, .. } => badge(Tone::Warning, "Being removed"),
        Group { is_suspended: true, .. } => badge(Tone::Warning, "Suspended"),
        _ => badge(Tone::Success, "Working"),
    }
}

async fn latest_notices(request: &Request, group: Option<&GroupName>) -> Result<Markup> {
    let mut notices = notices::list(&request.context, &request.caller, &NoticeQuery::default()).await?.items;
    notices.retain(|notice| group.is_none() || notice.group.as_ref() == group);
    let rows = html! { @for notice in notices.iter().take(PAGE_SIZE) { (notice_row(request, notice)) } };
    let table = if notices.is_empty() {
        empty("There is no recent notice of a removal.")
    } else {
        tables::table(["Host", "State", "Reason", "Received", "Run"], rows)
    };
    Ok(html! { div #notices { (card("Latest notices", html! {}, table)) } })
}

fn notice_row(request: &Request, notice: &Notice) -> Markup {
    let host = notice.node_name.as_ref().unwrap_or(&notice.instance_id);
    html! {
        tr data-key=(notice.id) {
            td .grow {
                strong { @if let Some(node) = &notice.node_id { (widgets::node_link(request, node, host)) } @else { (text(host)) } }
                @if let Some(error) = &notice.error { p .muted { (widgets::sentence(&error.message)) } }
            }
            td { (badges::notice(notice.state)) }
            td { (words(notice.reason.as_str())) }
            td .nowrap { (times::relative(notice.created_at, request.now)) }
            td { @if let Some(run) = &notice.run_id { a href=(request.link(format_args!("/runs/{run}"))) { "Open the teardown" } } }
        }
    }
}
