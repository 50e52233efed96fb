//! Asking nodes for runs, and following the runs to their end on one watch.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use lastrites_model::api::{
    Accepted, Code, Cursor, Key, Output, Problem, RehearsalRequest, Run, TaskRequest, TeardownRequest, WatchEvent,
};
use lastrites_model::{NodeId, RunId};

use crate::patience::{Patience, may_pass};
use crate::{Client, Outcome, Watch};

/// Requests in flight at once, each on a connection of its own.
pub(crate) const CONCURRENCY: usize = 16;

/// What each node of a batch is asked for.
#[derive(Debug, Clone)]
pub enum BatchRequest {
    Teardown(TeardownRequest),
    Task(TaskRequest),
    Rehearsal(RehearsalRequest),
}

/// News of one node. Each node's last event is its one `Ended`.
#[derive(Debug, Clone, Copy)]
pub enum Event<'a> {
    /// The run as the controller took it on. It may hold steps that were done before.
    Accepted(&'a Run),
    Changed(&'a Run),
    Output(&'a Output),
    Ended(&'a Outcome),
}

/// All progress is kept here, so [`Self::run_batch`] may be dropped at any point, and
/// [`Self::finish`] still tells where each node stands.
pub struct Batch<'a> {
    client: &'a Client,
    order: BatchRequest,
    nodes: Vec<NodeId>,
    /// How often the order has been sent to each node.
    sent: Vec<AtomicU32>,
    slots: Vec<Slot>,
}

enum Slot {
    Unanswered,
    Going { run: Run, output_after: u64 },
    Ended(Outcome),
}

impl BatchRequest {
    fn wait(&self) -> Option<Duration> {
        let wait_ms = match self {
            Self::Teardown(TeardownRequest { options, .. }) | Self::Task(TaskRequest { options, .. }) => {
                options.wait_ms
            }
            Self::Rehearsal(request) => request.wait_ms,
        };
        wait_ms.map(Duration::from_millis)
    }

    /// A copy that the controller will know again, or None if this kind of order has no id.
    fn with_request_id(&self) -> Option<Self> {
        let mut order = self.clone();
        match &mut order {
            Self::Teardown(TeardownRequest { options, .. }) | Self::Task(TaskRequest { options, .. }) => {
                options.request_id = Some(Key::random());
            }
            Self::Rehearsal(_) => return None,
        }
        Some(order)
    }

    pub fn is_dry_run(&self) -> bool {
        matches!(self, Self::Teardown(TeardownRequest { dry_run: true, .. }))
    }
}

impl<'a> Batch<'a> {
    /// `nodes` must differ from each other. Events name a node by its index in them.
    pub fn new(client: &'a Client, order: BatchRequest, nodes: Vec<NodeId>) -> Self {
        let sent = nodes.iter().map(|_| AtomicU32::new(0)).collect();
        let slots = nodes.iter().map(|_| Slot::Unanswered).collect();
        Self { client, order, nodes, sent, slots }
    }

    /// Asks every node. Unless `detach` or a dry run, it then follows the runs until all are over.
    /// An error is the reason why some node has no outcome yet.
    pub async fn run(&mut self, detach: bool, tell: &mut impl FnMut(usize, Event<'_>)) -> Result<(), Problem> {
        self.ask(detach || self.order.is_dry_run(), tell).await?;
        self.follow(tell).await
    }

    /// One outcome for each node, in their order. A node that has none yet fails with `stopped_by`.
    pub fn finish(self, stopped_by: Option<Problem>, tell: &mut impl FnMut(usize, Event<'_>)) -> Vec<Outcome> {
        let why = stopped_by.unwrap_or_else(|| Problem::new(Code::Interrupted, "stopped waiting"));
        let failure = |fate: &str| Problem { message: format!("{}; {fate}", why.message), hint: None, ..why };
        let outcome = |(index, slot): (usize, Slot)| {
            let outcome = match slot {
                Slot::Ended(outcome) => return outcome,
                Slot::Going { run, .. } => {
                    let hint = format!(
                        "Follow it with `lastrites run logs {0} --follow`, or stop it with `lastrites run cancel {0}`.",
                        run.id
                    );
                    Outcome { error: Some(failure("the run goes on").hint(hint)), run: Some(run) }
                }
                Slot::Unanswered if self.sent[index].load(Ordering::Relaxed) > 0 && !self.order.is_dry_run() => {
                    let hint = format!("See `lastrites run list --node {}`.", self.nodes[index]);
                    Outcome::refused(failure("the run may have begun, and if so it goes on").hint(hint))
                }
                Slot::Unanswered => Outcome::refused(failure("nothing was started on this node")),
            };
            tell(index, Event::Ended(&outcome));
            outcome
        };
        self.slots.into_iter().enumerate().map(outcome).collect()
    }

    async fn ask(&mut self, detach: bool, tell: &mut impl FnMut(usize, Event<'_>)) -> Result<(), Problem> {
        let Self { client, order, nodes, sent, slots } = self;
        let (client, order, nodes, sent) = (&**client, &*order, &*nodes, &*sent);
        let patience = &Patience::new(client, order.wait());
        let ask =
            |index: usize| async move { (index, send(client, patience, &nodes[index], order, &sent[index]).await) };
        let mut answers = stream::iter(0..nodes.len()).map(ask).buffer_unordered(CONCURRENCY);
        while let Some((index, answer)) = answers.next().await {
            let outcome = match answer {
                Err(problem) if may_pass(&problem) && patience.check().is_err() => continue,
                Err(problem) => Outcome::refused(problem),
                Ok(Accepted { run, output_after }) => {
                    tell(index, Event::Accepted(&run));
                    // While an answer was lost, the run may have begun, written output and ended.
                    let missed = sent[index].load(Ordering::Relaxed) > 1 && !detach;
                    match run.exit_code {
                        Some(_) if !missed => Outcome::ended(run),
                        None if detach => Outcome { run: Some(run), error: None },
                        _ => {
                            slots[index] = Slot::Going { run, output_after };
                            continue;
                        }
                    }
                }
            };
            tell(index, Event::Ended(&outcome));
            slots[index] = Slot::Ended(outcome);
        }
        patience.check()
    }

    async fn follow(&mut self, tell: &mut impl FnMut(usize, Event<'_>)) -> Result<(), Problem> {
        let mut indexes = HashMap::<RunId, usize>::new();
        let mut cursors = Vec::new();
        for (index, slot) in self.slots.iter().enumerate() {
            if let Slot::Going { run, output_after } = slot {
                indexes.insert(run.id.clone(), index);
                cursors.push(Cursor { run_id: run.id.clone(), after: *output_after });
            }
        }
        let mut watch = Watch::new(self.client, cursors, true, self.order.wait());
        while let Some(event) = watch.next().await? {
            match event {
                WatchEvent::Output(output) => tell(indexes[&output.run_id], Event::Output(&output)),
                WatchEvent::Run(latest) => {
                    let index = indexes[&latest.id];
                    tell(index, Event::Changed(&latest));
                    if latest.exit_code.is_some() {
                        let outcome = Outcome::ended(*latest);
                        tell(index, Event::Ended(&outcome));
                        self.slots[index] = Slot::Ended(outcome);
                    } else if let Slot::Going { run, .. } = &mut self.slots[index] {
                        *run = *latest;
                    }
                }
                WatchEvent::Heartbeat => {}
            }
        }
        Ok(())
    }
}

/// An order is sent again only under the same request id, which makes the repeat change nothing.
async fn send(
    client: &Client,
    patience: &Patience<'_>,
    node: &NodeId,
    order: &BatchRequest,
    sent: &AtomicU32,
) -> Result<Accepted, Problem> {
    let attempt = async |order| {
        sent.fetch_add(1, Ordering::Relaxed);
        client.order(node, order).await
    };
    match &order.with_request_id() {
        Some(order) => patience.retry(|| attempt(order)).await,
        None => attempt(order).await,
    }
}
