//! Whether destroying a guard or a hook runs anything, and how: what the provider's settings and the
//! gate's verdicts say. Nothing here asks the controller.

use lastrites_model::api::RunOptions;
use lastrites_model::{millis, parse_duration};
use lastrites_terraform::verdict_file::{self, Verdict, Verdicts};

use crate::binding::subject;
use crate::plugin::{Call, Diagnostic, Object};
use crate::provider::Settings;

/// None if the resource is to go with nothing run. `work` is what would run, as in "the teardown of".
pub(crate) fn decide(call: &mut Call, state: &Object, work: &str) -> Result<Option<RunOptions>, Diagnostic> {
    let (provider, node) = (call.provider(), subject(state));
    let settings = &provider.settings;
    if settings.skips(state) {
        call.warn(Diagnostic::new(
            format!("Skipped {work} {node}"),
            "The provider's `skip_nodes` names it, and can now do without it. If the host is gone, `lastrites node \
             forget` removes its node, and frees any place that it holds under `max_parallel`.",
        ));
        return Ok(None);
    }
    let refusal = |why: &str| Diagnostic::new(format!("The gate has not vouched for {work} {node}"), why);
    let Some(gate) = Verdicts::from_environment()? else {
        if settings.require_gate {
            return Err(refusal(
                "The provider has `require_gate`, so nothing was run. Use `lastrites terraform apply` or `lastrites \
                 terraform destroy`.",
            ));
        }
        return options(RunOptions::default(), settings, state).map(Some);
    };
    match state.text("id").and_then(|id| gate.verdicts.get(id)) {
        Some(Verdict::Run(reason)) => {
            let Verdicts { if_unreachable, wait_ms, .. } = gate;
            let given = RunOptions { reason: Some(*reason), if_unreachable, wait_ms, ..RunOptions::default() };
            options(given, settings, state).map(Some)
        }
        Some(Verdict::Spare) => Ok(None),
        None => Err(refusal(&format!(
            "The file that {} names has no verdict on it, so nothing was run. It was written for another plan: run \
             `lastrites terraform` again, or unset the variable.",
            verdict_file::VARIABLE
        ))),
    }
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

/// Warns in a plan of what [`decide`] will do. Under the gate its table says so, and knows better,
/// but for `skip_nodes`.
pub(crate) fn foretell(call: &mut Call, state: &Object, work: &str, caution: &str) {
    let (provider, node) = (call.provider(), subject(state));
    if std::env::var_os(verdict_file::VARIABLE).is_some_and(|path| !path.is_empty()) && !provider.settings.skips(state)
    {
        return;
    }
    call.warn(if provider.settings.skips(state) {
        Diagnostic::new(format!("This plan skips {work} {node}"), "The provider's `skip_nodes` names it.")
    } else if provider.settings.require_gate {
        Diagnostic::new(
            format!("This plan needs the gate for {work} {node}"),
            "The provider has `require_gate`, so a plain apply will fail. Use `lastrites terraform apply`.",
        )
    } else {
        Diagnostic::new(format!("This plan runs {work} {node}"), caution)
    });
}
