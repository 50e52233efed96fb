//! One stream of the state and output of many runs. When it breaks it is opened again where each
//! run had got to, so that no output is lost or doubled.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use lastrites_model::RunId;
use lastrites_model::api::{Cursor, Problem, WatchEvent, WatchRequest};
use reqwest::{Method, Response};

use crate::patience::Patience;
use crate::{Client, diagnosis};

pub struct Watch<'a> {
    client: &'a Client,
    patience: Patience<'a>,
    places: Places,
    follow: bool,
    stream: Option<Stream>,
}

struct Stream {
    response: Response,
    received: Vec<u8>,
    /// Where the next line begins in `received`.
    start: usize,
    /// Runs whose state this stream has yet to send.
    untold: BTreeSet<RunId>,
}

/// The `seq` of the last output of each run that has not had its last word.
struct Places(BTreeMap<RunId, u64>);

impl<'a> Watch<'a> {
    /// With `follow`, it goes on until every run is over. Otherwise it ends with what there is.
    pub fn new(client: &'a Client, runs: Vec<Cursor>, follow: bool, wait: Option<Duration>) -> Self {
        let places = Places(runs.into_iter().map(|cursor| (cursor.run_id, cursor.after)).collect());
        Self { client, patience: Patience::new(client, wait), places, follow, stream: None }
    }

    /// Never a heartbeat. None only when all that was asked for has come.
    pub async fn next(&mut self) -> Result<Option<WatchEvent>, Problem> {
        while !self.places.0.is_empty() {
            match self.read().await {
                Ok(None) => break,
                Ok(Some(event)) => {
                    self.patience.heard();
                    if self.places.advance(&event) {
                        return Ok(Some(event));
                    }
                }
                Err(problem) => {
                    self.stream = None;
                    self.patience.pause(problem).await?;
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
                let request = WatchRequest { runs: self.places.cursors(), follow: self.follow };
                let response = client.open(client.request(Method::POST, "watch").json(&request)).await?;
                let untold = self.places.0.keys().cloned().collect();
                closed.insert(Stream { response, received: Vec::new(), start: 0, untold })
            }
        };
        let complete = !self.follow && stream.untold.is_empty();
        match stream.line().await.map_err(|error| client.failed(&error))? {
            Some(line) => {
                let event = client.decode(line)?;
                if let WatchEvent::Run(run) = &event {
                    stream.untold.remove(&run.id);
                }
                Ok(Some(event))
            }
            None if complete => Ok(None),
            None => Err(diagnosis::unreachable(format!("lost the controller at {}: it hung up", client.url()))),
        }
    }
}

impl Stream {
    async fn line(&mut self) -> reqwest::Result<Option<&[u8]>> {
        let mut searched = self.start;
        loop {
            if let Some(length) = self.received[searched..].iter().position(|byte| *byte == b'\n') {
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

impl Places {
    fn cursors(&self) -> Vec<Cursor> {
        self.0.iter().map(|(run, after)| Cursor { run_id: run.clone(), after: *after }).collect()
    }

    /// Whether the event is news.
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
