//! `dns.delete`: takes a node's addresses out of a name.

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
use super::kit::connections::Kind;
use super::kit::ownership::Other;
use super::kit::task::NODE_NAME;
use super::{BuiltIn, Failure, Task, Work};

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
    work: Some(Work { connection: Kind::of::<Zone>(), run: |task| Box::pin(run(task)) }),
};

type Addresses = BTreeSet<IpAddr>;

#[derive(Deserialize)]
struct Settings {
    name: Option<String>,
    #[serde(default)]
    addresses: Vec<String>,
}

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

async fn run(task: &Task) -> Result<(), Failure> {
    let (zone, settings): (Zone, Settings) = (task.connection()?, task.settings()?);
    let template = settings.name.as_deref().unwrap_or(NODE_NAME);
    let name = in_zone(&task.fill(template, labels)?, zone.name())?;
    let mut own = reported(&task.node);
    for address in &settings.addresses {
        own.insert(parse_address(&task.target(address)?)?);
    }
    if own.is_empty() {
        return Err("the node has reported no address: give its addresses in `with.addresses`".to_owned().into());
    }

    let server = zone.server(task).await?;
    let held = server.addresses(&name).await?;
    let rivals = task.rivals(template).await?;
    settings.addresses.iter().try_for_each(|address| task.await_vars(&rivals, address))?;
    let rival_with = |address: &IpAddr| {
        let is_given = |rival: &Node| {
            // An address that is written out is meant for the nodes of this runbook alone.
            let meant = settings.addresses.iter().filter(|it| it.contains("{{") || rival.runbook == task.node.runbook);
            meant.filter_map(|it| task.fill_as(rival, it)).any(|given| parse_address(&given) == Ok(*address))
        };
        rivals.iter().find(|rival| reported(rival).contains(address) || is_given(rival))
    };
    let (ours, others): (Addresses, Addresses) = held.iter().partition(|address| own.contains(address));
    let going: Addresses = ours.iter().copied().filter(|address| rival_with(address).is_none()).collect();

    if task.rehearse {
        let like = if going.is_empty() { own.first().into_iter().copied().collect() } else { going.clone() };
        server.delete(&name, &decoys(&like, &held)).await?;
    }
    if held.is_empty() {
        task.say(format_args!("{name} has no address of its own: it is already gone"));
    }
    if !going.is_empty() && task.rehearse {
        task.say(format_args!("would remove {} from {name}", list(&going)));
    } else if !going.is_empty() {
        server.delete(&name, &going).await?;
        let still = &server.addresses(&name).await? & &going;
        if !still.is_empty() {
            let address = &server.address;
            return Err(Failure::Passing(format!("{address} took the update, but {name} still has {}", list(&still))));
        }
        task.say(format_args!("removed {} from {name}", list(&going)));
    }
    for (address, rival) in ours.iter().filter_map(|address| Some((address, rival_with(address)?))) {
        let why = format!("the newer node {} has that address too", rival.node_ref());
        task.leave(format_args!("{address} in {name}"), &Other::new(why, true))?;
    }
    if ours.is_empty() && !others.is_empty() {
        let rival = others.iter().find_map(|address| Some((address, rival_with(address)?)));
        let whose = rival.map(|(address, rival)| format!(", and {address} is the newer node {}'s", rival.node_ref()));
        let why = format!("none is this node's ({}){}", list(&own), whose.unwrap_or_default());
        task.leave(format_args!("{} in {name}", list(&others)), &Other::new(why, rival.is_some()))?;
    }
    Ok(())
}

fn reported(node: &Node) -> Addresses {
    node.addresses.iter().filter_map(|address| address.parse().ok()).collect()
}

fn parse_address(text: &str) -> Result<IpAddr, String> {
    text.trim().parse().map_err(|_| format!("{text:?} is no IP address"))
}

/// For each family in `like`, an address that the name lacks. To delete it takes the same permission.
fn decoys(like: &Addresses, held: &Addresses) -> Addresses {
    let decoy = |address: &IpAddr| {
        let of_family = |n: u32| match address {
            IpAddr::V4(_) => IpAddr::from(Ipv4Addr::from(n)),
            IpAddr::V6(_) => IpAddr::from(Ipv6Addr::from(u128::from(n))),
        };
        (0..=u32::MAX).map(of_family).find(|decoy| !held.contains(decoy))
    };
    like.iter().filter_map(decoy).collect()
}

/// A large set is cut short, so that the line keeps room for its reason.
fn list(addresses: &Addresses) -> String {
    const SHOWN: usize = 8;
    let shown = addresses.iter().take(SHOWN).map(IpAddr::to_string).collect::<Vec<_>>().join(", ");
    if addresses.len() > SHOWN { format!("{shown} and {} more", addresses.len() - SHOWN) } else { shown }
}
