//! Decides whether destroying a guard, a hook or a group runs anything, and with which options. The inputs are the
//! provider's settings and the verdict on the plan.

use lastrites_model::api::{Node, RunOptions};
use lastrites_model::{millis, parse_duration};
use lastrites_terraform_core::evaluation::without_waiting;
use lastrites_terraform_core::provider_contract::verdict_file::{self, Verdict, Verdicts};

use super::binding::{describe_node, skip_advice};
use crate::parent_plan::ReviewError;
use crate::plugin::{Diagnostic, Object};
use crate::provider::{Call, Settings, is_under_gate};

pub(super) enum Decision {
    Run(RunOptions),
    /// Run nothing, because the host stays.
    Spare {
        /// The node has no guard after the apply.
        is_unguarded: bool,
        /// The host is about to be stopped, and the node must be notified that the stop is expected.
        is_stopped: bool,
    },
}

/// Whether `skip_nodes` lets the resource be destroyed with no run and no request to the controller. `work` describes
/// what would run, such as "the teardown of".
pub(super) fn is_skipped(call: &mut Call, state: &Object, work: &str) -> bool {
    let is_skipped = call.provider().settings.skips(state);
    if is_skipped {
        call.warn(Diagnostic::new(
            format!("Skipped {work} {}", describe_node(state)),
            "The provider's `skip_nodes` lists it. Remove it from that list now. If the host no longer exists, \
             `lastrites node forget` removes its node, and frees any `max_parallel` slot that the node has.",
        ));
    }
    is_skipped
}

pub(super) async fn decide(call: &mut Call, state: &Object, node: &Node, work: &str) -> Result<Decision, Diagnostic> {
    let (provider, id) = (call.provider(), state.text("id").unwrap_or_default());
    let settings = &provider.settings;
    let refusal =
        |why: &str| Diagnostic::new(format!("The gate has not approved {work} {}", describe_node(state)), why);
    if let Some(gate) = Verdicts::from_environment()? {
        let Some(verdict) = gate.verdicts.get(id) else {
            return Err(refusal(&format!(
                "The file that {} names has no verdict on it, so nothing was run. The file was written for another \
                 plan. Run `lastrites terraform` again, or unset the variable.",
                verdict_file::VARIABLE
            )));
        };
        provider.require_role(&gate).await?;
        return follow(*verdict, &gate, false, (settings, state, node));
    }
    if settings.require_gate {
        return Err(refusal(
            "The provider has `require_gate`, so nothing was run. Use `lastrites terraform apply` or `lastrites \
             terraform destroy`.",
        ));
    }
    let without_verdict = || options(RunOptions::default(), settings, state).map(Decision::Run);
    if !settings.read_plan || (settings.tears_down(state) && provider.with_verdicts(|_| ()).await.is_none()) {
        return without_verdict();
    }
    let review = provider.before_run(call).await?;
    match review.verdicts.verdicts.get(id) {
        None if settings.tears_down(state) => without_verdict(),
        Some(verdict) => follow(*verdict, &review.verdicts, review.notifying.contains(id), (settings, state, node)),
        None => Err(not_in_plan(state)),
    }
}

/// The options for the teardown of a group's members. None if its Auto Scaling group stays.
///
/// Unlike a guard, a group never assumes that its hosts are destroyed: a wrong guess would take down all of them.
pub(super) async fn decide_for_group(call: &mut Call, state: &Object) -> Result<Option<RunOptions>, Diagnostic> {
    let (provider, id) = (call.provider(), state.text("id").unwrap_or_default());
    let settings = &provider.settings;
    let is_listed = settings.tears_down(state) && !settings.require_gate && !is_under_gate();
    let verdicts = match Verdicts::from_environment()? {
        Some(gate) => provider.require_role(&gate).await.map(|()| Some(gate))?,
        None if settings.require_gate => None,
        None if is_listed && provider.with_verdicts(|_| ()).await.is_none() => None,
        None if settings.read_plan => Some(provider.before_run(call).await?.verdicts.clone()),
        None => None,
    };
    match verdicts.as_ref().and_then(|it| Some((it.verdicts.get(id)?, it.if_unreachable, it.wait_ms))) {
        Some((Verdict::Spare, ..)) => Ok(None),
        Some((Verdict::Run(reason), if_unreachable, wait_ms)) => {
            let given = RunOptions { reason: Some(*reason), if_unreachable, wait_ms, ..RunOptions::default() };
            options(given, settings, state).map(Some)
        }
        None if is_listed => options(RunOptions::default(), settings, state).map(Some),
        None => Err(undecided_group(id)),
    }
}

fn undecided_group(id: &str) -> Diagnostic {
    Diagnostic::new(
        "The lastrites provider cannot tell whether the Auto Scaling group is destroyed too",
        format!(
            "Nothing was torn down. Use `lastrites terraform apply` or `destroy`. Or, on the provider, list \"{id}\" \
             in `tear_down_nodes` if it is, and in `skip_nodes` if it stays."
        ),
    )
}

