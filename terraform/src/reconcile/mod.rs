//! The workflow of `lastrites terraform reconcile`: compares the hosts of a state with the nodes, and changes neither.

mod comparison;
mod emit;
mod report;
#[cfg(test)]
mod tests;

use std::path::Path;

use lastrites_client::{Client, Selector};
use lastrites_model::api::Problem;

pub use self::comparison::{ComparedHost, Comparison, NodeMatch, compare, referenced_nodes};
use crate::fleet::Fleet;
use crate::hosts::HostType;
use crate::state::State;

/// Reads the state in `file` (`-` is stdin), fetches the nodes, and passes the comparison to `present`. The client is
/// created only after the state has been parsed, so that an unusable state is reported first.
pub async fn reconcile<T>(
    file: &Path,
    selector: Option<&Selector>,
    host_types: &[HostType],
    client: impl FnOnce() -> Result<Client, Problem>,
    present: impl FnOnce(&Comparison<'_, '_>) -> T,
) -> Result<T, Problem> {
    let unusable = |why| {
        Problem::invalid(format!("cannot use the state {}: {why}", file.display()))
            .hint("Give a Terraform state file, or pipe in `terraform state pull` and give - as the file.")
    };
    let json = State::read(file).map_err(unusable)?;
    let state = State::parse(&json).map_err(unusable)?;
    let client = client()?;
    let fleet = Fleet::fetch_nodes(&client, &client.controller().await?, selector, &referenced_nodes(&state)).await?;
    Ok(present(&compare(&state, &fleet, host_types)))
}
