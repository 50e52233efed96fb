//! The mark that each controller last committed.
//!
//! PostgreSQL's own transaction id would not do: after a crash or a failover, that of a transaction which
//! never reached the disk is given to another.

use lastrites_model::machine::ControllerId;
use lastrites_model::random_id;

use super::Conn;
use super::sql::query;
use crate::error::Result;

pub(super) struct Mark(String);

/// Writes nothing for a controller that has been cleared up after.
pub(super) async fn mark(conn: &mut Conn, controller: &ControllerId) -> Result<Mark> {
    let mark = random_id("commit");
    let sql = "INSERT INTO commits (controller, mark) SELECT id, $2 FROM controllers WHERE id = $1
        ON CONFLICT (controller) DO UPDATE SET mark = $2";
    query(sql).bind(controller.as_str()).bind(mark.as_str()).execute(conn).await?;
    Ok(Mark(mark))
}

/// Whether it is there. If so it is written again, so that this transaction's commit waits for a synchronous
/// standby to have both.
pub(super) async fn confirm(conn: &mut Conn, mark: &Mark) -> Result<bool> {
    Ok(query("UPDATE commits SET mark = $1 WHERE mark = $1").bind(mark.0.as_str()).execute(conn).await? > 0)
}
