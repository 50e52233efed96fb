//! Waiting for a node to be connected, or a run to be over.

use std::time::Duration;

use lastrites_model::api::{BindRequest, Code, Cursor, Node, Problem, Run, WatchEvent};
use lastrites_model::{NodeId, RunId, format_duration};
use tokio::time::{Instant, sleep, timeout};

use crate::patience::{Patience, may_pass};
use crate::{Client, NodeIdentifier, Watch, diagnosis};

/// The most that the controller waits in one call.
const LONGEST_CALL: Duration = Duration::from_secs(30);
/// How long after the end of its wait an answer may come.
const GRACE: Duration = Duration::from_secs(5);
/// Keeps a controller that answers early from being asked in a tight loop.
const LEAST_INTERVAL: Duration = Duration::from_millis(100);

impl Client {
    /// Rides out a restart of the controller, but fails at once if it never answered.
    pub async fn wait_for_node(&self, word: &NodeIdentifier, limit: Duration) -> Result<Node, Problem> {
        self.await_arrival(limit, |wait| async move { Ok(self.resolve_waiting(word, Some(wait)).await?.node) }).await
    }

    /// Waits in the same way for the node that a guard or a hook means, and ties it to its host.
    pub async fn bind(&self, request: &BindRequest, limit: Duration) -> Result<Node, Problem> {
        self.await_arrival(limit, |wait| self.bind_waiting(request, wait)).await
    }

    /// [`Self::effective_node`], through a restart of the controller.
    pub async fn effective_node_with_retries(&self, id: &NodeId) -> Result<Option<Node>, Problem> {
        Patience::new(self, None).retry(|| self.effective_node(id)).await
    }

    async fn await_arrival<F>(&self, limit: Duration, ask: impl Fn(Duration) -> F) -> Result<Node, Problem>
    where
        F: Future<Output = Result<Node, Problem>>,
    {
        let (began, patience) = (Instant::now(), Patience::new(self, Some(limit)));
        let left = || limit.saturating_sub(began.elapsed());
        loop {
            // The first call does not wait, so that a restart during the wait comes after contact.
            let first = !self.has_met();
            let wait = if first { Duration::ZERO } else { left().min(LONGEST_CALL) };
            let asked = Instant::now();
            let silent = || diagnosis::unreachable(format!("the controller at {} does not answer", self.url()));
            let answer = timeout(left().saturating_add(GRACE), ask(wait)).await;
            let mut problem = match answer.unwrap_or_else(|_| Err(silent())) {
                Ok(node) => {
                    patience.heard();
                    return Ok(node);
                }
                Err(problem) => problem,
            };
            let not_yet = matches!(problem.code, Code::UnknownNode | Code::NodeUnreachable | Code::Conflict);
            if left().is_zero() && (not_yet || may_pass(&problem)) {
                problem.message = format!("{} (waited {})", problem.message, format_duration(limit));
                return Err(problem);
            }
            if !not_yet {
                patience.pause(problem).await?;
            } else if !first {
                patience.heard();
                sleep(LEAST_INTERVAL.saturating_sub(asked.elapsed()).min(left())).await;
            }
        }
    }

    /// However it ends, and without its output.
    pub async fn wait_for_run(&self, id: &RunId) -> Result<Run, Problem> {
        let past_all_output = Cursor { run_id: id.clone(), after: i64::MAX.unsigned_abs() };
        let mut watch = Watch::new(self, vec![past_all_output], true, None);
        while let Some(event) = watch.next().await? {
            if let WatchEvent::Run(run) = event
                && run.exit_code.is_some()
            {
                return Ok(*run);
            }
        }
        Err(diagnosis::unreachable(format!("the controller at {} never said how {id} ended", self.url())))
    }
}
