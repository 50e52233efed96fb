//! Without the gate, the provider evaluates its parent's plan itself, once for all of its resources.

use std::collections::{BTreeMap, BTreeSet};

use lastrites_client::Client;
use lastrites_model::api::Key;
use lastrites_model::runbook::IfUnreachable;
use lastrites_terraform_core::command_line::Action;
use lastrites_terraform_core::evaluation::{
    Evaluation, FleetNeed, NodeOverrides, PlainApplyFindings, Replacement, Rules, RunbookEdit, evaluate, fetch_fleet,
    fleet_need,
};
use lastrites_terraform_core::plan::ShownPlan;
use lastrites_terraform_core::provider_contract::verdict_file::Verdicts;
use serde::{Deserialize, Serialize};

use super::Parent;
use super::cache::PlanCache;
use crate::plugin::Diagnostic;

const REPLACED: &str = "replaced";

/// The parts of an evaluation that the provider needs, in a form that can be cached.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Review {
    pub(crate) verdicts: Verdicts,
    pub(crate) findings: PlainApplyFindings,
    /// These must be applied before anything runs.
    pub(crate) edits: Vec<RunbookEdit>,
    /// Guards and hooks that must be replaced although none of their attributes change.
    pub(crate) replaced: BTreeSet<String>,
    /// Guards that must notify their nodes that a stop is expected.
    #[serde(rename = "telling")]
    pub(crate) notifying: BTreeSet<String>,
    /// This process created the review. Terraform is then still planning, unless it applies a saved plan.
    #[serde(skip)]
    pub(crate) is_new: bool,
}

#[derive(Clone)]
pub(crate) enum ReviewError {
    /// Why the plan cannot be fetched.
    PlanUnavailable(String),
    /// The nodes cannot be listed. `may_affect_hosts` is whether the plan may remove or stop a host.
    Controller { error: Diagnostic, may_affect_hosts: bool },
}

/// What a review needs from one `provider` block.
pub(crate) struct Reviewer<'a> {
    /// Blocks with the same configuration share one review.
    pub(crate) configuration_digest: &'a str,
    pub(crate) client: Result<&'a Client, Diagnostic>,
    pub(crate) if_unreachable: Option<IfUnreachable>,
    pub(crate) overrides: &'a NodeOverrides,
}

impl Reviewer<'_> {
    /// `is_planning` is false if the state may already have started to change.
    pub(crate) async fn review(&self, parent: &Parent, is_planning: bool) -> Result<Review, ReviewError> {
        let no_cache = |why| format!("a private directory cannot be created in TMPDIR: {why}");
        let cache = PlanCache::open(parent).await.map_err(no_cache).map_err(ReviewError::PlanUnavailable)?;
        let name = format!("review-{}", self.configuration_digest);
        if let Some(earlier) = cache.read(&name).and_then(|json| serde_json::from_str(&json).ok()) {
            return Ok(earlier);
        }
        let is_saved = matches!(parent.command_line.action, Action::ApplySaved(_));
        let fetched = match parent.read_cached(&cache) {
            Some(fetched) => fetched,
            None if is_planning || is_saved => parent.fetch(&cache, &[]).await,
            None => Err("Terraform did not call the provider while it planned".to_owned()),
        };
        let (mut review, stale) = self.evaluate(&fetched.map_err(ReviewError::PlanUnavailable)?).await?;
        // Another `provider` block may also have requested replacements.
        let mut replaced: BTreeMap<String, String> =
            cache.read(REPLACED).and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_default();
        if is_planning && !is_saved && !stale.is_empty() {
            // The provider will make the parent replace these. Only a new plan shows in which order that happens.
            replaced.extend(stale.into_iter().map(|it| (it.id.to_string(), format!("-replace={}", it.address))));
            store(&cache, REPLACED, &replaced)?;
            let options: Vec<_> = replaced.values().cloned().collect();
            let fetched = parent.fetch(&cache, &options).await.map_err(ReviewError::PlanUnavailable)?;
            (review, _) = self.evaluate(&fetched).await?;
        }
        review.replaced = replaced.into_keys().collect();
        store(&cache, &name, &review)?;
        Ok(Review { is_new: true, ..review })
    }

    async fn evaluate(&self, shown: &ShownPlan) -> Result<(Review, Vec<Replacement>), ReviewError> {
        let plan =
            shown.parse().map_err(|why| ReviewError::PlanUnavailable(format!("the plan cannot be used: {why}")))?;
        let rules = Rules { if_unreachable: self.if_unreachable, ..Rules::default() };
        let failed = |error| ReviewError::Controller {
            error,
            may_affect_hosts: matches!(fleet_need(&plan, &rules), FleetNeed::Required),
        };
        let client = self.client.clone().map_err(failed)?;
        let fleet = fetch_fleet(client, &plan, &rules).await.map_err(|problem| failed(problem.into()))?;
        let evaluation = evaluate(&plan, &fleet, &rules);
        let findings = evaluation.without_gate(self.overrides);
        let notifying = evaluation.stops.iter().filter(|stop| stop.on_shutdown).filter_map(|stop| stop.guard.as_ref());
        let notifying = notifying.map(Key::to_string).collect();
        let Evaluation { verdicts, edits, to_replace, .. } = evaluation;
        Ok((Review { verdicts, findings, edits, notifying, ..Review::default() }, to_replace))
    }
}

fn store(cache: &PlanCache, name: &str, value: &impl Serialize) -> Result<(), ReviewError> {
    let json = serde_json::to_vec(value).expect("its maps have strings as keys");
    cache.write(name, &json).map(drop).map_err(ReviewError::PlanUnavailable)
}

impl From<ReviewError> for Diagnostic {
    fn from(error: ReviewError) -> Self {
        let why = match error {
            ReviewError::Controller { error, .. } => return error,
            ReviewError::PlanUnavailable(why) => why,
        };
        Self::new(
            "The lastrites provider cannot get Terraform's plan",
            format!(
                "A guard or a hook runs only if the plan removes its host. The provider runs Terraform again to \
                     see that, but {why}."
            ),
        )
        .and(
            "You can also apply a plan that was saved with `plan -out`, or use the gate. Or, on the provider, list \
             the nodes whose hosts are destroyed in `tear_down_nodes`, and those whose hosts stay in `skip_nodes`.",
        )
        .and(
            "Only if the host of every destroyed guard is destroyed too, set LASTRITES_READ_PLAN=false, or add to the \
             provider block:\n  read_plan = false",
        )
    }
}
