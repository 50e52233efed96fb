//! A random marker that a controller writes in each commit, so that it can find out later whether the commit
//! succeeded.
//!
//! PostgreSQL's transaction id cannot be used for this: after a crash or a failover, the id of a transaction that
//! never reached the disk is reused.

use lastrites_model::machine::ControllerId;
use lastrites_model::random_id;

use super::Conn;
use super::sql::query;
use crate::error::Result;

pub(super) struct Marker(String);

/// Writes nothing if the controller's row has been removed.
pub(super) async fn write(conn: &mut Conn, controller: &ControllerId) -> Result<Marker> {
    let marker = random_id("commit");
    let sql = "INSERT INTO commits (controller, mark) SELECT id, $2 FROM controllers WHERE id = $1
        ON CONFLICT (controller) DO UPDATE SET mark = $2";
    query(sql).bind(controller.as_str()).bind(marker.as_str()).execute(conn).await?;
    Ok(Marker(marker))
}

/// Returns whether the marker was committed. If so, writes it again, so that this transaction's commit waits
/// until a synchronous standby has both transactions.
pub(super) async fn confirm(conn: &mut Conn, marker: &Marker) -> Result<bool> {
    Ok(query("UPDATE commits SET mark = $1 WHERE mark = $1").bind(marker.0.as_str()).execute(conn).await? > 0)
}