/// Like [`preview`], for [`decide_for_group`].
pub(super) fn preview_for_group(call: &mut Call, state: &Object) -> Result<(), Diagnostic> {
    let (provider, id) = (call.provider(), state.text("id").unwrap_or_default());
    let settings = &provider.settings;
    let tears_down = match provider.planned() {
        _ if settings.skips(state) || is_under_gate() => false,
        Some(Ok(review)) if !settings.require_gate && review.verdicts.verdicts.get(id) == Some(&Verdict::Spare) => {
            false
        }
        _ if settings.tears_down(state) && !settings.require_gate => true,
        Some(Ok(review)) if !settings.require_gate => matches!(review.verdicts.verdicts.get(id), Some(Verdict::Run(_))),
        Some(Err(ReviewError::Controller { .. })) => false,
        None if settings.read_plan && !settings.require_gate => false,
        _ if provider.plans_to_apply() => return Err(undecided_group(id)),
        _ => false,
    };
    if tears_down {
        let summary = format!("This plan tears down every member of group {}", state.text("name").unwrap_or_default());
        call.warn(Diagnostic::new(summary, "`lastrites group show` lists them."));
    }
    Ok(())
}

fn follow(
    verdict: Verdict,
    verdicts: &Verdicts,
    is_stopped: bool,
    (settings, state, node): (&Settings, &Object, &Node),
) -> Result<Decision, Diagnostic> {
    let Verdict::Run(reason) = verdict else {
        return Ok(Decision::Spare { is_unguarded: verdicts.unguarded.contains(&node.id), is_stopped });
    };
    let Verdicts { if_unreachable, wait_ms, .. } = *verdicts;
    let given = RunOptions { reason: Some(reason), if_unreachable, wait_ms, ..RunOptions::default() };
    let options = options(given, settings, state)?;
    Ok(Decision::Run(if verdicts.vanished.contains(&node.id) { without_waiting(options) } else { options }))
}

/// The gate overrides the provider, and the provider overrides the resource. The resource ranks lowest because an edit
/// to it cannot be applied while its destroy keeps failing.
fn options(gate: RunOptions, settings: &Settings, state: &Object) -> Result<RunOptions, Diagnostic> {
    let wait = settings.wait.or(if state.has("wait") { state.parse("wait", parse_duration)? } else { None });
    Ok(RunOptions {
        if_unreachable: gate.if_unreachable.or(settings.if_unreachable),
        wait_ms: gate.wait_ms.or(wait.map(millis)),
        ..gate
    })
}

/// A second plan that does not destroy the resource is not the plan that is being applied, so it cannot spare the node
/// either.
fn not_in_plan(state: &Object) -> Diagnostic {
    let why = format!(
        "the plan that the provider got by running Terraform again does not destroy the resource on {}",
        describe_node(state)
    );
    Diagnostic::from(ReviewError::PlanUnavailable(why)).and(format!(
        "To destroy the resource without running anything, {}",
        skip_advice(state.text("id").unwrap_or_default())
    ))
}

/// During the plan, warns of what [`decide`] will do. Fails early if `decide` would fail, while nothing has changed
/// yet. Under the gate only `skip_nodes` is reported, because the gate's table shows the rest.
pub(super) fn preview(call: &mut Call, state: &Object, work: &str) -> Result<(), Diagnostic> {
    let (provider, node) = (call.provider(), describe_node(state));
    let (settings, id) = (&provider.settings, state.text("id").unwrap_or_default());
    let runs = |why: &str| Diagnostic::new(format!("This plan runs {work} {node}"), why);
    let stops_if_applied = |error| if provider.plans_to_apply() { Err(error) } else { Ok(()) };
    let warning = match provider.planned() {
        _ if settings.skips(state) => {
            Diagnostic::new(format!("This plan skips {work} {node}"), "The provider's `skip_nodes` lists it.")
        }
        _ if is_under_gate() => return Ok(()),
        _ if settings.require_gate => Diagnostic::new(
            format!("This plan needs the gate for {work} {node}"),
            "The provider has `require_gate`, so a plain apply will fail. Use `lastrites terraform apply`.",
        ),
        Some(Ok(review)) if review.verdicts.verdicts.get(id) == Some(&Verdict::Spare) => return Ok(()),
        _ if settings.tears_down(state) => runs("The provider's `tear_down_nodes` lists it."),
        _ if !settings.read_plan => {
            runs("The provider does not read the plan, so check that the host is destroyed too.")
        }
        Some(Ok(review)) => match review.verdicts.verdicts.get(id) {
            Some(Verdict::Run(reason)) => runs(&format!("The reason is `{reason}`. Completed steps do not run again.")),
            // The destroy itself explains why nothing runs.
            Some(Verdict::Spare) | None => return Ok(()),
        },
        Some(Err(error @ ReviewError::PlanUnavailable(_))) => return stops_if_applied(error.clone().into()),
        Some(Err(ReviewError::Controller { .. })) | None => return Ok(()),
    };
    call.warn(warning);
    Ok(())
}
