//! The calls for the status, readiness checks, rolls and notifications.

use std::time::Duration;

use lastrites_model::NodeId;
use lastrites_model::api::{Accepted, Alert, Code, Lineage, Problem, Receiver, Roll, Status, StatusQuery};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Method;
use tokio::time::{Instant, sleep, timeout_at};

use crate::retry::RetryPolicy;
use crate::{Client, Selector};

/// Between two readiness checks of a node.
pub const READINESS_INTERVAL: Duration = Duration::from_secs(2);

impl Client {
    pub async fn status(&self, selector: Option<&Selector>) -> Result<Status, Problem> {
        let query = StatusQuery { selector: selector.map(|selector| selector.joined("\n")) };
        self.call(self.request(Method::GET, "status").query(&query)).await
    }

    /// Runs the node's readiness check once, and returns why the node is not ready. Retried through a controller
    /// restart.
    pub async fn check_readiness(&self, node: &NodeId) -> Result<Option<Problem>, Problem> {
        let path = format!("nodes/{node}/readiness-checks");
        match RetryPolicy::new(self, None).run(|| self.call::<Accepted>(self.request(Method::POST, &path))).await {
            Ok(Accepted { run, .. }) => {
                let see = format!("`lastrites run logs {}` shows the check's output.", run.id);
                Ok(self.wait_for_run(&run.id).await?.error.map(|error| error.hint(see)))
            }
            Err(refusal) if matches!(refusal.code, Code::Invalid | Code::Conflict | Code::UnknownNode) => {
                Ok(Some(refusal))
            }
            Err(problem) => Err(problem),
        }
    }

    /// Repeats the readiness check until it passes. After `limit`, returns why the last one did not.
    pub async fn await_readiness(&self, node: &NodeId, limit: Duration) -> Result<Option<Problem>, Problem> {
        let (deadline, mut last) = (Instant::now() + limit, Problem::new(Code::NotReady, "its check has not ended"));
        while Instant::now() < deadline
            && let Ok(checked) = timeout_at(deadline, self.check_readiness(node)).await
        {
            let Some(why) = checked? else { return Ok(None) };
            last = why;
            sleep(READINESS_INTERVAL).await;
        }
        Ok(Some(last))
    }

    pub async fn rolls(&self) -> Result<Vec<Roll>, Problem> {
        self.pages(usize::MAX, |_| self.request(Method::GET, "rolls")).await
    }

    /// Retried through a controller restart.
    pub async fn set_roll(&self, roll: &Roll) -> Result<Roll, Problem> {
        RetryPolicy::new(self, None).run(|| self.call(self.request(Method::POST, "rolls").json(roll))).await
    }

    pub async fn delete_roll(&self, lineage: &Lineage) -> Result<Roll, Problem> {
        self.call(self.request(Method::DELETE, &format!("rolls/{lineage}"))).await
    }

    pub async fn receivers(&self) -> Result<Vec<Receiver>, Problem> {
        self.pages(usize::MAX, |_| self.request(Method::GET, "receivers")).await
    }

    pub async fn test_receiver(&self, name: &str) -> Result<Alert, Problem> {
        let path = format!("receivers/{}/test", utf8_percent_encode(name, NON_ALPHANUMERIC));
        self.call(self.request(Method::POST, &path)).await
    }
}
