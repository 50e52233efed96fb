//! The return type of every command.

use lastrites_model::api::Problem;

/// The exit code of a command that has printed its result, or the error that stopped it.
pub(crate) type Exit = Result<u8, Problem>;
