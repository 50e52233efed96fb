//! `chef.delete`: deletes a host's node and client from a Chef server.
//!
//! Only the Chef node shows which machine the two records belong to, and only the client blocks a new host from
//! registering. So the node is deleted first, and after that the client is identified by its public key.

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

use crate::built_ins::client::http::{BaseUrl, Response, TlsFiles};
use crate::built_ins::client::tls::Pem;
use crate::built_ins::connections::{Connection, Kind};
use crate::built_ins::invocation::NODE_NAME;
use crate::built_ins::ownership::{MachineIds, Owner};
use crate::built_ins::{BuiltIn, Failure, Invocation, Runner};

pub(super) const BUILT_IN: BuiltIn = BuiltIn {
    signature: Signature {
        name: "chef.delete",
        on: Side::Controller,
        settings: &[Setting::required("connection", Shape::Text), Setting::optional("name", Shape::Template)],
        check: Signature::REPEATABLE,
    },
    runner: Some(Runner { connection: Kind::of::<Server>(), run: |invocation| Box::pin(run(invocation)) }),
};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// The only API version that returns a client with its public key.
const API_VERSION: &str = "0";
/// Servers require the version of the Chef client.
const CHEF_VERSION: &str = "14.0.0";
const SIGNATURE_LINE: usize = 60;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Server {
    /// Includes the organization, like Chef's `chef_server_url`.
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

/// A name that Chef allows, which needs no escaping. Escaping other names would not be safe: goiardi decodes a
/// path before it resolves `..`, and servers disagree on which form of the path is signed.
#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Name(String);

/// A Chef node or client.
#[derive(Deserialize)]
struct Record {
    name: String,
    /// What Ohai found on a node's machine. Empty until a Chef run has succeeded.
    #[serde(default)]
    automatic: Value,
    #[serde(default)]
    validator: bool,
    public_key: Option<String>,
}

/// The client as it was when the name was found to belong to this node.
#[derive(Serialize, Deserialize)]
struct Note {
    /// Identifies the client, because the step's `name` or its connection may be changed between attempts.
    url: String,
    /// `None` if there was no client.
    public_key: Option<String>,
}

struct Api<'a> {
    invocation: &'a Invocation,
    server: Server,
    http: Client,
    key: RsaKeyPair,
    /// The name of both the Chef node and the client.
    name: String,
}

async fn run(invocation: &Invocation) -> Result<(), Failure> {
    let template = invocation.settings::<Settings>()?.name.unwrap_or_else(|| NODE_NAME.to_owned());
    let name = Name::try_from(invocation.target(&template)?).map_err(|why| format!("{why}: set the step's `name`"))?;
    let api = Api::open(invocation, name).await?;
    let name = &api.name;

    // If reading the client is refused, the node is still deleted. After a transient failure, retry first,
    // because the client's key must be saved before the node is deleted.
    let client = match api.record(Method::GET, "client").await {
        Err(transient @ Failure::Transient(_)) => return Err(transient),
        read => read,
    };
    // Only the node shows which machine the client belongs to.
    let node = api.record(Method::GET, "node").await?;
    if node.is_none() && matches!(client, Ok(None)) {
        api.refuse_if_qualified(&template).await?;
    }
    let ids = node.as_ref().and_then(|node| machine_ids(&node.automatic));
    let identifies_a_machine = ids.is_some();
    let owner = invocation.owner(&template, &ids.unwrap_or_default()).await?;

    let url = api.server.url.join(&format!("clients/{name}"))?.to_string();
    let note = invocation.load_note().await?.and_then(|note| serde_json::from_str::<Note>(&note).ok());
    let note = note.filter(|note| note.url == url);
    // `None` if that is unknown.
    let is_noted_client = match (&note, &client) {
        (Some(note), Ok(Some(client))) => Some(note.public_key.is_some() && note.public_key == client.public_key),
        _ => None,
    };
    if let (None, Ok(client), false) = (&note, &client, invocation.rehearse || matches!(owner, Owner::Other(_)))
        && client.as_ref().is_none_or(|client| client.public_key.is_some())
    {
        let note = Note { url, public_key: client.as_ref().and_then(|client| client.public_key.clone()) };
        invocation.save_note(&serde_json::to_string(&note).map_err(|error| error.to_string())?).await?;
    }

    let node_done = match (&node, &owner) {
        (None, _) => api.already_gone("node"),
        (Some(_), Owner::Other(other)) => invocation.leave(format_args!("the Chef node {name}"), other),
        (Some(_), Owner::Uncontested) if is_noted_client == Some(false) => api.leave_to_new_host("node"),
        (Some(_), _) => api.delete("node").await,
    };
    if let Err(Failure::Transient(_)) = node_done {
        return node_done;
    }
    let client_done = match (client, &owner) {
        (Err(refusal), _) => Err(refusal),
        (Ok(None), _) => api.already_gone("client"),
        _ if is_noted_client == Some(false) => api.leave_to_new_host("client"),
        (_, Owner::Other(other)) if identifies_a_machine || is_noted_client.is_none() => {
            invocation.leave(format_args!("the Chef client {name}"), other)
        }
        (Ok(Some(client)), _) => api.delete_client(&client).await,
    };
    match (node_done, client_done) {
        (Err(Failure::Permanent(first)), Err(Failure::Permanent(second))) => Err(format!("{first}; {second}").into()),
        // Retry for the client even if deleting the node was refused.
        (node_done, client_done) => client_done.and(node_done),
    }
}

