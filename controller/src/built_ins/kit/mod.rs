//! What built-in steps are made from.

pub(super) mod connections;
pub(super) mod ownership;
pub(super) mod task;
pub(super) mod web;
