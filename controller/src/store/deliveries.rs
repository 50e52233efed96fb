//! Each receiver's queue of notifications.

use lastrites_model::Time;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::row::{Row, json, maybe};
use super::sql::query;
use super::wakeup::Topic;
use super::{Conn, Tx};
use crate::error::Result;

pub(crate) struct Delivery<T> {
    pub(crate) seq: i64,
    pub(crate) attempts: u32,
    pub(crate) due_at: Time,
    /// Why the last attempt failed.
    pub(crate) error: Option<String>,
    pub(crate) notification: T,
}

pub(crate) async fn push(tx: &mut Tx<'_>, receiver: &str, notification: &(impl Serialize + Sync)) -> Result<()> {
    let pushed = query(
        "INSERT INTO deliveries (receiver, seq, attempts, due_at, record)
         VALUES ($1, (SELECT COALESCE(MAX(seq) + 1, $2) FROM deliveries WHERE receiver = $1), 0, $2, $3)",
    );
    // Starting from the time keeps a number from being used again once the queue has been empty.
    pushed.bind(receiver).bind(tx.now().as_millis()).bind(json(notification)).execute(tx).await?;
    tx.wake(Topic::Deliveries);
    Ok(())
}

pub(crate) async fn oldest<T: DeserializeOwned>(conn: &mut Conn, receiver: &str) -> Result<Option<Delivery<T>>> {
    let found = query("SELECT * FROM deliveries WHERE receiver = $1 ORDER BY seq LIMIT 1").bind(receiver);
    maybe(found.fetch_optional(conn).await?, |row| {
        Ok(Delivery {
            seq: row.number("seq")?,
            attempts: row.number("attempts")?,
            due_at: row.time("due_at")?,
            error: row.optional("error", Row::text)?,
            notification: row.json("record")?,
        })
    })
}

/// Starts an attempt, and keeps other controllers from making one until `until`. False if another has been first.
pub(crate) async fn claim(tx: &mut Tx<'_>, receiver: &str, (seq, attempts): (i64, u32), until: Time) -> Result<bool> {
    let claimed = query(
        "UPDATE deliveries SET attempts = attempts + 1, due_at = $4 WHERE receiver = $1 AND seq = $2 AND attempts = $3",
    );
    Ok(claimed.bind(receiver).bind(seq).bind(i64::from(attempts)).bind(until.as_millis()).execute(tx).await? == 1)
}

pub(crate) async fn postpone(tx: &mut Tx<'_>, receiver: &str, seq: i64, until: Time, error: &str) -> Result<()> {
    let postponed = query("UPDATE deliveries SET due_at = $3, error = $4 WHERE receiver = $1 AND seq = $2");
    postponed.bind(receiver).bind(seq).bind(until.as_millis()).bind(error).execute(tx).await.map(drop)
}

pub(crate) async fn delete(tx: &mut Tx<'_>, receiver: &str, seq: i64) -> Result<()> {
    query("DELETE FROM deliveries WHERE receiver = $1 AND seq = $2")
        .bind(receiver)
        .bind(seq)
        .execute(tx)
        .await
        .map(drop)
}

pub(crate) async fn count(conn: &mut Conn, receiver: &str) -> Result<u64> {
    let found = query("SELECT COUNT(*) AS total FROM deliveries WHERE receiver = $1").bind(receiver);
    found.fetch_one(conn).await?.number("total")
}

/// Deletes what no controller has tried since `before`, because its receiver is no longer configured.
pub(crate) async fn delete_abandoned(tx: &mut Tx<'_>, before: Time) -> Result<()> {
    query("DELETE FROM deliveries WHERE due_at < $1").bind(before.as_millis()).execute(tx).await.map(drop)
}
