//! The one place that decides whether a failed call is tried again, and for how long.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use lastrites_model::api::{Code, Problem};
use lastrites_model::format_duration;
use tokio::time::{Instant, sleep};

use crate::{Client, ConnectionEvent};

/// Long enough for a controller to restart, however short the caller's own wait.
const LEAST: Duration = Duration::from_secs(60);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Calls that are made together share one, so that they give up together.
pub(crate) struct Patience<'a> {
    client: &'a Client,
    limit: Duration,
    state: Mutex<State>,
}

struct State {
    last_contact: Instant,
    lost_at: Option<Instant>,
    given_up: Option<Problem>,
}

impl<'a> Patience<'a> {
    /// Waits for the controller as long as the caller would for a node, and at least a minute.
    pub(crate) fn new(client: &'a Client, wait: Option<Duration>) -> Self {
        let state = State { last_contact: Instant::now(), lost_at: None, given_up: None };
        Self { client, limit: wait.unwrap_or_default().max(LEAST), state: Mutex::new(state) }
    }

    /// Only for a call that is harmless if the controller gets it twice.
    pub(crate) async fn retry<T, F>(&self, mut call: impl FnMut() -> F) -> Result<T, Problem>
    where
        F: Future<Output = Result<T, Problem>>,
    {
        loop {
            self.check()?;
            match call().await {
                Err(problem) if may_pass(&problem) => self.pause(problem).await?,
                answer => {
                    self.heard();
                    return answer;
                }
            }
        }
    }

    /// Fails once any call has given up.
    pub(crate) fn check(&self) -> Result<(), Problem> {
        self.state().given_up.clone().map_or(Ok(()), Err)
    }

    pub(crate) fn heard(&self) {
        let mut state = self.state();
        state.last_contact = Instant::now();
        if state.lost_at.take().is_some() {
            self.client.tell(ConnectionEvent::Regained);
        }
    }

    /// Sleeps until it is time to try again, or gives the problem back if it never will be.
    pub(crate) async fn pause(&self, problem: Problem) -> Result<(), Problem> {
        sleep(self.next_pause(problem)?).await;
        Ok(())
    }

    fn next_pause(&self, mut problem: Problem) -> Result<Duration, Problem> {
        if !may_pass(&problem) {
            return Err(problem);
        }
        let mut state = self.state();
        if !self.client.has_met() {
            return Err(state.given_up.insert(problem).clone());
        }
        let Some(lost_at) = state.lost_at else {
            // Always once more: the time since the last contact may have been spent by the caller.
            state.lost_at = Some(Instant::now());
            self.client.tell(ConnectionEvent::Lost(&problem));
            return Ok(FIRST_PAUSE);
        };
        if state.last_contact.elapsed() >= self.limit {
            problem.message = format!("{} (gave up after {})", problem.message, format_duration(self.limit));
            return Err(state.given_up.insert(problem).clone());
        }
        Ok((lost_at.elapsed() / 2).clamp(FIRST_PAUSE, LONGEST_PAUSE))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Whether this is what a controller that restarts, or a network that drops, looks like.
pub(crate) fn may_pass(problem: &Problem) -> bool {
    matches!(problem.code, Code::ControllerUnreachable | Code::Internal)
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use lastrites_model::Secret;

    use super::*;
    use crate::Config;

    /// No test sends a request with it.
    fn client(met: bool) -> Client {
        let (url, api_key) = ("https://127.0.0.1:1".to_owned(), Secret::new("key".to_owned()));
        let client = Client::new(Config { url, api_key, ca: Some(Vec::new()), use_proxy: false }).unwrap();
        if met {
            client.decode::<()>(b"null").unwrap();
        }
        client
    }

    /// How often a call that always fails is tried, and for how many seconds.
    async fn tries(patience: &Patience<'_>, code: Code) -> (u32, u64) {
        let (began, count) = (Instant::now(), Cell::new(0));
        let fail = || async {
            count.set(count.get() + 1);
            Err::<(), _>(Problem::new(code, "no"))
        };
        assert_eq!(patience.retry(fail).await.unwrap_err().code, code);
        (count.get(), began.elapsed().as_secs())
    }

    #[tokio::test(start_paused = true)]
    async fn a_controller_that_never_answered_is_not_waited_for() {
        assert_eq!(tries(&Patience::new(&client(false), None), Code::ControllerUnreachable).await, (1, 0));
    }

    #[tokio::test(start_paused = true)]
    async fn a_refusal_is_not_tried_again() {
        assert_eq!(tries(&Patience::new(&client(true), None), Code::Unauthorized).await, (1, 0));
    }

    #[tokio::test(start_paused = true)]
    async fn a_lost_controller_is_given_the_caller_s_wait_and_at_least_a_minute() {
        for (wait, expected) in [(0, 60), (300, 300)] {
            let client = client(true);
            let patience = Patience::new(&client, Some(Duration::from_secs(wait)));
            assert_eq!(tries(&patience, Code::Internal).await.1, expected);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn once_one_call_has_given_up_the_others_are_not_sent() {
        let client = client(true);
        let patience = Patience::new(&client, None);
        tries(&patience, Code::ControllerUnreachable).await;
        assert_eq!(tries(&patience, Code::ControllerUnreachable).await, (0, 0));
    }
}
