//! `http`: sends one request to a path below a connection's base URL.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use lastrites_model::api::Node;
use lastrites_model::runbook::{Setting, Shape, Side, Signature, With};
use lastrites_protocol::template::{self, Piece};
use lastrites_protocol::var_env_name;
use percent_encoding::{CONTROLS, utf8_percent_encode};
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, Method, StatusCode};
use serde::Deserialize;
use serde_json::Value;

use crate::built_ins::client::http::{self, BaseUrl, TlsFiles};
use crate::built_ins::connections::{Connection, Kind};
use crate::built_ins::invocation::NODE_NAME;
use crate::built_ins::ownership::Other;
use crate::built_ins::{BuiltIn, Failure, Invocation, Runner};

pub(super) const BUILT_IN: BuiltIn = BuiltIn {
    signature: Signature {
        name: "http",
        on: Side::Controller,
        settings: &[
            Setting::required("connection", Shape::Text),
            Setting::required("method", Shape::Text),
            Setting::optional("path", Shape::Template),
            Setting::optional("body", Shape::Document),
            Setting::optional("headers", Shape::Table),
            Setting::optional("ok", Shape::Numbers),
        ],
        check,
    },
    runner: Some(Runner { connection: Kind::of::<Service>(), run: |invocation| Box::pin(run(invocation)) }),
};

const METHODS: [Method; 7] =
    [Method::GET, Method::HEAD, Method::OPTIONS, Method::PUT, Method::DELETE, Method::POST, Method::PATCH];
/// A step may not set these, because they could redirect the request or change its framing.
const RESERVED_HEADERS: [&str; 4] = ["host", "content-length", "transfer-encoding", "connection"];
const CREDENTIAL_HEADERS: [&str; 3] = ["authorization", "proxy-authorization", "cookie"];
/// The timeout of a request that is safe to repeat. Any other request may take the step's whole timeout.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
const JSON: &str = "application/json";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Service {
    url: BaseUrl,
    /// The file that contains a bearer token.
    token_file: Option<PathBuf>,
    /// For each header, the file that contains its value.
    #[serde(default)]
    header_files: BTreeMap<String, PathBuf>,
    ca_file: Option<PathBuf>,
    cert_file: Option<PathBuf>,
    key_file: Option<PathBuf>,
}

impl Connection for Service {
    const KIND: &str = "http";
}

#[derive(Deserialize)]
struct Request {
    method: String,
    #[serde(default)]
    path: String,
    body: Option<Value>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    ok: Option<Vec<u64>>,
}

/// Validates `with`, and returns whether the step is repeatable.
fn check(with: &With) -> Result<bool, (&'static str, String)> {
    let request: Request = serde_json::from_value(with.clone().into()).map_err(|error| ("with", error.to_string()))?;
    let method = request.method().map_err(|why| ("method", why))?;
    if request.path.starts_with("//") || request.path.split('?').next().is_some_and(|path| path.contains("://")) {
        return Err(("path", "it is relative to the connection's `url`, and must contain no address".to_owned()));
    }
    let any_base = BaseUrl::try_from("http://base".to_owned()).map_err(|why| ("path", why.to_owned()))?;
    any_base.join(&request.path).map_err(|why| ("path", why))?;
    for (name, value) in &request.headers {
        let why = match name.parse::<HeaderName>() {
            Ok(name) if RESERVED_HEADERS.contains(&name.as_str()) => "cannot be set by a step",
            Ok(name) if CREDENTIAL_HEADERS.contains(&name.as_str()) => {
                "contains a credential: put it in the connection's `token_file` or `header_files`"
            }
            Ok(_) if HeaderValue::from_str(value).is_ok() => continue,
            Ok(_) => "contains a control character",
            Err(_) => "is not a header name",
        };
        return Err(("headers", format!("{name:?} {why}")));
    }
    if let Some(status) =
        request.ok.iter().flatten().find(|ok| !(200..600).contains(*ok) || [401, 403, 407].contains(*ok))
    {
        return Err(("ok", format!("{status} cannot count as success")));
    }
    if let Some(Value::String(text)) = &request.body
        && request.content_type().contains("json")
    {
        // Replace each template field with a letter, which is valid JSON only inside a string.
        let pieces = template::pieces(text).map_err(|why| ("body", why))?;
        let sample: String =
            pieces.iter().map(|piece| if let Piece::Text(text) = piece { text } else { "x" }).collect();
        serde_json::from_str::<Value>(&sample)
            .map_err(|error| ("body", format!("it is not JSON with every field inside quotes ({error})")))?;
    } else if request.body.as_ref().is_some_and(|body| !body.is_string()) && !request.content_type().contains("json") {
        return Err(("body", "a table or a list is sent as JSON: write any other content type as text".to_owned()));
    }
    Ok(method.is_idempotent())
}

