//! `kubernetes.uncordon`: waits until the Node is ready, and lets pods be scheduled on it again.

use lastrites_model::runbook::{Setting, Shape, Side, Signature};

use super::kubeconfig::Kubernetes;
use super::target::{Target, is_ready};
use crate::built_ins::connections::Kind;
use crate::built_ins::{BuiltIn, Failure, Invocation, Runner};

pub(in crate::built_ins::steps) const BUILT_IN: BuiltIn = BuiltIn {
    signature: Signature {
        name: "kubernetes.uncordon",
        on: Side::Controller,
        settings: &[Setting::required("connection", Shape::Text), Setting::optional("name", Shape::Template)],
        check: Signature::REPEATABLE,
    },
    runner: Some(Runner { connection: Kind::of::<Kubernetes>(), run: |invocation| Box::pin(run(invocation)) }),
};

async fn run(invocation: &Invocation) -> Result<(), Failure> {
    let mut target = Target::of(invocation).await?;
    let name = target.name.clone();
    // Some clouds delete the Node of a stopped host, and its kubelet registers again after the boot.
    let Some(node) = target.fetch().await? else {
        return Err(Failure::Transient(format!("this machine has not registered as the Node {name}")));
    };
    if invocation.rehearse {
        target.cluster.require_permissions(&name, &[("list", "nodes"), ("patch", "nodes")]).await?;
        invocation.log(format_args!("would uncordon the Node {name}"));
    } else if !is_ready(&node) {
        return Err(Failure::Transient(format!("the Node {name} is not ready")));
    } else if !target.set_cordon(&node, false).await? {
        invocation.log(format_args!("the Node {name} is not cordoned"));
    }
    Ok(())
}
