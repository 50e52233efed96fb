//! The workflow of `lastrites terraform check`: finds what a plain `terraform apply` of a plan would get wrong. It
//! changes nothing.

use std::path::{Path, PathBuf};

use lastrites_model::api::Problem;

use super::arguments::Arguments;
use super::prepare::{fetch_fleet, unusable_plan};
use super::session::Session;
use super::{Frontend, Report};
use crate::evaluation::{Rules, evaluate};
use crate::plan::{PlanFile, SavedPlan, ShownPlan};
use crate::provider_contract::read_plan_variable;

pub struct CheckResult {
    pub report: Report,
    /// The address of each resource that a plain apply would get wrong, with the rest of the sentence "a plain apply
    /// would …".
    pub errors: Vec<(String, &'static str)>,
}

/// `file` is a saved plan or a plan's JSON. Terraform (`binary`) is run only for a saved plan.
pub async fn check(
    frontend: &impl Frontend,
    file: &Path,
    binary: PathBuf,
    rules: &Rules,
) -> Result<CheckResult, Problem> {
    let (shown, mut session) = match PlanFile::read(file).map_err(unusable_plan(file))? {
        PlanFile::Json(json) => (ShownPlan { json, saved: SavedPlan::default() }, None),
        PlanFile::Saved(saved) => {
            let mut session = Session::start(binary, Arguments::default(), Vec::new(), true)?;
            session.use_saved_plan(&saved)?;
            (ShownPlan { json: session.show().await?, saved }, Some(session))
        }
    };
    let plan = shown.parse().map_err(unusable_plan(file))?;
    let (_, fleet) = match &mut session {
        Some(session) => session.unless_interrupted(fetch_fleet(frontend, &plan, rules, None)).await??,
        None => fetch_fleet(frontend, &plan, rules, None).await?,
    };
    let evaluation = evaluate(&plan, &fleet, rules);
    let mut report = Report::new(&evaluation);
    frontend.show_evaluation(&report);

    let reads_plan = plan.provider_reads_plan() && read_plan_variable()? != Some(false);
    let errors = evaluation.plain_apply_errors(reads_plan).into_iter();
    let errors: Vec<_> = errors.map(|(address, error)| (address.to_owned(), error)).collect();
    report.exit_code = u8::from(!errors.is_empty() || !report.refusals.is_empty());
    Ok(CheckResult { report, errors })
}
