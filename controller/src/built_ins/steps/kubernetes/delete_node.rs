//! `kubernetes.delete-node`: deletes the Node, and waits until it no longer exists.

use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use kube::api::{DeleteParams, Preconditions};
use lastrites_model::runbook::{Setting, Shape, Side, Signature};
use serde::Deserialize;
use tokio::time::sleep;

use super::cluster::{is_missing, refusal};
use super::kubeconfig::Kubernetes;
use super::pods::{self, summarize};
use super::target::Target;
use crate::built_ins::connections::Kind;
use crate::built_ins::{BuiltIn, Failure, Invocation, Runner};

pub(in crate::built_ins::steps) const BUILT_IN: BuiltIn = BuiltIn {
    signature: Signature {
        name: "kubernetes.delete-node",
        on: Side::Controller,
        settings: &[
            Setting::required("connection", Shape::Text),
            Setting::optional("name", Shape::Template),
            Setting::optional("force", Shape::Flag),
        ],
        check: Signature::REPEATABLE,
    },
    runner: Some(Runner { connection: Kind::of::<Kubernetes>(), run: |invocation| Box::pin(run(invocation)) }),
};

const PAUSE: Duration = Duration::from_secs(2);

#[derive(Deserialize)]
struct Settings {
    #[serde(default)]
    force: bool,
}

async fn run(invocation: &Invocation) -> Result<(), Failure> {
    let Settings { force } = invocation.settings()?;
    let mut target = Target::of(invocation).await?;
    let (name, nodes) = (target.name.clone(), target.cluster.all::<Node>());
    while let Some(node) = target.fetch().await? {
        if invocation.rehearse {
            target
                .cluster
                .require_permissions(&name, &[("list", "nodes"), ("delete", "nodes"), ("list", "pods")])
                .await?;
            invocation.log(format_args!("would delete the Node {name}"));
            break;
        }
        if node.metadata.deletion_timestamp.is_some() {
            invocation
                .waiting(format_args!("the Node {name} is held by its finalizers: {}", node.finalizers().join(", ")));
            sleep(PAUSE).await;
            continue;
        }
        if !force {
            refuse_stateful_pods(invocation, &target).await?;
        }
        // The resource version also detects a takeover by another kubelet, which keeps the UID.
        let preconditions = Some(Preconditions { uid: node.uid(), resource_version: node.resource_version() });
        match target.cluster.send(nodes.delete(&name, &DeleteParams { preconditions, ..Default::default() })).await? {
            Ok(_) => invocation.log(format_args!("deleting the Node {name}")),
            Err(status) if is_missing(&status, &name) => return Err(Failure::Transient(status.message)),
            Err(status) => return Err(refusal(format_args!("delete the Node {name}"), &status)),
        }
    }
    Ok(())
}

/// Kubernetes automatically deletes the pods of a deleted Node, and a StatefulSet then starts replacements. If
/// the host is only unreachable, the old and the new pod both run.
async fn refuse_stateful_pods(invocation: &Invocation, target: &Target<'_>) -> Result<(), Failure> {
    let pods = pods::on(target).await?;
    let Some(pods) = summarize(pods.iter().filter(|pod| pod.is_of("StatefulSet") && !pod.has_finished)) else {
        return Ok(());
    };
    Err(format!(
        "{pods} may still be running, and without the Node a StatefulSet would start a duplicate. If the host is \
         off, set `force = true`. If not, tear down with `--skip {}`, and delete the Node {} once the host is \
         destroyed",
        invocation.step, target.name
    )
    .into())
}
