//! Upgrades one node's agent, and waits for the result.

use std::time::Duration;

use lastrites_model::api::{Code, Node, Problem, Upgrade, UpgradeRequest, UpgradeState};
use lastrites_model::format_duration;
use reqwest::Method;
use tokio::time::{Instant, sleep};

use crate::Client;
use crate::retry::RetryPolicy;

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// After the request's own wait: enough for the trial of the new agent, and then for a reconnect.
const INSTALL_TIMEOUT: Duration = Duration::from_secs(120);

impl Client {
    /// Continues through a restart of the controller. Returns the upgrade as it was last seen, and an error unless the
    /// node is known to need nothing more.
    pub async fn upgrade(&self, node: &Node, request: &UpgradeRequest) -> (Option<Upgrade>, Option<Problem>) {
        let (path, retry) = (format!("nodes/{}/upgrade", node.id), RetryPolicy::new(self, None));
        let (started, limit) = (Instant::now(), Duration::from_millis(request.wait_ms).saturating_add(INSTALL_TIMEOUT));
        let (mut last, mut next) =
            (None, retry.run(|| self.call(self.request(Method::POST, &path).json(request))).await);
        let error = loop {
            let upgrade: &Upgrade = match next {
                Ok(Upgrade { id, .. }) if id != request.id => {
                    break Some(Problem::new(Code::Conflict, "someone has requested another upgrade of it meanwhile"));
                }
                Ok(upgrade) => last.insert(upgrade),
                Err(problem) => break Some(problem),
            };
            match upgrade.state {
                UpgradeState::Upgraded | UpgradeState::Unchanged | UpgradeState::Packaged => break None,
                UpgradeState::Failed => {
                    let why = upgrade.failure.as_deref().unwrap_or_default();
                    break Some(Problem::new(Code::UpgradeFailed, format!("it keeps its agent: {why}")));
                }
                state if started.elapsed() >= limit => {
                    let message = format!("its upgrade is still {state} after {}", format_duration(limit));
                    let hint = "See `journalctl -u lastrites-agent` on the host. It is safe to upgrade it again.";
                    break Some(Problem::new(Code::OutcomeUnknown, message).hint(hint));
                }
                _ => sleep(POLL_INTERVAL).await,
            }
            next = retry.run(|| self.call(self.request(Method::GET, &path))).await;
        };
        (last, error)
    }
}