async fn run(invocation: &Invocation) -> Result<(), Failure> {
    let (service, request): (Service, Request) = (invocation.connection()?, invocation.settings()?);
    let (method, path) = (request.method()?, invocation.render(&request.path, http::escape)?);
    let (url, description) = (service.url.join(&path)?, format!("{method} /{}", path.trim_start_matches('/')));
    let (body, headers) = (request.body(invocation)?, request.headers(invocation, &service).await?);
    if let Some(newer) = request.newer_node(invocation).await? {
        let why = format!("the newer node {} would send the same request", newer.node_ref());
        return invocation.leave(format_args!("out {description}"), &Other::new(why, true));
    }
    let tls = TlsFiles {
        ca_file: service.ca_file.as_ref(),
        cert_file: service.cert_file.as_ref(),
        key_file: service.key_file.as_ref(),
    };
    let client = service.url.client(invocation, tls).await?;
    if invocation.rehearse {
        // The path of a POST or a GET may be an action that any request would trigger, so a rehearsal does not
        // use it.
        let names_a_record = [Method::DELETE, Method::PUT, Method::PATCH].contains(&method);
        return rehearse(invocation, &service, &client, if names_a_record { &path } else { "" }, headers, &description)
            .await;
    }

    let repeatable = method.is_idempotent();
    let mut outgoing = client.request(method.clone(), url).headers(headers);
    if body.is_some() || [Method::POST, Method::PUT, Method::PATCH].contains(&method) {
        outgoing =
            outgoing.header("content-length", body.as_ref().map_or(0, String::len)).body(body.unwrap_or_default());
    }
    invocation.set_in_doubt(!repeatable);
    let response =
        service.url.send(invocation, if repeatable { outgoing.timeout(REQUEST_TIMEOUT) } else { outgoing }).await;
    // 502 and 504 mean that a gateway lost the response, so the request may have taken effect.
    let is_lost = response
        .as_ref()
        .map_or_else(|lost| lost.may_have_arrived, |response| matches!(response.status.as_u16(), 502 | 504));
    invocation.set_in_doubt(!repeatable && is_lost);
    let response = response?;
    let gone = method == Method::DELETE && [StatusCode::NOT_FOUND, StatusCode::GONE].contains(&response.status);
    let is_ok = request.ok.as_ref().map(|ok| ok.contains(&response.status.as_u16().into()));
    if is_ok.unwrap_or(response.status.is_success() || gone) {
        invocation.set_in_doubt(false);
        invocation.log(format_args!(
            "{description}: {}{}",
            response.status,
            if gone { ", so it is already gone" } else { "" }
        ));
        return Ok(());
    }
    Err(match response.refusal(description) {
        // Only 408 and 429 guarantee that the request had no effect.
        Failure::Transient(why) if !repeatable && !matches!(response.status.as_u16(), 408 | 429) => {
            Failure::Permanent(why)
        }
        failure => failure,
    })
}

async fn rehearse(
    invocation: &Invocation,
    service: &Service,
    client: &Client,
    path: &str,
    mut headers: HeaderMap,
    description: &str,
) -> Result<(), Failure> {
    headers.remove(CONTENT_TYPE);
    let probe = if path.is_empty() {
        "GET of the base URL".to_owned()
    } else {
        format!("GET /{}", path.trim_start_matches('/'))
    };
    // For a GET step with no path, a GET of the base URL would be the step's real request.
    let is_the_step = path.is_empty() && description == "GET /";
    let method = if is_the_step { Method::OPTIONS } else { Method::GET };
    let probe = if is_the_step { "OPTIONS of the base URL".to_owned() } else { probe };
    let response = service
        .url
        .send(invocation, client.request(method, service.url.join(path)?).headers(headers).timeout(REQUEST_TIMEOUT))
        .await?;
    // A base URL often redirects to itself with a trailing slash.
    let is_redirected = response.status.is_redirection() && !path.is_empty();
    if is_redirected || matches!(response.status.as_u16(), 401 | 403 | 407 | 500 | 502..=504) {
        return Err(response.refusal(probe));
    }
    invocation
        .log(format_args!("{probe}: {}. A rehearsal cannot check whether {description} is allowed", response.status));
    Ok(())
}

impl Request {
    fn method(&self) -> Result<Method, String> {
        let known = METHODS.into_iter().find(|method| method.as_str().eq_ignore_ascii_case(&self.method));
        known.ok_or_else(|| format!("expected one of {}", METHODS.map(|method| method.to_string()).join(", ")))
    }

    /// The body's content type, in lower case.
    fn content_type(&self) -> String {
        let given = self.headers.iter().find(|(name, _)| name.eq_ignore_ascii_case(CONTENT_TYPE.as_str()));
        let looks_like_json = |text: &str| {
            let text = text.trim_start();
            text.starts_with('[') || (text.starts_with('{') && !text.starts_with("{{"))
        };
        let implied = if self.body.as_ref().and_then(Value::as_str).is_none_or(looks_like_json) {
            JSON
        } else {
            "text/plain; charset=utf-8"
        };
        given.map_or(implied.to_owned(), |(_, value)| value.to_ascii_lowercase())
    }

