//! The output of steps. It is stored in pieces, which are numbered from 1 in each run.

use std::ops::Range;

use lastrites_model::{RunId, StepName, api};
use lastrites_protocol::message::Output;
use lastrites_protocol::{AttemptId, OUTPUT_LIMIT};

use super::row::{each, number};
use super::sql::{Query, query};
use super::wakeup::Topic;
use super::{Conn, Tx};
use crate::error::Result;

/// Writers combine small pieces up to about this size, because each piece needs a commit.
pub(crate) const PIECE_SIZE: usize = 256 << 10;
const DROPPED: &[u8] = b"\n[lastrites: output is dropped here, since the controller's disk is full]\n";
const PIECES_PER_READ: i64 = 16;

/// Stores the part of `output` that is new. An agent sends an attempt's output from the start on each new link.
pub(crate) async fn append(tx: &mut Tx<'_>, run: &RunId, Output { attempt, offset, mut bytes }: Output) -> Result<()> {
    let end = offset.saturating_add(bytes.len() as u64).min(OUTPUT_LIMIT);
    if end <= offset {
        return Ok(());
    }
    bytes.truncate((end - offset) as usize);
    // A round trip is worth saving, but on SQLite that statement would copy the bytes several times.
    if !tx.is_sqlite() {
        return insert_unless_stored(tx, run, &attempt, offset..end, bytes);
    }
    let last = query(
        "SELECT (SELECT COALESCE(MAX(seq), 0) FROM output WHERE run = $1) AS seq, COALESCE(MAX(end_offset), 0) AS kept
         FROM output WHERE run = $1 AND attempt_run = $2 AND step = $3 AND attempt = $4",
    );
    let row = bind_attempt(last, run, &attempt).fetch_one(tx).await?;
    let (seq, kept): (i64, u64) = (row.number("seq")?, row.number("kept")?);
    let start = kept.max(offset);
    if end <= start {
        return Ok(());
    }
    bytes.drain(..(start - offset) as usize);
    if !tx.guard.reserve_output(end - start) {
        tx.after_commit(move |metrics| _ = metrics.output_dropped.inc_by(end - start));
        // Extend the previous notice if there is one, so that a gap has only one.
        let sql = "UPDATE output SET end_offset = $3 WHERE run = $1 AND seq = $2 AND end_offset = $4 AND data = $5";
        let widened = query(sql).bind(run.as_str()).bind(seq).bind(number(end)).bind(number(kept)).bind(DROPPED);
        if widened.execute(tx).await? > 0 {
            return Ok(());
        }
        bytes = DROPPED.to_vec();
    }
    let insert = query(
        "INSERT INTO output (run, attempt_run, step, attempt, end_offset, seq, data)
         SELECT $1, $2, $3, $4, $5, $6, $7 /*rows*/",
    );
    tx.wake(Topic::Run(run.clone()));
    bind_attempt(insert, run, &attempt).bind(number(end)).bind(seq + 1).bind(bytes).defer(tx)
}

/// Leaves out the start of `data`, as far as the attempt's stored output reaches into `offsets`.
fn insert_unless_stored(
    tx: &mut Tx<'_>,
    run: &RunId,
    attempt: &AttemptId,
    offsets: Range<u64>,
    data: Vec<u8>,
) -> Result<()> {
    let insert = query(
        "INSERT INTO output (run, attempt_run, step, attempt, end_offset, seq, data)
         SELECT $1, $2, $3, $4, $6, (SELECT COALESCE(MAX(seq), 0) + 1 FROM output WHERE run = $1),
            substr($7, (SELECT CAST(COALESCE(MAX(end_offset), $5) - $5 + 1 AS INTEGER) FROM output
                        WHERE run = $1 AND attempt_run = $2 AND step = $3 AND attempt = $4 AND end_offset > $5))
         /*rows*/ WHERE $6 > (SELECT COALESCE(MAX(end_offset), 0) FROM output
                              WHERE run = $1 AND attempt_run = $2 AND step = $3 AND attempt = $4)",
    );
    tx.wake(Topic::Run(run.clone()));
    bind_attempt(insert, run, attempt).bind(number(offsets.start)).bind(number(offsets.end)).bind(data).defer(tx)
}

fn bind_attempt(query: Query, run: &RunId, attempt: &AttemptId) -> Query {
    query.bind(run.as_str()).bind(attempt.run.as_str()).bind(attempt.step.as_str()).bind(i64::from(attempt.number))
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

/// The stored output of one attempt.
#[derive(Clone)]
pub(crate) struct AttemptOutput {
    /// The `seq` of its first piece, which identifies it within the run.
    pub(crate) first_seq: u64,
    pub(crate) step: StepName,
    pub(crate) attempt: u32,
    /// Each piece is taken to end at its `end_offset`. So the start is not 0 if a notice has replaced the output.
    pub(crate) offsets: Range<i64>,
    attempt_run: String,
}

/// In the order in which the attempts first wrote.
pub(crate) async fn attempts(conn: &mut Conn, run: &RunId) -> Result<Vec<AttemptOutput>> {
    let found = query(
        "SELECT attempt_run, step, attempt, MIN(seq) AS first_seq, MIN(end_offset - LENGTH(data)) AS start_offset,
            MAX(end_offset) AS last_offset
         FROM output WHERE run = $1 GROUP BY attempt_run, step, attempt ORDER BY first_seq",
    );
    each(found.bind(run.as_str()).scan(conn).await?, |row| {
        Ok(AttemptOutput {
            first_seq: row.number("first_seq")?,
            step: row.parsed("step")?,
            attempt: row.number("attempt")?,
            offsets: row.number("start_offset")?..row.number("last_offset")?,
            attempt_run: row.text("attempt_run")?,
        })
    })
}

/// Returns the bytes at these offsets.
pub(crate) async fn read(conn: &mut Conn, run: &RunId, of: &AttemptOutput, offsets: Range<i64>) -> Result<Vec<u8>> {
    let found = query(
        "SELECT end_offset, data FROM output
         WHERE run = $1 AND attempt_run = $2 AND step = $3 AND attempt = $4 AND end_offset > $5
            AND end_offset - LENGTH(data) < $6
         ORDER BY end_offset",
    );
    let found = found.bind(run.as_str()).bind(of.attempt_run.as_str()).bind(of.step.as_str());
    let rows = found.bind(i64::from(of.attempt)).bind(offsets.start).bind(offsets.end).scan(conn).await?;
    let mut bytes = Vec::new();
    for row in rows {
        let data = row.bytes("data")?;
        let start = row.number::<i64>("end_offset")? - data.len() as i64;
        let index = |offset: i64| (offset - start).clamp(0, data.len() as i64) as usize;
        bytes.extend(data.get(index(offsets.start)..index(offsets.end)).unwrap_or_default());
    }
    Ok(bytes)
}
