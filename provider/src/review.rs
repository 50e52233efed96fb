//! With no gate, the provider judges its parent's plan itself, once for all of its resources.

use std::collections::{BTreeMap, BTreeSet};

use lastrites_model::api::Key;
use lastrites_terraform_core::command_line::Action;
use lastrites_terraform_core::survey;
use lastrites_terraform_core::verdict::{
    Edit, Findings, Judgement, Need, Replacement, Rules, judge, need, nodes_named,
};
use lastrites_terraform_core::verdict_file::Verdicts;
use serde::{Deserialize, Serialize};

use crate::parent::{Folder, Learned, Parent};
use crate::plugin::Diagnostic;
use crate::provider::Provider;

const REPLACED: &str = "replaced";

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Review {
    pub(crate) verdicts: Verdicts,
    pub(crate) findings: Findings,
    /// To be made before anything runs.
    pub(crate) edits: Vec<Edit>,
    /// Guards and hooks that are to be replaced, though nothing of their own changes.
    pub(crate) replaced: BTreeSet<String>,
    /// Guards that are to tell their nodes that a stop is no removal.
    pub(crate) telling: BTreeSet<String>,
    /// This process made it, and so Terraform is still planning, unless it has a saved plan.
    #[serde(skip)]
    pub(crate) is_new: bool,
}

#[derive(Clone)]
pub(crate) enum Failure {
    /// Why the plan cannot be learned.
    Unlearned(String),
    /// The nodes cannot be listed. `matters` is whether the plan may take or stop a host.
    Controller { error: Diagnostic, matters: bool },
}

/// `is_planning` is false for a call that comes when the state may have begun to change.
pub(crate) async fn review(provider: &Provider, parent: &Parent, is_planning: bool) -> Result<Review, Failure> {
    let folder = Folder::of(parent).await;
    let folder =
        folder.map_err(|why| Failure::Unlearned(format!("it cannot make a private folder in TMPDIR: {why}")))?;
    let name = format!("review-{}", provider.digest());
    if let Some(earlier) = folder.read(&name).and_then(|json| serde_json::from_str(&json).ok()) {
        return Ok(earlier);
    }
    let is_saved = matches!(parent.command_line.action, Action::ApplySaved(_));
    let learned = match parent.recall(&folder) {
        Some(learned) => learned,
        None if is_planning || is_saved => parent.learn(&folder, &[]).await,
        None => Err("it did not ask the provider while it planned".to_owned()),
    };
    let (mut review, stale) = judged(provider, &learned.map_err(Failure::Unlearned)?).await?;
    // Another block of the provider may have had guards replaced too.
    let mut replaced: BTreeMap<String, String> =
        folder.read(REPLACED).and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_default();
    if is_planning && !is_saved && !stale.is_empty() {
        // The parent will replace these at the provider's word. Only a plan shows in which order.
        replaced.extend(stale.into_iter().map(|it| (it.id.to_string(), format!("-replace={}", it.address))));
        keep(&folder, REPLACED, &replaced)?;
        let options: Vec<_> = replaced.values().cloned().collect();
        (review, _) = judged(provider, &parent.learn(&folder, &options).await.map_err(Failure::Unlearned)?).await?;
    }
    review.replaced = replaced.into_keys().collect();
    keep(&folder, &name, &review)?;
    Ok(Review { is_new: true, ..review })
}

fn keep(folder: &Folder, name: &str, value: &impl Serialize) -> Result<(), Failure> {
    let json = serde_json::to_vec(value).expect("its maps have strings as keys");
    folder.write(name, &json).map(drop).map_err(Failure::Unlearned)
}

async fn judged(provider: &Provider, learned: &Learned) -> Result<(Review, Vec<Replacement>), Failure> {
    let plan = learned.plan().map_err(Failure::Unlearned)?;
    let rules = Rules { if_unreachable: provider.settings.if_unreachable, ..Rules::default() };
    let failed = |error| Failure::Controller { error, matters: matches!(need(&plan, &rules), Need::Nodes(_)) };
    let client = provider.client().map_err(failed)?;
    let fleet = survey(client, None, &nodes_named(&plan)).await.map_err(|problem| failed(problem.into()))?;
    let judgement = judge(&plan, &fleet, &rules);
    let findings = judgement.without_gate(&provider.settings.waivers);
    let telling = judgement.stops.iter().filter(|stop| stop.on_shutdown).filter_map(|stop| stop.guard.as_ref());
    let telling = telling.map(Key::to_string).collect();
    let Judgement { verdicts, edits, to_replace, .. } = judgement;
    Ok((Review { verdicts, findings, edits, telling, ..Review::default() }, to_replace))
}

impl From<Failure> for Diagnostic {
    fn from(failure: Failure) -> Self {
        let why = match failure {
            Failure::Controller { error, .. } => return error,
            Failure::Unlearned(why) => why,
        };
        Self::new(
            "The lastrites provider cannot learn Terraform's plan",
            format!("A guard or a hook runs only if the plan removes its host. The provider runs Terraform again to see that, but {why}."),
        )
        .and(
            "Or apply a plan that was saved with `plan -out`, or use the gate. On the provider, `tear_down_nodes` names \
             nodes whose hosts go, and `skip_nodes` those whose hosts stay.",
        )
        .and(
            "Only if every guard that goes has a host that goes too, set LASTRITES_READ_PLAN=false, or add to the \
             provider block:\n  read_plan = false",
        )
    }
}
