//! Checks the syntax of a run's scripts with the host's own shell, before the run starts.

use std::path::{Path, PathBuf};

use lastrites_protocol::message::{CheckSyntax, SyntaxChecked, ToController};
use lastrites_protocol::{StepBody, StepName, Work};

use crate::link::Outbox;
use crate::steps::Signers;

/// Returns immediately, and sends the response when the check has finished.
pub(crate) fn start(CheckSyntax { number, bodies }: CheckSyntax, trusted_signers: Option<PathBuf>, outbox: Outbox) {
    tokio::task::spawn_blocking(move || {
        let errors = bodies.iter().filter_map(|body| find_error(body, trusted_signers.as_deref())).collect();
        outbox.send_first(&ToController::SyntaxChecked(SyntaxChecked { number, errors }));
    });
}

fn find_error(body: &[u8], trusted_signers: Option<&Path>) -> Option<(StepName, String)> {
    let body = StepBody::from_bytes(body).ok()?;
    let Work::Script { script, user, .. } = &body.work else { return None };
    // The script's `#!` line chooses the program that checks it, so verify the signature first.
    let verified = trusted_signers.map_or(Ok(()), |file| Ok(Signers::read(file)?.verify(&body)?));
    let error = verified.and_then(|()| lastrites_script::check_syntax(script, user.as_deref())).err()?;
    Some((body.name, error))
}
