//! Tells a caller which of its hosts are nodes in another namespace. Without this, a caller that has selected the
//! wrong namespace would conclude that a host has no agent, and destroy it with no teardown.
//!
//! This is all that a key can learn about a namespace that it may not use: whether some live node there has an
//! identifier that the caller already knows.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use lastrites_model::api::{HostIdentifiers, LocateRequest, Located, LocatedHost, Node, Problem};
use lastrites_model::fingerprint::{Evidence, Fingerprint, NodeLookup, normalize_id};

use super::access::{Action, authorize};
use crate::context::Context;
use crate::error::Result;
use crate::store::{Caller, nodes};

const VALUE_LIMIT: usize = 100_000;

pub(crate) async fn locate(context: &Context, caller: &Arc<Caller>, request: LocateRequest) -> Result<Located> {
    let scope = authorize(context, caller, Action::ReadNodes).await?;
    let values = |host: &HostIdentifiers| host.ids.len() + host.macs.len() + host.addresses.len() + host.names.len();
    if request.hosts.len() > LocateRequest::LIMIT || request.hosts.iter().map(values).sum::<usize>() > VALUE_LIMIT {
        let message = format!("one request takes at most {} hosts and {VALUE_LIMIT} values", LocateRequest::LIMIT);
        return Err(Problem::invalid(message).into());
    }
    let hosts: Vec<_> = request.hosts.into_iter().map(Host::from).collect();
    let (mut found, mut after) = (BTreeMap::new(), String::new());
    loop {
        let nodes = nodes::live_outside(&mut context.store.read().await?, scope.namespace(), &after).await?;
        let Some(last) = nodes.last() else { break };
        after = last.id.to_string();
        let by_id: HashMap<_, _> = nodes.iter().flat_map(|node| ids_of(node).map(move |id| (id, node))).collect();
        let lookup = NodeLookup::new(nodes.iter());
        for (index, Host { ids, has_instance_id, fingerprint }) in hosts.iter().enumerate() {
            let weak = Evidence::WEAK.into_iter().flat_map(|kind| lookup.find(*has_instance_id, fingerprint, kind));
            for node in ids.iter().filter_map(|id| by_id.get(id).copied()).chain(weak) {
                let namespace = found.entry(index).or_insert(None);
                if namespace.is_none() && scope.key().may_use(&node.namespace) {
                    *namespace = Some(node.namespace.clone());
                }
            }
        }
    }
    Ok(Located { hosts: found.into_iter().map(|(index, namespace)| LocatedHost { index, namespace }).collect() })
}

/// [`HostIdentifiers`], normalized.
struct Host {
    ids: Vec<String>,
    has_instance_id: bool,
    fingerprint: Fingerprint,
}

impl From<HostIdentifiers> for Host {
    fn from(HostIdentifiers { ids, macs, addresses, names, has_instance_id }: HostIdentifiers) -> Self {
        let fingerprint = Fingerprint::new([macs, addresses, names, Vec::new()]);
        Self { ids: ids.iter().map(|id| normalize_id(id)).collect(), has_instance_id, fingerprint }
    }
}

fn ids_of(node: &Node) -> impl Iterator<Item = String> {
    let own = [node.id.as_str(), &node.instance_id, node.token_id.as_str()];
    own.into_iter().chain(node.host_resource_id.as_deref()).map(normalize_id)
}
