//! Spaces out notifications that keep coming, such as those of a round of failing rehearsals.

use std::collections::BTreeMap;
use std::time::Duration;

use lastrites_model::Time;
use lastrites_model::api::{AlertKind, NamespaceName};

/// How many rounds of a series are sent with no pause.
const BURST: u32 = 3;
const FIRST_PAUSE: Duration = Duration::from_secs(30);

/// Notifications of one namespace and kind, that either fire alerts or resolve them.
pub(crate) type Series = (NamespaceName, AlertKind, bool);

/// It is not stored, so a restart or another controller starts again with a burst.
#[derive(Default)]
pub(crate) struct Throttle(BTreeMap<Series, (u32, Time)>);

impl Throttle {
    pub(crate) fn allows(&self, series: &Series, now: Time) -> bool {
        self.0.get(series).is_none_or(|(sent, at)| !(*at..*at + pause(series.1, *sent)).contains(&now))
    }

    pub(crate) fn note_sent(&mut self, series: Series, now: Time) {
        // A series has ended once it has been silent for twice its pause.
        let goes_on = |(sent, at): &&(u32, Time)| now.since(*at) < pause(series.1, *sent).max(FIRST_PAUSE) * 2;
        let before = self.0.get(&series).filter(goes_on).map_or(0, |(sent, _)| *sent);
        self.0.insert(series, (before.saturating_add(1), now));
    }
}

fn pause(kind: AlertKind, sent: u32) -> Duration {
    let longest = Duration::from_secs(if kind == AlertKind::RehearsalFailed { 60 * 60 } else { 5 * 60 });
    sent.checked_sub(BURST).map_or(Duration::ZERO, |doublings| longest.min(FIRST_PAUSE * 2_u32.pow(doublings.min(10))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn five_hundred_failures_two_seconds_apart_make_few_notifications_and_a_later_one_is_sent_at_once() {
        let (mut throttle, start) = (Throttle::default(), Time::from(std::time::UNIX_EPOCH));
        let series = (NamespaceName::default(), AlertKind::RehearsalFailed, false);
        let mut sent = Vec::new();
        for seconds in (0..1000).step_by(2).chain([10_000, 10_002]) {
            let now = start + Duration::from_secs(seconds);
            if throttle.allows(&series, now) {
                throttle.note_sent(series.clone(), now);
                sent.push(seconds);
            }
        }
        assert_eq!(sent, [0, 2, 4, 34, 94, 214, 454, 934, 10_000, 10_002]);
    }
}
