//! The chart of teardowns by day.

use std::time::Duration;

use lastrites_model::Time;
use lastrites_model::api::RunState;
use maud::{Markup, html};

use super::number;
use super::tables::table;
use crate::store::search::runs::DayCount;

const DAYS: i64 = 14;
const DAY_MS: i64 = Duration::from_hours(24).as_millis() as i64;
/// The class and the label of each part of a bar, from the bottom.
const SERIES: [(&str, &str); 3] = [("success", "Succeeded"), ("failure", "Did not succeed"), ("active", "In progress")];

/// The start of the chart's first day.
pub(crate) fn start(now: Time) -> Time {
    Time::from_millis((now.as_millis() / DAY_MS - DAYS + 1) * DAY_MS)
}

pub(crate) fn teardowns(counts: &[DayCount], now: Time) -> Markup {
    let first = start(now).as_millis() / DAY_MS;
    let days: Vec<_> = (first..first + DAYS).map(|day| (date(day), totals(counts, day))).collect();
    let highest = days.iter().map(|(_, totals)| totals.iter().sum::<u64>()).max().unwrap_or(0).max(1);
    // The rest is room for the highest bar's number.
    let percent = |count: u64| count as f64 * 86.0 / highest as f64;
    let rows = html! {
        @for (date, totals) in &days {
            tr { td .grow { (date) } @for (count, (_, label)) in totals.iter().zip(SERIES) { td data-label=(label) { (number(*count)) } } }
        }
    };
    html! {
        div .padded .stack {
            div .chart role="img" aria-label="Teardowns by day. The table below has the same numbers." {
                @for (date, totals) in &days {
                    @let total: u64 = totals.iter().sum();
                    div title={ (date) ": " (total) } {
                        svg {
                            @for (index, (count, (class, _))) in totals.iter().zip(SERIES).enumerate().filter(|it| *it.1.0 > 0) {
                                @let top = 100.0 - percent(totals[..=index].iter().sum());
                                rect class=(class) width="100%" y={ (format!("{top:.1}%")) } height=(format!("{:.1}%", percent(*count).max(1.0))) {}
                            }
                            @if total > 0 {
                                text x="50%" y=(format!("{:.1}%", 97.0 - percent(total))) { (if total < 1000 { total.to_string() } else { format!("{}k", total / 1000) }) }
                            }
                        }
                        span { (date[8..]) }
                    }
                }
            }
            svg .patterns aria-hidden="true" {
                pattern #hatch width="6" height="6" patternUnits="userSpaceOnUse" patternTransform="rotate(45)" { rect width="4" height="6" {} }
            }
            ul .legend { @for (class, label) in SERIES { li { svg aria-hidden="true" { rect class=(class) width="100%" height="100%" {} } (label) } } }
            details { summary { "Show as a table" } (table(["Day"].into_iter().chain(SERIES.map(|series| series.1)), rows)) }
        }
    }
}

fn date(day: i64) -> String {
    Time::from_millis(day * DAY_MS).to_string()[..10].to_owned()
}

/// One number for each of [`SERIES`].
fn totals(counts: &[DayCount], day: i64) -> [u64; 3] {
    let mut totals = [0; 3];
    for DayCount { state, count, .. } in counts.iter().filter(|count| count.day == day) {
        totals[match state {
            RunState::Succeeded => 0,
            RunState::Queued | RunState::Waiting | RunState::Running => 2,
            _ => 1,
        }] += count;
    }
    totals
}
