//! `dns.delete`: removes a node's A and AAAA records from a DNS name.

mod key_file;
mod names;
mod server;
mod zone;

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use hickory_proto::rr::Name;
use lastrites_model::api::Node;
use lastrites_model::runbook::{Setting, Shape, Side, Signature, With};
use lastrites_protocol::template::{self, Piece};
use serde::Deserialize;

use self::names::{in_zone, labels};
use self::zone::Zone;
use crate::built_ins::connections::Kind;
use crate::built_ins::invocation::NODE_NAME;
use crate::built_ins::ownership::Other;
use crate::built_ins::{BuiltIn, Failure, Invocation, Runner};

pub(super) const BUILT_IN: BuiltIn = BuiltIn {
    signature: Signature {
        name: "dns.delete",
        on: Side::Controller,
        settings: &[
            Setting::required("connection", Shape::Text),
            Setting::optional("name", Shape::Template),
            Setting::optional("addresses", Shape::Templates),
        ],
        check,
    },
    runner: Some(Runner { connection: Kind::of::<Zone>(), run: |invocation| Box::pin(run(invocation)) }),
};

type Addresses = BTreeSet<IpAddr>;

#[derive(Deserialize)]
struct Settings {
    name: Option<String>,
    #[serde(default)]
    addresses: Vec<String>,
}

/// Validates `with`, and returns whether the step is repeatable.
fn check(with: &With) -> Result<bool, (&'static str, String)> {
    let settings: Settings =
        serde_json::from_value(with.clone().into()).map_err(|error| ("with", error.to_string()))?;
    if let Some(name) = &settings.name {
        let pieces = template::pieces(name).map_err(|why| ("name", why))?;
        let sample: String =
            pieces.iter().map(|piece| if let Piece::Text(text) = piece { text } else { "x" }).collect();
        in_zone(&sample, &Name::root()).map_err(|why| ("name", why))?;
    }
    for address in settings.addresses.iter().filter(|address| !address.contains("{{")) {
        parse_address(address).map_err(|why| ("addresses", why))?;
    }
    Ok(true)
}

async fn run(invocation: &Invocation) -> Result<(), Failure> {
    let (zone, settings): (Zone, Settings) = (invocation.connection()?, invocation.settings()?);
    let template = settings.name.as_deref().unwrap_or(NODE_NAME);
    let name = in_zone(&invocation.render(template, labels)?, zone.name())?;
    let mut own = reported(&invocation.node);
    for address in &settings.addresses {
        own.insert(parse_address(&invocation.target(address)?)?);
    }
    if own.is_empty() {
        return Err("the node has reported no address: give its addresses in `with.addresses`".to_owned().into());
    }

    let server = zone.server(invocation).await?;
    let current = server.addresses(&name).await?;
    let newer_nodes = invocation.newer_nodes(template).await?;
    settings.addresses.iter().try_for_each(|address| invocation.await_vars(&newer_nodes, address))?;
    let newer_node_with = |address: &IpAddr| {
        let is_given = |newer: &Node| {
            // A literal address applies only to the nodes of this runbook.
            let applicable =
                settings.addresses.iter().filter(|it| it.contains("{{") || newer.runbook == invocation.node.runbook);
            applicable
                .filter_map(|it| invocation.render_for(newer, it))
                .any(|given| parse_address(&given) == Ok(*address))
        };
        newer_nodes.iter().find(|newer| reported(newer).contains(address) || is_given(newer))
    };
    let (ours, others): (Addresses, Addresses) = current.iter().partition(|address| own.contains(address));
    let to_remove: Addresses = ours.iter().copied().filter(|address| newer_node_with(address).is_none()).collect();

    if invocation.rehearse {
        let like = if to_remove.is_empty() { own.first().into_iter().copied().collect() } else { to_remove.clone() };
        server.delete(&name, &absent_addresses(&like, &current)).await?;
    }
    if current.is_empty() {
        invocation.log(format_args!("{name} has no address of its own: it is already gone"));
    }
    if !to_remove.is_empty() && invocation.rehearse {
        invocation.log(format_args!("would remove {} from {name}", list(&to_remove)));
    } else if !to_remove.is_empty() {
        server.delete(&name, &to_remove).await?;
        let remaining = &server.addresses(&name).await? & &to_remove;
        if !remaining.is_empty() {
            let address = &server.address;
            return Err(Failure::Transient(format!(
                "{address} accepted the update, but {name} still has {}",
                list(&remaining)
            )));
        }
        invocation.log(format_args!("removed {} from {name}", list(&to_remove)));
    }
    for (address, newer) in ours.iter().filter_map(|address| Some((address, newer_node_with(address)?))) {
        let why = format!("the newer node {} has that address too", newer.node_ref());
        invocation.leave(format_args!("{address} in {name}"), &Other::new(why, true))?;
    }
    if ours.is_empty() && !others.is_empty() {
        let newer = others.iter().find_map(|address| Some((address, newer_node_with(address)?)));
        let whose = newer.map(|(address, newer)| format!(", and {address} is the newer node {}'s", newer.node_ref()));
        let why = format!("none is this node's ({}){}", list(&own), whose.unwrap_or_default());
        invocation.leave(format_args!("{} in {name}", list(&others)), &Other::new(why, newer.is_some()))?;
    }
    Ok(())
}

fn reported(node: &Node) -> Addresses {
    node.addresses.iter().filter_map(|address| address.parse().ok()).collect()
}

fn parse_address(text: &str) -> Result<IpAddr, String> {
    text.trim().parse().map_err(|_| format!("{text:?} is not an IP address"))
}

/// For each address family in `like`, returns an address that the name does not have. Deleting it changes
/// nothing, but needs the same permission as the real update.
fn absent_addresses(like: &Addresses, current: &Addresses) -> Addresses {
    let absent = |address: &IpAddr| {
        let of_family = |n: u32| match address {
            IpAddr::V4(_) => IpAddr::from(Ipv4Addr::from(n)),
            IpAddr::V6(_) => IpAddr::from(Ipv6Addr::from(u128::from(n))),
        };
        (0..=u32::MAX).map(of_family).find(|absent| !current.contains(absent))
    };
    like.iter().filter_map(absent).collect()
}

/// Shortens a large set, so that the reason still fits in the line of output.
fn list(addresses: &Addresses) -> String {
    const SHOWN: usize = 8;
    let shown = addresses.iter().take(SHOWN).map(IpAddr::to_string).collect::<Vec<_>>().join(", ");
    if addresses.len() > SHOWN { format!("{shown} and {} more", addresses.len() - SHOWN) } else { shown }
}
