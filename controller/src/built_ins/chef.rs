//! `chef.delete`: removes a host's node and its client from a Chef server.
//!
//! Only the node says which machine the two belong to, and only the client keeps a new host from
//! registering. So the node goes first, and the client is known from then on by its public key.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use lastrites_model::Time;
use lastrites_model::runbook::{Setting, Shape, Side, Signature};
use reqwest::{Client, Method, StatusCode};
use ring::digest::{SHA256, digest};
use ring::rand::SystemRandom;
use ring::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use rustls::pki_types::PrivateKeyDer;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::kit::connections::{Connection, Kind};
use super::kit::ownership::{Marks, Owner};
use super::kit::task::NODE_NAME;
use super::kit::tls::Pem;
use super::kit::web::{Answer, BaseUrl, Tls};
use super::{BuiltIn, Failure, Task, Work};

pub(super) const BUILT_IN: BuiltIn = BuiltIn {
    signature: Signature {
        name: "chef.delete",
        on: Side::Controller,
        settings: &[Setting::required("connection", Shape::Text), Setting::optional("name", Shape::Template)],
        check: Signature::REPEATABLE,
    },
    work: Some(Work { connection: Kind::of::<Server>(), run: |task| Box::pin(run(task)) }),
};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// The only one in which a client comes with its public key.
const API_VERSION: &str = "0";
/// Servers ask for the version of their client.
const CHEF_VERSION: &str = "14.0.0";
const SIGNATURE_LINE: usize = 60;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Server {
    /// With the organisation, as `chef_server_url` has it.
    url: BaseUrl,
    client_name: Name,
    key_file: PathBuf,
    ca_file: Option<PathBuf>,
}

impl Connection for Server {
    const KIND: &str = "chef";
}

#[derive(Deserialize)]
struct Settings {
    name: Option<String>,
}

/// One that Chef allows, which needs no escaping. Escaping would not do for any other: goiardi
/// decodes a path before it resolves `..`, and servers differ on which form of it is signed.
#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Name(String);

/// A node or a client.
#[derive(Deserialize)]
struct Record {
    name: String,
    /// What Ohai found on a node's machine. It is empty until a Chef run has ended well.
    #[serde(default)]
    automatic: Value,
    #[serde(default)]
    validator: bool,
    public_key: Option<String>,
}

/// The client as it was when the name was found to be this node's.
#[derive(Serialize, Deserialize)]
struct Note {
    /// The step's `name` or the connection may be mended between two tries.
    url: String,
    /// None if there was no client.
    public_key: Option<String>,
}

struct Api<'a> {
    task: &'a Task,
    server: Server,
    http: Client,
    key: RsaKeyPair,
    /// Of the node and the client.
    name: String,
}

