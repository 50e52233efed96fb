//! `aws.route53.delete`: removes a node's addresses from the A and AAAA records of a name.

use hickory_proto::rr::Name;
use lastrites_model::runbook::{Setting, Shape, Side, Signature, With};
use serde::Deserialize;

use crate::aws::{self, route53};
use crate::built_ins::addresses::{Addresses, OwnAddresses, check_given, list, require_any};
use crate::built_ins::connections::Kind;
use crate::built_ins::steps::dns::names::{check_template, in_zone, labels};
use crate::built_ins::{BuiltIn, Failure, Invocation, Runner};

pub(in crate::built_ins) const BUILT_IN: BuiltIn = BuiltIn {
    signature: Signature {
        name: "aws.route53.delete",
        on: Side::Controller,
        settings: &[
            Setting::required("connection", Shape::Text),
            Setting::required("zone_id", Shape::Template),
            Setting::required("name", Shape::Template),
            Setting::optional("addresses", Shape::Templates),
        ],
        check,
    },
    runner: Some(Runner { connection: Kind::of::<aws::Settings>(), run: |invocation| Box::pin(run(invocation)) }),
};

#[derive(Deserialize)]
struct Settings {
    zone_id: String,
    name: String,
    #[serde(default)]
    addresses: Vec<String>,
}

fn check(with: &With) -> Result<bool, (&'static str, String)> {
    let settings: Settings =
        serde_json::from_value(with.clone().into()).map_err(|error| ("with", error.to_string()))?;
    if !settings.zone_id.contains("{{") {
        zone_id(&settings.zone_id).map_err(|why| ("zone_id", why))?;
    }
    check_template(&settings.name).map_err(|why| ("name", why))?;
    check_given(&settings.addresses).map(|()| true)
}

/// The AWS CLI prints the id with a prefix, and Terraform without.
fn zone_id(text: &str) -> Result<&str, String> {
    let id = text.strip_prefix("/hostedzone/").unwrap_or(text);
    let is_id = !id.is_empty() && id.bytes().all(|byte| byte.is_ascii_alphanumeric());
    if is_id { Ok(id) } else { Err(format!("{text:?} is not the id of a hosted zone, such as Z0123456789ABCDEFGHIJ")) }
}

async fn run(invocation: &Invocation) -> Result<(), Failure> {
    let (client, settings) = (invocation.aws()?, invocation.settings::<Settings>()?);
    let zone = invocation.target(&settings.zone_id)?;
    let zone = zone_id(&zone)?;
    require_any(&invocation.node, &settings.addresses)?;
    let apex = in_zone(&route53::zone_name(&client, zone).await?, &Name::root())?;
    let name = in_zone(&invocation.render(&settings.name, labels)?, &apex)?.to_ascii().to_ascii_lowercase();
    let sets = route53::record_sets(&client, zone, &name).await?;
    let current: Addresses = sets.iter().flat_map(route53::RecordSet::addresses).collect();
    let own = OwnAddresses::load(invocation, &settings.name, &settings.addresses).await?;
    let to_remove = own.to_remove(&current);

    if current.is_empty() {
        invocation.log(format_args!("{name} has no address of its own in zone {zone}: it is already gone"));
    } else if !to_remove.is_empty() && invocation.rehearse {
        invocation.log(format_args!("would remove {} from {name}", list(&to_remove)));
        invocation.log("not proved: the permission to change the record");
    } else if !to_remove.is_empty() {
        match route53::remove(&client, zone, &sets, |address| to_remove.contains(address)).await {
            // Another node's teardown has changed the same set.
            Err(error) if error.code == "InvalidChangeBatch" => return Err(Failure::Transient(error.to_string())),
            result => result?,
        }
        invocation.log(format_args!("removed {} from {name}", list(&to_remove)));
    }
    own.report_left(&current, &name)
}
