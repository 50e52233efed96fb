//! Streams the state and output of any number of runs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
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
/// This many runs share a round trip to the database.
const READ_AT_ONCE: usize = 256;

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
    for cursors in request.runs.chunks(READ_AT_ONCE) {
        let check = async |id| scope.check_run(&mut context.store.look_up().await?, id).await;
        join_all(cursors.iter().map(|cursor| check(&cursor.run_id))).await.into_iter().collect::<Result<()>>()?;
    }
    let runs = request.runs.into_iter().map(|cursor| (cursor.run_id, Sent { seq: cursor.after, run: None })).collect();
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
            let ids = changed.into_iter().filter_map(|topic| if let Topic::Run(id) = topic { Some(id) } else { None });
            for ids in ids.filter(|id| self.runs.contains_key(id)).collect::<Vec<_>>().chunks(READ_AT_ONCE) {
                let read = async |id| runs::progress(&mut self.context.store.look_up().await?, id).await;
                for progress in join_all(ids.iter().map(read)).await {
                    let (run, last_seq) = progress?.ok_or(Stop::Pruned)?;
                    self.catch_up(run, last_seq).await?;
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

    /// Sends the state last, because the state of a run that has ended is its last event.
    async fn catch_up(&mut self, run: Run, last_seq: u64) -> Result<(), Stop> {
        let Some((id, mut sent)) = self.runs.remove_entry(&run.id) else { return Ok(()) };
        let store = &self.context.store;
        while sent.seq < last_seq {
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