async fn run(task: &Task) -> Result<(), Failure> {
    let template = task.settings::<Settings>()?.name.unwrap_or_else(|| NODE_NAME.to_owned());
    let name = Name::try_from(task.target(&template)?).map_err(|why| format!("{why}: set the step's `name`"))?;
    let api = Api::open(task, name).await?;
    let name = &api.name;

    // A client that is refused does not hold up the node. One that may yet be read does, for its key.
    let client = match api.record(Method::GET, "client").await {
        Err(passing @ Failure::Passing(_)) => return Err(passing),
        read => read,
    };
    // Without the node, nothing shows whose the client is.
    let node = api.record(Method::GET, "node").await?;
    if node.is_none() && matches!(client, Ok(None)) {
        api.refuse_if_qualified(&template).await?;
    }
    let marks = node.as_ref().and_then(|node| marks(&node.automatic));
    let names_a_machine = marks.is_some();
    let owner = task.owner(&template, &marks.unwrap_or_default()).await?;

    let url = api.server.url.join(&format!("clients/{name}"))?.to_string();
    let note = task.recall().await?.and_then(|note| serde_json::from_str::<Note>(&note).ok());
    let note = note.filter(|note| note.url == url);
    // None if that cannot be told.
    let is_noted_client = match (&note, &client) {
        (Some(note), Ok(Some(client))) => Some(note.public_key.is_some() && note.public_key == client.public_key),
        _ => None,
    };
    if let (None, Ok(client), false) = (&note, &client, task.rehearse || matches!(owner, Owner::Other(_)))
        && client.as_ref().is_none_or(|client| client.public_key.is_some())
    {
        let note = Note { url, public_key: client.as_ref().and_then(|client| client.public_key.clone()) };
        task.remember(&serde_json::to_string(&note).map_err(|error| error.to_string())?).await?;
    }

    let node_done = match (&node, &owner) {
        (None, _) => api.already_gone("node"),
        (Some(_), Owner::Other(other)) => task.leave(format_args!("the Chef node {name}"), other),
        (Some(_), Owner::Unrivalled) if is_noted_client == Some(false) => api.leave_to_newcomer("node"),
        (Some(_), _) => api.delete("node").await,
    };
    if let Err(Failure::Passing(_)) = node_done {
        return node_done;
    }
    let client_done = match (client, &owner) {
        (Err(refusal), _) => Err(refusal),
        (Ok(None), _) => api.already_gone("client"),
        _ if is_noted_client == Some(false) => api.leave_to_newcomer("client"),
        (_, Owner::Other(other)) if names_a_machine || is_noted_client.is_none() => {
            task.leave(format_args!("the Chef client {name}"), other)
        }
        (Ok(Some(client)), _) => api.delete_client(&client).await,
    };
    match (node_done, client_done) {
        (Err(Failure::Lasting(first)), Err(Failure::Lasting(second))) => Err(format!("{first}; {second}").into()),
        // The client is worth another try even if the node has been refused.
        (node_done, client_done) => client_done.and(node_done),
    }
}

/// None if Ohai has said nothing of the machine.
fn marks(ohai: &Value) -> Option<Marks> {
    let text = |pointer: &str| match ohai.pointer(pointer)? {
        Value::String(text) if !text.is_empty() => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    };
    // OpenStack also answers as EC2 would, with an id that cloud-init does not use.
    let ec2 = text("/ec2/instance_id").filter(|_| ohai["openstack"].is_null());
    let marks = Marks {
        instance_id: ec2.or_else(|| text("/gce/instance/id")).or_else(|| text("/digital_ocean/droplet_id")),
        // cloud-init may have this one with its bytes in another order.
        other_id: text("/azure/metadata/compute/vmId"),
        machine_id: text("/machine_id"),
        macs: Vec::from_iter(text("/macaddress").filter(|mac| mac != "00:00:00:00:00:00")),
        addresses: Vec::from_iter(text("/ipaddress").and_then(|address| address.parse().ok())),
    };
    let ids = [&marks.instance_id, &marks.other_id, &marks.machine_id];
    (ids.iter().any(|id| id.is_some()) || !marks.macs.is_empty() || !marks.addresses.is_empty()).then_some(marks)
}

impl TryFrom<String> for Name {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let allowed = |c: char| c.is_ascii_alphanumeric() || "_-.:".contains(c);
        if name.chars().all(allowed) && !["", ".", ".."].contains(&name.as_str()) {
            return Ok(Self(name));
        }
        Err(format!("{name:?} cannot be a name in Chef, which allows letters, digits and any of _-.:"))
    }
}

impl<'a> Api<'a> {
    async fn open(task: &'a Task, Name(name): Name) -> Result<Self, Failure> {
        let server: Server = task.connection()?;
        let key = private_key(task.credential(&server.key_file).await?.expose(), &task.locate(&server.key_file))?;
        let http = server.url.client(task, Tls { ca_file: server.ca_file.as_ref(), ..Tls::default() }).await?;
        Ok(Self { task, server, http, key, name })
    }

