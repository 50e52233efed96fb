//! `kubernetes.drain`: cordons the Node, evicts its pods, and waits until they are deleted.
//!
//! Each iteration lists the Node's pods again. So a pod that arrives late is also evicted, a pod of the same name
//! on another Node is never affected, and a retry after a crash continues where the last call stopped.

use std::collections::HashSet;
use std::time::Duration;

use futures_util::future::join_all;
use k8s_openapi::api::core::v1;
use kube::Api;
use kube::api::{DeleteParams, PostParams, Preconditions};
use kube::core::Status;
use lastrites_model::api::Reason;
use lastrites_model::parse_duration;
use lastrites_model::runbook::{Setting, Shape, Side, Signature};
use serde::Deserialize;
use serde_json::json;
use tokio::time::sleep;

use super::cluster::{Cluster, is_missing, refusal};
use super::kubeconfig::Kubernetes;
use super::pods::{self, Pod, summarize};
use super::target::{Target, is_ready};
use crate::built_ins::connections::Kind;
use crate::built_ins::{BuiltIn, Failure, Invocation, Runner};

pub(in crate::built_ins::steps) const BUILT_IN: BuiltIn = BuiltIn {
    signature: Signature {
        name: "kubernetes.drain",
        on: Side::Controller,
        settings: &[
            Setting::required("connection", Shape::Text),
            Setting::optional("name", Shape::Template),
            Setting::optional("force", Shape::Flag),
            Setting::optional("delete_emptydir_data", Shape::Flag),
            Setting::optional("disable_eviction_on_destroy", Shape::Flag),
            Setting::optional("skip_wait_for_delete_timeout", Shape::Duration),
        ],
        check: Signature::REPEATABLE,
    },
    runner: Some(Runner { connection: Kind::of::<Kubernetes>(), run: |invocation| Box::pin(run(invocation)) }),
};

const CONCURRENT_EVICTIONS: usize = 20;
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Settings {
    force: bool,
    delete_emptydir_data: bool,
    disable_eviction_on_destroy: bool,
    skip_wait_for_delete_timeout: Option<String>,
}

enum Eviction {
    Started,
    /// The pod was deleted or changed in the meantime. The next list shows which.
    Stale,
    /// The eviction is blocked for now, for this reason.
    Blocked(String),
}

