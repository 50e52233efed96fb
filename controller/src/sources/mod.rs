//! Polls clouds for removal notices, and holds each host until its notice has ended.
//!
//! Each [`Source`] is a file here, and runs in a task of its own for each namespace and connection that has a group.
//! A source keeps nothing that matters in memory: after a restart it finds the same events, and they have the same
//! notices. So several controllers can also poll at the same time.

mod dead_hosts;
mod lifecycle_hook;
mod spot;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use lastrites_model::api::{Group, NamespaceName, Notice};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::aws;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::service;
use crate::service::notices::NewNotice;
use crate::store::groups;
use crate::store::wakeup::Topic;

/// Limits the delay if a wake-up is lost. It is also the longest pause between polls that fail.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);
/// Notices that end together are released together.
const SHORTEST_SLEEP: Duration = Duration::from_millis(50);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// The groups that one namespace watches through one connection.
struct Watched<'a> {
    context: &'a Context,
    namespace: &'a NamespaceName,
    groups: Vec<Group>,
}

trait Source: Default + Send + 'static {
    /// Whether another notice is a reason to poll at once.
    const FOLLOWS_NOTICES: bool = false;

    /// Returns the events that the cloud shows now, including those that it showed before.
    fn poll(&mut self, watched: &Watched<'_>) -> impl Future<Output = Result<Vec<NewNotice>>> + Send;

    /// Keeps holding the hosts of the notices that have not ended, and releases the others. `notices` has one for
    /// each event of the last poll.
    fn settle(&mut self, _watched: &Watched<'_>, _notices: &[Notice]) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }
}

impl Watched<'_> {
    async fn client(&self) -> Result<Arc<aws::Client>> {
        let connection = self.groups.first().map_or("", |group| &group.connection);
        service::groups::client(self.context, self.namespace, connection).await
    }
}

/// Never returns.
pub(crate) async fn run(context: Arc<Context>) {
    let (mut changes, mut running, mut tasks) =
        (context.store.subscribe([Topic::Groups]), BTreeSet::new(), JoinSet::new());
    loop {
        let wanted = async { groups::connections(&mut context.store.read().await?).await }.await;
        let pause = if wanted.is_ok() { LONGEST_SLEEP } else { RETRY_PAUSE };
        for key in wanted.inspect_err(|error| context.report(error)).unwrap_or_default() {
            let mut start = |name: &'static str, task: fn(Arc<Context>, Key) -> Task| {
                if running.insert((name, key.clone())) {
                    let (task, key) = (task(context.clone(), key.clone()), key.clone());
                    tasks.spawn(async move { (task.await, (name, key)).1 });
                }
            };
            start("lifecycle hook", |context, key| Box::pin(watch::<lifecycle_hook::LifecycleHooks>(context, key)));
            start("spot", |context, key| Box::pin(watch::<spot::SpotInterruptions>(context, key)));
            start("dead hosts", |context, key| Box::pin(watch::<dead_hosts::DeadHosts>(context, key)));
        }
        tokio::select! {
            _ = timeout(pause, changes.next()) => {}
            Some(ended) = tasks.join_next() => {
                running.remove(&ended.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic())));
            }
        }
    }
}

/// A namespace and a connection.
type Key = (NamespaceName, String);
type Task = futures_util::future::BoxFuture<'static, ()>;

/// Returns once no group is left. It is never cancelled earlier, because it may be in a transaction.
async fn watch<S: Source>(context: Arc<Context>, (namespace, connection): Key) {
    let client = context.config.connections.aws(&connection);
    let interval = client.map_or(LONGEST_SLEEP, |client| client.settings.poll_interval.0);
    let mut changes = context.store.subscribe([Topic::Notices]);
    let (mut source, mut events, mut pause, mut next_poll) = (S::default(), Vec::new(), interval, Instant::now());
    loop {
        let mut groups = match async { groups::list(&mut context.store.read().await?, &namespace).await }.await {
            Ok(groups) => groups,
            Err(error) => {
                context.report(&error);
                sleep(RETRY_PAUSE).await;
                continue;
            }
        };
        groups.retain(|group| group.connection == connection);
        if groups.is_empty() {
            return;
        }
        let watched = Watched { context: &context, namespace: &namespace, groups };
        let mut polled = Ok(());
        if next_poll <= Instant::now() || (S::FOLLOWS_NOTICES && pause == interval) {
            polled = source.poll(&watched).await.map(|found| events = found);
            pause = if polled.is_ok() { interval } else { LONGEST_SLEEP.min(pause * 2) };
            next_poll = Instant::now() + if polled.is_ok() { pause } else { aws::with_jitter(pause) };
        }
        // The hosts that were held at the last poll need their heartbeats even while polls fail.
        let settled = settle(&mut source, &watched, &events).await;
        for error in [polled, settled].into_iter().filter_map(Result::err) {
            match error {
                Error::Refused(problem) => tracing::warn!(%namespace, connection, "{}", problem.message),
                error => context.report(&error),
            }
        }
        sleep(SHORTEST_SLEEP).await;
        let _ =
            timeout_at(next_poll.min(Instant::now() + interval.min(lifecycle_hook::LONGEST_GAP)), changes.next()).await;
    }
}

async fn settle(source: &mut impl Source, watched: &Watched<'_>, events: &[NewNotice]) -> Result<()> {
    let mut notices = Vec::new();
    // The changes of one chunk share a commit.
    for events in events.chunks(32) {
        let recorded = events.iter().map(|new| service::notices::record(watched.context, watched.namespace, new));
        notices.extend(join_all(recorded).await.into_iter().collect::<Result<Vec<_>>>()?);
    }
    source.settle(watched, &notices).await
}
