//! The controllers that are running, or that have stopped and have not been cleaned up after.

use lastrites_model::Monotonic;
use lastrites_model::machine::ControllerId;

use super::row::each;
use super::sql::query;
use super::{Conn, Tx};
use crate::error::Result;

/// `lock_id` identifies the lock on the controller's data directory. It is stored in the `seat` column.
pub(crate) async fn add(tx: &mut Tx<'_>, id: &ControllerId, lock_id: &str, lease_until: Monotonic) -> Result<()> {
    let (sql, now) = (
        "INSERT INTO controllers (id, seat, lease_until, monotonic_at, wall_at) VALUES ($1, $2, $3, $4, $5)",
        tx.clocks(),
    );
    let added = query(sql).bind(id.as_str()).bind(lock_id).bind(lease_until.as_millis());
    added.bind(now.monotonic.as_millis()).bind(now.wall.as_millis()).execute(tx).await?;
    Ok(())
}

/// Removes each controller whose lease ended before `before`, or that had this `lock_id`. A controller without a
/// row cannot make any more changes.
pub(crate) async fn remove(tx: &mut Tx<'_>, before: Monotonic, lock_id: Option<&str>) -> Result<Vec<ControllerId>> {
    let removed = query("DELETE FROM controllers WHERE lease_until < $1 OR seat = $2 RETURNING id");
    let rows = removed.bind(before.as_millis()).bind(lock_id.map(str::to_owned)).fetch_all(tx).await?;
    each(rows, |row| row.parsed("id"))
}

pub(crate) async fn any_expired(conn: &mut Conn, now: Monotonic) -> Result<bool> {
    let found = query("SELECT id FROM controllers WHERE lease_until < $1 LIMIT 1").bind(now.as_millis());
    Ok(found.fetch_optional(conn).await?.is_some())
}
