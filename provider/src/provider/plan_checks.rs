//! Checks the whole plan before the provider plans or runs anything. Under the gate, the gate's verdicts are used.
//! Otherwise the provider reviews its parent's plan once, unless `read_plan` is off.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use lastrites_model::api::Problem;
use lastrites_terraform_core::command_line::Action;
use lastrites_terraform_core::provider_contract::verdict_file::{VARIABLE, Verdicts};
use tokio::sync::{Mutex, OnceCell};

use super::{Call, Provider};
use crate::parent_plan::{PARENT, Review, ReviewError, Reviewer};
use crate::plugin::Diagnostic;

#[derive(Default)]
pub(super) struct PlanChecks {
    /// Terraform has shown the provider an existing resource.
    has_state: AtomicBool,
    /// The review's findings have been shown to the user.
    has_reported: AtomicBool,
    review: Mutex<Option<Result<Arc<Review>, ReviewError>>>,
    /// A copy of `review` for the planning methods, which are not async.
    planned: std::sync::OnceLock<Result<Arc<Review>, ReviewError>>,
    /// Set once the review's runbook edits have been applied.
    edited: OnceCell<()>,
}

pub(crate) fn is_under_gate() -> bool {
    std::env::var_os(VARIABLE).is_some_and(|path| !path.is_empty())
}

impl Provider {
    pub(super) fn note_state(&self) {
        self.plan_checks.has_state.store(true, Ordering::Relaxed);
    }

    fn reads_plan(&self) -> bool {
        self.settings.read_plan && !is_under_gate()
    }

    /// Whether Terraform will apply the plan that it is creating, so that an error now prevents every change.
    pub(crate) fn plans_to_apply(&self) -> bool {
        PARENT.as_ref().is_ok_and(|parent| parent.command_line.action == Action::Apply)
    }

    /// The review from the planning phase. None if the provider does not read the plan, or has not read it yet.
    pub(crate) fn planned(&self) -> Option<Result<&Review, &ReviewError>> {
        self.plan_checks.planned.get().map(|review| review.as_deref())
    }

    /// Runs before each resource is planned. Even an unchanged resource matters, because its host may change. A create
    /// may be the replacement of a tainted guard, whose destruction Terraform does not announce.
    pub(super) async fn check_plan(&self, call: &mut Call) -> Result<(), Diagnostic> {
        let command_line = PARENT.as_ref().ok().map(|parent| &parent.command_line);
        let is_saved = command_line.is_some_and(|it| matches!(it.action, Action::ApplySaved(_)));
        if !self.reads_plan() || is_saved || !self.plan_checks.has_state.load(Ordering::Relaxed) {
            return Ok(());
        }
        let review = self.review(true).await;
        let review = self.plan_checks.planned.get_or_init(|| review);
        // A destroy first plans as an apply would, and keeps only the errors from that plan. So report in both.
        let is_due = match (review, command_line.is_some_and(|it| it.destroys())) {
            _ if command_line.is_some_and(|it| it.action == Action::Test) => false,
            (_, true) => true,
            (Ok(review), false) => review.is_new,
            (Err(_), false) => command_line.is_some(),
        };
        if !is_due || self.plan_checks.has_reported.swap(true, Ordering::Relaxed) {
            return Ok(());
        }
        match review {
            Ok(review) => self.report(call, review).await,
            Err(ReviewError::PlanUnavailable(why)) => {
                let detail = format!("It cannot tell whether a host is destroyed with no teardown, because {why}.");
                call.warn(Diagnostic::new("The lastrites provider has not seen the whole plan", detail));
                Ok(())
            }
            Err(ReviewError::Controller { error, may_affect_hosts: true }) => {
                let error = error.clone().and(
                    "Without the controller, the provider cannot tell whether a host is destroyed with no teardown.",
                );
                // `skip_nodes` is how the user continues after losing the controller.
                if self.plans_to_apply() && self.is_known && self.settings.overrides.skip.is_empty() {
                    let nodes = "To continue without it, add the nodes whose hosts are destroyed to the provider's \
                                 `skip_nodes`.";
                    return Err(error.and(nodes));
                }
                call.warn(error);
                Ok(())
            }
            Err(ReviewError::Controller { may_affect_hosts: false, .. }) => Ok(()),
        }
    }

    /// A plan that is only shown or saved mostly gets warnings, because it may still be applied through the gate and
    /// with another API key.
    async fn report(&self, call: &mut Call, review: &Review) -> Result<(), Diagnostic> {
        let findings = &review.findings;
        findings.warnings.iter().for_each(|warning| call.warn(diagnostic(warning)));
        let problems: Vec<_> = findings.refusals.iter().chain(&findings.losses).collect();
        if self.plans_to_apply() {
            refuse(&problems)?;
            return self.require_role(&review.verdicts).await;
        }
        refuse(&problems.iter().copied().filter(|_| findings.has_late_guard).collect::<Vec<_>>())?;
        problems.into_iter().for_each(|problem| call.warn(diagnostic(problem)));
        Ok(())
    }

