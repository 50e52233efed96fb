//! Join tokens: the list, creation and revocation.

use axum::response::{IntoResponse, Redirect, Response};
use lastrites_model::TokenId;
use lastrites_model::api::{Problem, Token, TokenRequest, TokenState};
use maud::{Markup, html};

use crate::console::layout::Page;
use crate::console::params::Id;
use crate::console::request::Request;
use crate::console::widgets::badges::{self, Tone};
use crate::console::widgets::tables::{self, Pager};
use crate::console::widgets::{self, callout, card, empty, forms, id, times};
use crate::error::{Error, Result};
use crate::service::access::Action;
use crate::service::{runbooks, tokens};

const HEADINGS: [&str; 7] = ["Token", "State", "Runbook", "Used", "Expires", "Created", "Action"];
const LIFETIMES: [(&str, &str); 4] =
    [("24h", "In 24 hours"), ("1h", "In 1 hour"), ("30d", "In 30 days"), ("never", "Never")];

pub(crate) async fn list(request: Request) -> Result<Page> {
    Ok(list_page(request).await?.live())
}

async fn list_page(request: Request) -> Result<Page> {
    let pager = Pager::new(&request.params)?;
    let (tokens, total) = tokens::newest(&request.context, &request.caller, pager.offset()).await?;
    let may_change = request.may(Action::ChangeTokens);
    let body = html! {
        @if may_change { (creation_form(&request).await?) }
        div .card {
            @if tokens.is_empty() {
                (empty("There is no join token. A new host needs one to join."))
            } @else {
                (tables::table(HEADINGS, html! { @for token in &tokens { (row(&request, token, may_change)) } }))
            }
            (pager.links(&request.params, total))
        }
    };
    Ok(Page::new("Tokens", "Join tokens", body))
}

async fn creation_form(request: &Request) -> Result<Markup> {
    let (params, runbooks) = (&request.params, runbooks::list(&request.context, &request.caller, None).await?.items);
    let form = html! {
        form .fields .padded method="post" action=(request.link("/tokens")) {
            (request.form_fields())
            (forms::select(params, "Runbook", "runbook", runbooks.iter().map(|it| (it.name.as_str(), it.name.as_str()))))
            (forms::input(params, "Labels", "labels", "e.g. role=web, zone=a"))
            (forms::lifetime(params, LIFETIMES))
            (forms::input(params, "Most hosts", "uses", "No limit"))
            (forms::input(params, "Name pattern", "name_pattern", "e.g. web-*"))
            div .buttons { button .primary { "Create token" } }
        }
    };
    let missing = empty("A token needs a runbook. Store one with `lastrites runbook set NAME FILE`.");
    Ok(card("New token", html! {}, if runbooks.is_empty() { missing } else { form }))
}

pub(crate) async fn create(request: Request) -> Result<Response> {
    match created_page(request.clone()).await {
        Err(Error::Refused(problem)) => Ok(list_page(request).await?.refused(problem)),
        result => result.map(IntoResponse::into_response),
    }
}

async fn created_page(request: Request) -> Result<Page> {
    let params = &request.params;
    let wanted = TokenRequest {
        runbook: params.required("runbook")?,
        labels: params.labels("labels")?,
        ttl_ms: forms::read_lifetime(params)?,
        uses: params.parsed("uses").map_err(|_| Problem::invalid("the most hosts must be a whole number above 0"))?,
        name_pattern: params.text("name_pattern"),
    };
    let created = tokens::create(&request.context, &request.submitter("token", None)?, &wanted).await?;
    let body = html! {
        (callout(Tone::Success, forms::shown_once(created.token.expose())))
        div .card { (tables::table(HEADINGS, row(&request, &created.details, true))) }
    };
    Ok(Page::new("Tokens", "Token created", body)
        .buttons(html! { a .button href=(request.link("/tokens")) { "All tokens" } }))
}

pub(crate) async fn confirm_revocation(request: Request, Id(token_id): Id<TokenId>) -> Result<Page> {
    Action::ChangeTokens.check(&request.caller)?;
    let token = tokens::get(&request.context, &request.caller, &token_id).await?;
    let body = html! {
        (callout(Tone::Warning, html! { p { strong { "No more hosts can join with this token." } " That includes user data that contains it. Nodes that have joined stay." } }))
        div .card { (tables::table(HEADINGS, row(&request, &token, false))) }
        form .card .padded .stack method="post" {
            (request.form_fields())
            (forms::confirmation(Some(token_id.as_str()), "Revoke", &request.link("/tokens")))
        }
    };
    Ok(Page::new("Tokens", "Revoke this token?", html! { div .narrow .stack { (body) } }))
}

pub(crate) async fn revoke(request: Request, Id(token_id): Id<TokenId>) -> Result<Redirect> {
    Action::ChangeTokens.check(&request.caller)?;
    forms::check_confirmation(&request.params, token_id.as_str())?;
    let caller = request.submitter(token_id.as_str(), None)?;
    request.unless_repeated(&caller, tokens::revoke(&request.context, &caller, &token_id).await).await?;
    Ok(Redirect::to(&request.link("/tokens")))
}

fn row(request: &Request, token: &Token, may_revoke: bool) -> Markup {
    html! {
        tr data-key=(token.id) {
            td .grow {
                (id(token.id.as_str())) " " (widgets::labels(request, &token.labels, 4))
                @if let Some(pattern) = &token.name_pattern { " " span .tag { "named " (widgets::text(pattern)) } }
            }
            td { (badges::token(token.state)) }
            td data-label="Runbook" { (widgets::runbook_link(request, &token.runbook)) }
            td .nowrap data-label="Used" { (token.used) @if let Some(uses) = token.uses { " of " (uses) } }
            td .nowrap data-label="Expires" { (times::relative_or(token.expires_at, request.now, "Never")) }
            td data-label="Created" { (times::relative(token.created_at, request.now)) " by " (token.created_by) }
            td {
                @if may_revoke && token.state != TokenState::Revoked {
                    a .button .small href=(request.link(format_args!("/tokens/{}/revoke", token.id))) { "Revoke…" }
                }
            }
        }
    }
}
