//! One attempt of a built-in: all that it may know and do, besides talking to its outside system.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use lastrites_model::api::Node;
use lastrites_model::runbook::With;
use lastrites_model::{RunId, Secret, StepName, Vars, decode_text, printable};
use lastrites_protocol::OUTPUT_HEAD;
use lastrites_protocol::template::{self, Values};
use serde::de::DeserializeOwned;
use tokio::io::AsyncReadExt;

use super::connections::Connection;
use super::retry_after::RetryAfter;
use super::tls::Pem;
use super::web;
use crate::context::Context;
use crate::error::Error;
use crate::store::{Actor, notes};

/// The target of a step that names none.
pub(in crate::built_ins) const NODE_NAME: &str = "{{ node.name }}";
const FILE_LIMIT: u64 = 4 << 20;
const LINE_LIMIT: usize = 1000;

pub(crate) struct Task {
    pub(crate) context: Arc<Context>,
    pub(crate) node: Node,
    /// The runbook's, the node's and the run's.
    pub(crate) vars: Vars,
    pub(crate) with: With,
    pub(crate) run: RunId,
    pub(crate) step: StepName,
    /// Prove reach and permission, and change nothing.
    pub(crate) rehearse: bool,
    pub(crate) output: Box<dyn Fn(String) + Send + Sync>,
    pub(crate) standing: Mutex<Standing>,
}

/// What outlasts a try, or tells how one stood when it was cut off.
#[derive(Default)]
pub(crate) struct Standing {
    credentials: Vec<Secret<String>>,
    waiting_for: Option<String>,
    retry_after: RetryAfter,
    in_doubt: bool,
    written: u64,
}

#[derive(Debug)]
pub(crate) enum Failure {
    /// Worth another try: no connection, a busy server, a member that has yet to leave.
    Passing(String),
    Lasting(String),
}

impl From<String> for Failure {
    fn from(why: String) -> Self {
        Self::Lasting(why)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Passing(error.to_string())
    }
}

