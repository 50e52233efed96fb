//! `http`: one request, below a connection's base URL.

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

use super::kit::connections::{Connection, Kind};
use super::kit::ownership::Other;
use super::kit::task::NODE_NAME;
use super::kit::web::{self, BaseUrl, Tls};
use super::{BuiltIn, Failure, Task, Work};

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
    work: Some(Work { connection: Kind::of::<Service>(), run: |task| Box::pin(run(task)) }),
};

const METHODS: [Method; 7] =
    [Method::GET, Method::HEAD, Method::OPTIONS, Method::PUT, Method::DELETE, Method::POST, Method::PATCH];
/// These would send the request elsewhere, or change where it ends.
const OWN_HEADERS: [&str; 4] = ["host", "content-length", "transfer-encoding", "connection"];
const CREDENTIAL_HEADERS: [&str; 3] = ["authorization", "proxy-authorization", "cookie"];
/// After this a request that may be repeated is sent again. Any other has the step's whole time.
const SILENCE: Duration = Duration::from_secs(60);
const JSON: &str = "application/json";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Service {
    url: BaseUrl,
    /// A bearer token.
    token_file: Option<PathBuf>,
    /// For each header, the file that holds its value.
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

fn check(with: &With) -> Result<bool, (&'static str, String)> {
    let request: Request = serde_json::from_value(with.clone().into()).map_err(|error| ("with", error.to_string()))?;
    let method = request.method().map_err(|why| ("method", why))?;
    if request.path.starts_with("//") || request.path.split('?').next().is_some_and(|path| path.contains("://")) {
        return Err(("path", "it is below the connection's `url`, and holds no address".to_owned()));
    }
    let any_base = BaseUrl::try_from("http://base".to_owned()).map_err(|why| ("path", why.to_owned()))?;
    any_base.join(&request.path).map_err(|why| ("path", why))?;
    for (name, value) in &request.headers {
        let why = match name.parse::<HeaderName>() {
            Ok(name) if OWN_HEADERS.contains(&name.as_str()) => "is not a step's to set",
            Ok(name) if CREDENTIAL_HEADERS.contains(&name.as_str()) => {
                "holds a credential: put it in the connection's `token_file` or `header_files`"
            }
            Ok(_) if HeaderValue::from_str(value).is_ok() => continue,
            Ok(_) => "holds a control character",
            Err(_) => "is no header's name",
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
        // A letter stands in for each field, and is JSON only inside a string.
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

async fn run(task: &Task) -> Result<(), Failure> {
    let (service, request): (Service, Request) = (task.connection()?, task.settings()?);
    let (method, path) = (request.method()?, task.fill(&request.path, web::escape)?);
    let (url, asked) = (service.url.join(&path)?, format!("{method} /{}", path.trim_start_matches('/')));
    let (body, headers) = (request.body(task)?, request.headers(task, &service).await?);
    if let Some(rival) = request.rival(task).await? {
        let why = format!("the newer node {} would send the very same", rival.node_ref());
        return task.leave(format_args!("out {asked}"), &Other::new(why, true));
    }
    let tls = Tls {
        ca_file: service.ca_file.as_ref(),
        cert_file: service.cert_file.as_ref(),
        key_file: service.key_file.as_ref(),
    };
    let client = service.url.client(task, tls).await?;
    if task.rehearse {
        // The path of a POST or a GET may be an action, which any request would set off.
        let names_a_record = [Method::DELETE, Method::PUT, Method::PATCH].contains(&method);
        return rehearse(task, &service, &client, if names_a_record { &path } else { "" }, headers, &asked).await;
    }

    let repeatable = method.is_idempotent();
    let mut outgoing = client.request(method.clone(), url).headers(headers);
    if body.is_some() || [Method::POST, Method::PUT, Method::PATCH].contains(&method) {
        outgoing =
            outgoing.header("content-length", body.as_ref().map_or(0, String::len)).body(body.unwrap_or_default());
    }
    task.set_in_doubt(!repeatable);
    let answer = service.url.send(task, if repeatable { outgoing.timeout(SILENCE) } else { outgoing }).await;
    // With these two, a gateway says that it has lost the answer.
    let is_lost =
        answer.as_ref().map_or_else(|lost| lost.may_have_arrived, |answer| matches!(answer.status.as_u16(), 502 | 504));
    task.set_in_doubt(!repeatable && is_lost);
    let answer = answer?;
    let gone = method == Method::DELETE && [StatusCode::NOT_FOUND, StatusCode::GONE].contains(&answer.status);
    let is_ok = request.ok.as_ref().map(|ok| ok.contains(&answer.status.as_u16().into()));
    if is_ok.unwrap_or(answer.status.is_success() || gone) {
        task.set_in_doubt(false);
        task.say(format_args!("{asked}: {}{}", answer.status, if gone { ", so it is already gone" } else { "" }));
        return Ok(());
    }
    Err(match answer.refusal(asked) {
        // Only these two say that nothing was done.
        Failure::Passing(why) if !repeatable && !matches!(answer.status.as_u16(), 408 | 429) => Failure::Lasting(why),
        failure => failure,
    })
}

async fn rehearse(
    task: &Task,
    service: &Service,
    client: &Client,
    path: &str,
    mut headers: HeaderMap,
    asked: &str,
) -> Result<(), Failure> {
    headers.remove(CONTENT_TYPE);
    let probe = if path.is_empty() {
        "GET of the base URL".to_owned()
    } else {
        format!("GET /{}", path.trim_start_matches('/'))
    };
    // A GET of the base URL alone is the very request of a step that has no path.
    let is_the_step = path.is_empty() && asked == "GET /";
    let method = if is_the_step { Method::OPTIONS } else { Method::GET };
    let probe = if is_the_step { "OPTIONS of the base URL".to_owned() } else { probe };
    let answer = service
        .url
        .send(task, client.request(method, service.url.join(path)?).headers(headers).timeout(SILENCE))
        .await?;
    // The base URL alone often redirects to itself with a slash.
    let is_redirected = answer.status.is_redirection() && !path.is_empty();
    if is_redirected || matches!(answer.status.as_u16(), 401 | 403 | 407 | 500 | 502..=504) {
        return Err(answer.refusal(probe));
    }
    task.say(format_args!("{probe}: {}. Whether {asked} is allowed too, only sending it would show", answer.status));
    Ok(())
}

impl Request {
    fn method(&self) -> Result<Method, String> {
        let known = METHODS.into_iter().find(|method| method.as_str().eq_ignore_ascii_case(&self.method));
        known.ok_or_else(|| format!("expected one of {}", METHODS.map(|method| method.to_string()).join(", ")))
    }

    /// In lower case.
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

    fn body(&self, task: &Task) -> Result<Option<String>, Failure> {
        let content_type = self.content_type();
        let escape = |value: &str| match &content_type {
            json if json.contains("json") => {
                let quoted = Value::from(value).to_string();
                Ok(quoted[1..quoted.len() - 1].to_owned())
            }
            form if form.contains("x-www-form-urlencoded") => Ok(web::escape(value).unwrap_or_default()),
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
            Some(Value::String(text)) => task.fill(text, escape).map(Some),
            Some(document) => Ok(Some(filled(task, document)?.to_string())),
            None => Ok(None),
        }
    }

    /// The connection's win, so that a step cannot put a credential of its own in their place.
    async fn headers(&self, task: &Task, service: &Service) -> Result<HeaderMap, Failure> {
        let name = |name: &String| name.parse::<HeaderName>().map_err(|_| format!("{name:?} is no header's name"));
        let escape = |value: &str| Ok(utf8_percent_encode(value, &const { CONTROLS.add(b'%') }).to_string());
        let mut headers = HeaderMap::new();
        if self.body.is_some() {
            headers.extend(HeaderValue::from_str(&self.content_type()).map(|value| (CONTENT_TYPE, value)));
        }
        for (key, value) in &self.headers {
            let value =
                HeaderValue::from_str(&task.fill(value, escape)?).map_err(|error| format!("header {key}: {error}"))?;
            headers.insert(name(key)?, value);
        }
        for (key, file) in &service.header_files {
            headers.insert(name(key)?, web::secret_header(task.credential(file).await?.expose(), file)?);
        }
        if let Some(file) = &service.token_file {
            let bearer = format!("Bearer {}", task.credential(file).await?.expose());
            headers.insert(AUTHORIZATION, web::secret_header(&bearer, file)?);
        }
        Ok(headers)
    }

    /// A newer node whose record the request would name as well as this node's.
    async fn rival(&self, task: &Task) -> Result<Option<Node>, Failure> {
        // A var that is the runbook's default is the same for all, and names no node.
        let names_the_node = |template: &&str| {
            template::pieces(template).unwrap_or_default().iter().any(|piece| match piece {
                Piece::NodeName | Piece::InstanceId => true,
                Piece::Var(name) => task.node.vars.keys().any(|own| var_env_name(own) == var_env_name(name)),
                Piece::Text(_) => false,
            })
        };
        let (mut templates, mut open) = (Vec::new(), Vec::from_iter(task.with.values()));
        while let Some(value) = open.pop() {
            open.extend(
                value.as_array().into_iter().flatten().chain(value.as_object().into_iter().flat_map(With::values)),
            );
            templates.extend(value.as_str().filter(names_the_node));
        }
        if names_the_node(&self.path.as_str()) {
            templates = vec![&self.path];
        }
        let mut rivals = if templates.is_empty() { Vec::new() } else { task.rivals(NODE_NAME).await? };
        // One that differs in any field is told apart, whatever else it lacks.
        let differs = |rival: &Node, template: &&str| {
            task.fill_as(rival, template).is_some_and(|theirs| Some(theirs) != task.fill_as(&task.node, template))
        };
        rivals.retain(|rival| !templates.iter().any(|template| differs(rival, template)));
        templates.iter().try_for_each(|template| task.await_vars(&rivals, template))?;
        Ok(rivals.into_iter().rfind(|rival| templates.iter().all(|template| task.fill_as(rival, template).is_some())))
    }
}

fn filled(task: &Task, document: &Value) -> Result<Value, Failure> {
    Ok(match document {
        Value::String(text) => task.fill(text, |value| Ok(value.to_owned()))?.into(),
        Value::Array(list) => list.iter().map(|item| filled(task, item)).collect::<Result<Vec<_>, _>>()?.into(),
        Value::Object(table) => {
            let entries = table.iter().map(|(key, item)| Ok((key.clone(), filled(task, item)?)));
            entries.collect::<Result<With, Failure>>()?.into()
        }
        other => other.clone(),
    })
}
