//! The controllers that have served this fleet and not yet been cleared up after.

use lastrites_model::Monotonic;
use lastrites_model::machine::ControllerId;

use super::row::each;
use super::sql::query;
use super::{Conn, Tx};
use crate::error::Result;

pub(crate) async fn add(tx: &mut Tx<'_>, id: &ControllerId, seat: &str, lease_until: Monotonic) -> Result<()> {
    let (sql, now) = (
        "INSERT INTO controllers (id, seat, lease_until, monotonic_at, wall_at) VALUES ($1, $2, $3, $4, $5)",
        tx.clocks(),
    );
    let added = query(sql).bind(id.as_str()).bind(seat).bind(lease_until.as_millis());
    added.bind(now.monotonic.as_millis()).bind(now.wall.as_millis()).execute(tx).await?;
    Ok(())
}

/// Removes those whose lease ended before that time, and any that had this seat. Without its row, a
/// controller can change nothing more.
pub(crate) async fn remove(tx: &mut Tx<'_>, before: Monotonic, seat: Option<&str>) -> Result<Vec<ControllerId>> {
    let removed = query("DELETE FROM controllers WHERE lease_until < $1 OR seat = $2 RETURNING id");
    let rows = removed.bind(before.as_millis()).bind(seat.map(str::to_owned)).fetch_all(tx).await?;
    each(rows, |row| row.parsed("id"))
}

pub(crate) async fn any_lapsed(conn: &mut Conn, now: Monotonic) -> Result<bool> {
    let found = query("SELECT id FROM controllers WHERE lease_until < $1 LIMIT 1").bind(now.as_millis());
    Ok(found.fetch_optional(conn).await?.is_some())
}
