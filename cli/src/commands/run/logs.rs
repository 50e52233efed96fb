//! `lastrites run logs`: prints the output of a run's steps.

use lastrites_client::{Client, Watch};
use lastrites_model::api::{Cursor, Problem, WatchEvent};
use lastrites_model::{RunId, StepName, printable};
use serde::Serialize;

use super::status_line;
use crate::live::Lines;
use crate::screen::{Screen, paint};

/// The output of one attempt of a step.
#[derive(Serialize)]
struct AttemptLog {
    step: StepName,
    attempt: u32,
    #[serde(serialize_with = "as_text")]
    output: Vec<u8>,
}

pub(super) async fn logs(client: &Client, screen: &Screen, run: RunId, follow: bool) -> Result<(), Problem> {
    let mut watch = Watch::new(client, vec![Cursor { run_id: run, after: 0 }], follow, None);
    let (mut logs, mut lines, mut last) = (Vec::<AttemptLog>::new(), Lines::default(), None);
    while let Some(event) = watch.next().await? {
        let output = match event {
            WatchEvent::Output(output) => output,
            WatchEvent::Run(run) => {
                last = Some(run);
                continue;
            }
            WatchEvent::Heartbeat => continue,
        };
        if logs.last().is_none_or(|log| (&log.step, log.attempt) != (&output.step, output.attempt)) {
            if !screen.is_json() {
                screen.stream(&lines.flush());
                let heading = format!("▸ step {}, attempt {}", printable(output.step.as_str()), output.attempt);
                screen.note(paint(heading).cyan());
            }
            logs.push(AttemptLog { step: output.step, attempt: output.attempt, output: Vec::new() });
        }
        match logs.last_mut().filter(|_| screen.is_json()) {
            Some(log) => log.output.extend(output.data),
            None => screen.stream(&lines.push(&output.data)),
        }
        if screen.is_stdout_closed() {
            return Ok(());
        }
    }
    screen.stream(&lines.flush());
    screen.document(&logs);
    last.iter().for_each(|run| screen.note(status_line(run)));
    Ok(())
}

fn as_text<S: serde::Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&String::from_utf8_lossy(bytes))
}
