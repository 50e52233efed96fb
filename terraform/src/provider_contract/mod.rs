//! What the gate and the provider must agree on. They may come from different releases, so these are released formats.

pub mod records;
pub mod run_file;
pub mod verdict_file;

use lastrites_model::api::Problem;

/// `LASTRITES_READ_PLAN`: whether the provider reads the plan itself when there is no gate.
pub fn read_plan_variable() -> Result<Option<bool>, Problem> {
    let text = std::env::var("LASTRITES_READ_PLAN").ok().filter(|text| !text.is_empty());
    text.map(|text| text.parse().map_err(|_| Problem::invalid("LASTRITES_READ_PLAN must be true or false"))).transpose()
}
