//! `consul.leave`: prunes a member that is no longer alive, and deletes its node from the catalog.
//!
//! The catalog is reached through transactions. They carry the name in their body, delete only what
//! was seen, and tell a node that ACLs hide from one that is not there, which no listing does.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use lastrites_model::runbook::{Setting, Shape, Side, Signature};
use reqwest::header::HeaderValue;
use reqwest::{Client, Method, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::kit::connections::{Connection, Kind};
use super::kit::ownership::{Marks, Owner};
use super::kit::task::NODE_NAME;
use super::kit::web::{self, Answer, BaseUrl, Tls};
use super::{BuiltIn, Failure, Task, Work};

pub(super) const BUILT_IN: BuiltIn = BuiltIn {
    signature: Signature {
        name: "consul.leave",
        on: Side::Controller,
        settings: &[Setting::required("connection", Shape::Text), Setting::optional("name", Shape::Template)],
        check: Signature::REPEATABLE,
    },
    work: Some(Work { connection: Kind::of::<Cluster>(), run: |task| Box::pin(run(task)) }),
};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const TRANSACTION: &str = "a transaction on Consul's catalog";
/// Serf's numbers for the two states from which a member does not come back by itself.
const LEFT: u8 = 3;
const FAILED: u8 = 4;
/// No entry has this index, so a delete that asks for it can only be refused.
const NO_INDEX: u64 = 0;
/// Consul gives these no status of their own.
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

/// A node of the catalog. Its services and checks go with it.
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

/// All that Consul has under one name.
struct Records {
    /// There may be several: gossip minds case, and the catalog does not.
    members: Vec<Member>,
    entry: Option<Entry>,
}

struct Consul<'a> {
    task: &'a Task,
    url: BaseUrl,
    client: Client,
    token: Option<HeaderValue>,
}

async fn run(task: &Task) -> Result<(), Failure> {
    let settings: Settings = task.settings()?;
    let template = settings.name.as_deref().unwrap_or(NODE_NAME);
    let (name, consul) = (task.target(template)?, Consul::new(task).await?);
    // Whoever may write a node may read it. Without that, the list of members would just leave it out.
    consul.delete_entry(&name, NO_INDEX).await?;
    if task.rehearse {
        consul.force_leave(&format!("lastrites-rehearsal-{}", task.run)).await?;
    }

    let records = consul.records(&name).await?;
    if records.is_empty() {
        task.say(format_args!("Consul has no member or catalog entry {name:?}: it is already gone"));
        return Ok(());
    }
    // The agent that we ask may be cut off from a member that the leader still hears.
    let is_alive = records.members.iter().any(|member| ![LEFT, FAILED].contains(&member.status))
        || consul.leader_hears(&name).await?;
    for member in records.members.iter().filter(|member| member.name.contains('.')) {
        consul.spare_wan_namesake(member).await?;
    }
    // All of them or none, since the leader answers a pruned member by deleting the entry of that name.
    let of_members = records.members.iter().map(|member| (&member.addr, member.is_server()));
    for (address, is_server) in of_members.chain(records.entry.iter().map(|entry| (&entry.address, false))) {
        let marks = Marks { addresses: address.parse().into_iter().collect(), ..Marks::default() };
        match task.owner(template, &marks).await? {
            Owner::Other(other) => return task.leave(format_args!("{name:?} in Consul"), &other),
            Owner::Unrivalled if is_server => {
                return Err(Failure::Lasting(format!(
                    "{name:?} is a Consul server, and its address {address} does not show that it is this node: \
                     check `name`, or remove it with `consul force-leave -prune`"
                )));
            }
            Owner::ThisMachine | Owner::Unrivalled => {}
        }
    }

    if task.rehearse {
        let when = if is_alive { ", once its agent has stopped" } else { "" };
        task.say(format_args!("would remove {name:?} from Consul{when}"));
        return Ok(());
    }
    // Pruning a live member hides it for a while, but its agent runs on and registers again.
    if is_alive {
        return Err(Failure::Passing(format!(
            "the Consul agent of {name:?} is alive, and would come back: \
             stop it in an earlier node step, such as `systemctl stop consul`"
        )));
    }
    remove(task, &consul, &name, records).await
}