/// `None` if Ohai has reported nothing that identifies the machine.
fn machine_ids(ohai: &Value) -> Option<MachineIds> {
    let text = |pointer: &str| match ohai.pointer(pointer)? {
        Value::String(text) if !text.is_empty() => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    };
    // OpenStack also serves EC2's metadata, with an id that cloud-init does not use.
    let ec2 = text("/ec2/instance_id").filter(|_| ohai["openstack"].is_null());
    let ids = MachineIds {
        instance_id: ec2.or_else(|| text("/gce/instance/id")).or_else(|| text("/digital_ocean/droplet_id")),
        // cloud-init may report this id with another byte order.
        other_id: text("/azure/metadata/compute/vmId"),
        machine_id: text("/machine_id"),
        macs: Vec::from_iter(text("/macaddress").filter(|mac| mac != "00:00:00:00:00:00")),
        addresses: Vec::from_iter(text("/ipaddress").and_then(|address| address.parse().ok())),
    };
    let unique_ids = [&ids.instance_id, &ids.other_id, &ids.machine_id];
    (unique_ids.iter().any(|id| id.is_some()) || !ids.macs.is_empty() || !ids.addresses.is_empty()).then_some(ids)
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
    async fn open(invocation: &'a Invocation, Name(name): Name) -> Result<Self, Failure> {
        let server: Server = invocation.connection()?;
        let key =
            private_key(invocation.credential(&server.key_file).await?.expose(), &invocation.locate(&server.key_file))?;
        let http =
            server.url.client(invocation, TlsFiles { ca_file: server.ca_file.as_ref(), ..TlsFiles::default() }).await?;
        Ok(Self { invocation, server, http, key, name })
    }

    /// Chef's default node name is the fully qualified host name. Fails if this machine has such a node, so that
    /// it is not reported as "already gone".
    async fn refuse_if_qualified(&self, template: &str) -> Result<(), Failure> {
        // The connection does not need permission to list nodes. Without it, this check is skipped.
        let names: BTreeMap<String, Value> = self.get_if_allowed("nodes").await?.unwrap_or_default();
        let prefix = format!("{}.", self.name);
        for Name(longer) in
            names.into_keys().filter(|name| name.starts_with(&prefix)).filter_map(|name| name.try_into().ok())
        {
            let node: Option<Record> = self.get_if_allowed(&format!("nodes/{longer}")).await?;
            let Some(ids) = node.and_then(|node| machine_ids(&node.automatic)) else { continue };
            if self.invocation.owner(template, &ids).await.is_ok_and(|owner| owner == Owner::ThisMachine) {
                return Err(format!(
                    "Chef has no {}, but its node {longer} is this machine: set the step's `name`",
                    self.name
                )
                .into());
            }
        }
        Ok(())
    }

    /// `None` if the request is refused. A transient failure is still an error.
    async fn get_if_allowed<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, Failure> {
        match self.send(Method::GET, path).await?.json(format_args!("GET /{path}")) {
            Err(transient @ Failure::Transient(_)) => Err(transient),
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
        // Read the client again: Chef has no conditional delete, and deleting the node may have taken a while.
        match self.record(Method::GET, "client").await? {
            Some(now) if now.public_key == seen.public_key => self.delete("client").await,
            Some(_) => self.leave_to_new_host("client"),
            None => self.already_gone("client"),
        }
    }

    async fn delete(&self, kind: &str) -> Result<(), Failure> {
        let name = &self.name;
        if self.invocation.rehearse {
            self.invocation
                .log(format_args!("would delete the Chef {kind} {name}. A rehearsal cannot check the permission"));
        } else if self.record(Method::DELETE, kind).await?.is_some() {
            self.invocation.log(format_args!("deleted the Chef {kind} {name}"));
        } else {
            return self.already_gone(kind);
        }
        Ok(())
    }

    fn already_gone(&self, kind: &str) -> Result<(), Failure> {
        let caveat = if self.invocation.rehearse { ", or Chef has another name for this host" } else { "" };
        self.invocation.log(format_args!("the Chef {kind} {} is already gone{caveat}", self.name));
        Ok(())
    }

    fn leave_to_new_host(&self, kind: &str) -> Result<(), Failure> {
        let why = "a client with another key has registered under that name since this step began";
        self.invocation.log(format_args!("left the Chef {kind} {}: {why}", self.name));
        Ok(())
    }

    /// GET and DELETE both return the record. `None` if the organization exists and the record does not.
    async fn record(&self, method: Method, kind: &str) -> Result<Option<Record>, Failure> {
        let path = format!("{kind}s/{}", self.name);
        let (description, response) = (format!("{method} /{path}"), self.send(method, &path).await?);
        if response.status == StatusCode::NOT_FOUND {
            return self.require_organization().await.map(|()| None);
        }
        // goiardi responds to any unknown path with 200 and no body.
        expect_record(&response, &description, &self.name).map(Some)
    }

    /// A wrong `url` also gives 404. Every organization has the `_default` environment, and lets its clients read
    /// it.
    async fn require_organization(&self) -> Result<(), Failure> {
        let response = self.send(Method::GET, "environments/_default").await?;
        if response.status == StatusCode::NOT_FOUND {
            let origin = self.server.url.origin();
            return Err(format!("{origin} has no Chef organisation at that path: check the connection's `url`").into());
        }
        expect_record(&response, "GET /environments/_default", "_default").map(drop)
    }

    /// Signs the request with version 1.3 of Chef's authentication protocol.
    async fn send(&self, method: Method, path: &str) -> Result<Response, Failure> {
        let mut url = self.server.url.join(path)?;
        // Servers verify the signature against the path without doubled slashes.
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
        Ok(self.server.url.send(self.invocation, request).await?)
    }
}

fn expect_record(response: &Response, description: &str, name: &str) -> Result<Record, Failure> {
    match response.json::<Record>(description) {
        Ok(record) if record.name == name => Ok(record),
        Ok(record) => Err(format!("{description} returned the record of {:?}", record.name).into()),
        Err(Failure::Permanent(why)) if response.status == StatusCode::UNAUTHORIZED => {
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
        format!("{} must contain an RSA private key of 2048 to 4096 bits, in PEM with no passphrase", file.display())
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_instance_id_of_each_cloud_is_read_from_ohai() {
        let id = |ohai: Value| machine_ids(&ohai).and_then(|ids| ids.instance_id);
        assert_eq!(id(json!({ "ec2": { "instance_id": "i-1" } })).as_deref(), Some("i-1"));
        assert_eq!(id(json!({ "gce": { "instance": { "id": u64::MAX } } })), Some(u64::MAX.to_string()));
        assert_eq!(id(json!({ "digital_ocean": { "droplet_id": 7 } })).as_deref(), Some("7"));
        assert_eq!(id(json!({ "ec2": { "instance_id": "i-1" }, "openstack": {} })), None);
    }

    #[test]
    fn a_machine_id_alone_identifies_a_machine() {
        assert_eq!(machine_ids(&json!({ "machine_id": "m1" })).and_then(|ids| ids.machine_id).as_deref(), Some("m1"));
    }

    #[test]
    fn a_node_that_was_never_saved_identifies_no_machine() {
        for ohai in [Value::Null, json!({}), json!({ "machine_id": "", "macaddress": null, "ipaddress": "none" })] {
            assert!(machine_ids(&ohai).is_none(), "{ohai}");
        }
    }
}
