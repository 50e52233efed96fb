//! The `tracing` spans that add a node, a run and a step to log lines.
//!
//! All spans have the level INFO, so that they appear at the default log level. Never record a secret in a span,
//! and pass any text from a node through [`printable`].

use std::net::SocketAddr;

use lastrites_model::machine::NodeRef;
use lastrites_model::{NodeId, RunId, printable};
use lastrites_protocol::AttemptId;
use tracing::{Span, info_span};

/// An agent's connection, until its node is known.
pub(crate) fn handshake(peer: SocketAddr) -> Span {
    info_span!("handshake", %peer)
}

/// A node's link.
pub(crate) fn link(node: &NodeId, peer: SocketAddr) -> Span {
    info_span!("node", id = %node, %peer)
}

/// A run, inside a span for its node. The current span is ignored, so that a run's lines look the same whether a
/// caller, a link or a timer caused them.
pub(crate) fn run(node: NodeRef<'_>, run: &RunId) -> Span {
    let node = info_span!(parent: None, "node", id = %node.id, name = &*printable(node.name));
    info_span!(parent: &node, "run", id = %run)
}

/// One attempt of a step, inside the span of its [`run`].
pub(crate) fn step(run: &Span, attempt: &AttemptId) -> Span {
    info_span!(parent: run, "step", name = attempt.step.as_str(), attempt = attempt.number)
}
