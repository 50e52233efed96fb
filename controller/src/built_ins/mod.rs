//! The built-in steps. Each is one file here, and one line of [`ALL`]. What they share is in `kit`.

mod chef;
mod consul;
mod dns;
mod http;
mod kit;
mod kubernetes;
mod unmount;

use futures_util::future::BoxFuture;
use lastrites_model::runbook::Signature;

pub(crate) use self::kit::connections::Connections;
use self::kit::connections::Kind;
pub(crate) use self::kit::task::{Failure, Task};

const ALL: &[BuiltIn] = &[
    chef::BUILT_IN,
    consul::BUILT_IN,
    dns::BUILT_IN,
    http::BUILT_IN,
    kubernetes::delete_node::BUILT_IN,
    kubernetes::drain::BUILT_IN,
    unmount::BUILT_IN,
];

pub(crate) struct BuiltIn {
    signature: Signature,
    /// None for one that the agent runs.
    work: Option<Work>,
}

#[derive(Clone, Copy)]
struct Work {
    /// The kind of connection that its `with.connection` must name.
    connection: Kind,
    /// One try, from the top: it is called again after a [`Failure::Passing`], and after a crash.
    run: fn(&Task) -> BoxFuture<'_, Result<(), Failure>>,
}

/// What it takes to check a runbook's `uses` and `with`.
pub fn signatures() -> Vec<Signature> {
    ALL.iter().map(|built_in| built_in.signature).collect()
}

fn work(uses: &str) -> Option<Work> {
    ALL.iter().find(|built_in| built_in.signature.name == uses)?.work
}

/// Tries once, and not before the time that the server named to an earlier try.
pub(crate) async fn run(uses: &str, task: &Task) -> Result<(), Failure> {
    let work = work(uses).ok_or_else(|| format!("this controller has no built-in {uses}: upgrade it"))?;
    let retry_after = task.retry_after();
    retry_after.wait().await;
    (work.run)(task).await.map_err(|failure| match failure {
        Failure::Passing(why) => Failure::Passing(retry_after.explain(why)),
        lasting @ Failure::Lasting(_) => lasting,
    })
}
