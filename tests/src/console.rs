//! Uses the web console over HTTPS, without a browser. So it can also send what a page does not offer.

use std::net::SocketAddr;
use std::sync::Arc;

use reqwest::header::{CONTENT_TYPE, COOKIE, HeaderMap, LOCATION, SET_COOKIE};
use reqwest::redirect::Policy;
use reqwest::{Certificate, Client, RequestBuilder};
use tokio::runtime::{Builder, Runtime};

use crate::{Cli, Controller, text};

#[derive(Clone)]
pub struct Console {
    address: SocketAddr,
    client: Client,
    runtime: Arc<Runtime>,
    cookie: String,
}

pub struct Page {
    pub status: u16,
    pub headers: HeaderMap,
    pub bytes: Vec<u8>,
    pub html: String,
}

#[derive(Clone)]
pub struct Form {
    pub action: String,
    pub fields: Vec<(String, String)>,
}

impl Console {
    /// Without a session.
    pub fn new(controller: &Controller) -> Self {
        let _ = lastrites_protocol::tls_provider().install_default();
        let ca = std::fs::read(controller.data_dir.join("ca.pem")).expect("the controller has started");
        let client = Client::builder().no_proxy().redirect(Policy::none()).pool_max_idle_per_host(0);
        Self {
            address: controller.listen,
            client: client.tls_certs_only(Certificate::from_pem(&ca)).build().expect("the CA is valid"),
            runtime: Arc::new(Builder::new_current_thread().enable_all().build().expect("a runtime")),
            cookie: String::new(),
        }
    }

    /// Signed in with a link from `lastrites ui`, as the key of `cli`.
    #[track_caller]
    pub fn signed_in(controller: &Controller, cli: &Cli) -> Self {
        let (console, url) = (Self::new(controller), text(&cli.json("ui")["url"]));
        let response =
            console.submit(&Form::new("/ui/sign-in").with("code", url.split_once('#').expect("it has a code").1));
        console.with_cookie_of(&response.has_status(303))
    }

    #[must_use]
    pub fn with_cookie_of(&self, response: &Page) -> Self {
        Self {
            cookie: response.header(SET_COOKIE.as_str()).split(';').next().unwrap_or_default().to_owned(),
            ..self.clone()
        }
    }

    /// A path that does not start with `/ui` is within the namespace `default`.
    pub fn get(&self, path: &str) -> Page {
        self.send(self.client.get(self.url(path)))
    }

    pub fn submit(&self, form: &Form) -> Page {
        self.submit_with_headers(form, &[("sec-fetch-site", "same-origin")])
    }

    pub fn submit_with_headers(&self, form: &Form, headers: &[(&str, &str)]) -> Page {
        let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(&form.fields).finish();
        let request =
            self.client.post(self.url(&form.action)).header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        self.send(headers.iter().fold(request.body(body), |request, (name, value)| request.header(*name, *value)))
    }

    /// The last `POST` form in the page's content, with its hidden fields.
    #[track_caller]
    pub fn form(&self, path: &str) -> Form {
        let page = self.get(path).has_status(200);
        let content = page.html.split("</main>").next().unwrap_or_default();
        let forms = content.split("<form").filter_map(|rest| rest.split_once("</form>")?.0.split_once('>'));
        let (tag, inside) =
            forms.filter(|(tag, _)| tag.contains(r#"method="post""#)).last().expect("the page has a form");
        let hidden = inside.split("<input").filter(|input| input.starts_with(r#" type="hidden""#));
        Form {
            action: attribute(tag, "action").unwrap_or_else(|| path.to_owned()),
            fields: hidden.filter_map(|input| attribute(input, "name").zip(attribute(input, "value"))).collect(),
        }
    }

    fn url(&self, path: &str) -> String {
        format!("https://{}{}{path}", self.address, if path.starts_with("/ui") { "" } else { "/ui/ns/default" })
    }

    fn send(&self, request: RequestBuilder) -> Page {
        self.runtime.block_on(async {
            let response = request.header(COOKIE, &self.cookie).send().await.expect("the controller responds");
            let (status, headers) = (response.status().as_u16(), response.headers().clone());
            let bytes = Vec::from(response.bytes().await.expect("the response is complete"));
            Page { status, headers, html: String::from_utf8_lossy(&bytes).into_owned(), bytes }
        })
    }
}

fn attribute(tag: &str, name: &str) -> Option<String> {
    Some(tag.split('>').next()?.split_once(&format!(" {name}=\""))?.1.split('"').next()?.replace("&amp;", "&"))
}

impl Page {
    #[track_caller]
    pub fn has_status(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{}", self.html);
        self
    }

    #[track_caller]
    pub fn shows(self, text: &str) -> Self {
        assert!(self.html.contains(text), "{text:?} is not in {}", self.html);
        self
    }

    #[track_caller]
    pub fn never_shows(self, text: &str) -> Self {
        assert!(!self.html.contains(text), "{text:?} is in {}", self.html);
        self
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    #[track_caller]
    pub fn redirect(self) -> String {
        self.has_status(303).header(LOCATION.as_str()).to_owned()
    }

    /// The text between each `start` and the next `end`.
    pub fn between(&self, start: &str, end: &str) -> Vec<String> {
        self.html.split(start).skip(1).filter_map(|rest| Some(rest.split_once(end)?.0.to_owned())).collect()
    }

    /// The id of what each row of a table shows.
    pub fn rows(&self) -> Vec<String> {
        self.between(r#"<tr data-key=""#, "\"")
    }
}

impl Form {
    pub fn new(action: &str) -> Self {
        Self { action: action.to_owned(), fields: Vec::new() }
    }

    /// Adds or replaces a field.
    #[must_use]
    pub fn with(&self, name: &str, value: &str) -> Self {
        let others = self.fields.iter().filter(|field| field.0 != name).cloned();
        Self { action: self.action.clone(), fields: others.chain([(name.to_owned(), value.to_owned())]).collect() }
    }
}
