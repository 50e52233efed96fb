//! Streams the state and output of any number of runs over one connection.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use lastrites_model::RunId;
use lastrites_model::api::{Problem, Run, WatchEvent, WatchRequest};
use tokio::sync::mpsc;
use utoipa_axum::routes;

use super::extract::Body;
use super::runs::existing;
use super::{Routes, Shared, rights};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::store::{Actor, output};
use crate::wake::Topic;

const RUN_LIMIT: usize = 100_000;
const HEARTBEAT: Duration = Duration::from_secs(15);
/// A slow reader holds back only its own stream, which reads from the store.
const LINES_AHEAD: usize = 8;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(watch))
}

/// The state and output of runs, as one JSON object a line. If the stream ends before a run has,
/// ask again with the `seq` that you have reached.
#[utoipa::path(post, path = "/v1/watch", tag = "runs", request_body = WatchRequest,
    responses((status = OK, body = WatchEvent, content_type = "application/x-ndjson")))]
async fn watch(
    State(context): Shared,
    Extension(actor): Extension<Actor>,
    Body(request): Body<WatchRequest>,
) -> Result<impl IntoResponse> {
    if request.runs.len() > RUN_LIMIT {
        return Err(Problem::invalid(format!("one watch takes at most {RUN_LIMIT} runs")).into());
    }
    let mut runs = BTreeMap::new();
    for cursor in request.runs {
        let conn = &mut context.store.read().await?;
        let run = existing(conn, &cursor.run_id).await?;
        rights::reach(conn, &actor, &run.node_id).await?;
        runs.insert(cursor.run_id, Sent { seq: cursor.after, run: None });
    }
    let (lines, mut receiver) = mpsc::channel(LINES_AHEAD);
    tokio::spawn(async move {
        let mut watch = Watch { context, runs, lines };
        if let Err(Halt::Store(error)) = watch.stream(request.follow).await {
            watch.context.report(&error);
        }
    });
    let stream = futures_util::stream::poll_fn(move |cx| receiver.poll_recv(cx));
    Ok(([(CONTENT_TYPE, "application/x-ndjson")], axum::body::Body::from_stream(stream)))
}

struct Watch {
    context: Arc<Context>,
    /// Those that are not over.
    runs: BTreeMap<RunId, Sent>,
    lines: mpsc::Sender<std::result::Result<Vec<u8>, Infallible>>,
}

struct Sent {
    seq: u64,
    run: Option<Run>,
}

enum Halt {
    HungUp,
    Store(Error),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Store(error)
    }
}

impl Watch {
    async fn stream(&mut self, follow: bool) -> Result<(), Halt> {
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
                () = self.lines.closed() => return Err(Halt::HungUp),
                () = tokio::time::sleep(HEARTBEAT) => {
                    self.send(&WatchEvent::Heartbeat).await?;
                    BTreeSet::new()
                }
            };
        }
    }

    async fn catch_up(&mut self, id: RunId) -> Result<(), Halt> {
        let Some(mut sent) = self.runs.remove(&id) else { return Ok(()) };
        let store = &self.context.store;
        // The state is read first and sent last: if it says that the run is over, all of the run's
        // output was in the store by then.
        let run = existing(&mut store.read().await?, &id).await?;
        loop {
            let pieces = output::after(&mut store.read().await?, &id, sent.seq).await?;
            let Some(last) = pieces.last() else { break };
            sent.seq = last.seq;
            for piece in pieces {
                self.send(&WatchEvent::Output(piece)).await?;
            }
        }
        if sent.run.as_ref() != Some(&run) {
            self.send(&WatchEvent::Run(Box::new(run.clone()))).await?;
        }
        if run.exit_code.is_none() {
            self.runs.insert(id, Sent { seq: sent.seq, run: Some(run) });
        }
        Ok(())
    }

    async fn send(&self, event: &WatchEvent) -> Result<(), Halt> {
        let mut line = serde_json::to_vec(event).expect("the model's maps have string keys");
        line.push(b'\n');
        self.lines.send(Ok(line)).await.map_err(|_| Halt::HungUp)
    }
}
