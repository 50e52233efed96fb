//! Removal notices.

use std::time::Duration;

use lastrites_model::Time;
use lastrites_model::api::{NamespaceName, Notice, NoticeId, NoticeQuery, NoticeSource, Page};

use super::paging::{PAGE_SIZE, page, position};
use super::row::{Row, each, json, maybe};
use super::sql::query;
use super::wakeup::Topic;
use super::{Conn, Tx};
use crate::error::Result;

pub(crate) async fn get(conn: &mut Conn, namespace: &NamespaceName, id: &NoticeId) -> Result<Option<Notice>> {
    let found = query("SELECT record FROM notices WHERE id = $1 AND namespace = $2");
    maybe(found.bind(id.as_str()).bind(namespace.as_str()).fetch_optional(conn).await?, read)
}

pub(crate) async fn of_event(
    conn: &mut Conn,
    namespace: &NamespaceName,
    source: NoticeSource,
    event: &str,
) -> Result<Option<Notice>> {
    let found = query("SELECT record FROM notices WHERE namespace = $1 AND source = $2 AND event = $3");
    maybe(found.bind(namespace.as_str()).bind(source.as_str()).bind(event).fetch_optional(conn).await?, read)
}

/// The notices of all namespaces that have not ended, oldest first.
pub(crate) async fn open(conn: &mut Conn) -> Result<Vec<(NamespaceName, Notice)>> {
    let rows = query("SELECT namespace, record FROM notices WHERE is_open = 1").scan(conn).await?;
    let mut open = each(rows, |row| Ok((row.parsed("namespace")?, read(row)?)))?;
    open.sort_by_key(|(_, notice): &(NamespaceName, Notice)| notice.created_at);
    Ok(open)
}

/// The notices for this instance id that have not ended.
pub(crate) async fn open_for(conn: &mut Conn, namespace: &NamespaceName, instance_id: &str) -> Result<Vec<Notice>> {
    let found = query("SELECT record FROM notices WHERE is_open = 1 AND instance = $1 AND namespace = $2");
    each(found.bind(instance_id).bind(namespace.as_str()).fetch_all(conn).await?, read)
}

pub(crate) async fn list(conn: &mut Conn, namespace: &NamespaceName, filter: &NoticeQuery) -> Result<Page<Notice>> {
    let (time, id) = position(filter.after.as_deref(), i64::MAX)?;
    let found = query(
        "SELECT record FROM notices WHERE namespace = $4 AND (created_at, id) < ($1, $2) AND state LIKE $5
         ORDER BY created_at DESC, id DESC LIMIT $3",
    );
    let state = filter.state.as_ref().map_or("%", |state| state.as_str());
    let rows = found.bind(time).bind(id).bind(PAGE_SIZE).bind(namespace.as_str()).bind(state).scan(conn).await?;
    Ok(page(each(rows, read)?, |notice| (notice.created_at, notice.id.as_str())))
}

/// The notices that have ended as missed after `since`.
pub(crate) async fn missed_since(conn: &mut Conn, namespace: &NamespaceName, since: Time) -> Result<Vec<Notice>> {
    let found = query("SELECT record FROM notices WHERE namespace = $1 AND created_at > $2 AND state = 'missed'");
    // A notice may wait for 48 hours, and then be held for as long.
    let recorded_since = since.minus(Duration::from_secs(4 * 24 * 60 * 60));
    let mut notices: Vec<Notice> =
        each(found.bind(namespace.as_str()).bind(recorded_since.as_millis()).scan(conn).await?, read)?;
    notices.retain(|notice| notice.ended_at.is_some_and(|at| at > since));
    Ok(notices)
}

/// How many notices the source has given since `since`, for events whose names start with `prefix`.
pub(crate) async fn count_since(
    conn: &mut Conn,
    namespace: &NamespaceName,
    (source, prefix): (NoticeSource, &str),
    since: Time,
) -> Result<usize> {
    let found = query(
        "SELECT COUNT(*) AS total FROM notices
         WHERE namespace = $1 AND created_at > $2 AND source = $3 AND event LIKE $4",
    );
    let found = found.bind(namespace.as_str()).bind(since.as_millis()).bind(source.as_str());
    found.bind(format!("{prefix}%")).fetch_one(conn).await?.number("total")
}

pub(crate) async fn insert(tx: &mut Tx<'_>, namespace: &NamespaceName, event: &str, notice: &Notice) -> Result<()> {
    query(
        "INSERT INTO notices (id, namespace, event, source, state, is_open, created_at, record, instance)
         VALUES ($1, $2, $3, $4, $5, 1, $6, $7, $8)",
    )
    .bind(notice.id.as_str())
    .bind(namespace.as_str())
    .bind(event)
    .bind(notice.source.as_str())
    .bind(notice.state.as_str())
    .bind(notice.created_at.as_millis())
    .bind(json(notice))
    .bind(notice.instance_id.as_str())
    .execute(tx)
    .await?;
    tx.wake(Topic::Notices);
    Ok(())
}

pub(crate) async fn update(tx: &mut Tx<'_>, notice: &Notice) -> Result<()> {
    let update = query("UPDATE notices SET state = $2, is_open = $3, record = $4 WHERE id = $1");
    let update = update.bind(notice.id.as_str()).bind(notice.state.as_str());
    update.bind(i64::from(notice.ended_at.is_none())).bind(json(notice)).execute(tx).await?;
    tx.wake(Topic::Notice(notice.id.clone()));
    if notice.ended_at.is_some() {
        tx.wake(Topic::Notices);
    }
    Ok(())
}

/// The ids of some notices that have ended, and were recorded before `before`.
pub(crate) async fn expired(conn: &mut Conn, before: Time) -> Result<Vec<NoticeId>> {
    let found = query("SELECT id FROM notices WHERE is_open = 0 AND created_at < $1 LIMIT 256");
    each(found.bind(before.as_millis()).scan(conn).await?, |row| row.parsed("id"))
}

pub(crate) async fn delete(tx: &mut Tx<'_>, id: &NoticeId) -> Result<()> {
    query("DELETE FROM notices WHERE id = $1").bind(id.as_str()).execute(tx).await.map(drop)
}

fn read(row: &Row) -> Result<Notice> {
    row.json("record")
}
