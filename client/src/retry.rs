//! Decides whether a failed call is retried, and for how long. No other code retries a call.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use lastrites_model::api::{Code, Problem};
use lastrites_model::format_duration;
use tokio::time::{Instant, sleep};

use crate::{Client, ConnectionEvent};

/// Long enough for a controller to restart, even if the caller's own wait is shorter.
const MIN_TIMEOUT: Duration = Duration::from_secs(60);
const MIN_DELAY: Duration = Duration::from_millis(50);
const MAX_DELAY: Duration = Duration::from_secs(1);

/// Calls that are sent together share one policy, so that they all give up at the same time.
pub(crate) struct RetryPolicy<'a> {
    client: &'a Client,
    timeout: Duration,
    state: Mutex<State>,
}

struct State {
    last_contact: Instant,
    lost_at: Option<Instant>,
    given_up: Option<Problem>,
}

impl<'a> RetryPolicy<'a> {
    /// Waits for the controller as long as the caller would wait for a node, and at least one minute.
    pub(crate) fn new(client: &'a Client, wait: Option<Duration>) -> Self {
        let state = State { last_contact: Instant::now(), lost_at: None, given_up: None };
        Self { client, timeout: wait.unwrap_or_default().max(MIN_TIMEOUT), state: Mutex::new(state) }
    }

    /// Retries `call` after each transient error. The call must be safe for the controller to receive twice.
    pub(crate) async fn run<T, F>(&self, mut call: impl FnMut() -> F) -> Result<T, Problem>
    where
        F: Future<Output = Result<T, Problem>>,
    {
        loop {
            self.check()?;
            match call().await {
                Err(problem) if is_transient(&problem) => self.back_off(problem).await?,
                result => {
                    self.record_contact();
                    return result;
                }
            }
        }
    }

    /// Fails if any call that shares this policy has given up.
    pub(crate) fn check(&self) -> Result<(), Problem> {
        self.state().given_up.clone().map_or(Ok(()), Err)
    }

    pub(crate) fn record_contact(&self) {
        let mut state = self.state();
        state.last_contact = Instant::now();
        if state.lost_at.take().is_some() {
            self.client.notify(ConnectionEvent::Regained);
        }
    }

    /// Sleeps until the next attempt is due. Returns `problem` if there will be no next attempt.
    pub(crate) async fn back_off(&self, problem: Problem) -> Result<(), Problem> {
        sleep(self.next_delay(problem)?).await;
        Ok(())
    }

    fn next_delay(&self, mut problem: Problem) -> Result<Duration, Problem> {
        if !is_transient(&problem) {
            return Err(problem);
        }
        let mut state = self.state();
        if !self.client.has_connected() {
            return Err(state.given_up.insert(problem).clone());
        }
        let Some(lost_at) = state.lost_at else {
            // Always retry at least once. The caller may have spent the time since the last contact on other
            // work.
            state.lost_at = Some(Instant::now());
            self.client.notify(ConnectionEvent::Lost(&problem));
            return Ok(MIN_DELAY);
        };
        if state.last_contact.elapsed() >= self.timeout {
            problem.message = format!("{} (gave up after {})", problem.message, format_duration(self.timeout));
            return Err(state.given_up.insert(problem).clone());
        }
        Ok((lost_at.elapsed() / 2).clamp(MIN_DELAY, MAX_DELAY))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Whether a controller restart or a network outage can cause this error.
pub(crate) fn is_transient(problem: &Problem) -> bool {
    matches!(problem.code, Code::ControllerUnreachable | Code::Internal)
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use lastrites_model::Secret;

    use super::*;
    use crate::Config;
    use crate::config::Credential;

    /// The tests never send a request with this client.
    fn client(has_connected: bool) -> Client {
        let (url, credential) = ("https://127.0.0.1:1".to_owned(), Credential::ApiKey(Secret::new("key".to_owned())));
        let client =
            Client::new(Config { url, credential, ca: Some(Vec::new()), namespace: None, use_proxy: false }).unwrap();
        if has_connected {
            client.decode::<()>(b"null").unwrap();
        }
        client
    }

    /// Returns the number of attempts at a call that always fails, and the seconds that they took.
    async fn count_attempts(retry: &RetryPolicy<'_>, code: Code) -> (u32, u64) {
        let (started, count) = (Instant::now(), Cell::new(0));
        let fail = || async {
            count.set(count.get() + 1);
            Err::<(), _>(Problem::new(code, "no"))
        };
        assert_eq!(retry.run(fail).await.unwrap_err().code, code);
        (count.get(), started.elapsed().as_secs())
    }

    #[tokio::test(start_paused = true)]
    async fn a_controller_that_never_answered_is_not_waited_for() {
        assert_eq!(count_attempts(&RetryPolicy::new(&client(false), None), Code::ControllerUnreachable).await, (1, 0));
    }

    #[tokio::test(start_paused = true)]
    async fn a_permanent_error_is_not_retried() {
        assert_eq!(count_attempts(&RetryPolicy::new(&client(true), None), Code::Unauthorized).await, (1, 0));
    }

    #[tokio::test(start_paused = true)]
    async fn retries_last_for_the_caller_s_wait_and_at_least_a_minute() {
        for (wait, expected) in [(0, 60), (300, 300)] {
            let client = client(true);
            let retry = RetryPolicy::new(&client, Some(Duration::from_secs(wait)));
            assert_eq!(count_attempts(&retry, Code::Internal).await.1, expected);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn once_one_call_has_given_up_the_others_are_not_sent() {
        let client = client(true);
        let retry = RetryPolicy::new(&client, None);
        count_attempts(&retry, Code::ControllerUnreachable).await;
        assert_eq!(count_attempts(&retry, Code::ControllerUnreachable).await, (0, 0));
    }
}
