//! Handles the signals that interrupt a command.

use lastrites_model::api::{Code, Problem};
use nix::sys::signal::{self, SigHandler, Signal};
use tokio::signal::unix::{SignalKind, signal};

/// Resolves on the first of these signals. The handlers are installed by this call, not by the first poll.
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

/// Resolves on Ctrl-C or SIGTERM.
pub(crate) fn stop() -> Result<impl Future<Output = Problem>, Problem> {
    any_of(&[SignalKind::interrupt(), SignalKind::terminate()])
}

/// Kills this process with SIGINT if `code` means Ctrl-C. If the process only exited, a shell would assume that
/// Ctrl-C was handled and continue its loop, for example with the teardown of the next node.
#[allow(unsafe_code, reason = "tokio cannot restore the default action of a signal")]
pub(crate) fn reraise_if_interrupted(code: u8) {
    if code == exit_code(SignalKind::interrupt()) {
        // SAFETY: the default action runs none of this program's code, and the old handler is not used.
        let restored = unsafe { signal::signal(Signal::SIGINT, SigHandler::SigDfl) };
        let _ = restored.and_then(|_| signal::raise(Signal::SIGINT));
    }
}

/// The exit code that a shell reports for a command that this signal killed.
fn exit_code(kind: SignalKind) -> u8 {
    u8::try_from(128 + kind.as_raw_value()).unwrap_or(u8::MAX)
}
