//! Performs a confirmed operation.

use axum::response::{IntoResponse, Redirect, Response};
use lastrites_model::api::{Problem, RunOptions};
use lastrites_model::runbook::IfUnreachable;
use maud::html;

use super::operation::Done;
use super::{Operation, TargetId, name_of_several};
use crate::console::layout::Page;
use crate::console::request::Request;
use crate::console::widgets::badges::{Tone, badge};
use crate::console::widgets::{self, card, forms, tables};
use crate::error::{Error, Result};
use crate::service::{nodes, preconditions};
use crate::store::{Actor, Subject};

pub(crate) async fn submit(request: Request) -> Result<Response> {
    let (operation, ids) = TargetId::all_of(&request)?;
    operation.action(None).check(&request.caller)?;
    let [id] = &ids[..] else { return Ok(submit_several(&request, operation, &ids).await?.into_response()) };
    let page = match perform_once(&request, operation, id, true).await? {
        Some(Done::Run(run)) => TargetId::Run(run.id).page(&request),
        Some(Done::Node(Some(node))) => TargetId::Node(node).page(&request),
        Some(Done::Node(None)) => request.link("/nodes"),
        None if operation == Operation::Forget => request.link("/nodes"),
        None => id.page(&request),
    };
    Ok(Redirect::to(&page).into_response())
}

async fn submit_several(request: &Request, operation: Operation, ids: &[TargetId]) -> Result<Page> {
    if operation != Operation::Rehearse {
        forms::check_confirmation(&request.params, &name_of_several(ids.len()))?;
    }
    let (mut rows, mut refused) = (Vec::new(), 0);
    for id in ids {
        let TargetId::Node(node) = id else { continue };
        let name = nodes::get(&request.context, &request.caller, node).await.map_or(node.to_string(), |node| node.name);
        let result = match perform_once(request, operation, id, false).await {
            Ok(Some(Done::Run(run))) => {
                html! { (badge(Tone::Active, "Requested")) " " a href=(TargetId::Run(run.id).page(request)) { "Open the run" } }
            }
            Ok(_) => badge(Tone::Neutral, "Already requested"),
            Err(Error::Refused(Problem { message, .. })) => {
                refused += 1;
                let (actor, what) = (Actor::Key(request.caller.clone()), format!("{}: {message}", operation.as_str()));
                let namespace = actor.audited_in();
                request.context.record_refusal(actor, request.caller.from, namespace, Some(node.clone()), &what).await;
                html! { (badge(Tone::Failure, "Refused")) " " (widgets::sentence(&message)) }
            }
            Err(error) => {
                refused += 1;
                request.context.report(&error);
                html! { (badge(Tone::Unknown, "Not confirmed")) " " (widgets::sentence(&error.to_string())) }
            }
        };
        rows.push(html! { tr { td .grow { strong { (widgets::node_link(request, node, &name)) } br; (widgets::id(node.as_str())) } td { (result) } } });
    }
    let title = format!("Requested on {} of {}", ids.len() - refused, name_of_several(ids.len()));
    let table = tables::table(["Node", "Request"], html! { @for row in rows { (row) } });
    let runs = request.link(if operation == Operation::Rehearse { "/runs?kind=rehearsal" } else { "/runs" });
    Ok(Page::new("Nodes", title, card("Requests", html! { a href=(runs) { "Follow the runs" } }, table)))
}

/// `None` if the same form has already made its change. With `is_only`, the typed name must be the target's.
async fn perform_once(request: &Request, operation: Operation, id: &TargetId, is_only: bool) -> Result<Option<Done>> {
    // A rehearsal changes nothing, so it needs neither a typed name nor a revision.
    let is_harmless = operation == Operation::Rehearse;
    let unchanged: Option<(Subject, String)> = match is_harmless {
        true => None,
        false => Some((id.subject(request).await?, request.params.required(id.as_str())?)),
    };
    let caller = request.submitter(id.as_str(), unchanged)?;
    let performed = async {
        let (target, _) = id.load(request).await?;
        if is_only && !is_harmless {
            forms::check_confirmation(&request.params, &target.node.node.name)?;
        }
        if !Operation::offered(&target).contains(&operation) {
            return Err(preconditions::changed().into());
        }
        operation.perform(&request.context, &caller, &target, options(request)?).await
    };
    request.unless_repeated(&caller, performed.await).await
}

fn options(request: &Request) -> Result<RunOptions, Problem> {
    let is_dead = request.params.get("host_is_dead").is_some();
    Ok(RunOptions {
        reason: request.params.parsed("reason")?,
        if_unreachable: is_dead.then_some(IfUnreachable::Skip),
        wait_ms: is_dead.then_some(0),
        ..RunOptions::default()
    })
}
