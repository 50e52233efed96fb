//! Sends requests to the Kubernetes API server, with a timeout, and classifies failures as transient or
//! permanent.

use std::fmt::{Debug, Display};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec};
use kube::api::{ListParams, PostParams};
use kube::core::Status;
use kube::{Api, Client, Error, Resource};
use serde::de::DeserializeOwned;
use tokio::time::timeout;
use tracing::Dispatch;
use tracing::instrument::WithSubscriber;

use super::credentials;
use crate::built_ins::client::tls;
use crate::built_ins::{Failure, Invocation};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const PAGE_SIZE: u32 = 250;

pub(super) struct Cluster {
    pub(super) client: Client,
    origin: String,
    /// After the credential has worked once, a 401 means that it has expired.
    was_authenticated: AtomicBool,
}

impl Cluster {
    pub(super) async fn connect(invocation: &Invocation) -> Result<Self, Failure> {
        let (client, origin) = credentials::client(invocation).await?;
        Ok(Self { client, origin, was_authenticated: false.into() })
    }

    pub(super) fn all<K: Resource<DynamicType = ()>>(&self) -> Api<K> {
        Api::all(self.client.clone())
    }

    /// The inner error is the server's error status, which the caller interprets.
    pub(super) async fn send<T>(
        &self,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<Result<T, Box<Status>>, Failure> {
        let origin = &self.origin;
        let timed_out =
            |_| Failure::Transient(format!("got no response from {origin} in {} s", REQUEST_TIMEOUT.as_secs()));
        // Disable logging: kube logs the whole of a response that it cannot parse, and a list of pods contains
        // their environment variables.
        let request = request.with_subscriber(Dispatch::none());
        match timeout(REQUEST_TIMEOUT, request).await.map_err(timed_out)? {
            Ok(response) => {
                self.was_authenticated.store(true, Ordering::Relaxed);
                Ok(Ok(response))
            }
            Err(Error::Api(status)) if status.code == 401 && self.was_authenticated.load(Ordering::Relaxed) => {
                Err(Failure::Transient(format!("{origin} no longer accepts the credential, so it is loaded again")))
            }
            Err(Error::Api(status)) => Ok(Err(status)),
            Err(Error::SerdeError(_) | Error::FromUtf8(_)) => Err(self.not_kubernetes()),
            Err(error) => Err(tls::failure(format!("cannot reach {origin}"), &error)),
        }
    }

    pub(super) fn not_kubernetes(&self) -> Failure {
        format!("{} does not respond like a Kubernetes API server: check the kubeconfig's `server`", self.origin).into()
    }

    /// Reads all pages, and keeps only what `keep` returns for each item.
    pub(super) async fn list<K, T>(&self, fields: &str, keep: impl Fn(K) -> Option<T>) -> Result<Vec<T>, Failure>
    where
        K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug,
    {
        let (api, mut page, mut kept) = (self.all(), ListParams::default().fields(fields).limit(PAGE_SIZE), Vec::new());
        loop {
            let response = self.send(api.list(&page)).await?;
            let list = response.map_err(|status| refusal(format_args!("list {}", K::plural(&())), &status))?;
            if list.metadata.resource_version.is_none() {
                return Err(self.not_kubernetes());
            }
            kept.extend(list.items.into_iter().filter_map(&keep));
            page.continue_token = list.metadata.continue_.filter(|token| !token.is_empty());
            if page.continue_token.is_none() {
                return Ok(kept);
            }
        }
    }

    /// Fails unless each verb is allowed on its `resource` or `resource/subresource`, in all namespaces.
    pub(super) async fn require_permissions(&self, node: &str, wanted: &[(&str, &str)]) -> Result<(), Failure> {
        let (api, mut denied) = (self.all::<SelfSubjectAccessReview>(), Vec::new());
        for &(verb, path) in wanted {
            let mut parts = path.split('/').map(str::to_owned);
            let resource_attributes = Some(ResourceAttributes {
                verb: Some(verb.to_owned()),
                resource: parts.next(),
                subresource: parts.next(),
                name: (path == "nodes" && verb != "list").then(|| node.to_owned()),
                ..Default::default()
            });
            let spec = SelfSubjectAccessReviewSpec { resource_attributes, ..Default::default() };
            let review = SelfSubjectAccessReview { spec, ..Default::default() };
            let response = self.send(api.create(&PostParams::default(), &review)).await?;
            let review = response.map_err(|status| refusal("check the permissions", &status))?;
            if !review.status.is_some_and(|status| status.allowed) {
                denied.push(format!("{verb} {path}"));
            }
        }
        if denied.is_empty() {
            return Ok(());
        }
        Err(format!("the kubeconfig's user may not {}: add that to its ClusterRole", denied.join(", nor ")).into())
    }
}

/// `to` completes "cannot …". A conflict or an expired list is transient, because a retry reads the object again.
pub(super) fn refusal(to: impl Display, status: &Status) -> Failure {
    let hint = match status.code {
        401 => ": check the kubeconfig's user",
        404 => ": check the kubeconfig's `server`",
        _ => "",
    };
    let why = format!("cannot {to}: the response was {} ({}){hint}", status.code, status.message);
    let is_transient = matches!(status.code, 408..=410 | 429 | 500 | 502..=504);
    if is_transient { Failure::Transient(why) } else { Failure::Permanent(why) }
}

/// Whether the status means that this object does not exist. A 404 from a proxy, or for an unknown path, names no
/// object.
pub(super) fn is_missing(status: &Status, name: &str) -> bool {
    status.is_not_found() && status.details.as_ref().is_some_and(|details| details.name == name)
}
