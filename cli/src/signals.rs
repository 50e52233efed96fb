//! Being told to stop.

use lastrites_model::api::{Code, Problem};
use tokio::signal::unix::{SignalKind, signal};

/// Resolves on the first of these signals. They are caught from this call on, not the first poll.
pub(crate) fn any_of(kinds: &[SignalKind]) -> Result<impl Future<Output = Problem> + use<>, Problem> {
    let mut waits = Vec::new();
    for &kind in kinds {
        let mut signal = signal(kind).map_err(|error| Problem::invalid(format!("cannot catch signals: {error}")))?;
        waits.push(Box::pin(async move {
            signal.recv().await;
            // As a shell reports a command that the signal killed.
            let exit_code = u8::try_from(128 + kind.as_raw_value()).unwrap_or(u8::MAX);
            Problem { exit_code, ..Problem::new(Code::Interrupted, "interrupted") }
        }));
    }
    Ok(async { futures_util::future::select_all(waits).await.0 })
}

/// Ctrl-C or SIGTERM.
pub(crate) fn stop() -> Result<impl Future<Output = Problem>, Problem> {
    any_of(&[SignalKind::interrupt(), SignalKind::terminate()])
}
