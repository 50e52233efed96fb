//! The built-in steps, which a runbook selects with `uses`.
//!
//! Each built-in is a file or a directory in [`steps`]. The other modules are what they share:
//!
//! - [`invocation`]: a step's settings, templates, credentials and output.
//! - [`connections`]: the `[connections.NAME]` tables of the controller's config.
//! - [`ownership`]: whether a record in an external system belongs to this node.
//! - [`addresses`]: the same for the IP addresses in a record.
//! - [`client`]: HTTP and TLS clients.
//!
//! To add a built-in:
//!
//! 1. Add a file in `steps/`. `steps/consul.rs` is a good example. Its `BUILT_IN` constant has the name, the keys
//!    of `with`, the type of its connection and a `run` function.
//! 2. Add the constant to [`steps::ALL`].
//! 3. Write `run` so that it can start again from the beginning at any time. Return [`Failure::Transient`] to be
//!    retried. Change nothing if [`Invocation::rehearse`] is set.
//! 4. Before deleting a record, call [`Invocation::owner`], because a successor may have the same name.
//! 5. Test it against the real service in `tests/system/`, and describe it in the manual.
//!
//! A built-in that runs on the node has only its signature here, like `steps/unmount.rs`. Its code is in
//! `agent/src/built_ins/`.

mod addresses;
mod client;
mod connections;
mod invocation;
mod ownership;
mod steps;

use futures_util::future::BoxFuture;
use lastrites_model::runbook::Signature;

use self::connections::Kind;
pub(crate) use self::connections::{Connections, connection_of, system_tls};
pub(crate) use self::invocation::{Failure, Invocation};
use self::steps::ALL;

struct BuiltIn {
    signature: Signature,
    /// `None` if the agent runs this built-in.
    runner: Option<Runner>,
}

/// How the controller runs a built-in.
#[derive(Clone, Copy)]
struct Runner {
    /// The kind of connection that `with.connection` must name. A namespace needs a grant for that connection, so a
    /// built-in must reach files, credentials and the network only through it.
    connection: Kind,
    /// Runs the step from the beginning. It is called again after a [`Failure::Transient`], and after a crash.
    run: fn(&Invocation) -> BoxFuture<'_, Result<(), Failure>>,
}

/// The signatures of all built-ins, for validating a runbook's `uses` and `with`.
pub fn signatures() -> Vec<Signature> {
    ALL.iter().map(|built_in| built_in.signature).collect()
}

fn runner(uses: &str) -> Option<Runner> {
    ALL.iter().find(|built_in| built_in.signature.name == uses)?.runner
}

/// Calls the built-in once. First waits for any `Retry-After` that an earlier call received.
pub(crate) async fn run(uses: &str, invocation: &Invocation) -> Result<(), Failure> {
    let runner = runner(uses).ok_or_else(|| format!("this controller has no built-in {uses}: upgrade it"))?;
    let retry_after = invocation.retry_after();
    retry_after.wait().await;
    (runner.run)(invocation).await.map_err(|failure| match failure {
        Failure::Transient(why) => Failure::Transient(retry_after.explain(why)),
        permanent @ Failure::Permanent(_) => permanent,
    })
}
