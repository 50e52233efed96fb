//! `consul.leave`: prunes a member that is no longer alive, and deletes its node from the catalog.
//!
//! The catalog is accessed through transactions. They carry the name in the body, delete only the version that
//! was read, and distinguish a node that ACLs hide from a node that does not exist. No listing does that.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use lastrites_model::runbook::{Setting, Shape, Side, Signature};
use reqwest::header::HeaderValue;
use reqwest::{Client, Method, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::built_ins::client::http::{self, BaseUrl, Response, TlsFiles};
use crate::built_ins::connections::{Connection, Kind};
use crate::built_ins::invocation::NODE_NAME;
use crate::built_ins::ownership::{MachineIds, Owner};
use crate::built_ins::{BuiltIn, Failure, Invocation, Runner};

pub(super) const BUILT_IN: BuiltIn = BuiltIn {
    signature: Signature {
        name: "consul.leave",
        on: Side::Controller,
        settings: &[Setting::required("connection", Shape::Text), Setting::optional("name", Shape::Template)],
        check: Signature::REPEATABLE,
    },
    runner: Some(Runner { connection: Kind::of::<Cluster>(), run: |invocation| Box::pin(run(invocation)) }),
};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const TRANSACTION: &str = "a transaction on Consul's catalog";
/// Serf's numbers for the two states that a member does not leave by itself.
const LEFT: u8 = 3;
const FAILED: u8 = 4;
/// No entry has this index, so a delete with it tests the permission and deletes nothing.
const NO_INDEX: u64 = 0;
/// Consul has no status codes for these errors, so they are recognized by their text.
const NO_SUCH_MEMBER: &str = "No node found";
const NO_SUCH_ENTRY: &str = "doesn't exist";
const ENTRY_CHANGED: &str = "index is stale";
const DENIED: &str = "Permission denied";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Cluster {
    url: BaseUrl,
    token_file: Option<PathBuf>,
    ca_file: Option<PathBuf>,
    cert_file: Option<PathBuf>,
    key_file: Option<PathBuf>,
}

impl Connection for Cluster {
    const KIND: &str = "consul";
}

#[derive(Deserialize)]
struct Settings {
    name: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Member {
    name: String,
    addr: String,
    status: u8,
    tags: BTreeMap<String, String>,
}

/// A node in the catalog. Deleting it also deletes its services and checks.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Entry {
    node: String,
    address: String,
    modify_index: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Check {
    status: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Transaction {
    results: Option<Vec<BTreeMap<String, Value>>>,
}

/// Everything that Consul has under one name.
struct Records {
    /// There may be several, because gossip names are case sensitive and catalog names are not.
    members: Vec<Member>,
    entry: Option<Entry>,
}

struct Consul<'a> {
    invocation: &'a Invocation,
    url: BaseUrl,
    client: Client,
    token: Option<HeaderValue>,
}

async fn run(invocation: &Invocation) -> Result<(), Failure> {
    let settings: Settings = invocation.settings()?;
    let template = settings.name.as_deref().unwrap_or(NODE_NAME);
    let (name, consul) = (invocation.target(template)?, Consul::new(invocation).await?);
    // Check the write permission first. It implies the read permission, without which the member list silently
    // omits the node.
    consul.delete_entry(&name, NO_INDEX).await?;
    if invocation.rehearse {
        consul.force_leave(&format!("lastrites-rehearsal-{}", invocation.run)).await?;
    }

    let records = consul.records(&name).await?;
    if records.is_empty() {
        invocation.log(format_args!("Consul has no member or catalog entry {name:?}: it is already gone"));
        return Ok(());
    }
    // The agent that handles our requests may have lost contact with a member that the leader still reaches.
    let is_alive = records.members.iter().any(|member| ![LEFT, FAILED].contains(&member.status))
        || consul.is_alive_for_leader(&name).await?;
    for member in records.members.iter().filter(|member| member.name.contains('.')) {
        consul.refuse_if_in_wan_pool(member).await?;
    }
    // Remove all records or none, because the leader deletes the catalog entry when a member of that name is
    // pruned.
    let of_members = records.members.iter().map(|member| (&member.addr, member.is_server()));
    for (address, is_server) in of_members.chain(records.entry.iter().map(|entry| (&entry.address, false))) {
        let ids = MachineIds { addresses: address.parse().into_iter().collect(), ..MachineIds::default() };
        match invocation.owner(template, &ids).await? {
            Owner::Other(other) => return invocation.leave(format_args!("{name:?} in Consul"), &other),
            Owner::Uncontested if is_server => {
                return Err(Failure::Permanent(format!(
                    "{name:?} is a Consul server, and its address {address} does not show that it is this node: \
                     check `name`, or remove it with `consul force-leave -prune`"
                )));
            }
            Owner::ThisMachine | Owner::Uncontested => {}
        }
    }

    if invocation.rehearse {
        let when = if is_alive { ", once its agent has stopped" } else { "" };
        invocation.log(format_args!("would remove {name:?} from Consul{when}"));
        return Ok(());
    }
    // Pruning a live member hides it only for a while: its agent keeps running and registers again.
    if is_alive {
        return Err(Failure::Transient(format!(
            "the Consul agent of {name:?} is alive, and would come back: \
             stop it in an earlier node step, such as `systemctl stop consul`"
        )));
    }
    remove(invocation, &consul, &name, records).await
}

/// Prunes the members first. Otherwise the leader could create the catalog entry again.
async fn remove(invocation: &Invocation, consul: &Consul<'_>, name: &str, records: Records) -> Result<(), Failure> {
    for Member { name, addr, .. } in &records.members {
        consul.force_leave(name).await?;
        invocation.log(format_args!("pruned the member {name:?} ({addr})"));
    }
    if let Some(entry) = &records.entry {
        consul.delete_entry(&entry.node, entry.modify_index).await?;
    }
    if !consul.records(name).await?.is_empty() {
        return Err(Failure::Transient(format!("Consul still lists {name:?} after its removal")));
    }
    if let Some(Entry { node, address, .. }) = &records.entry {
        invocation.log(format_args!("removed {node:?} ({address}) from the catalog, with its services and checks"));
    }
    Ok(())
}

impl Member {
    fn is_server(&self) -> bool {
        self.tags.get("role").is_some_and(|role| role == "consul")
    }
}

impl Records {
    fn is_empty(&self) -> bool {
        self.members.is_empty() && self.entry.is_none()
    }
}

impl<'a> Consul<'a> {
    async fn new(invocation: &'a Invocation) -> Result<Self, Failure> {
        let Cluster { url, token_file, ca_file, cert_file, key_file } = invocation.connection()?;
        let tls = TlsFiles { ca_file: ca_file.as_ref(), cert_file: cert_file.as_ref(), key_file: key_file.as_ref() };
        let token = match &token_file {
            Some(file) => Some(http::secret_header(invocation.credential(file).await?.expose(), file)?),
            None => None,
        };
        Ok(Self { invocation, client: url.client(invocation, tls).await?, url, token })
    }

    async fn records(&self, name: &str) -> Result<Records, Failure> {
        let mut members = self.members("").await?;
        members.retain(|member| member.name.to_lowercase() == name.to_lowercase());
        Ok(Records { members, entry: self.get("Node", name, json!({ "Node": name })).await? })
    }

    async fn members(&self, query: &str) -> Result<Vec<Member>, Failure> {
        let response = self.send(Method::GET, &format!("v1/agent/members{query}"), None).await?;
        Ok(response.json::<Option<_>>("the request for Consul's members")?.unwrap_or_default())
    }

    async fn is_alive_for_leader(&self, name: &str) -> Result<bool, Failure> {
        let check: Option<Check> = self.get("Check", name, json!({ "Node": name, "CheckID": "serfHealth" })).await?;
        Ok(check.is_some_and(|check| check.status == "passing"))
    }

    /// A server also applies force-leave to the WAN pool, where `web.dc1` means the server `web` in `dc1`.
    async fn refuse_if_in_wan_pool(&self, Member { name, addr, .. }: &Member) -> Result<(), Failure> {
        if self.members("?wan=1").await?.iter().any(|server| server.name == *name && server.addr != *addr) {
            return Err(format!(
                "{name:?} is also a server's name in Consul's WAN pool, and pruning would remove both"
            )
            .into());
        }
        Ok(())
    }

    async fn force_leave(&self, name: &str) -> Result<(), Failure> {
        let path = format!("v1/agent/force-leave/{}?prune", http::escape(name)?);
        let response = self.send(Method::PUT, &path, None).await?;
        match response.status {
            status if status.is_success() || body_contains(&response, NO_SUCH_MEMBER) => Ok(()),
            StatusCode::FORBIDDEN => Err(response.refusal("force-leave, which needs operator = \"write\",")),
            // Consul's router normalizes the path after unescaping it, which gives the name of another member.
            StatusCode::MOVED_PERMANENTLY if name.contains('/') => {
                Err(format!("Consul cannot take the name {name:?} in a path, and will reap the member in time").into())
            }
            _ => Err(response.refusal("force-leave")),
        }
    }

    /// Does nothing if the entry has changed or been deleted since it had this index.
    async fn delete_entry(&self, name: &str, index: u64) -> Result<(), Failure> {
        let response = self.transact("Node", "delete-cas", json!({ "Node": name, "ModifyIndex": index })).await?;
        match response.status {
            StatusCode::CONFLICT if body_contains(&response, DENIED) => Err(forbidden(name)),
            StatusCode::CONFLICT if body_contains(&response, ENTRY_CHANGED) => Ok(()),
            _ => response.json::<Transaction>(TRANSACTION).map(drop),
        }
    }

    async fn get<T: DeserializeOwned>(&self, kind: &str, name: &str, which: Value) -> Result<Option<T>, Failure> {
        let response = self.transact(kind, "get", which).await?;
        if response.status == StatusCode::CONFLICT && body_contains(&response, NO_SUCH_ENTRY) {
            return Ok(None);
        }
        let results = response.json::<Transaction>(TRANSACTION)?.results;
        let found = results.into_iter().flatten().find_map(|mut result| result.remove(kind));
        let unreadable = |error| format!("cannot read Consul's response about {name:?}: {error}");
        Ok(Some(serde_json::from_value(found.ok_or_else(|| forbidden(name))?).map_err(unreadable)?))
    }

    async fn transact(&self, kind: &str, verb: &str, which: Value) -> Result<Response, Failure> {
        self.send(Method::PUT, "v1/txn?consistent", Some(json!([{ kind: { "Verb": verb, kind: which } }]))).await
    }

    async fn send(&self, method: Method, path: &str, body: Option<Value>) -> Result<Response, Failure> {
        let mut request = self.client.request(method, self.url.join(path)?).timeout(REQUEST_TIMEOUT);
        if let Some(token) = &self.token {
            request = request.header("x-consul-token", token);
        }
        if let Some(body) = body {
            request = request.body(body.to_string());
        }
        Ok(self.url.send(self.invocation, request).await?)
    }
}

fn body_contains(response: &Response, text: &str) -> bool {
    String::from_utf8_lossy(&response.body).contains(text)
}

fn forbidden(name: &str) -> Failure {
    Failure::Permanent(format!(
        "Consul denies access to the node {name:?}: the connection's `token_file` needs a token with \
         node = \"write\" for it"
    ))
}
