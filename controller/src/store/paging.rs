//! Pagination. Each list is ordered by a name, or by a time and an id. The cursor contains those values, so every
//! page costs the same.

use lastrites_model::Time;
use lastrites_model::api::{Page, Problem};

use crate::error::Result;

pub(super) const PAGE_SIZE: i64 = 500;

/// Parses a cursor into the time and id at which its page starts. Without a cursor, the page starts at the time
/// `start`.
pub(super) fn position(after: Option<&str>, start: i64) -> Result<(i64, String)> {
    let Some(cursor) = after else { return Ok((start, String::new())) };
    let parsed = cursor.split_once('.').and_then(|(time, id)| Some((time.parse().ok()?, id.to_owned())));
    Ok(parsed.ok_or_else(|| Problem::invalid("`after` must be the `next` of an earlier page"))?)
}

pub(super) fn page<T>(items: Vec<T>, sort_key: impl Fn(&T) -> (Time, &str)) -> Page<T> {
    let last = last_of_full(&items).map(&sort_key);
    Page { next: last.map(cursor), items }
}

pub(super) fn cursor((time, id): (Time, &str)) -> String {
    format!("{}.{id}", time.as_millis())
}

/// For a list that is ordered by a name or a number, which is also the cursor.
pub(crate) fn page_by_name<T>(items: Vec<T>, name: impl Fn(&T) -> String) -> Page<T> {
    Page { next: last_of_full(&items).map(name), items }
}

fn last_of_full<T>(items: &[T]) -> Option<&T> {
    items.last().filter(|_| items.len() as i64 == PAGE_SIZE)
}