    fn body(&self, invocation: &Invocation) -> Result<Option<String>, Failure> {
        let content_type = self.content_type();
        let escape = |value: &str| match &content_type {
            json if json.contains("json") => {
                let quoted = Value::from(value).to_string();
                Ok(quoted[1..quoted.len() - 1].to_owned())
            }
            form if form.contains("x-www-form-urlencoded") => Ok(http::escape(value).unwrap_or_default()),
            markup if markup.contains("xml") || markup.contains("html") => {
                let entity = |c: char| {
                    if "&<>\"'".contains(c) || c.is_control() { format!("&#{};", c as u32) } else { c.into() }
                };
                Ok(value.chars().map(entity).collect())
            }
            text if text.starts_with("text/plain") => Ok(value.to_owned()),
            other => Err(format!("cannot be escaped for a body of type {other}")),
        };
        match &self.body {
            Some(Value::String(text)) => invocation.render(text, escape).map(Some),
            Some(document) => Ok(Some(render_document(invocation, document)?.to_string())),
            None => Ok(None),
        }
    }

    /// The connection's headers override the step's, so that a step cannot replace a credential.
    async fn headers(&self, invocation: &Invocation, service: &Service) -> Result<HeaderMap, Failure> {
        let name = |name: &String| name.parse::<HeaderName>().map_err(|_| format!("{name:?} is not a header name"));
        let escape = |value: &str| Ok(utf8_percent_encode(value, &const { CONTROLS.add(b'%') }).to_string());
        let mut headers = HeaderMap::new();
        if self.body.is_some() {
            headers.extend(HeaderValue::from_str(&self.content_type()).map(|value| (CONTENT_TYPE, value)));
        }
        for (key, value) in &self.headers {
            let value = HeaderValue::from_str(&invocation.render(value, escape)?)
                .map_err(|error| format!("header {key}: {error}"))?;
            headers.insert(name(key)?, value);
        }
        for (key, file) in &service.header_files {
            headers.insert(name(key)?, http::secret_header(invocation.credential(file).await?.expose(), file)?);
        }
        if let Some(file) = &service.token_file {
            let bearer = format!("Bearer {}", invocation.credential(file).await?.expose());
            headers.insert(AUTHORIZATION, http::secret_header(&bearer, file)?);
        }
        Ok(headers)
    }

    /// Finds a newer node for which the request would refer to the same record as for this node.
    async fn newer_node(&self, invocation: &Invocation) -> Result<Option<Node>, Failure> {
        // A var that has the runbook's default value is the same for all nodes, so it does not identify one.
        let names_the_node = |template: &&str| {
            template::pieces(template).unwrap_or_default().iter().any(|piece| match piece {
                Piece::NodeName | Piece::InstanceId => true,
                Piece::Var(name) => invocation.node.vars.keys().any(|own| var_env_name(own) == var_env_name(name)),
                Piece::Text(_) => false,
            })
        };
        let (mut templates, mut open) = (Vec::new(), Vec::from_iter(invocation.with.values()));
        while let Some(value) = open.pop() {
            open.extend(
                value.as_array().into_iter().flatten().chain(value.as_object().into_iter().flat_map(With::values)),
            );
            templates.extend(value.as_str().filter(names_the_node));
        }
        if names_the_node(&self.path.as_str()) {
            templates = vec![&self.path];
        }
        let mut newer_nodes = if templates.is_empty() { Vec::new() } else { invocation.newer_nodes(NODE_NAME).await? };
        // If any field differs, the request is about another record, even if the newer node lacks other vars.
        let differs = |newer: &Node, template: &&str| {
            invocation
                .render_for(newer, template)
                .is_some_and(|theirs| Some(theirs) != invocation.render_for(&invocation.node, template))
        };
        newer_nodes.retain(|newer| !templates.iter().any(|template| differs(newer, template)));
        templates.iter().try_for_each(|template| invocation.await_vars(&newer_nodes, template))?;
        Ok(newer_nodes
            .into_iter()
            .rfind(|newer| templates.iter().all(|template| invocation.render_for(newer, template).is_some())))
    }
}

fn render_document(invocation: &Invocation, document: &Value) -> Result<Value, Failure> {
    Ok(match document {
        Value::String(text) => invocation.render(text, |value| Ok(value.to_owned()))?.into(),
        Value::Array(list) => {
            list.iter().map(|item| render_document(invocation, item)).collect::<Result<Vec<_>, _>>()?.into()
        }
        Value::Object(table) => {
            let entries = table.iter().map(|(key, item)| Ok((key.clone(), render_document(invocation, item)?)));
            entries.collect::<Result<With, Failure>>()?.into()
        }
        other => other.clone(),
    })
}
