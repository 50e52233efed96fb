//! Requests to the API server: each is bounded, and each failure is passing or lasting.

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

use super::access;
use crate::built_ins::kit::tls;
use crate::built_ins::{Failure, Task};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const PAGE_SIZE: u32 = 250;

pub(super) struct Cluster {
    pub(super) client: Client,
    origin: String,
    /// Once the credential has worked, a 401 means that it has expired.
    was_let_in: AtomicBool,
}

impl Cluster {
    pub(super) async fn connect(task: &Task) -> Result<Self, Failure> {
        let (client, origin) = access::client(task).await?;
        Ok(Self { client, origin, was_let_in: false.into() })
    }

    pub(super) fn all<K: Resource<DynamicType = ()>>(&self) -> Api<K> {
        Api::all(self.client.clone())
    }

    /// The inner error is the server's refusal, for the caller to make sense of.
    pub(super) async fn send<T>(
        &self,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<Result<T, Box<Status>>, Failure> {
        let origin = &self.origin;
        let silent = |_| Failure::Passing(format!("got no answer from {origin} in {} s", REQUEST_TIMEOUT.as_secs()));
        // kube logs all of an answer that it cannot parse, and a list of pods holds their environments.
        let request = request.with_subscriber(Dispatch::none());
        match timeout(REQUEST_TIMEOUT, request).await.map_err(silent)? {
            Ok(answer) => {
                self.was_let_in.store(true, Ordering::Relaxed);
                Ok(Ok(answer))
            }
            Err(Error::Api(status)) if status.code == 401 && self.was_let_in.load(Ordering::Relaxed) => {
                Err(Failure::Passing(format!("{origin} no longer takes the credential, so it is fetched anew")))
            }
            Err(Error::Api(status)) => Ok(Err(status)),
            Err(Error::SerdeError(_) | Error::FromUtf8(_)) => Err(self.foreign()),
            Err(error) => Err(tls::failure(format!("cannot reach {origin}"), &error)),
        }
    }

    pub(super) fn foreign(&self) -> Failure {
        format!("{} does not answer as Kubernetes does: check the kubeconfig's `server`", self.origin).into()
    }

    /// Reads page after page, and keeps only what `keep` makes of each item.
    pub(super) async fn list<K, T>(&self, fields: &str, keep: impl Fn(K) -> Option<T>) -> Result<Vec<T>, Failure>
    where
        K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug,
    {
        let (api, mut page, mut kept) = (self.all(), ListParams::default().fields(fields).limit(PAGE_SIZE), Vec::new());
        loop {
            let answer = self.send(api.list(&page)).await?;
            let list = answer.map_err(|status| refusal(format_args!("list {}", K::plural(&())), &status))?;
            if list.metadata.resource_version.is_none() {
                return Err(self.foreign());
            }
            kept.extend(list.items.into_iter().filter_map(&keep));
            page.continue_token = list.metadata.continue_.filter(|token| !token.is_empty());
            if page.continue_token.is_none() {
                return Ok(kept);
            }
        }
    }

    /// Asks whether each verb is allowed on its `resource` or `resource/subresource`, in all namespaces.
    pub(super) async fn must_allow(&self, node: &str, wanted: &[(&str, &str)]) -> Result<(), Failure> {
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
            let answer = self.send(api.create(&PostParams::default(), &review)).await?;
            let review = answer.map_err(|status| refusal("ask what is allowed", &status))?;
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

/// `to` completes "cannot …". A conflict or an expired list passes, since the next try looks anew.
pub(super) fn refusal(to: impl Display, status: &Status) -> Failure {
    let hint = match status.code {
        401 => ": check the kubeconfig's user",
        404 => ": check the kubeconfig's `server`",
        _ => "",
    };
    let why = format!("cannot {to}: the answer was {} ({}){hint}", status.code, status.message);
    let passes = matches!(status.code, 408..=410 | 429 | 500 | 502..=504);
    if passes { Failure::Passing(why) } else { Failure::Lasting(why) }
}

/// Whether this very object is missing. A proxy's 404, or one for an unknown path, names none.
pub(super) fn is_missing(status: &Status, name: &str) -> bool {
    status.is_not_found() && status.details.as_ref().is_some_and(|details| details.name == name)
}
