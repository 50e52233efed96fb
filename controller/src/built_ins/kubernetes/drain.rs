//! `kubernetes.drain`: cordons the Node, evicts its pods, and waits until they are gone.
//!
//! Each round lists the Node's pods anew. So a late arrival is evicted too, a namesake on another
//! Node is never seen, and a try that follows a crash goes on where the last one was.

use std::collections::HashSet;
use std::time::Duration;

use futures_util::future::join_all;
use k8s_openapi::api::core::v1::{self, Node};
use kube::api::{Patch, PatchParams, PostParams};
use kube::core::Status;
use kube::{Api, ResourceExt};
use lastrites_model::parse_duration;
use lastrites_model::runbook::{Setting, Shape, Side, Signature};
use serde::Deserialize;
use serde_json::json;
use tokio::time::sleep;

use super::cluster::{Cluster, is_missing, refusal};
use super::kubeconfig::Kubernetes;
use super::pods::{self, Pod, some_of};
use super::target::{Target, is_cordoned, is_ready};
use crate::built_ins::kit::connections::Kind;
use crate::built_ins::{BuiltIn, Failure, Task, Work};

pub(in crate::built_ins) const BUILT_IN: BuiltIn = BuiltIn {
    signature: Signature {
        name: "kubernetes.drain",
        on: Side::Controller,
        settings: &[
            Setting::required("connection", Shape::Text),
            Setting::optional("name", Shape::Template),
            Setting::optional("force", Shape::Flag),
            Setting::optional("delete_emptydir_data", Shape::Flag),
            Setting::optional("skip_wait_for_delete_timeout", Shape::Duration),
        ],
        check: Signature::REPEATABLE,
    },
    work: Some(Work { connection: Kind::of::<Kubernetes>(), run: |task| Box::pin(run(task)) }),
};

const AT_ONCE: usize = 20;
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Settings {
    force: bool,
    delete_emptydir_data: bool,
    skip_wait_for_delete_timeout: Option<String>,
}

enum Eviction {
    Begun,
    /// The pod went or changed meanwhile. The next list tells which.
    Moot,
    /// Not now, for this reason.
    Held(String),
}

/// Tells a pod that was being bound as the cordon came from one that comes back in spite of it.
#[derive(Default)]
struct Arrivals {
    seen: HashSet<String>,
    /// Controllers that have put a pod on the cordoned Node.
    late: HashSet<String>,
    returned: HashSet<String>,
    has_listed: bool,
}

impl Arrivals {
    fn note(&mut self, pods: &[Pod]) {
        let new: Vec<_> = pods.iter().filter(|pod| self.seen.insert(pod.uid.clone()) && self.has_listed).collect();
        let is_repeat = |pod: &&&Pod| pod.controller_uid.as_ref().is_some_and(|uid| self.late.contains(uid));
        self.returned.extend(new.iter().filter(is_repeat).map(|pod| pod.uid.clone()));
        self.late.extend(new.iter().filter_map(|pod| pod.controller_uid.clone()));
        self.has_listed = true;
    }
}

async fn run(task: &Task) -> Result<(), Failure> {
    let settings: Settings = task.settings()?;
    let patience = settings.skip_wait_for_delete_timeout.as_deref().map(parse_duration).transpose()?;
    let mut target = Target::of(task).await?;
    if task.rehearse {
        return rehearse(task, &settings, &mut target).await;
    }
    let Some(node) = target.look().await? else { return Ok(()) };
    cordon(task, &target, &node).await?;

    let (mut pause, mut left_before) = (FIRST_PAUSE, None);
    let (mut arrivals, retry_after) = (Arrivals::default(), task.retry_after());
    loop {
        let (staying, pods): (Vec<_>, Vec<_>) = pods::on(&target).await?.into_iter().partition(Pod::stays);
        // After the list, which holds a successor's pods if it has come meanwhile.
        let Some(node) = target.look().await? else { return Ok(()) };
        if cordon(task, &target, &node).await? {
            (left_before, arrivals) = (None, Arrivals::default());
            sleep(FIRST_PAUSE).await;
            continue;
        }
        arrivals.note(&pods);
        let (returned, pods): (Vec<_>, Vec<_>) = pods.into_iter().partition(|pod| arrivals.returned.contains(&pod.uid));
        settings.allow(&pods)?;
        let is_given_up = |pod: &Pod| {
            let overdue = pod.due.and_then(|due| due.elapsed().ok());
            !is_ready(&node) && overdue.zip(patience).is_some_and(|(overdue, patience)| overdue >= patience)
        };
        let (given_up, pods): (Vec<_>, Vec<_>) = pods.into_iter().partition(is_given_up);
        // It takes two empty lists, since the scheduler may have been binding a pod as the cordon came.
        if pods.is_empty() && left_before == Some(0) {
            if let Some(pods) = some_of(&staying) {
                task.say(format_args!("passed over DaemonSet and mirror pods: {pods}"));
            }
            if let Some(pods) = some_of(&returned) {
                task.say(format_args!("passed over pods that keep coming back in spite of the cordon: {pods}"));
            }
            if let Some(pods) = some_of(&given_up) {
                task.say(format_args!("the Node is not ready, so these stay terminating: {pods}"));
            }
            task.say(format_args!("drained the Node {}", target.name));
            return Ok(());
        }

        let (mut terminating, running): (Vec<_>, Vec<_>) = pods.iter().partition(|pod| pod.due.is_some());
        let mut held = Vec::new();
        for (number, batch) in running.chunks(AT_ONCE).enumerate() {
            if number > 0 {
                if let Some(why) = obstacles(&held, &[], false).filter(|_| retry_after.is_pending()) {
                    task.waiting(retry_after.explain(why));
                    retry_after.wait().await;
                }
                if target.look().await?.is_none() {
                    return Ok(());
                }
            }
            let evictions: Vec<_> = batch.iter().map(|pod| evict(task, &target.cluster, pod)).collect();
            for (pod, eviction) in batch.iter().zip(join_all(evictions).await) {
                match eviction? {
                    Eviction::Begun => terminating.push(pod),
                    Eviction::Moot => {}
                    Eviction::Held(why) => held.push(format!("{pod} ({why})")),
                }
            }
        }
        terminating.sort_by_key(|pod| (&pod.namespace, &pod.name));
        if let Some(why) = obstacles(&held, &terminating, !is_ready(&node) && patience.is_none()) {
            task.waiting(retry_after.explain(why));
        }
        let is_stuck = left_before.replace(pods.len()) == Some(pods.len());
        pause = if is_stuck { LONGEST_PAUSE.min(pause + FIRST_PAUSE) } else { FIRST_PAUSE };
        tokio::join!(sleep(pause), retry_after.wait());
    }
}

