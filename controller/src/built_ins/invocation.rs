//! What a built-in is given for one attempt of a step: its node, settings, files, output and saved notes.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use lastrites_model::api::Node;
use lastrites_model::runbook::With;
use lastrites_model::{RunId, Secret, StepName, Vars, decode_text, limited, printable};
use lastrites_protocol::OUTPUT_HEAD;
use lastrites_protocol::template::{self, Values};
use serde::de::DeserializeOwned;

use super::client::http;
use super::client::retry_after::RetryAfter;
use super::client::tls::Pem;
use super::connections::{Connection, Connections, connection_of};
use crate::aws;
use crate::error::Error;
use crate::lock::lock;
use crate::store::{Actor, Lock, Store, step_notes};

/// The default for a step's `name`.
pub(super) const NODE_NAME: &str = "{{ node.name }}";
const FILE_LIMIT: usize = 4 << 20;
const LINE_LIMIT: usize = 1000;

/// One attempt of a built-in step. It lasts across the retries within that attempt.
pub(crate) struct Invocation {
    pub(crate) store: Arc<Store>,
    pub(crate) connections: Arc<Connections>,
    pub(crate) node: Node,
    /// The vars of the runbook, the node and the run, merged.
    pub(crate) vars: Vars,
    /// The run's `LASTRITES_REASON`.
    pub(crate) reason: String,
    pub(crate) with: With,
    pub(crate) run: RunId,
    pub(crate) step: StepName,
    /// If set, only check connectivity and permissions, and change nothing.
    pub(crate) rehearse: bool,
    pub(crate) output: Box<dyn Fn(String) + Send + Sync>,
    pub(crate) state: Mutex<InvocationState>,
}

/// State that survives a retry, or that describes a call that was cancelled or timed out.
#[derive(Default)]
pub(crate) struct InvocationState {
    credentials: Vec<Secret<String>>,
    waiting_for: Option<String>,
    retry_after: RetryAfter,
    in_doubt: bool,
    written: u64,
}

#[derive(Debug)]
pub(crate) enum Failure {
    /// The built-in is retried. Examples: no connection, a busy server, a member that has not left yet.
    Transient(String),
    /// The attempt fails.
    Permanent(String),
}

impl From<String> for Failure {
    fn from(why: String) -> Self {
        Self::Permanent(why)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Transient(error.to_string())
    }
}