/// Distinguishes a pod that was being scheduled when the Node was cordoned from a pod that keeps returning
/// despite the cordon.
#[derive(Default)]
struct Arrivals {
    seen: HashSet<String>,
    /// The workload controllers that have put a pod on the cordoned Node.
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

async fn run(invocation: &Invocation) -> Result<(), Failure> {
    let settings: Settings = invocation.settings()?;
    let skip_wait_timeout = settings.skip_wait_for_delete_timeout.as_deref().map(parse_duration).transpose()?;
    let mut target = Target::of(invocation).await?;
    if invocation.rehearse {
        return rehearse(invocation, &settings, &mut target).await;
    }
    let Some(node) = target.fetch().await? else { return Ok(()) };
    target.set_cordon(&node, true).await?;

    let ignores_budgets = settings.disable_eviction_on_destroy && invocation.reason == Reason::Destroy.as_str();
    let (mut pause, mut left_before) = (FIRST_PAUSE, None);
    let (mut arrivals, retry_after) = (Arrivals::default(), invocation.retry_after());
    loop {
        let (skipped, pods): (Vec<_>, Vec<_>) = pods::on(&target).await?.into_iter().partition(Pod::is_skipped);
        // Check the Node after listing the pods: if a successor has taken over the Node, the list contains its
        // pods.
        let Some(node) = target.fetch().await? else { return Ok(()) };
        if target.set_cordon(&node, true).await? {
            (left_before, arrivals) = (None, Arrivals::default());
            sleep(FIRST_PAUSE).await;
            continue;
        }
        arrivals.note(&pods);
        let (returned, pods): (Vec<_>, Vec<_>) = pods.into_iter().partition(|pod| arrivals.returned.contains(&pod.uid));
        settings.allow(&pods)?;
        let is_given_up = |pod: &Pod| {
            let overdue = pod.due.and_then(|due| due.elapsed().ok());
            !is_ready(&node) && overdue.zip(skip_wait_timeout).is_some_and(|(overdue, timeout)| overdue >= timeout)
        };
        let (given_up, pods): (Vec<_>, Vec<_>) = pods.into_iter().partition(is_given_up);
        // Require two empty lists in a row, because the scheduler may have been binding a pod during the cordon.
        if pods.is_empty() && left_before == Some(0) {
            if let Some(pods) = summarize(&skipped) {
                invocation.log(format_args!("skipped DaemonSet and mirror pods: {pods}"));
            }
            if let Some(pods) = summarize(&returned) {
                invocation.log(format_args!("skipped pods that keep coming back in spite of the cordon: {pods}"));
            }
            if let Some(pods) = summarize(&given_up) {
                invocation.log(format_args!("the Node is not ready, so these stay terminating: {pods}"));
            }
            invocation.log(format_args!("drained the Node {}", target.name));
            return Ok(());
        }

        let (mut terminating, running): (Vec<_>, Vec<_>) = pods.iter().partition(|pod| pod.due.is_some());
        let mut blocked = Vec::new();
        for (number, batch) in running.chunks(CONCURRENT_EVICTIONS).enumerate() {
            if number > 0 {
                if let Some(why) = obstacles(&blocked, &[], false).filter(|_| retry_after.is_pending()) {
                    invocation.waiting(retry_after.explain(why));
                    retry_after.wait().await;
                }
                if target.fetch().await?.is_none() {
                    return Ok(());
                }
            }
            let evictions: Vec<_> =
                batch.iter().map(|pod| evict(invocation, &target.cluster, pod, ignores_budgets)).collect();
            for (pod, eviction) in batch.iter().zip(join_all(evictions).await) {
                match eviction? {
                    Eviction::Started => terminating.push(pod),
                    Eviction::Stale => {}
                    Eviction::Blocked(why) => blocked.push(format!("{pod} ({why})")),
                }
            }
        }
        terminating.sort_by_key(|pod| (&pod.namespace, &pod.name));
        if let Some(why) = obstacles(&blocked, &terminating, !is_ready(&node) && skip_wait_timeout.is_none()) {
            invocation.waiting(retry_after.explain(why));
        }
        let is_stuck = left_before.replace(pods.len()) == Some(pods.len());
        pause = if is_stuck { LONGEST_PAUSE.min(pause + FIRST_PAUSE) } else { FIRST_PAUSE };
        tokio::join!(sleep(pause), retry_after.wait());
    }
}

/// Does not use a dry-run eviction, because some admission webhooks start a migration even for a dry run.
async fn rehearse(invocation: &Invocation, settings: &Settings, target: &mut Target<'_>) -> Result<(), Failure> {
    if target.fetch().await?.is_none() {
        return Ok(());
    }
    let mut wanted = vec![("list", "nodes"), ("patch", "nodes"), ("list", "pods"), ("create", "pods/eviction")];
    wanted.extend(settings.disable_eviction_on_destroy.then_some(("delete", "pods")));
    target.cluster.require_permissions(&target.name, &wanted).await?;
    let mut pods = pods::on(target).await?;
    pods.retain(|pod| !pod.is_skipped());
    settings.allow(&pods)?;
    let (name, pods) = (&target.name, summarize(&pods).unwrap_or("no pod".to_owned()));
    invocation.log(format_args!("would cordon the Node {name} and evict {pods}. Disruption budgets were not checked"));
    Ok(())
}

impl Settings {
    /// Fails if evicting these pods would lose something that the settings do not allow losing.
    fn allow(&self, pods: &[Pod]) -> Result<(), String> {
        let affected = || pods.iter().filter(|pod| !pod.has_finished && pod.due.is_none());
        let bare = summarize(affected().filter(|pod| pod.controller.is_none() && !self.force));
        let with_data = summarize(affected().filter(|pod| pod.has_empty_dir && !self.delete_emptydir_data));
        let bare = bare.map(|pods| format!("no controller would start {pods} again (`force = true` allows that)"));
        let with_data = with_data
            .map(|pods| format!("{pods} would lose emptyDir data (`delete_emptydir_data = true` allows that)"));
        let reasons: Vec<_> = bare.into_iter().chain(with_data).collect();
        if reasons.is_empty() { Ok(()) } else { Err(format!("will not evict: {}", reasons.join("; "))) }
    }
}

async fn evict(
    invocation: &Invocation,
    cluster: &Cluster,
    pod: &Pod,
    ignores_budgets: bool,
) -> Result<Eviction, Failure> {
    let eviction = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": { "name": pod.name, "namespace": pod.namespace },
        "deleteOptions": { "preconditions": { "uid": pod.uid } },
    });
    let (pods, plain) = (Api::<v1::Pod>::namespaced(cluster.client.clone(), &pod.namespace), PostParams::default());
    let (verb, done, response) = if ignores_budgets {
        let preconditions = Preconditions { uid: Some(pod.uid.clone()), resource_version: None };
        let this_pod = DeleteParams::default().preconditions(preconditions);
        ("delete", "deleted", cluster.send(pods.delete(&pod.name, &this_pod)).await?.map(drop))
    } else {
        let request = pods.create_subresource::<_, Status>("eviction", &pod.name, &plain, &eviction);
        ("evict", "evicted", cluster.send(request).await?.map(drop))
    };
    let Err(status) = response else {
        invocation.log(format_args!("{done} {pod}"));
        return Ok(Eviction::Started);
    };
    // The cause names the disruption budget.
    let cause = status.details.as_ref().and_then(|details| details.causes.first());
    let blocked = Eviction::Blocked(cause.map_or(&status.message, |cause| &cause.message).clone());
    match refusal(format_args!("{verb} {pod}"), &status) {
        _ if is_missing(&status, &pod.name) || status.is_conflict() => Ok(Eviction::Stale),
        // The pod's namespace is being deleted, which will delete the pod too.
        _ if cause.is_some_and(|cause| cause.reason == "NamespaceTerminating") => Ok(blocked),
        Failure::Transient(_) => Ok(blocked),
        permanent @ Failure::Permanent(_) => Err(permanent),
    }
}

fn obstacles(blocked: &[String], terminating: &[&Pod], may_never_end: bool) -> Option<String> {
    let hint = "; the Node is not ready, and if it is dead only `skip_wait_for_delete_timeout` ends this wait";
    let hint = if may_never_end { hint } else { "" };
    let blocked = summarize(blocked).map(|pods| format!("cannot yet evict {pods}"));
    let terminating = summarize(terminating).map(|pods| format!("still terminating: {pods}{hint}"));
    blocked.into_iter().chain(terminating).reduce(|first, second| format!("{first}; {second}"))
}
