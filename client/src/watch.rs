//! Streams the state and output of many runs over one connection. If the connection breaks, the stream is
//! reopened at the last position of each run, so that no output is lost or repeated.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use lastrites_model::RunId;
use lastrites_model::api::{Cursor, Problem, WatchEvent, WatchRequest};
use reqwest::{Method, Response};

use crate::retry::RetryPolicy;
use crate::{Client, diagnosis};

pub struct Watch<'a> {
    client: &'a Client,
    retry: RetryPolicy<'a>,
    cursors: Cursors,
    follow: bool,
    stream: Option<Stream>,
}

struct Stream {
    response: Response,
    received: Vec<u8>,
    /// The offset of the next line in `received`.
    start: usize,
    /// Runs whose state this stream has not sent yet.
    awaiting_state: BTreeSet<RunId>,
}

/// For each run that has not ended, the `seq` of the last output that was received.
struct Cursors(BTreeMap<RunId, u64>);

impl<'a> Watch<'a> {
    /// With `follow`, the watch continues until every run has ended. Otherwise it ends after the existing output.
    pub fn new(client: &'a Client, runs: Vec<Cursor>, follow: bool, wait: Option<Duration>) -> Self {
        let cursors = Cursors(runs.into_iter().map(|cursor| (cursor.run_id, cursor.after)).collect());
        Self { client, retry: RetryPolicy::new(client, wait), cursors, follow, stream: None }
    }

    /// Skips heartbeats and unknown events. Returns None only after everything that was requested has arrived.
    pub async fn next(&mut self) -> Result<Option<WatchEvent>, Problem> {
        while !self.cursors.0.is_empty() {
            match self.read().await {
                Ok(None) => break,
                Ok(Some(event)) => {
                    self.retry.record_contact();
                    if self.cursors.advance(&event) {
                        return Ok(Some(event));
                    }
                }
                Err(problem) => {
                    self.stream = None;
                    self.retry.back_off(problem).await?;
                }
            }
        }
        Ok(None)
    }

    async fn read(&mut self) -> Result<Option<WatchEvent>, Problem> {
        let client = self.client;
        let stream = match &mut self.stream {
            Some(stream) => stream,
            closed => {
                let request = WatchRequest { runs: self.cursors.to_vec(), follow: self.follow };
                let response = client.open(client.request(Method::POST, "watch").json(&request)).await?;
                let awaiting_state = self.cursors.0.keys().cloned().collect();
                closed.insert(Stream { response, received: Vec::new(), start: 0, awaiting_state })
            }
        };
        let complete = !self.follow && stream.awaiting_state.is_empty();
        match stream.next_line().await.map_err(|error| client.diagnose(&error))? {
            Some(line) => {
                let event = client.decode(line)?;
                if let WatchEvent::Run(run) = &event {
                    stream.awaiting_state.remove(&run.id);
                }
                Ok(Some(event))
            }
            None if complete => Ok(None),
            None => Err(diagnosis::connection_lost(client.url(), "it closed the connection")),
        }
    }
}

impl Stream {
    async fn next_line(&mut self) -> reqwest::Result<Option<&[u8]>> {
        let mut searched = self.start;
        loop {
            if let Some(length) = memchr::memchr(b'\n', &self.received[searched..]) {
                let line = self.start..searched + length;
                self.start = line.end + 1;
                return Ok(Some(&self.received[line]));
            }
            self.received.drain(..std::mem::take(&mut self.start));
            searched = self.received.len();
            match self.response.chunk().await? {
                Some(chunk) => self.received.extend_from_slice(&chunk),
                None => return Ok(None),
            }
        }
    }
}

impl Cursors {
    fn to_vec(&self) -> Vec<Cursor> {
        self.0.iter().map(|(run, after)| Cursor { run_id: run.clone(), after: *after }).collect()
    }

    /// Records the event. Returns false if it is a heartbeat, a duplicate, or about a run that is not watched.
    fn advance(&mut self, event: &WatchEvent) -> bool {
        match event {
            WatchEvent::Run(run) if run.exit_code.is_some() => self.0.remove(&run.id).is_some(),
            WatchEvent::Run(run) => self.0.contains_key(&run.id),
            WatchEvent::Output(output) => match self.0.get_mut(&output.run_id) {
                Some(after) if output.seq > *after => {
                    *after = output.seq;
                    true
                }
                _ => false,
            },
            WatchEvent::Heartbeat => false,
        }
    }
}
