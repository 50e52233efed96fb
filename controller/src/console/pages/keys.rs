//! API keys: the list, creation and revocation.

use axum::response::{IntoResponse, Redirect, Response};
use lastrites_model::api::{ApiKey, KeyName, KeyRequest, KeyState, Role};
use maud::{Markup, html};

use crate::console::layout::Page;
use crate::console::params::{Id, parse_field};
use crate::console::request::Request;
use crate::console::widgets::badges::{self, Tone};
use crate::console::widgets::{self, callout, card, forms, tables, times, words};
use crate::error::{Error, Result};
use crate::service::access::Action;
use crate::service::{keys, preconditions};
use crate::store::Subject;

const HEADINGS: [&str; 6] = ["Name", "State", "Role", "Expires", "Created", "Action"];
const LIFETIMES: [(&str, &str); 4] =
    [("90d", "In 90 days"), ("24h", "In 24 hours"), ("365d", "In 1 year"), ("never", "Never")];

pub(crate) async fn list(request: Request) -> Result<Page> {
    Ok(list_page(request).await?.live())
}

async fn list_page(request: Request) -> Result<Page> {
    let params = &request.params;
    let page = keys::list(&request.context, &request.caller, params.get("after")).await?;
    let form = html! {
        form .fields .padded method="post" action=(request.link("/keys")) {
            (request.form_fields())
            (forms::input(params, "Name", "name", "e.g. ci"))
            (forms::select(params, "Role", "role", Role::ALL.iter().map(|role| (role.label(), words(role.as_str())))))
            (forms::lifetime(params, LIFETIMES))
            (forms::input(params, "Only nodes with labels", "selector", "All nodes"))
            (forms::input(params, "Also in namespaces", "other_namespaces", "None"))
            div .buttons { button .primary { "Create key" } }
        }
    };
    let body = html! {
        (card("New key", html! {}, form))
        div .card {
            @if page.items.is_empty() {
                (widgets::empty("This namespace has no key of its own."))
            } @else {
                (tables::table(HEADINGS, html! { @for key in &page.items { (row(&request, key, true)) } }))
            }
            (tables::cursor_links(params, page.next.as_deref()))
        }
    };
    Ok(Page::new("Keys", "API keys", body))
}

pub(crate) async fn create(request: Request) -> Result<Response> {
    match created_page(request.clone()).await {
        Err(Error::Refused(problem)) => Ok(list_page(request).await?.refused(problem)),
        result => result.map(IntoResponse::into_response),
    }
}

async fn created_page(request: Request) -> Result<Page> {
    let params = &request.params;
    let others = params.get("other_namespaces").unwrap_or_default().split([',', ' ']).filter(|name| !name.is_empty());
    let wanted = KeyRequest {
        name: params.required("name")?,
        role: params.required("role")?,
        ttl_ms: forms::read_lifetime(params)?,
        selector: params.labels("selector")?,
        other_namespaces: others.map(|name| parse_field("other_namespaces", name)).collect::<Result<_, _>>()?,
    };
    let created = keys::create(&request.context, &request.submitter("key", None)?, &wanted).await?;
    let body = html! {
        (callout(Tone::Success, forms::shown_once(created.api_key.expose())))
        div .card { (tables::table(HEADINGS, row(&request, &created.details, true))) }
    };
    Ok(Page::new("Keys", "Key created", body).buttons(html! { a .button href=(request.link("/keys")) { "All keys" } }))
}

pub(crate) async fn confirm_revocation(request: Request, Id(name): Id<KeyName>) -> Result<Page> {
    // A later key may have the same name.
    let revision = preconditions::revision(&request.context, &request.caller, &Subject::Key(name.clone())).await?;
    let key = keys::get(&request.context, &request.caller, &name).await?;
    let body = html! {
        (callout(Tone::Warning, html! {
            p { strong { "The key and its sessions stop working at once." } " Runs that it has requested continue." }
            @if key == request.caller.key { p { strong { "You are signed in with this key." } } }
        }))
        div .card { (tables::table(HEADINGS, row(&request, &key, false))) }
        form .card .padded .stack method="post" {
            (request.form_fields())
            input type="hidden" name="revision" value=(revision);
            (forms::confirmation(Some(name.as_str()), "Revoke", &request.link("/keys")))
        }
    };
    Ok(Page::new("Keys", format!("Revoke the key {name}?"), html! { div .narrow .stack { (body) } }))
}

pub(crate) async fn revoke(request: Request, Id(name): Id<KeyName>) -> Result<Redirect> {
    Action::ManageKeys.check(&request.caller)?;
    forms::check_confirmation(&request.params, name.as_str())?;
    let unchanged = (Subject::Key(name.clone()), request.params.required("revision")?);
    let caller = request.submitter(name.as_str(), Some(unchanged))?;
    request.unless_repeated(&caller, keys::revoke(&request.context, &caller, &name).await).await?;
    Ok(Redirect::to(&request.link("/keys")))
}

fn row(request: &Request, key: &ApiKey, may_revoke: bool) -> Markup {
    html! {
        tr data-key={ (key.namespace) "/" (key.name) } {
            td .grow {
                strong { (key.name) } " " (widgets::labels(request, &key.selector, 4))
                @if !key.other_namespaces.is_empty() {
                    @for namespace in [&key.namespace].into_iter().chain(&key.other_namespaces) { " " span .tag { "in " (namespace) } }
                }
            }
            td { (badges::key(key.state)) }
            td { (words(key.role.as_str())) }
            td .nowrap data-label="Expires" { (times::relative_or(key.expires_at, request.now, "Never")) }
            td data-label="Created" { (times::relative(key.created_at, request.now)) " by " (key.created_by) }
            td {
                @if may_revoke && key.state == KeyState::Active {
                    a .button .small href={ "/ui/ns/" (key.namespace) "/keys/" (key.name) "/revoke" } { "Revoke…" }
                }
            }
        }
    }
}
