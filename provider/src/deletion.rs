//! Whether destroying a guard or a hook runs anything, and how: what the provider's settings and the
//! verdict on the plan say.

use lastrites_model::api::{Node, RunOptions};
use lastrites_model::{millis, parse_duration};
use lastrites_terraform_core::verdict::without_waiting;
use lastrites_terraform_core::verdict_file::{self, Verdict, Verdicts};

use crate::binding::{describe_node, skip_advice};
use crate::oversight::is_under_gate;
use crate::plugin::{Call, Diagnostic, Object};
use crate::provider::Settings;
use crate::review::Failure;

pub(crate) enum Decision {
    Run(RunOptions),
    Spare {
        /// Its node has no guard afterwards.
        is_unguarded: bool,
        /// Its host is about to be stopped, and its node must be told that this is no removal.
        is_stopped: bool,
    },
}

/// Whether it is to go with nothing run, and no controller asked. `work` is what would run, as in "the
/// teardown of".
pub(crate) fn is_skipped(call: &mut Call, state: &Object, work: &str) -> bool {
    let is_skipped = call.provider().settings.skips(state);
    if is_skipped {
        call.warn(Diagnostic::new(
            format!("Skipped {work} {}", describe_node(state)),
            "The provider's `skip_nodes` names it. Take it out of that list now. If the host is gone, `lastrites node \
             forget` removes its node, and frees any place that it holds under `max_parallel`.",
        ));
    }
    is_skipped
}

pub(crate) async fn decide(call: &mut Call, state: &Object, node: &Node, work: &str) -> Result<Decision, Diagnostic> {
    let (provider, id) = (call.provider(), state.text("id").unwrap_or_default());
    let settings = &provider.settings;
    let refusal =
        |why: &str| Diagnostic::new(format!("The gate has not vouched for {work} {}", describe_node(state)), why);
    if let Some(gate) = Verdicts::from_environment()? {
        let Some(verdict) = gate.verdicts.get(id) else {
            return Err(refusal(&format!(
                "The file that {} names has no verdict on it, so nothing was run. It was written for another plan: \
                 run `lastrites terraform` again, or unset the variable.",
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
    let unjudged = || options(RunOptions::default(), settings, state).map(Decision::Run);
    if !settings.read_plan || (settings.tears_down(state) && provider.verdicts().await.is_none()) {
        return unjudged();
    }
    let review = provider.before_run(call).await?;
    match review.verdicts.verdicts.get(id) {
        None if settings.tears_down(state) => unjudged(),
        Some(verdict) => follow(*verdict, &review.verdicts, review.telling.contains(id), (settings, state, node)),
        None => Err(not_in_plan(state)),
    }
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

/// The gate wins over the provider, and that over the resource, whose edits wait behind a failing destroy.
fn options(gate: RunOptions, settings: &Settings, state: &Object) -> Result<RunOptions, Diagnostic> {
    let wait = settings.wait.or(state.parse("wait", parse_duration)?);
    Ok(RunOptions {
        if_unreachable: gate.if_unreachable.or(settings.if_unreachable),
        wait_ms: gate.wait_ms.or(wait.map(millis)),
        ..gate
    })
}

/// Such a plan is not the one that is being applied, and so spares nothing either.
fn not_in_plan(state: &Object) -> Diagnostic {
    let why = format!("the plan that this gave does not destroy the resource on {}", describe_node(state));
    Diagnostic::from(Failure::Unlearned(why))
        .and(format!("To let it go with nothing run, {}", skip_advice(state.text("id").unwrap_or_default())))
}

/// Says in a plan what [`decide`] will do, and fails if that would, while nothing has changed yet. Under the
/// gate its table says so, but for `skip_nodes`.
pub(crate) fn foretell(call: &mut Call, state: &Object, work: &str) -> Result<(), Diagnostic> {
    let (provider, node) = (call.provider(), describe_node(state));
    let (settings, id) = (&provider.settings, state.text("id").unwrap_or_default());
    let runs = |why: &str| Diagnostic::new(format!("This plan runs {work} {node}"), why);
    let stops_if_applied = |error| if provider.plans_to_apply() { Err(error) } else { Ok(()) };
    let warning = match provider.planned() {
        _ if settings.skips(state) => {
            Diagnostic::new(format!("This plan skips {work} {node}"), "The provider's `skip_nodes` names it.")
        }
        _ if is_under_gate() => return Ok(()),
        _ if settings.require_gate => Diagnostic::new(
            format!("This plan needs the gate for {work} {node}"),
            "The provider has `require_gate`, so a plain apply will fail. Use `lastrites terraform apply`.",
        ),
        Some(Ok(review)) if review.verdicts.verdicts.get(id) == Some(&Verdict::Spare) => return Ok(()),
        _ if settings.tears_down(state) => runs("The provider's `tear_down_nodes` names it."),
        _ if !settings.read_plan => runs("The provider does not read the plan, so check that its host goes too."),
        Some(Ok(review)) => match review.verdicts.verdicts.get(id) {
            Some(Verdict::Run(reason)) => runs(&format!("Its reason is `{reason}`. No step that is done runs again.")),
            // Destroying it says why nothing runs.
            Some(Verdict::Spare) | None => return Ok(()),
        },
        Some(Err(failure @ Failure::Unlearned(_))) => return stops_if_applied(failure.clone().into()),
        Some(Err(Failure::Controller { .. })) | None => return Ok(()),
    };
    call.warn(warning);
    Ok(())
}
