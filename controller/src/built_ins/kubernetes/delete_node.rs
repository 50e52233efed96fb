//! `kubernetes.delete-node`: deletes the Node, and waits until it is gone.

use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use kube::api::{DeleteParams, Preconditions};
use lastrites_model::runbook::{Setting, Shape, Side, Signature};
use serde::Deserialize;
use tokio::time::sleep;

use super::cluster::{is_missing, refusal};
use super::kubeconfig::Kubernetes;
use super::pods::{self, some_of};
use super::target::Target;
use crate::built_ins::kit::connections::Kind;
use crate::built_ins::{BuiltIn, Failure, Task, Work};

pub(in crate::built_ins) const BUILT_IN: BuiltIn = BuiltIn {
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
    work: Some(Work { connection: Kind::of::<Kubernetes>(), run: |task| Box::pin(run(task)) }),
};

const PAUSE: Duration = Duration::from_secs(2);

#[derive(Deserialize)]
struct Settings {
    #[serde(default)]
    force: bool,
}

async fn run(task: &Task) -> Result<(), Failure> {
    let Settings { force } = task.settings()?;
    let mut target = Target::of(task).await?;
    let (name, nodes) = (target.name.clone(), target.cluster.all::<Node>());
    while let Some(node) = target.look().await? {
        if task.rehearse {
            target.cluster.must_allow(&name, &[("list", "nodes"), ("delete", "nodes"), ("list", "pods")]).await?;
            task.say(format_args!("would delete the Node {name}"));
            break;
        }
        if node.metadata.deletion_timestamp.is_some() {
            task.waiting(format_args!("the Node {name} is held by its finalizers: {}", node.finalizers().join(", ")));
            sleep(PAUSE).await;
            continue;
        }
        if !force {
            refuse_stateful_pods(task, &target).await?;
        }
        // The version also catches a takeover, which keeps the UID.
        let preconditions = Some(Preconditions { uid: node.uid(), resource_version: node.resource_version() });
        match target.cluster.send(nodes.delete(&name, &DeleteParams { preconditions, ..Default::default() })).await? {
            Ok(_) => task.say(format_args!("deleting the Node {name}")),
            Err(status) if is_missing(&status, &name) => return Err(Failure::Passing(status.message)),
            Err(status) => return Err(refusal(format_args!("delete the Node {name}"), &status)),
        }
    }
    Ok(())
}

/// Kubernetes forgets a deleted Node's pods unasked, and a StatefulSet then starts each of its own
/// again: beside the first, if the host was only cut off.
async fn refuse_stateful_pods(task: &Task, target: &Target<'_>) -> Result<(), Failure> {
    let pods = pods::on(target).await?;
    let Some(pods) = some_of(pods.iter().filter(|pod| pod.is_of("StatefulSet") && !pod.has_finished)) else {
        return Ok(());
    };
    Err(format!(
        "{pods} may still be running, and without the Node a StatefulSet would start a twin. If the host is off, set \
         `force = true`. If not, tear down with `--skip {}`, and delete the Node {} once the host is destroyed",
        task.step, target.name
    )
    .into())
}
