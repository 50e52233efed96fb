//! `aws.elb.deregister`: removes a node from a target group, and waits until its connections have drained.

use lastrites_model::runbook::{Setting, Shape, Side, Signature, With};
use serde::Deserialize;

use crate::aws::{self, elb};
use crate::built_ins::addresses::{Addresses, OwnAddresses, check_given, require_any};
use crate::built_ins::connections::Kind;
use crate::built_ins::ownership::Other;
use crate::built_ins::{BuiltIn, Failure, Invocation, Runner};

pub(in crate::built_ins) const BUILT_IN: BuiltIn = BuiltIn {
    signature: Signature {
        name: "aws.elb.deregister",
        on: Side::Controller,
        settings: &[
            Setting::required("connection", Shape::Text),
            Setting::required("target_group", Shape::Template),
            Setting::optional("addresses", Shape::Templates),
        ],
        check,
    },
    runner: Some(Runner { connection: Kind::of::<aws::Settings>(), run: |invocation| Box::pin(run(invocation)) }),
};

#[derive(Deserialize)]
struct Settings {
    target_group: String,
    #[serde(default)]
    addresses: Vec<String>,
}

fn check(with: &With) -> Result<bool, (&'static str, String)> {
    let Settings { target_group, addresses } =
        serde_json::from_value(with.clone().into()).map_err(|error| ("with", error.to_string()))?;
    if !(target_group.contains("{{") || (target_group.starts_with("arn:") && target_group.contains(":targetgroup/"))) {
        return Err(("target_group", format!("{target_group:?} is not the ARN of a target group")));
    }
    check_given(&addresses).map(|()| true)
}

async fn run(invocation: &Invocation) -> Result<(), Failure> {
    let (client, settings) = (invocation.aws()?, invocation.settings::<Settings>()?);
    let group = invocation.target(&settings.target_group)?;
    let Some(mut targets) = elb::targets(&client, &group).await? else {
        return invocation.leave(&group, &Other::new("that target group does not exist".to_owned(), false));
    };
    let addresses: Addresses = targets.iter().filter_map(|it| it.target.id.parse().ok()).collect();
    let own = OwnAddresses::load(invocation, &settings.target_group, &settings.addresses).await?;
    if !addresses.is_empty() {
        require_any(&invocation.node, &settings.addresses)?;
    }
    let to_remove = own.to_remove(&addresses);
    targets.retain(|it| {
        it.target.id == invocation.node.instance_id || it.target.id.parse().is_ok_and(|ip| to_remove.contains(&ip))
    });

    for target in targets.iter().filter(|it| !it.is_draining()).map(|it| &it.target) {
        let port = target.port.map(|port| format!(" on port {port}")).unwrap_or_default();
        if invocation.rehearse {
            invocation.log(format_args!("would deregister {}{port}", target.id));
        } else {
            elb::deregister(&client, &group, target).await?;
            invocation.log(format_args!("deregistered {}{port}", target.id));
        }
    }
    match targets.first() {
        Some(_) if invocation.rehearse => invocation.log("not proved: the permission to deregister"),
        Some(first) => return Err(Failure::Transient(format!("{} is draining", first.target.id))),
        None => invocation.log(format_args!("{group} has no target of this node")),
    }
    own.report_shared(&addresses, &group)
}
