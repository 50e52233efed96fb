//! Has the host's own shell read a run's scripts before the run begins.

use std::path::{Path, PathBuf};

use lastrites_protocol::message::{CheckSyntax, SyntaxChecked, ToController};
use lastrites_protocol::{StepBody, StepName, Work};

use crate::link::Outbox;
use crate::signers::Signers;

/// Returns at once, and answers when the shells have.
pub(crate) fn check(CheckSyntax { number, bodies }: CheckSyntax, trusted_signers: Option<PathBuf>, outbox: Outbox) {
    tokio::task::spawn_blocking(move || {
        let errors = bodies.iter().filter_map(|body| error_in(body, trusted_signers.as_deref())).collect();
        outbox.send_first(&ToController::SyntaxChecked(SyntaxChecked { number, errors }));
    });
}

fn error_in(body: &[u8], trusted_signers: Option<&Path>) -> Option<(StepName, String)> {
    let body = StepBody::from_bytes(body).ok()?;
    let Work::Script { script, user, .. } = &body.work else { return None };
    // A script names the program that checks it, so one that may not run is not checked either.
    let admitted = trusted_signers.map_or(Ok(()), |file| Ok(Signers::read(file)?.admit(&body)?));
    let why = admitted.and_then(|()| lastrites_script::check_syntax(script, user.as_deref())).err()?;
    Some((body.name, why))
}
