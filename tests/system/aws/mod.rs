//! Tests with the real AWS provider against the emulator moto, with a real agent for each instance.

mod cloud;
mod stack;
mod timeline;

mod built_ins;
mod drains;
mod group_deletions;
mod groups;
mod lifecycle;
mod names;
mod replacements;
mod stops;
mod terminations;

pub(crate) use cloud::installed;
