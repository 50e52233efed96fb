//! The output of steps. It is stored in pieces, which are numbered from 1 in each run.

use lastrites_model::{RunId, api};
use lastrites_protocol::OUTPUT_LIMIT;
use lastrites_protocol::message::Output;

use super::row::{each, number};
use super::sql::query;
use super::wakeup::Topic;
use super::{Conn, Tx};
use crate::error::Result;

/// Writers combine small pieces up to about this size, because each piece needs a commit.
pub(crate) const PIECE_SIZE: usize = 256 << 10;
const DROPPED: &[u8] = b"\n[lastrites: output is dropped here, since the controller's disk is full]\n";
const PIECES_PER_READ: i64 = 16;

/// Stores the part of `output` that is new. An agent sends an attempt's output from the start on each new link.
pub(crate) async fn append(tx: &mut Tx<'_>, run: &RunId, output: &Output) -> Result<()> {
    let attempt = &output.attempt;
    let row = query(
        "SELECT (SELECT COALESCE(MAX(seq), 0) FROM output WHERE run = $1) AS seq,
                (SELECT COALESCE(MAX(end_offset), 0) FROM output
                 WHERE run = $1 AND attempt_run = $2 AND step = $3 AND attempt = $4) AS kept",
    )
    .bind(run.as_str())
    .bind(attempt.run.as_str())
    .bind(attempt.step.as_str())
    .bind(i64::from(attempt.number))
    .fetch_one(tx)
    .await?;
    let (seq, kept): (i64, u64) = (row.number("seq")?, row.number("kept")?);

    let end = output.offset.saturating_add(output.bytes.len() as u64).min(OUTPUT_LIMIT);
    let start = kept.max(output.offset);
    if end <= start {
        return Ok(());
    }
    let mut data = &output.bytes[(start - output.offset) as usize..(end - output.offset) as usize];
    if !tx.guard.reserve_output(end - start) {
        tx.after_commit(move |metrics| _ = metrics.output_dropped.inc_by(end - start));
        // Extend the previous notice if there is one, so that a gap has only one.
        let sql = "UPDATE output SET end_offset = $3 WHERE run = $1 AND seq = $2 AND end_offset = $4 AND data = $5";
        let widened = query(sql).bind(run.as_str()).bind(seq).bind(number(end)).bind(number(kept)).bind(DROPPED);
        if widened.execute(tx).await? > 0 {
            return Ok(());
        }
        data = DROPPED;
    }
    query(
        "INSERT INTO output (run, seq, attempt_run, step, attempt, end_offset, data)
         VALUES ($1, $2, $3, $4, $5, $6, $7)",
    )
    .bind(run.as_str())
    .bind(seq + 1)
    .bind(attempt.run.as_str())
    .bind(attempt.step.as_str())
    .bind(i64::from(attempt.number))
    .bind(number(end))
    .bind(data)
    .execute(tx)
    .await?;
    tx.wake(Topic::Run(run.clone()));
    Ok(())
}

/// Returns the next few pieces after `seq`. The result is empty if there are no more.
pub(crate) async fn after(conn: &mut Conn, run: &RunId, seq: u64) -> Result<Vec<api::Output>> {
    let rows = query("SELECT seq, step, attempt, data FROM output WHERE run = $1 AND seq > $2 ORDER BY seq LIMIT $3")
        .bind(run.as_str())
        .bind(number(seq))
        .bind(PIECES_PER_READ)
        .fetch_all(conn)
        .await?;
    each(rows, |row| {
        Ok(api::Output {
            run_id: run.clone(),
            seq: row.number("seq")?,
            step: row.parsed("step")?,
            attempt: row.number("attempt")?,
            data: row.bytes("data")?,
        })
    })
}