impl Task {
    pub(in crate::built_ins) fn settings<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        Ok(serde_json::from_value(self.with.clone().into()).map_err(|error| format!("cannot use `with`: {error}"))?)
    }

    pub(in crate::built_ins) fn connection<C: Connection>(&self) -> Result<C, Failure> {
        Ok(self.context.config.connections.get(&self.with)?)
    }

    pub(in crate::built_ins) fn fill(
        &self,
        template: &str,
        escape: impl Fn(&str) -> Result<String, String>,
    ) -> Result<String, Failure> {
        let values = Values { node_name: &self.node.name, instance_id: &self.node.instance_id, vars: &self.vars };
        Ok(template::fill(template, values, escape)?)
    }

    /// The name of what the step acts on, unescaped. An empty field would make it another's name.
    pub(in crate::built_ins) fn target(&self, template: &str) -> Result<String, Failure> {
        self.fill(template, |value| if value.is_empty() { Err("is empty".to_owned()) } else { Ok(value.to_owned()) })
    }

    /// Where a path in a connection leads.
    pub(in crate::built_ins) fn locate(&self, path: &Path) -> PathBuf {
        self.context.config.connections.locate(path)
    }

    /// A file that the connection names, read anew so that it can be rotated.
    pub(in crate::built_ins) async fn read(&self, path: &Path) -> Result<String, Failure> {
        let (path, mut bytes) = (self.locate(path), Vec::new());
        let read = async { tokio::fs::File::open(&path).await?.take(FILE_LIMIT + 1).read_to_end(&mut bytes).await };
        let text = match read.await {
            Ok(length) if length as u64 > FILE_LIMIT => {
                Err(format!("it is past the limit of {} MiB", FILE_LIMIT >> 20))
            }
            Ok(_) => decode_text(&bytes).map_err(|error| error.to_string()),
            Err(error) => Err(error.to_string()),
        };
        let text = text.and_then(|text| if text.trim().is_empty() { Err("it is empty".to_owned()) } else { Ok(text) });
        Ok(text.map_err(|why| format!("cannot use {}: {why}", path.display()))?)
    }

    pub(in crate::built_ins) async fn pem(&self, path: &Path) -> Result<Pem, Failure> {
        Ok(Pem::new(self.locate(path).display(), &self.read(path).await?))
    }

    /// As [`Self::read`], trimmed, and masked from then on in all that the step says.
    pub(in crate::built_ins) async fn credential(&self, path: &Path) -> Result<Secret<String>, Failure> {
        let credential = self.read(path).await?.trim().to_owned();
        self.conceal(&credential);
        Ok(Secret::new(credential))
    }

    /// A server may echo the last word of `Basic …` alone, and may escape it.
    pub(in crate::built_ins) fn conceal(&self, credential: &str) {
        let credentials = &mut self.standing().credentials;
        let parts =
            [credential].into_iter().chain(credential.split_whitespace().next_back()).filter(|part| !part.is_empty());
        let forms =
            parts.flat_map(|part| [part.to_owned(), part.replace('/', "\\/"), web::escape(part).unwrap_or_default()]);
        for form in forms {
            if credentials.iter().all(|known| *known.expose() != form) {
                credentials.push(Secret::new(form));
            }
        }
    }

    /// One line of output, which may quote the outside system.
    pub(crate) fn say(&self, line: impl Display) {
        let line = self.harmless(&line.to_string()) + "\n";
        let mut standing = self.standing();
        let had_room = standing.written < OUTPUT_HEAD;
        standing.written += line.len() as u64;
        match (had_room, standing.written < OUTPUT_HEAD) {
            (true, true) => (self.output)(line),
            (true, false) => (self.output)("[the rest of the output is left out]\n".to_owned()),
            (false, _) => {}
        }
    }

    /// Says what the step waits for, if that is news. It becomes the cause if the time runs out.
    pub(crate) fn waiting(&self, why: impl Display) {
        let why = why.to_string();
        if self.standing().waiting_for.replace(why.clone()).is_none_or(|before| before != why) {
            self.say(format_args!("waiting: {why}"));
        }
    }

    pub(crate) fn waiting_for(&self) -> Option<String> {
        self.standing().waiting_for.clone()
    }

    pub(in crate::built_ins) fn retry_after(&self) -> RetryAfter {
        self.standing().retry_after.clone()
    }

    /// While this is set, a try that fails or is cut off has an unknown outcome, and is the last.
    pub(in crate::built_ins) fn set_in_doubt(&self, in_doubt: bool) {
        self.standing().in_doubt = in_doubt;
    }

    pub(crate) fn is_in_doubt(&self) -> bool {
        self.standing().in_doubt
    }

    /// One line of bounded length, with no credential. Masking comes first, or a cut could hide one from it.
    pub(crate) fn harmless(&self, text: &str) -> String {
        let mask = |text: String, credential: &Secret<String>| text.replace(credential.expose(), "***");
        let text = self.standing().credentials.iter().fold(text.to_owned(), mask);
        let mut line: String = text.chars().take(LINE_LIMIT).collect();
        if line.len() < text.len() {
            line.push('…');
        }
        printable(&line).into_owned()
    }

    /// Keeps what this try has learnt, for later tries of the step in this run: also after a crash.
    pub(in crate::built_ins) async fn remember(&self, note: &str) -> Result<(), Failure> {
        let (context, run, step, note) = (self.context.clone(), self.run.clone(), self.step.clone(), note.to_owned());
        // In a task of its own, since a try that is cancelled must not spoil the commit that it shares.
        let kept = tokio::spawn(async move {
            let mut tx = context.store.begin(Actor::Controller).await?;
            notes::set(&mut tx, &run, &step, &note).await?;
            tx.commit().await
        });
        Ok(kept.await.map_err(|error| Failure::Passing(error.to_string()))??)
    }

    pub(in crate::built_ins) async fn recall(&self) -> Result<Option<String>, Failure> {
        Ok(notes::get(&mut self.context.store.read().await?, &self.run, &self.step).await?)
    }

    fn standing(&self) -> MutexGuard<'_, Standing> {
        self.standing.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