    pub(crate) async fn require_role(&self, verdicts: &Verdicts) -> Result<(), Diagnostic> {
        let Some(required) = &verdicts.required_role else { return Ok(()) };
        required.check(self.controller().await?.role).map_err(|problem| diagnostic(&problem))
    }

    /// Fails under `terraform test`. A test that could not destroy its guard would leave the host running, in no state.
    pub(crate) fn before_binding(&self) -> Result<(), Diagnostic> {
        if !self.reads_plan() || !PARENT.as_ref().is_ok_and(|parent| parent.command_line.action == Action::Test) {
            return Ok(());
        }
        Err(Diagnostic::new(
            "The lastrites provider cannot get the plans of a test",
            "Run the test with LASTRITES_READ_PLAN=false. Each guard that the test destroys then tears its node down.",
        ))
    }

    /// Call this before a guard or a hook is destroyed. Fails if the plan is refused or the API key's role is too low,
    /// and otherwise applies the runbook edits.
    pub(crate) async fn before_run(&self, call: &mut Call) -> Result<Arc<Review>, Diagnostic> {
        let review = self.review(false).await?;
        if review.is_new && !self.plan_checks.has_reported.swap(true, Ordering::Relaxed) {
            review.findings.losses.iter().for_each(|loss| call.warn(diagnostic(loss)));
        }
        refuse(&review.findings.refusals.iter().collect::<Vec<_>>())?;
        self.require_role(&review.verdicts).await?;
        let edit = async || {
            for edit in &review.edits {
                edit.apply(self.client()?).await?;
            }
            Ok::<_, Diagnostic>(())
        };
        self.plan_checks.edited.get_or_try_init(edit).await?;
        Ok(review)
    }

    /// Call this before a runbook is renamed or deleted. In the apply of a saved plan, no check has run so far.
    pub(crate) async fn before_runbook_removal(&self, call: &mut Call) -> Result<(), Diagnostic> {
        if self.reads_plan() && self.review(false).await.is_ok() {
            self.before_run(call).await?;
        }
        Ok(())
    }

    /// Calls `read` with the verdicts on the plan that is being applied. None if there are no verdicts.
    pub(crate) async fn with_verdicts<T>(&self, read: impl FnOnce(&Verdicts) -> T) -> Option<T> {
        match self.reads_plan() {
            true => self.review(false).await.ok().map(|review| read(&review.verdicts)),
            false => Verdicts::from_environment().ok().flatten().as_ref().map(read),
        }
    }

    async fn review(&self, is_planning: bool) -> Result<Arc<Review>, ReviewError> {
        let mut known = self.plan_checks.review.lock().await;
        // During the apply, retry a failed review, because the controller may only have been restarting.
        if let Some(known) = known.clone().filter(|known| is_planning || known.is_ok()) {
            return known;
        }
        let reviewer = Reviewer {
            configuration_digest: &self.configuration_digest,
            client: self.client(),
            if_unreachable: self.settings.if_unreachable,
            overrides: &self.settings.overrides,
        };
        let review = match PARENT.as_ref() {
            Ok(parent) => reviewer.review(parent, is_planning).await.map(Arc::new),
            Err(why) => Err(ReviewError::PlanUnavailable(why.clone())),
        };
        known.insert(review).clone()
    }
}

fn refuse(problems: &[&Problem]) -> Result<(), Diagnostic> {
    if problems.is_empty() {
        return Ok(());
    }
    let refusal = Diagnostic::new("The lastrites provider refuses this plan", "Nothing was torn down.");
    Err(problems.iter().fold(refusal, |all, problem| {
        all.and(sentence(&problem.message)).and(problem.hint.as_deref().unwrap_or_default())
    }))
}

/// Terraform merges warnings that have the same summary, so the whole message is used as the summary.
fn diagnostic(problem: &Problem) -> Diagnostic {
    Problem { message: sentence(&problem.message), ..problem.clone() }.into()
}

/// Capitalizes a message, unless it starts with a resource address.
fn sentence(message: &str) -> String {
    let is_word = message.split(' ').next().is_some_and(|first| first.bytes().all(|b| b.is_ascii_alphabetic()));
    let (first, rest) = message.split_at_checked(1).filter(|_| is_word).unwrap_or(("", message));
    first.to_ascii_uppercase() + rest
}
