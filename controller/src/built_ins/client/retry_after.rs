//! Obeys a busy server's `Retry-After` header. The step's timeout limits the wait.

use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use lastrites_model::format_duration;
use reqwest::StatusCode;
use reqwest::header::{DATE, HeaderMap, RETRY_AFTER};
use tokio::time::{Instant, sleep_until};

use crate::lock::lock;

/// Longer than any step's timeout, and small enough to add to an `Instant`.
const LONGEST_SECONDS: f64 = 365.0 * 24.0 * 60.0 * 60.0;

/// Clones share their state, so that a transport can record a delay that the next retry obeys.
#[derive(Clone, Default)]
pub(in crate::built_ins) struct RetryAfter(Arc<Mutex<Option<Delay>>>);

/// Ordered by end time, so that the delay that ends last wins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Delay {
    until: Instant,
    length: Duration,
}

impl RetryAfter {
    pub(in crate::built_ins) fn note(&self, status: StatusCode, headers: &HeaderMap) {
        let is_busy = matches!(status.as_u16(), 408 | 429 | 500..);
        let delay = length(headers).filter(|_| is_busy).map(|length| Delay { until: Instant::now() + length, length });
        let mut noted = lock(&self.0);
        *noted = delay.max(*noted);
    }

    pub(in crate::built_ins) async fn wait(&self) {
        if let Some(Delay { until, .. }) = self.pending() {
            sleep_until(until).await;
        }
    }

    /// Appends the pending delay, if there is one, to a failure's reason.
    pub(in crate::built_ins) fn explain(&self, why: String) -> String {
        match self.pending() {
            Some(Delay { length, .. }) => format!("{why} (Retry-After: {})", format_duration(length)),
            None => why,
        }
    }

    pub(in crate::built_ins) fn is_pending(&self) -> bool {
        self.pending().is_some()
    }

    fn pending(&self) -> Option<Delay> {
        lock(&self.0).filter(|delay| delay.until > Instant::now())
    }
}

/// `None` if the header is missing, invalid or in the past.
fn length(headers: &HeaderMap) -> Option<Duration> {
    let text = |name| Some(headers.get(name)?.to_str().ok()?.trim());
    let date = |name| httpdate::parse_http_date(text(name)?).ok();
    let seconds = match date(RETRY_AFTER) {
        // Use the server's clock, which may differ from the controller's.
        Some(until) => until.duration_since(date(DATE).unwrap_or_else(SystemTime::now)).ok()?.as_secs_f64(),
        None => text(RETRY_AFTER)?.parse().ok().filter(|seconds: &f64| seconds.is_finite())?,
    };
    Duration::try_from_secs_f64(seconds.ceil().min(LONGEST_SECONDS)).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each response is a status, a `Retry-After` value and a `Date` value.
    async fn seconds_waited(responses: &[(u16, &str, &str)]) -> u64 {
        let (retry_after, start) = (RetryAfter::default(), Instant::now());
        for (status, value, date) in responses {
            let headers = HeaderMap::from_iter([(RETRY_AFTER, value.parse().unwrap()), (DATE, date.parse().unwrap())]);
            retry_after.clone().note(StatusCode::from_u16(*status).unwrap(), &headers);
        }
        retry_after.wait().await;
        retry_after.wait().await;
        start.elapsed().as_secs()
    }

    #[tokio::test(start_paused = true)]
    async fn seconds_and_each_form_of_date_are_waited_for_once() {
        let now = "Sun, 06 Nov 1994 08:49:37 GMT";
        for (value, seconds) in [
            ("120", 120),
            (" 1.5 ", 2),
            ("Sun, 06 Nov 1994 08:50:07 GMT", 30),
            ("Sunday, 06-Nov-94 08:50:07 GMT", 30),
            ("Sun Nov  6 08:50:07 1994", 30),
            ("99999999999999999999999", LONGEST_SECONDS as u64),
        ] {
            assert_eq!(seconds_waited(&[(429, value, now)]).await, seconds, "{value}");
        }
        for value in ["0", "-5", "", "soon", "NaN", "inf", "Sun, 06 Nov 1994 08:00:00 GMT"] {
            assert_eq!(seconds_waited(&[(503, value, now)]).await, 0, "{value}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn the_longest_wait_of_a_busy_server_counts() {
        assert_eq!(seconds_waited(&[(503, "9", ""), (429, "2", ""), (503, "", ""), (202, "60", "")]).await, 9);
    }
}
