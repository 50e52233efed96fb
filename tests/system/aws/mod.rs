//! Tests with the real AWS provider against the emulator moto, with a real agent for each instance.

mod cloud;
mod stack;
mod timeline;

mod drains;
mod groups;
mod lifecycle;
mod names;
mod stops;
mod terminations;
