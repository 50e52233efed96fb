//! The frame around a page: the head, the navigation and the notice of a lost connection.

use axum::Extension;
use axum::response::{Html, IntoResponse, Response};
use lastrites_model::api::{Code, Problem};
use lastrites_model::printable;
use maud::{DOCTYPE, Markup, html};

use super::request::Request;
use super::{assets, widgets};
use crate::error::Error;
use crate::service::access::Action;
use crate::service::namespaces;
use crate::store::Caller;

/// The label, the path, and the action that the page needs.
const SECTIONS: [(&str, &str, Action); 8] = [
    ("Overview", "", Action::ReadStatus),
    ("Nodes", "/nodes", Action::ReadNodes),
    ("Runs", "/runs", Action::ReadRuns),
    ("Runbooks", "/runbooks", Action::ReadRunbooks),
    ("Groups", "/groups", Action::ReadGroups),
    ("Tokens", "/tokens", Action::ReadTokens),
    ("Keys", "/keys", Action::ManageKeys),
    ("Audit", "/audit", Action::ReadAudit),
];

#[derive(Clone)]
pub(super) struct Page {
    /// The label of its entry in the navigation.
    section: &'static str,
    title: String,
    beside_title: Markup,
    buttons: Markup,
    body: Markup,
    /// Without it, the browser only checks that the controller responds.
    refresh_seconds: Option<u32>,
}

impl Page {
    pub(super) fn new(section: &'static str, title: impl AsRef<str>, body: Markup) -> Self {
        let title = printable(title.as_ref()).into_owned();
        Self { section, title, beside_title: html! {}, buttons: html! {}, body, refresh_seconds: None }
    }

    pub(super) fn of_problem(problem: &Problem) -> Self {
        let body = html! { (widgets::problem(problem)) p { a .button data-back href="/ui" { "Go back" } } };
        Self::new("", title_of(problem), body)
    }

    /// Shows a form again, with its input and the reason for its refusal.
    pub(super) fn refused(self, problem: Problem) -> Response {
        let page = Self { body: html! { (widgets::problem(&problem)) (self.body) }, ..self };
        (Extension(page), Error::from(problem)).into_response()
    }

    pub(super) fn refreshed_every(self, seconds: u32) -> Self {
        Self { refresh_seconds: Some(seconds), ..self }
    }

    pub(super) fn live(self) -> Self {
        self.refreshed_every(3)
    }

    pub(super) fn beside_title(self, beside_title: Markup) -> Self {
        Self { beside_title, ..self }
    }

    pub(super) fn buttons(self, buttons: Markup) -> Self {
        Self { buttons, ..self }
    }
}

impl IntoResponse for Page {
    /// The middleware renders it.
    fn into_response(self) -> Response {
        Extension(self).into_response()
    }
}

pub(super) async fn render(request: &Request, page: Page) -> Markup {
    let Caller { key, namespace, .. } = &*request.caller;
    let home = Caller { namespace: key.namespace.clone(), ..Caller::clone(&request.caller) }.into();
    let namespaces = namespaces::list(&request.context, &home).await.map(|page| page.items).unwrap_or_default();
    // The path may name a namespace that does not exist, or that the key may not use.
    let namespace = if namespaces.iter().any(|it| it.name == *namespace) { namespace } else { &key.namespace };
    let body = html! {
        a .skip href="#main" { "Skip to the content" }
        header .sidebar {
            a .brand href={ "/ui/ns/" (namespace) } { (logo()) }
            @if namespaces.len() > 1 || !namespace.is_default() {
                details .namespaces {
                    summary { span .muted { "Namespace " } strong { (namespace) } }
                    ul { @for other in &namespaces { li { a href={ "/ui/ns/" (other.name) } { (other.name) } } } }
                }
            }
            nav aria-label="Sections" {
                @for (label, path, _) in SECTIONS.iter().filter(|section| section.2.check(&home).is_ok()) {
                    a href={ "/ui/ns/" (namespace) (path) } aria-current=[(*label == page.section).then_some("page")] {
                        (label)
                    }
                }
            }
        }
        div .content {
            div #connection role="alert" {}
            main #main tabindex="-1" data-refresh=[page.refresh_seconds] {
                div .heading {
                    div { h1 { (page.title) } (page.beside_title) }
                    div .buttons { (page.buttons) }
                }
                (page.body)
            }
        }
        footer .account {
            p {
                strong { (key.name) } " " span .tag { (key.role) }
                @for (name, value) in &key.selector { " " span .tag { (name) "=" (printable(value)) } }
            }
            div .buttons {
                button .small type="button" data-toggle="theme" aria-pressed="false" { "Dark" }
                button .small type="button" data-toggle="times" aria-pressed="false" { "Exact times" }
                form method="post" action="/ui/sign-out" { (request.form_fields()) button .small { "Sign out" } }
            }
        }
    };
    document(&page.title, "app", body)
}

/// A page without navigation, for a browser that has no session.
pub(super) fn bare(title: &str, body: Markup) -> Html<String> {
    let body = html! { main .card .stack { p .brand { (logo()) } h1 { (title) } (body) } };
    Html(document(title, "bare", body).into_string())
}

pub(super) fn bare_error(error: Error) -> Response {
    let response = error.into_response();
    let Some(problem) = response.extensions().get::<Problem>() else { return response };
    let body = html! { (widgets::problem(problem)) a .button href="/ui" { "Open the console" } };
    (response.status(), bare(title_of(problem), body)).into_response()
}

fn title_of(problem: &Problem) -> &'static str {
    match problem.code {
        Code::NotFound | Code::UnknownNode => "Not found",
        Code::Forbidden | Code::Unauthorized => "Not allowed",
        Code::Internal => "The controller failed",
        _ => "Nothing was done",
    }
}

fn logo() -> Markup {
    html! { img src=(assets::url("icon.svg")) alt="" width="26" height="26"; "lastrites" }
}

fn document(title: &str, class: &str, body: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · lastrites" }
                link rel="icon" href=(assets::url("icon.svg"));
                link rel="stylesheet" href=(assets::url("console.css"));
                // Not deferred, so that the chosen theme applies before the first paint.
                script src=(assets::url("console.js")) {}
            }
            body class=(class) { (body) }
        }
    }
}