/// Eviction is not tried dry: admission webhooks that start a migration listen for it.
async fn rehearse(task: &Task, settings: &Settings, target: &mut Target<'_>) -> Result<(), Failure> {
    if target.look().await?.is_none() {
        return Ok(());
    }
    let wanted = [("list", "nodes"), ("patch", "nodes"), ("list", "pods"), ("create", "pods/eviction")];
    target.cluster.must_allow(&target.name, &wanted).await?;
    let mut pods = pods::on(target).await?;
    pods.retain(|pod| !pod.stays());
    settings.allow(&pods)?;
    let (name, pods) = (&target.name, some_of(&pods).unwrap_or("no pod".to_owned()));
    task.say(format_args!("would cordon the Node {name} and evict {pods}. Disruption budgets were not asked"));
    Ok(())
}

impl Settings {
    fn allow(&self, pods: &[Pod]) -> Result<(), String> {
        let at_stake = || pods.iter().filter(|pod| !pod.has_finished && pod.due.is_none());
        let bare = some_of(at_stake().filter(|pod| pod.controller.is_none() && !self.force));
        let with_data = some_of(at_stake().filter(|pod| pod.has_empty_dir && !self.delete_emptydir_data));
        let bare = bare.map(|pods| format!("no controller would start {pods} again (`force = true` allows that)"));
        let with_data = with_data
            .map(|pods| format!("{pods} would lose emptyDir data (`delete_emptydir_data = true` allows that)"));
        let reasons: Vec<_> = bare.into_iter().chain(with_data).collect();
        if reasons.is_empty() { Ok(()) } else { Err(format!("will not evict: {}", reasons.join("; "))) }
    }
}

/// Returns whether it had to.
async fn cordon(task: &Task, target: &Target<'_>, node: &Node) -> Result<bool, Failure> {
    if is_cordoned(node) {
        return Ok(false);
    }
    let (name, nodes) = (&target.name, target.cluster.all::<Node>());
    // Both are preconditions. The version also catches a takeover, which keeps the UID.
    let metadata = json!({ "uid": node.uid(), "resourceVersion": node.resource_version() });
    let patch = Patch::Merge(json!({ "metadata": metadata, "spec": { "unschedulable": true } }));
    match target.cluster.send(nodes.patch(name, &PatchParams::default(), &patch)).await? {
        Ok(_) => task.say(format_args!("cordoned the Node {name}")),
        Err(status) if is_missing(&status, name) => return Err(Failure::Passing(status.message)),
        Err(status) => return Err(refusal(format_args!("cordon the Node {name}"), &status)),
    }
    Ok(true)
}

async fn evict(task: &Task, cluster: &Cluster, pod: &Pod) -> Result<Eviction, Failure> {
    let eviction = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": { "name": pod.name, "namespace": pod.namespace },
        "deleteOptions": { "preconditions": { "uid": pod.uid } },
    });
    let (pods, plain) = (Api::<v1::Pod>::namespaced(cluster.client.clone(), &pod.namespace), PostParams::default());
    let Err(status) =
        cluster.send(pods.create_subresource::<_, Status>("eviction", &pod.name, &plain, &eviction)).await?
    else {
        task.say(format_args!("evicted {pod}"));
        return Ok(Eviction::Begun);
    };
    // The cause is what names a budget.
    let cause = status.details.as_ref().and_then(|details| details.causes.first());
    let held = Eviction::Held(cause.map_or(&status.message, |cause| &cause.message).clone());
    match refusal(format_args!("evict {pod}"), &status) {
        _ if is_missing(&status, &pod.name) || status.is_conflict() => Ok(Eviction::Moot),
        // Its namespace is being deleted, and takes the pod with it.
        _ if cause.is_some_and(|cause| cause.reason == "NamespaceTerminating") => Ok(held),
        Failure::Passing(_) => Ok(held),
        lasting @ Failure::Lasting(_) => Err(lasting),
    }
}

fn obstacles(held: &[String], terminating: &[&Pod], may_never_end: bool) -> Option<String> {
    let way_out = "; the Node is not ready, and if it is dead only `skip_wait_for_delete_timeout` ends this wait";
    let way_out = if may_never_end { way_out } else { "" };
    let held = some_of(held).map(|pods| format!("cannot yet evict {pods}"));
    let terminating = some_of(terminating).map(|pods| format!("still terminating: {pods}{way_out}"));
    held.into_iter().chain(terminating).reduce(|first, second| format!("{first}; {second}"))
}
