//! What built-in steps are made from.

pub(super) mod connections;
pub(super) mod ownership;
pub(super) mod retry_after;
pub(super) mod task;
pub(super) mod tls;
pub(super) mod trust;
pub(super) mod web;
