//! `kubernetes.ready`: waits until this machine has registered as a Node, and is ready.

use lastrites_model::runbook::{Setting, Shape, Side, Signature};

use super::kubeconfig::Kubernetes;
use super::target::{Target, is_ready};
use crate::built_ins::connections::Kind;
use crate::built_ins::{BuiltIn, Failure, Invocation, Runner};

pub(in crate::built_ins::steps) const BUILT_IN: BuiltIn = BuiltIn {
    signature: Signature {
        name: "kubernetes.ready",
        on: Side::Controller,
        settings: &[Setting::required("connection", Shape::Text), Setting::optional("name", Shape::Template)],
        check: Signature::REPEATABLE,
    },
    runner: Some(Runner { connection: Kind::of::<Kubernetes>(), run: |invocation| Box::pin(run(invocation)) }),
};

async fn run(invocation: &Invocation) -> Result<(), Failure> {
    let mut target = Target::of(invocation).await?;
    let name = target.name.clone();
    match target.fetch().await? {
        None => Err(Failure::Transient(format!("this machine has not registered as the Node {name}"))),
        Some(node) if !is_ready(&node) && !invocation.rehearse => {
            Err(Failure::Transient(format!("the Node {name} is not ready")))
        }
        Some(_) => Ok(()),
    }
}
