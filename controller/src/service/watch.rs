//! Streams the state and output of any number of runs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, stream};
use lastrites_model::RunId;
use lastrites_model::api::{Problem, Run, WatchEvent, WatchRequest};
use tokio::sync::mpsc;

use super::access::{Action, authorize};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::store::wakeup::Topic;
use crate::store::{Caller, output, runs};

const RUN_LIMIT: usize = 100_000;
const HEARTBEAT: Duration = Duration::from_secs(15);
/// A slow reader delays only its own stream, because each stream reads from the store.
const BUFFERED_EVENTS: usize = 8;

/// With `follow`, the stream ends when all of the runs have ended. It also ends if the store fails.
pub(crate) async fn watch_runs(
    context: Arc<Context>,
    caller: &Arc<Caller>,
    request: WatchRequest,
) -> Result<impl Stream<Item = WatchEvent> + use<>> {
    let scope = authorize(&context, caller, Action::ReadRuns).await?;
    if request.runs.len() > RUN_LIMIT {
        return Err(Problem::invalid(format!("one watch takes at most {RUN_LIMIT} runs")).into());
    }
    let mut runs = BTreeMap::new();
    for cursor in request.runs {
        scope.run(&mut context.store.read().await?, &cursor.run_id).await?;
        runs.insert(cursor.run_id, Sent { seq: cursor.after, run: None });
    }
    let (events, mut receiver) = mpsc::channel(BUFFERED_EVENTS);
    tokio::spawn(async move {
        let mut watch = Watch { context, runs, events };
        if let Err(Stop::Store(error)) = watch.stream(request.follow).await {
            watch.context.report(&error);
        }
    });
    Ok(stream::poll_fn(move |cx| receiver.poll_recv(cx)))
}

struct Watch {
    context: Arc<Context>,
    /// The runs that have not ended.
    runs: BTreeMap<RunId, Sent>,
    events: mpsc::Sender<WatchEvent>,
}

/// The last output and state that were sent for one run.
struct Sent {
    seq: u64,
    run: Option<Run>,
}

/// Why a stream stopped early.
enum Stop {
    Disconnected,
    /// A run no longer exists. The caller learns that when it repeats its request.
    Pruned,
    Store(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Store(error)
    }
}

impl Watch {
    async fn stream(&mut self, follow: bool) -> Result<(), Stop> {
        let mut changed: BTreeSet<_> = self.runs.keys().cloned().map(Topic::Run).collect();
        let mut changes = self.context.store.subscribe(changed.clone());
        loop {
            for topic in changed {
                if let Topic::Run(id) = topic {
                    self.catch_up(id).await?;
                }
            }
            if !follow || self.runs.is_empty() {
                return Ok(());
            }
            changed = tokio::select! {
                changed = changes.next() => changed,
                () = self.events.closed() => return Err(Stop::Disconnected),
                () = tokio::time::sleep(HEARTBEAT) => {
                    self.send(WatchEvent::Heartbeat).await?;
                    BTreeSet::new()
                }
            };
        }
    }

    async fn catch_up(&mut self, id: RunId) -> Result<(), Stop> {
        let Some(mut sent) = self.runs.remove(&id) else { return Ok(()) };
        let store = &self.context.store;
        // Read the state first and send it last. If the state shows that the run has ended, all of the run's
        // output was already in the store.
        let Some(run) = runs::view(&mut store.read().await?, &id).await? else { return Err(Stop::Pruned) };
        loop {
            let pieces = output::after(&mut store.read().await?, &id, sent.seq).await?;
            let Some(last) = pieces.last() else { break };
            sent.seq = last.seq;
            for piece in pieces {
                self.send(WatchEvent::Output(piece)).await?;
            }
        }
        if sent.run.as_ref() != Some(&run) {
            self.send(WatchEvent::Run(Box::new(self.context.with_url(run.clone())))).await?;
        }
        if run.exit_code.is_none() {
            self.runs.insert(id, Sent { seq: sent.seq, run: Some(run) });
        }
        Ok(())
    }

    async fn send(&self, event: WatchEvent) -> Result<(), Stop> {
        self.events.send(event).await.map_err(|_| Stop::Disconnected)
    }
}