impl Invocation {
    pub(super) fn settings<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        Ok(serde_json::from_value(self.with.clone().into()).map_err(|error| format!("cannot use `with`: {error}"))?)
    }

    pub(super) fn connection<C: Connection>(&self) -> Result<C, Failure> {
        Ok(self.connections.get(&self.with)?)
    }

    pub(super) fn aws(&self) -> Result<Arc<aws::Client>, Failure> {
        Ok(self.connections.aws(connection_of(&self.with))?)
    }

    /// Renders a template for this node. `escape` is applied to the value of each field.
    pub(super) fn render(
        &self,
        template: &str,
        escape: impl Fn(&str) -> Result<String, String>,
    ) -> Result<String, Failure> {
        let values = Values { node_name: &self.node.name, instance_id: &self.node.instance_id, vars: &self.vars };
        Ok(template::fill(template, values, escape)?)
    }

    /// Renders the name of the record that the step acts on, without escaping. An empty field is an error,
    /// because the result could be another record's name.
    pub(super) fn target(&self, template: &str) -> Result<String, Failure> {
        self.render(template, |value| if value.is_empty() { Err("is empty".to_owned()) } else { Ok(value.to_owned()) })
    }

    /// Resolves a path from a connection's settings.
    pub(super) fn locate(&self, path: &Path) -> PathBuf {
        self.connections.locate(path)
    }

    /// Reads a file that the connection names. It is read each time, so that it can be rotated.
    pub(super) async fn read(&self, path: &Path) -> Result<String, Failure> {
        let path = self.locate(path);
        let bytes = async { limited::read_async(tokio::fs::File::open(&path).await?, FILE_LIMIT).await }.await;
        let text = bytes.map_err(|error| error.to_string());
        let text = text.and_then(|bytes| decode_text(&bytes).map_err(|error| error.to_string()));
        let text = text.and_then(|text| if text.trim().is_empty() { Err("it is empty".to_owned()) } else { Ok(text) });
        Ok(text.map_err(|why| format!("cannot use {}: {why}", path.display()))?)
    }

    pub(super) async fn pem(&self, path: &Path) -> Result<Pem, Failure> {
        Ok(Pem::new(self.locate(path).display(), &self.read(path).await?))
    }

    /// Like [`Self::read`], but trims the text and masks it in all later output.
    pub(super) async fn credential(&self, path: &Path) -> Result<Secret<String>, Failure> {
        let credential = self.read(path).await?.trim().to_owned();
        self.mask_credential(&credential);
        Ok(Secret::new(credential))
    }

    /// Masks a credential in all later output. A server may echo only the last word of `Basic …`, or may escape
    /// the credential, so those forms are masked too.
    pub(super) fn mask_credential(&self, credential: &str) {
        let credentials = &mut self.state().credentials;
        let parts =
            [credential].into_iter().chain(credential.split_whitespace().next_back()).filter(|part| !part.is_empty());
        let forms =
            parts.flat_map(|part| [part.to_owned(), part.replace('/', "\\/"), http::escape(part).unwrap_or_default()]);
        for form in forms {
            if credentials.iter().all(|known| *known.expose() != form) {
                credentials.push(Secret::new(form));
            }
        }
    }

    /// Writes one line of the step's output. The line may quote the external system.
    pub(crate) fn log(&self, line: impl Display) {
        let line = self.sanitize(&line.to_string()) + "\n";
        let mut state = self.state();
        let had_room = state.written < OUTPUT_HEAD;
        state.written += line.len() as u64;
        match (had_room, state.written < OUTPUT_HEAD) {
            (true, true) => (self.output)(line),
            (true, false) => (self.output)("[the rest of the output is left out]\n".to_owned()),
            (false, _) => {}
        }
    }

    /// Logs what the step is waiting for, if that has changed. It becomes the reason if the step times out.
    pub(crate) fn waiting(&self, why: impl Display) {
        let why = why.to_string();
        if self.state().waiting_for.replace(why.clone()).is_none_or(|before| before != why) {
            self.log(format_args!("waiting: {why}"));
        }
    }

    pub(crate) fn waiting_for(&self) -> Option<String> {
        self.state().waiting_for.clone()
    }

    pub(super) fn retry_after(&self) -> RetryAfter {
        self.state().retry_after.clone()
    }

    /// While this is set, a failure or a cancellation makes the step's outcome unknown, and there is no retry.
    pub(super) fn set_in_doubt(&self, in_doubt: bool) {
        self.state().in_doubt = in_doubt;
    }

    pub(crate) fn is_in_doubt(&self) -> bool {
        self.state().in_doubt
    }

    /// Makes text one line of limited length, with credentials masked. Masking comes first, because truncation
    /// could split a credential.
    pub(crate) fn sanitize(&self, text: &str) -> String {
        let mask = |text: String, credential: &Secret<String>| text.replace(credential.expose(), "***");
        let text = self.state().credentials.iter().fold(text.to_owned(), mask);
        let mut line: String = text.chars().take(LINE_LIMIT).collect();
        if line.len() < text.len() {
            line.push('…');
        }
        printable(&line).into_owned()
    }

    /// Saves a note for later calls of this step in this run. The note survives a crash.
    pub(super) async fn save_note(&self, note: &str) -> Result<(), Failure> {
        let (store, run, step, note) = (self.store.clone(), self.run.clone(), self.step.clone(), note.to_owned());
        let lock = Lock::on(&self.node.id);
        // Use a separate task, so that cancelling the step cannot break a shared commit.
        let kept = tokio::spawn(async move {
            let mut tx = store.begin(lock, Actor::Controller).await?;
            step_notes::set(&mut tx, &run, &step, &note).await?;
            tx.commit().await
        });
        Ok(kept.await.map_err(|error| Failure::Transient(error.to_string()))??)
    }

    pub(super) async fn load_note(&self) -> Result<Option<String>, Failure> {
        Ok(step_notes::get(&mut self.store.read().await?, &self.run, &self.step).await?)
    }

    fn state(&self) -> MutexGuard<'_, InvocationState> {
        lock(&self.state)
    }
}