/// The member goes first, or the leader could make its entry anew.
async fn remove(task: &Task, consul: &Consul<'_>, name: &str, records: Records) -> Result<(), Failure> {
    for Member { name, addr, .. } in &records.members {
        consul.force_leave(name).await?;
        task.say(format_args!("pruned the member {name:?} ({addr})"));
    }
    if let Some(entry) = &records.entry {
        consul.delete_entry(&entry.node, entry.modify_index).await?;
    }
    if !consul.records(name).await?.is_empty() {
        return Err(Failure::Passing(format!("Consul still lists {name:?} after its removal")));
    }
    if let Some(Entry { node, address, .. }) = &records.entry {
        task.say(format_args!("removed {node:?} ({address}) from the catalog, with its services and checks"));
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
    async fn new(task: &'a Task) -> Result<Self, Failure> {
        let Cluster { url, token_file, ca_file, cert_file, key_file } = task.connection()?;
        let tls = Tls { ca_file: ca_file.as_ref(), cert_file: cert_file.as_ref(), key_file: key_file.as_ref() };
        let token = match &token_file {
            Some(file) => Some(web::secret_header(task.credential(file).await?.expose(), file)?),
            None => None,
        };
        Ok(Self { task, client: url.client(task, tls).await?, url, token })
    }

    async fn records(&self, name: &str) -> Result<Records, Failure> {
        let mut members = self.members("").await?;
        members.retain(|member| member.name.to_lowercase() == name.to_lowercase());
        Ok(Records { members, entry: self.get("Node", name, json!({ "Node": name })).await? })
    }

    async fn members(&self, query: &str) -> Result<Vec<Member>, Failure> {
        let answer = self.send(Method::GET, &format!("v1/agent/members{query}"), None).await?;
        Ok(answer.json::<Option<_>>("the request for Consul's members")?.unwrap_or_default())
    }

    async fn leader_hears(&self, name: &str) -> Result<bool, Failure> {
        let check: Option<Check> = self.get("Check", name, json!({ "Node": name, "CheckID": "serfHealth" })).await?;
        Ok(check.is_some_and(|check| check.status == "passing"))
    }

    /// A server forces a name out of the WAN pool too, where `web.dc1` is the server `web` of `dc1`.
    async fn spare_wan_namesake(&self, Member { name, addr, .. }: &Member) -> Result<(), Failure> {
        if self.members("?wan=1").await?.iter().any(|server| server.name == *name && server.addr != *addr) {
            return Err(
                format!("{name:?} is also a server's name in Consul's WAN pool, and pruning would hit both").into()
            );
        }
        Ok(())
    }

    async fn force_leave(&self, name: &str) -> Result<(), Failure> {
        let path = format!("v1/agent/force-leave/{}?prune", web::escape(name)?);
        let answer = self.send(Method::PUT, &path, None).await?;
        match answer.status {
            status if status.is_success() || says(&answer, NO_SUCH_MEMBER) => Ok(()),
            StatusCode::FORBIDDEN => Err(answer.refusal("force-leave, which needs operator = \"write\",")),
            // Its router tidies the path after unescaping it, into the name of another member.
            StatusCode::MOVED_PERMANENTLY if name.contains('/') => {
                Err(format!("Consul cannot take the name {name:?} in a path, and will reap the member in time").into())
            }
            _ => Err(answer.refusal("force-leave")),
        }
    }

    /// Does nothing to an entry that has changed or gone since it had this index.
    async fn delete_entry(&self, name: &str, index: u64) -> Result<(), Failure> {
        let answer = self.transact("Node", "delete-cas", json!({ "Node": name, "ModifyIndex": index })).await?;
        match answer.status {
            StatusCode::CONFLICT if says(&answer, DENIED) => Err(forbidden(name)),
            StatusCode::CONFLICT if says(&answer, ENTRY_CHANGED) => Ok(()),
            _ => answer.json::<Transaction>(TRANSACTION).map(drop),
        }
    }

    async fn get<T: DeserializeOwned>(&self, kind: &str, name: &str, which: Value) -> Result<Option<T>, Failure> {
        let answer = self.transact(kind, "get", which).await?;
        if answer.status == StatusCode::CONFLICT && says(&answer, NO_SUCH_ENTRY) {
            return Ok(None);
        }
        let results = answer.json::<Transaction>(TRANSACTION)?.results;
        let found = results.into_iter().flatten().find_map(|mut result| result.remove(kind));
        let unreadable = |error| format!("cannot read Consul's answer about {name:?}: {error}");
        Ok(Some(serde_json::from_value(found.ok_or_else(|| forbidden(name))?).map_err(unreadable)?))
    }

    async fn transact(&self, kind: &str, verb: &str, which: Value) -> Result<Answer, Failure> {
        self.send(Method::PUT, "v1/txn?consistent", Some(json!([{ kind: { "Verb": verb, kind: which } }]))).await
    }

    async fn send(&self, method: Method, path: &str, body: Option<Value>) -> Result<Answer, Failure> {
        let mut request = self.client.request(method, self.url.join(path)?).timeout(REQUEST_TIMEOUT);
        if let Some(token) = &self.token {
            request = request.header("x-consul-token", token);
        }
        if let Some(body) = body {
            request = request.body(body.to_string());
        }
        Ok(self.url.send(self.task, request).await?)
    }
}

fn says(answer: &Answer, words: &str) -> bool {
    String::from_utf8_lossy(&answer.body).contains(words)
}

fn forbidden(name: &str) -> Failure {
    Failure::Lasting(format!(
        "Consul denies access to the node {name:?}: the connection's `token_file` needs a token with node = \"write\" for it"
    ))
}
