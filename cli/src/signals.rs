//! Being told to stop.

use lastrites_model::api::{Code, Problem};
use nix::sys::signal::{self, SigHandler, Signal};
use tokio::signal::unix::{SignalKind, signal};

/// Resolves on the first of these signals. They are caught from this call on, not the first poll.
pub(crate) fn any_of(kinds: &[SignalKind]) -> Result<impl Future<Output = Problem> + use<>, Problem> {
    let mut waits = Vec::new();
    for &kind in kinds {
        let mut signal = signal(kind).map_err(|error| Problem::invalid(format!("cannot catch signals: {error}")))?;
        waits.push(Box::pin(async move {
            signal.recv().await;
            Problem { exit_code: exit_code(kind), ..Problem::new(Code::Interrupted, "interrupted") }
        }));
    }
    Ok(async { futures_util::future::select_all(waits).await.0 })
}

/// Ctrl-C or SIGTERM.
pub(crate) fn stop() -> Result<impl Future<Output = Problem>, Problem> {
    any_of(&[SignalKind::interrupt(), SignalKind::terminate()])
}

/// Dies of Ctrl-C if that is what `code` stands for. A shell takes a command that merely exits to
/// have dealt with the key, and goes on with its loop: to the teardown of the next node.
#[allow(unsafe_code, reason = "tokio has no way to give a signal back")]
pub(crate) fn pass_on_interrupt(code: u8) {
    if code == exit_code(SignalKind::interrupt()) {
        // SAFETY: the default action runs no code of ours, and the old handler is not used.
        let restored = unsafe { signal::signal(Signal::SIGINT, SigHandler::SigDfl) };
        let _ = restored.and_then(|_| signal::raise(Signal::SIGINT));
    }
}

/// As a shell reports a command that the signal killed.
fn exit_code(kind: SignalKind) -> u8 {
    u8::try_from(128 + kind.as_raw_value()).unwrap_or(u8::MAX)
}
