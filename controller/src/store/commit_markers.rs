//! A random marker that a controller writes in each commit, so that it can find out later whether the commit
//! succeeded.
//!
//! PostgreSQL's transaction id cannot be used for this: after a crash or a failover, the id of a transaction that
//! never reached the disk is reused.

use lastrites_model::machine::ControllerId;
use lastrites_model::random_id;

use super::Conn;
use super::sql::{Query, query};
use crate::error::Result;

pub(super) struct Marker {
    controller: ControllerId,
    writer: i64,
    mark: String,
}

impl Marker {
    /// The marker replaces the last one of the same `writer`.
    pub(super) fn new(controller: &ControllerId, writer: i64) -> Self {
        Self { controller: controller.clone(), writer, mark: random_id("commit") }
    }

    /// Writes nothing if the controller's row has been removed.
    pub(super) fn write(&self) -> Query {
        let write = query(
            "INSERT INTO commit_markers (controller, writer, mark) SELECT $1, $2, $3 /*rows*/
             WHERE EXISTS (SELECT 1 FROM controllers WHERE id = $1)
             ON CONFLICT (controller, writer) DO UPDATE SET mark = excluded.mark",
        );
        write.bind(self.controller.as_str()).bind(self.writer).bind(self.mark.as_str())
    }

    /// Returns whether the marker was committed. If so, writes it again, so that this transaction's commit waits
    /// until a synchronous standby has both transactions.
    pub(super) async fn confirm(&self, conn: &mut Conn) -> Result<bool> {
        let confirm = query("UPDATE commit_markers SET mark = $1 WHERE mark = $1").bind(self.mark.as_str());
        Ok(confirm.execute(conn).await? > 0)
    }
}