    /// Chef's own default is the name with its domain. Records under that are not "already gone".
    async fn refuse_if_qualified(&self, template: &str) -> Result<(), Failure> {
        // The right to list is not asked of the connection, so a refusal only leaves this unchecked.
        let names: BTreeMap<String, Value> = self.get_if_allowed("nodes").await?.unwrap_or_default();
        let prefix = format!("{}.", self.name);
        for Name(longer) in
            names.into_keys().filter(|name| name.starts_with(&prefix)).filter_map(|name| name.try_into().ok())
        {
            let node: Option<Record> = self.get_if_allowed(&format!("nodes/{longer}")).await?;
            let Some(marks) = node.and_then(|node| marks(&node.automatic)) else { continue };
            if self.task.owner(template, &marks).await.is_ok_and(|owner| owner == Owner::ThisMachine) {
                return Err(format!(
                    "Chef has no {}, but its node {longer} is this machine: set the step's `name`",
                    self.name
                )
                .into());
            }
        }
        Ok(())
    }

    /// A server that is only busy has not refused.
    async fn get_if_allowed<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, Failure> {
        match self.send(Method::GET, path).await?.json(format_args!("GET /{path}")) {
            Err(passing @ Failure::Passing(_)) => Err(passing),
            read => Ok(read.ok()),
        }
    }

    async fn delete_client(&self, seen: &Record) -> Result<(), Failure> {
        let name = &self.name;
        if seen.validator || name.eq_ignore_ascii_case(&self.server.client_name.0) {
            let what = if seen.validator { "a validator" } else { "the connection's own" };
            return Err(
                format!("the Chef client {name} is {what}, and is never deleted: check the step's `name`").into()
            );
        }
        // Chef has no conditional delete, and the node's may have taken a while.
        match self.record(Method::GET, "client").await? {
            Some(now) if now.public_key == seen.public_key => self.delete("client").await,
            Some(_) => self.leave_to_newcomer("client"),
            None => self.already_gone("client"),
        }
    }

    async fn delete(&self, kind: &str) -> Result<(), Failure> {
        let name = &self.name;
        if self.task.rehearse {
            self.task
                .say(format_args!("would delete the Chef {kind} {name}. Only trying shows whether that is allowed"));
        } else if self.record(Method::DELETE, kind).await?.is_some() {
            self.task.say(format_args!("deleted the Chef {kind} {name}"));
        } else {
            return self.already_gone(kind);
        }
        Ok(())
    }

    fn already_gone(&self, kind: &str) -> Result<(), Failure> {
        let doubt = if self.task.rehearse { ", or Chef has another name for this host" } else { "" };
        self.task.say(format_args!("the Chef {kind} {} is already gone{doubt}", self.name));
        Ok(())
    }

    fn leave_to_newcomer(&self, kind: &str) -> Result<(), Failure> {
        let why = "a client with another key has registered under that name since this step began";
        self.task.say(format_args!("left the Chef {kind} {}: {why}", self.name));
        Ok(())
    }

    /// Both methods answer with the record. None if the organisation is there and the record is not.
    async fn record(&self, method: Method, kind: &str) -> Result<Option<Record>, Failure> {
        let path = format!("{kind}s/{}", self.name);
        let (asked, answer) = (format!("{method} /{path}"), self.send(method, &path).await?);
        if answer.status == StatusCode::NOT_FOUND {
            return self.prove_organisation().await.map(|()| None);
        }
        // goiardi answers 200, with no body, to any path that it does not know.
        named(&answer, &asked, &self.name).map(Some)
    }

    /// A wrong `url` gives 404 too. Every organisation has this environment, and lets its clients read it.
    async fn prove_organisation(&self) -> Result<(), Failure> {
        let answer = self.send(Method::GET, "environments/_default").await?;
        if answer.status == StatusCode::NOT_FOUND {
            let origin = self.server.url.origin();
            return Err(format!("{origin} has no Chef organisation at that path: check the connection's `url`").into());
        }
        named(&answer, "GET /environments/_default", "_default").map(drop)
    }

