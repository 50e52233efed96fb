//! Decides which of the IP addresses in an external record are this node's to remove.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::net::IpAddr;

use lastrites_model::api::Node;

use super::ownership::Other;
use super::{Failure, Invocation};

pub(super) type Addresses = BTreeSet<IpAddr>;

/// The node's addresses, and the newer nodes that may have taken some of them over.
pub(super) struct OwnAddresses<'a> {
    invocation: &'a Invocation,
    /// The step's `addresses`: templates for those that the host does not know, such as behind NAT.
    given: &'a [String],
    pub(super) all: Addresses,
    newer_nodes: Vec<Node>,
}

/// Validates the step's `addresses`.
pub(super) fn check_given(given: &[String]) -> Result<(), (&'static str, String)> {
    let mut literal = given.iter().filter(|address| !address.contains("{{"));
    literal.try_for_each(|address| parse(address).map(drop).map_err(|why| ("addresses", why)))
}

/// Fails if the node has no address to look for.
pub(super) fn require_any(node: &Node, given: &[String]) -> Result<(), Failure> {
    match given.is_empty() && reported(node).is_empty() {
        true => Err("the node has reported no address: give its addresses in `with.addresses`".to_owned().into()),
        false => Ok(()),
    }
}

impl<'a> OwnAddresses<'a> {
    /// `template` names the record. Call this after reading the record, because new nodes can join at any time.
    pub(super) async fn load(invocation: &'a Invocation, template: &str, given: &'a [String]) -> Result<Self, Failure> {
        let mut all = reported(&invocation.node);
        for address in given {
            all.insert(parse(&invocation.target(address)?)?);
        }
        let newer_nodes = invocation.newer_nodes(template).await?;
        given.iter().try_for_each(|address| invocation.await_vars(&newer_nodes, address))?;
        Ok(Self { invocation, given, all, newer_nodes })
    }

    fn newer_node_with(&self, address: &IpAddr) -> Option<&Node> {
        let Self { invocation, given, newer_nodes, .. } = self;
        let is_given = |newer: &Node| {
            // A literal address applies only to the nodes of this runbook.
            let applicable = given.iter().filter(|it| it.contains("{{") || newer.runbook == invocation.node.runbook);
            applicable.filter_map(|it| invocation.render_for(newer, it)).any(|given| parse(&given) == Ok(*address))
        };
        newer_nodes.iter().find(|newer| reported(newer).contains(address) || is_given(newer))
    }

    /// Those of a record's addresses that are this node's, and no newer node's.
    pub(super) fn to_remove(&self, current: &Addresses) -> Addresses {
        current.intersection(&self.all).copied().filter(|address| self.newer_node_with(address).is_none()).collect()
    }

    /// Reports the node's addresses that stay in the record, because a newer node has them too.
    pub(super) fn report_shared(&self, current: &Addresses, record: impl Display) -> Result<(), Failure> {
        for (address, newer) in current.intersection(&self.all).filter_map(|it| Some((it, self.newer_node_with(it)?))) {
            let why = format!("the newer node {} has that address too", newer.node_ref());
            self.invocation.leave(format_args!("{address} in {record}"), &Other::new(why, true))?;
        }
        Ok(())
    }

    /// Like [`Self::report_shared`], and also reports a DNS name that has only other machines' addresses.
    pub(super) fn report_left(&self, current: &Addresses, name: impl Display) -> Result<(), Failure> {
        self.report_shared(current, &name)?;
        if current.is_empty() || !current.is_disjoint(&self.all) {
            return Ok(());
        }
        let newer = current.iter().find_map(|address| Some((address, self.newer_node_with(address)?)));
        let whose = newer.map(|(address, newer)| format!(", and {address} is the newer node {}'s", newer.node_ref()));
        let why = format!("none is this node's ({}){}", list(&self.all), whose.unwrap_or_default());
        self.invocation.leave(format_args!("{} in {name}", list(current)), &Other::new(why, newer.is_some()))
    }
}

fn reported(node: &Node) -> Addresses {
    node.addresses.iter().filter_map(|address| address.parse().ok()).collect()
}

fn parse(text: &str) -> Result<IpAddr, String> {
    text.trim().parse().map_err(|_| format!("{text:?} is not an IP address"))
}

/// Shortens a large set, so that the reason still fits in the line of output.
pub(super) fn list(addresses: &Addresses) -> String {
    const SHOWN: usize = 8;
    let shown = addresses.iter().take(SHOWN).map(IpAddr::to_string).collect::<Vec<_>>().join(", ");
    if addresses.len() > SHOWN { format!("{shown} and {} more", addresses.len() - SHOWN) } else { shown }
}
