//! Waits for a node to connect, or for a run to end.

use std::time::Duration;

use lastrites_model::api::{BindRequest, Code, Cursor, Node, Problem, Run, WatchEvent};
use lastrites_model::{NodeId, RunId, format_duration};
use tokio::time::{Instant, sleep, timeout};

use crate::retry::{RetryPolicy, is_transient};
use crate::{Client, NodeIdentifier, Watch, diagnosis};

/// The longest time that the controller waits within one call.
const MAX_WAIT_PER_CALL: Duration = Duration::from_secs(30);
/// How late a response may arrive after the end of its wait.
const RESPONSE_GRACE: Duration = Duration::from_secs(5);
/// Prevents a tight loop if the controller responds early.
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(100);

impl Client {
    /// Keeps waiting through a controller restart, but fails at once if the controller has never responded.
    pub async fn wait_for_node(&self, identifier: &NodeIdentifier, limit: Duration) -> Result<Node, Problem> {
        self.poll_until_connected(
            limit,
            |wait| async move { Ok(self.resolve_waiting(identifier, Some(wait)).await?.node) },
        )
        .await
    }

    /// Like [`Self::wait_for_node`], for the node that a guard or a hook refers to. Also binds the node to its
    /// host.
    pub async fn bind(&self, request: &BindRequest, limit: Duration) -> Result<Node, Problem> {
        self.poll_until_connected(limit, |wait| self.bind_waiting(request, wait)).await
    }

    /// [`Self::effective_node`], retried through a controller restart.
    pub async fn effective_node_with_retries(&self, id: &NodeId) -> Result<Option<Node>, Problem> {
        RetryPolicy::new(self, None).run(|| self.effective_node(id)).await
    }

    async fn poll_until_connected<F>(&self, limit: Duration, request: impl Fn(Duration) -> F) -> Result<Node, Problem>
    where
        F: Future<Output = Result<Node, Problem>>,
    {
        let (started, retry) = (Instant::now(), RetryPolicy::new(self, Some(limit)));
        let remaining = || limit.saturating_sub(started.elapsed());
        loop {
            // The first call does not wait. It establishes contact, so that a restart during the wait is retried.
            let first = !self.has_connected();
            let wait = if first { Duration::ZERO } else { remaining().min(MAX_WAIT_PER_CALL) };
            let requested = Instant::now();
            let response = timeout(remaining().saturating_add(RESPONSE_GRACE), request(wait)).await;
            let mut problem = match response.unwrap_or_else(|_| Err(diagnosis::no_response(self.url()))) {
                Ok(node) => {
                    retry.record_contact();
                    return Ok(node);
                }
                Err(problem) => problem,
            };
            let not_yet = matches!(problem.code, Code::UnknownNode | Code::NodeUnreachable | Code::Conflict);
            if remaining().is_zero() && (not_yet || is_transient(&problem)) {
                problem.message = format!("{} (waited {})", problem.message, format_duration(limit));
                return Err(problem);
            }
            if !not_yet {
                retry.back_off(problem).await?;
            } else if !first {
                retry.record_contact();
                sleep(MIN_POLL_INTERVAL.saturating_sub(requested.elapsed()).min(remaining())).await;
            }
        }
    }

    /// Waits for a run to end, with any result. Does not fetch its output.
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
        Err(diagnosis::connection_lost(self.url(), &format!("it did not report how {id} ended")))
    }
}