    /// Signed by version 1.3 of Chef's protocol.
    async fn send(&self, method: Method, path: &str) -> Result<Answer, Failure> {
        let mut url = self.server.url.join(path)?;
        // Servers check the signature against a path with no doubled slash.
        let path: String = url.path().split('/').filter(|part| !part.is_empty()).flat_map(|part| ["/", part]).collect();
        url.set_path(&path);
        let (user, time) = (&self.server.client_name.0, Time::from(SystemTime::now()));
        let hash = BASE64_STANDARD.encode(digest(&SHA256, b""));
        let signed = format!(
            "Method:{method}\nPath:{path}\nX-Ops-Content-Hash:{hash}\nX-Ops-Sign:version=1.3\n\
             X-Ops-Timestamp:{time}\nX-Ops-UserId:{user}\nX-Ops-Server-API-Version:{API_VERSION}"
        );
        let mut signature = vec![0; self.key.public().modulus_len()];
        (self.key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), signed.as_bytes(), &mut signature))
            .map_err(|_| format!("cannot sign with {}", self.server.key_file.display()))?;

        let mut request = (self.http.request(method, url).timeout(REQUEST_TIMEOUT))
            .header("accept", "application/json")
            .header("x-chef-version", CHEF_VERSION)
            .header("x-ops-server-api-version", API_VERSION)
            .header("x-ops-sign", "algorithm=sha256;version=1.3;")
            .header("x-ops-userid", user)
            .header("x-ops-timestamp", time.to_string())
            .header("x-ops-content-hash", hash);
        for (line, number) in BASE64_STANDARD.encode(signature).as_bytes().chunks(SIGNATURE_LINE).zip(1..) {
            request = request.header(format!("x-ops-authorization-{number}"), line);
        }
        Ok(self.server.url.send(self.task, request).await?)
    }
}

fn named(answer: &Answer, asked: &str, name: &str) -> Result<Record, Failure> {
    match answer.json::<Record>(asked) {
        Ok(record) if record.name == name => Ok(record),
        Ok(record) => Err(format!("{asked} was answered with the record of {:?}", record.name).into()),
        Err(Failure::Lasting(why)) if answer.status == StatusCode::UNAUTHORIZED => {
            Err(format!("{why}: check the connection's `client_name` and `key_file`, and the controller's clock")
                .into())
        }
        Err(failure) => Err(failure),
    }
}

fn private_key(pem: &str, file: &Path) -> Result<RsaKeyPair, String> {
    let key = match Pem::new(file.display(), pem).private_key() {
        Some(PrivateKeyDer::Pkcs1(key)) => RsaKeyPair::from_der(key.secret_pkcs1_der()).ok(),
        Some(PrivateKeyDer::Pkcs8(key)) => RsaKeyPair::from_pkcs8(key.secret_pkcs8_der()).ok(),
        _ => None,
    };
    key.ok_or_else(|| {
        format!("{} must hold an RSA private key of 2048 to 4096 bits, in PEM with no passphrase", file.display())
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_cloud_s_instance_id_is_found_where_ohai_keeps_it() {
        let id = |ohai: Value| marks(&ohai).and_then(|marks| marks.instance_id);
        assert_eq!(id(json!({ "ec2": { "instance_id": "i-1" } })).as_deref(), Some("i-1"));
        assert_eq!(id(json!({ "gce": { "instance": { "id": u64::MAX } } })), Some(u64::MAX.to_string()));
        assert_eq!(id(json!({ "digital_ocean": { "droplet_id": 7 } })).as_deref(), Some("7"));
        assert_eq!(id(json!({ "ec2": { "instance_id": "i-1" }, "openstack": {} })), None);
    }

    #[test]
    fn a_machine_id_alone_names_a_machine() {
        assert_eq!(marks(&json!({ "machine_id": "m1" })).and_then(|marks| marks.machine_id).as_deref(), Some("m1"));
    }

    #[test]
    fn a_node_that_was_never_saved_names_no_machine() {
        for ohai in [Value::Null, json!({}), json!({ "machine_id": "", "macaddress": null, "ipaddress": "none" })] {
            assert!(marks(&ohai).is_none(), "{ohai}");
        }
    }
}
