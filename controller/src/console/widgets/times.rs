//! Times and durations.

use std::time::Duration;

use lastrites_model::Time;
use maud::{Markup, html};

/// Relative to `now`. The exact time is the tooltip, and replaces it if the reader asks for exact times.
pub(crate) fn relative(time: Time, now: Time) -> Markup {
    let distance = now.since(time).max(time.since(now)).as_secs();
    let amount = match distance {
        ..60 => format!("{distance} s"),
        60..3600 => format!("{} min", distance / 60),
        3600..172_800 => format!("{} h", distance / 3600),
        _ => format!("{} days", distance / 86_400),
    };
    let text = match distance {
        ..2 => "just now".to_owned(),
        _ if time < now => format!("{amount} ago"),
        _ => format!("in {amount}"),
    };
    html! { time datetime=(time) title=(exact(time)) { span .relative { (text) } span .exact { (exact(time)) } } }
}

pub(crate) fn relative_or(time: Option<Time>, now: Time, otherwise: &str) -> Markup {
    time.map_or_else(|| html! { span .muted { (otherwise) } }, |time| relative(time, now))
}

pub(crate) fn exact(time: Time) -> String {
    time.to_string().replace('T', " ").replace('Z', " UTC")
}

/// From `start` to `end`, or until `now`.
pub(crate) fn elapsed(start: Time, end: Option<Time>, now: Time) -> String {
    duration(end.unwrap_or(now).since(start))
}

pub(crate) fn duration(duration: Duration) -> String {
    let two = |large: u64, unit: &str, small: u64, smaller: &str| match small {
        0 => format!("{large} {unit}"),
        _ => format!("{large} {unit} {small} {smaller}"),
    };
    match duration.as_secs() {
        0 => format!("{} ms", duration.as_millis()),
        1..10 => format!("{:.1} s", duration.as_secs_f64()),
        seconds @ 10..60 => format!("{seconds} s"),
        seconds @ 60..3600 => two(seconds / 60, "min", seconds % 60, "s"),
        seconds => two(seconds / 3600, "h", seconds / 60 % 60, "min"),
    }
}

pub(crate) fn of_millis(millis: u64) -> String {
    duration(Duration::from_millis(millis))
}
