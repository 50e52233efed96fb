//! What a built-in step has learned and must still know when it is retried, even after a crash.

use lastrites_model::{RunId, StepName};

use super::row::maybe;
use super::sql::query;
use super::{Conn, Tx};
use crate::error::Result;

pub(crate) async fn get(conn: &mut Conn, run: &RunId, step: &StepName) -> Result<Option<String>> {
    let found =
        query("SELECT note FROM step_notes WHERE run = $1 AND step = $2").bind(run.as_str()).bind(step.as_str());
    maybe(found.fetch_optional(conn).await?, |row| row.text("note"))
}

pub(crate) async fn set(tx: &mut Tx<'_>, run: &RunId, step: &StepName, note: &str) -> Result<()> {
    let sql =
        "INSERT INTO step_notes (run, step, note) VALUES ($1, $2, $3) ON CONFLICT (run, step) DO UPDATE SET note = $3";
    query(sql).bind(run.as_str()).bind(step.as_str()).bind(note).execute(tx).await?;
    Ok(())
}
