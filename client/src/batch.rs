//! Requests a run on each of several nodes, and follows all of the runs to their end over one watch.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::{AtomicU32, Ordering};

use futures_util::{StreamExt, stream};
use lastrites_model::api::{Accepted, Code, Cursor, Node, NodeState, Output, Problem, Run, WatchEvent};
use lastrites_model::{NodeId, RunId};

use crate::retry::{RetryPolicy, is_transient};
use crate::{BatchRequest, Client, Outcome, Watch};

/// The number of requests in flight at once. Each has its own connection.
pub(crate) const CONCURRENCY: usize = 64;

/// An update about one node. The last event for each node is `Ended`, which is sent exactly once.
#[derive(Debug, Clone, Copy)]
pub enum Event<'a> {
    /// The run as the controller accepted it. Some of its steps may have been done earlier.
    Accepted(&'a Accepted),
    Changed(&'a Run),
    Output(&'a Output),
    Ended(&'a Outcome),
}

/// Keeps all progress, so that the future of [`Self::run`] can be dropped at any point and [`Self::finish`] still
/// returns an outcome for each node.
pub struct Batch<'a> {
    client: &'a Client,
    request: BatchRequest,
    nodes: Vec<NodeId>,
    /// How many times the request has been sent for each node.
    sent: Vec<AtomicU32>,
    progress: Vec<Progress>,
    /// The indexes of the nodes whose requests must be answered before any other is sent.
    first: BTreeSet<usize>,
}

enum Progress {
    NotAccepted,
    Accepted { run: Run, output_after: u64 },
    Ended(Outcome),
}

impl<'a> Batch<'a> {
    /// `nodes` must not contain duplicates. Events identify a node by its index in `nodes`.
    pub fn new(client: &'a Client, request: BatchRequest, nodes: Vec<NodeId>) -> Self {
        let sent = nodes.iter().map(|_| AtomicU32::new(0)).collect();
        let progress = nodes.iter().map(|_| Progress::NotAccepted).collect();
        Self { client, request, nodes, sent, progress, first: BTreeSet::new() }
    }

    /// Like [`Self::new`], but first continues the teardowns that have begun. One that has stopped may hold a slot,
    /// and would then fail the others.
    pub fn for_nodes(client: &'a Client, request: BatchRequest, nodes: &[&Node]) -> Self {
        let first = (0..nodes.len()).filter(|index| nodes[*index].state == NodeState::TearingDown).collect();
        Self { first, ..Self::new(client, request, nodes.iter().map(|node| node.id.clone()).collect()) }
    }

    /// Requests the run on every node. Then follows the runs until all have ended, unless `detach` is set or this
    /// is a dry run. An error is the reason why some node has no outcome yet.
    pub async fn run(&mut self, detach: bool, on_event: &mut impl FnMut(usize, Event<'_>)) -> Result<(), Problem> {
        self.send_requests(detach || self.request.is_dry_run(), on_event).await?;
        self.follow(on_event).await
    }

    /// Returns one outcome for each node, in order. A node that has no outcome yet fails with `stopped_by`.
    pub fn finish(self, stopped_by: Option<Problem>, on_event: &mut impl FnMut(usize, Event<'_>)) -> Vec<Outcome> {
        let cause = stopped_by.unwrap_or_else(|| Problem::new(Code::Interrupted, "stopped waiting"));
        let failure =
            |consequence: &str| Problem { message: format!("{}; {consequence}", cause.message), hint: None, ..cause };
        let outcome = |(index, progress): (usize, Progress)| {
            let outcome = match progress {
                Progress::Ended(outcome) => return outcome,
                Progress::Accepted { run, .. } => {
                    let hint = format!(
                        "Follow it with `lastrites run logs {0} --follow`, or stop it with `lastrites run cancel {0}`.",
                        run.id
                    );
                    Outcome { error: Some(failure("the run continues").hint(hint)), run: Some(run) }
                }
                Progress::NotAccepted if self.sent[index].load(Ordering::Relaxed) > 0 && !self.request.is_dry_run() => {
                    let hint = format!("See `lastrites run list --node {}`.", self.nodes[index]);
                    Outcome::refused(failure("the run may have started, and if so it continues").hint(hint))
                }
                Progress::NotAccepted => Outcome::refused(failure("nothing was started on this node")),
            };
            on_event(index, Event::Ended(&outcome));
            outcome
        };
        self.progress.into_iter().enumerate().map(outcome).collect()
    }

    async fn send_requests(
        &mut self,
        detach: bool,
        on_event: &mut impl FnMut(usize, Event<'_>),
    ) -> Result<(), Problem> {
        let Self { client, request, nodes, sent, progress, first } = self;
        let (client, request, nodes, sent) = (&**client, &*request, &*nodes, &*sent);
        let retry = &RetryPolicy::new(client, request.wait());
        let send_one =
            |index: usize| async move { (index, send(client, retry, &nodes[index], request, &sent[index]).await) };
        let send_all = |indexes: Vec<usize>| stream::iter(indexes).map(send_one).buffer_unordered(CONCURRENCY);
        let (first, others) = (0..nodes.len()).partition(|index| first.contains(index));
        let mut responses = send_all(first).chain(send_all(others));
        while let Some((index, response)) = responses.next().await {
            let outcome = match response {
                Err(problem) if is_transient(&problem) && retry.check().is_err() => continue,
                Err(problem) => Outcome::refused(problem),
                Ok(accepted) => {
                    on_event(index, Event::Accepted(&accepted));
                    let Accepted { run, output_after } = accepted;
                    // If an earlier response was lost, the run may have started, written output and ended since.
                    let may_have_missed_output = sent[index].load(Ordering::Relaxed) > 1 && !detach;
                    match run.exit_code {
                        Some(_) if !may_have_missed_output => Outcome::ended(run, request),
                        None if detach => Outcome { run: Some(run), error: None },
                        _ => {
                            progress[index] = Progress::Accepted { run, output_after };
                            continue;
                        }
                    }
                }
            };
            on_event(index, Event::Ended(&outcome));
            progress[index] = Progress::Ended(outcome);
        }
        retry.check()
    }

    async fn follow(&mut self, on_event: &mut impl FnMut(usize, Event<'_>)) -> Result<(), Problem> {
        let mut indexes = HashMap::<RunId, usize>::new();
        let mut cursors = Vec::new();
        for (index, progress) in self.progress.iter().enumerate() {
            if let Progress::Accepted { run, output_after } = progress {
                indexes.insert(run.id.clone(), index);
                cursors.push(Cursor { run_id: run.id.clone(), after: *output_after });
            }
        }
        let mut watch = Watch::new(self.client, cursors, true, self.request.wait());
        while let Some(event) = watch.next().await? {
            match event {
                WatchEvent::Output(output) => on_event(indexes[&output.run_id], Event::Output(&output)),
                WatchEvent::Run(latest) => {
                    let index = indexes[&latest.id];
                    on_event(index, Event::Changed(&latest));
                    if latest.exit_code.is_some() {
                        let outcome = Outcome::ended(*latest, &self.request);
                        on_event(index, Event::Ended(&outcome));
                        self.progress[index] = Progress::Ended(outcome);
                    } else if let Progress::Accepted { run, .. } = &mut self.progress[index] {
                        *run = *latest;
                    }
                }
                WatchEvent::Heartbeat => {}
            }
        }
        Ok(())
    }
}

/// A request is retried only with the same request id, so that the repeat changes nothing.
async fn send(
    client: &Client,
    retry: &RetryPolicy<'_>,
    node: &NodeId,
    request: &BatchRequest,
    sent: &AtomicU32,
) -> Result<Accepted, Problem> {
    let attempt = async |request| {
        sent.fetch_add(1, Ordering::Relaxed);
        client.request_run(node, request).await
    };
    match &request.with_request_id() {
        Some(request) => retry.run(|| attempt(request)).await,
        None => attempt(request).await,
    }
}
