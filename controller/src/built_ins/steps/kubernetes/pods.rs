//! The pods on a Node, with the properties that kubectl's drain rules use.

use std::fmt::{self, Display};
use std::time::SystemTime;

use k8s_openapi::api::core::v1;
use kube::ResourceExt;

use super::target::Target;
use crate::built_ins::Failure;

const MIRROR: &str = "kubernetes.io/config.mirror";
/// How many pods a message names.
const NAMED: usize = 3;

pub(super) struct Pod {
    pub(super) namespace: String,
    pub(super) name: String,
    pub(super) uid: String,
    /// The kind of the workload controller that would start a replacement.
    pub(super) controller: Option<String>,
    pub(super) controller_uid: Option<String>,
    pub(super) has_empty_dir: bool,
    pub(super) has_finished: bool,
    /// If the pod is terminating, the end of its grace period.
    pub(super) due: Option<SystemTime>,
    is_mirror: bool,
    is_of_daemon_set: bool,
}

pub(super) async fn on(target: &Target<'_>) -> Result<Vec<Pod>, Failure> {
    target.cluster.list(&format!("spec.nodeName={}", target.name), |pod| Some(Pod::new(&pod))).await
}

impl Pod {
    fn new(pod: &v1::Pod) -> Self {
        let controller = pod.owner_references().iter().find(|owner| owner.controller == Some(true));
        let mut volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
        let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
        Self {
            namespace: pod.namespace().unwrap_or_default(),
            name: pod.name_any(),
            uid: pod.uid().unwrap_or_default(),
            controller: controller.map(|owner| owner.kind.clone()),
            controller_uid: controller.map(|owner| owner.uid.clone()),
            has_empty_dir: volumes.any(|volume| volume.empty_dir.is_some()),
            has_finished: matches!(phase, Some("Succeeded" | "Failed")),
            due: pod.metadata.deletion_timestamp.as_ref().map(|time| time.0.into()),
            is_mirror: pod.annotations().contains_key(MIRROR),
            // Check the API group too, because another group may have an unrelated kind with this name.
            is_of_daemon_set: controller
                .is_some_and(|owner| owner.api_version == "apps/v1" && owner.kind == "DaemonSet"),
        }
    }

    pub(super) fn is_of(&self, kind: &str) -> bool {
        self.controller.as_deref() == Some(kind)
    }

    /// Whether a drain skips the pod, because it would return immediately despite the cordon.
    pub(super) fn is_skipped(&self) -> bool {
        self.is_mirror || self.is_of_daemon_set
    }
}

impl Display for Pod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// Formats the first few items, and the number of the others. `None` if there are no items.
pub(super) fn summarize(items: impl IntoIterator<Item = impl Display>) -> Option<String> {
    let mut items = items.into_iter();
    let named: Vec<_> = items.by_ref().take(NAMED).map(|item| item.to_string()).collect();
    match items.count() {
        _ if named.is_empty() => None,
        0 => Some(named.join(", ")),
        more => Some(format!("{} and {more} more", named.join(", "))),
    }
}
