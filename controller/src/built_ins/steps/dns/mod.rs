//! `dns.delete`: removes a node's A and AAAA records from a DNS name.

mod key_file;
pub(super) mod names;
mod server;
mod zone;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use lastrites_model::runbook::{Setting, Shape, Side, Signature, With};
use serde::Deserialize;

use self::names::{check_template, in_zone, labels};
use self::zone::Zone;
use crate::built_ins::addresses::{Addresses, OwnAddresses, check_given, list, require_any};
use crate::built_ins::connections::Kind;
use crate::built_ins::invocation::NODE_NAME;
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
    settings.name.as_deref().map(check_template).transpose().map_err(|why| ("name", why))?;
    check_given(&settings.addresses)?;
    Ok(true)
}

async fn run(invocation: &Invocation) -> Result<(), Failure> {
    let (zone, settings): (Zone, Settings) = (invocation.connection()?, invocation.settings()?);
    let template = settings.name.as_deref().unwrap_or(NODE_NAME);
    let name = in_zone(&invocation.render(template, labels)?, zone.name())?;
    require_any(&invocation.node, &settings.addresses)?;
    let server = zone.server(invocation).await?;
    let current = server.addresses(&name).await?;
    let own = OwnAddresses::load(invocation, template, &settings.addresses).await?;
    let to_remove = own.to_remove(&current);

    if invocation.rehearse {
        let like =
            if to_remove.is_empty() { own.all.first().into_iter().copied().collect() } else { to_remove.clone() };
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
    own.report_left(&current, &name)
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
