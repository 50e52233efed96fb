//! Who has seen the whole plan for this provider: the gate, the provider itself, or nobody.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use lastrites_model::api::Problem;
use lastrites_terraform_core::command_line::Action;
use lastrites_terraform_core::verdict_file::{VARIABLE, Verdicts};
use tokio::sync::{Mutex, OnceCell};

use crate::parent::Parent;
use crate::plugin::{Call, Diagnostic};
use crate::provider::Provider;
use crate::review::{Failure, Review, review};

pub(crate) static PARENT: LazyLock<Result<Parent, String>> = LazyLock::new(Parent::find);

#[derive(Default)]
pub(crate) struct Oversight {
    /// Terraform has shown the provider a resource that exists.
    has_state: AtomicBool,
    has_spoken: AtomicBool,
    review: Mutex<Option<Result<Arc<Review>, Failure>>>,
    /// The same, for the calls that plan, which do not wait.
    planned: std::sync::OnceLock<Result<Arc<Review>, Failure>>,
    edited: OnceCell<()>,
}

pub(crate) fn is_under_gate() -> bool {
    std::env::var_os(VARIABLE).is_some_and(|path| !path.is_empty())
}

impl Provider {
    pub(crate) fn note_state(&self) {
        self.oversight.has_state.store(true, Ordering::Relaxed);
    }

    pub(crate) fn reads_plan(&self) -> bool {
        self.settings.read_plan && !is_under_gate()
    }

    /// Whether Terraform applies what it is planning, so that an error now keeps all of it from happening.
    pub(crate) fn plans_to_apply(&self) -> bool {
        PARENT.as_ref().is_ok_and(|parent| parent.command_line.action == Action::Apply)
    }

    /// None if the plan is not read, or has not been.
    pub(crate) fn planned(&self) -> Option<Result<&Review, &Failure>> {
        self.oversight.planned.get().map(|review| review.as_deref())
    }

    /// Comes before each resource's plan. Even one that does not change matters, since its host may. A create
    /// may be that of a tainted guard, of whose end Terraform says nothing.
    pub(crate) async fn before_plan(&self, call: &mut Call) -> Result<(), Diagnostic> {
        let command_line = PARENT.as_ref().ok().map(|parent| &parent.command_line);
        let is_saved = command_line.is_some_and(|it| matches!(it.action, Action::ApplySaved(_)));
        if !self.reads_plan() || is_saved || !self.oversight.has_state.load(Ordering::Relaxed) {
            return Ok(());
        }
        let review = self.review(true).await;
        let review = self.oversight.planned.get_or_init(|| review);
        // A destroy first plans as an apply would, and keeps only the errors of that, so both passes speak.
        let is_due = match (review, command_line.is_some_and(|it| it.destroys())) {
            _ if command_line.is_some_and(|it| it.action == Action::Test) => false,
            (_, true) => true,
            (Ok(review), false) => review.is_new,
            (Err(_), false) => command_line.is_some(),
        };
        if !is_due || self.oversight.has_spoken.swap(true, Ordering::Relaxed) {
            return Ok(());
        }
        match review {
            Ok(review) => self.report(call, review).await,
            Err(Failure::Unlearned(why)) => {
                let detail = format!("It cannot tell whether a host goes with no teardown, since {why}.");
                call.warn(Diagnostic::new("The lastrites provider has not seen the whole plan", detail));
                Ok(())
            }
            Err(Failure::Controller { error, matters: true }) => {
                let error =
                    error.clone().and("Without it, the provider cannot tell whether a host goes with no teardown.");
                // `skip_nodes` is the way on with a controller that is lost.
                if self.plans_to_apply() && self.is_known() && self.settings.waivers.skip.is_empty() {
                    let nodes = "To go on without it, name the nodes whose hosts go in the provider's `skip_nodes`.";
                    return Err(error.and(nodes));
                }
                call.warn(error);
                Ok(())
            }
            Err(Failure::Controller { matters: false, .. }) => Ok(()),
        }
    }

    /// A plan that is only shown or saved may yet be applied through the gate, and with another key.
    async fn report(&self, call: &mut Call, review: &Review) -> Result<(), Diagnostic> {
        let findings = &review.findings;
        findings.warnings.iter().for_each(|warning| call.warn(diagnostic(warning)));
        let faults: Vec<_> = findings.refusals.iter().chain(&findings.losses).collect();
        if self.plans_to_apply() {
            refuse(&faults)?;
            return self.require_role(&review.verdicts).await;
        }
        refuse(&faults.iter().copied().filter(|_| findings.has_late_guard).collect::<Vec<_>>())?;
        faults.into_iter().for_each(|fault| call.warn(diagnostic(fault)));
        Ok(())
    }

    pub(crate) async fn require_role(&self, verdicts: &Verdicts) -> Result<(), Diagnostic> {
        let Some(required) = &verdicts.required_role else { return Ok(()) };
        required.check(self.controller().await?.role).map_err(|problem| diagnostic(&problem))
    }

    /// A test that could not destroy a guard would leave its host behind, in no state.
    pub(crate) fn before_binding(&self) -> Result<(), Diagnostic> {
        if !self.reads_plan() || !PARENT.as_ref().is_ok_and(|parent| parent.command_line.action == Action::Test) {
            return Ok(());
        }
        Err(Diagnostic::new(
            "The lastrites provider cannot learn the plans of a test",
            "Run it with LASTRITES_READ_PLAN=false. Each guard that the test destroys then tears its node down.",
        ))
    }

    /// For a guard or a hook that is being destroyed. Fails unless it may run, if its verdict says so.
    pub(crate) async fn before_run(&self, call: &mut Call) -> Result<Arc<Review>, Diagnostic> {
        let review = self.review(false).await?;
        if review.is_new && !self.oversight.has_spoken.swap(true, Ordering::Relaxed) {
            review.findings.losses.iter().for_each(|loss| call.warn(diagnostic(loss)));
        }
        refuse(&review.findings.refusals.iter().collect::<Vec<_>>())?;
        self.require_role(&review.verdicts).await?;
        let edit = async || {
            for edit in &review.edits {
                edit.make(self.client()?).await?;
            }
            Ok::<_, Diagnostic>(())
        };
        self.oversight.edited.get_or_try_init(edit).await?;
        Ok(review)
    }

    /// For a runbook that is being renamed or deleted. Nothing has stopped the apply of a saved plan so far.
    pub(crate) async fn before_runbook_goes(&self, call: &mut Call) -> Result<(), Diagnostic> {
        if self.reads_plan() && self.review(false).await.is_ok() {
            self.before_run(call).await?;
        }
        Ok(())
    }

    /// What is known of the plan that is being applied, which may be nothing.
    pub(crate) async fn verdicts(&self) -> Option<Verdicts> {
        match self.reads_plan() {
            true => self.review(false).await.ok().map(|review| review.verdicts.clone()),
            false => Verdicts::from_environment().ok().flatten(),
        }
    }

    async fn review(&self, is_planning: bool) -> Result<Arc<Review>, Failure> {
        let mut known = self.oversight.review.lock().await;
        // While Terraform applies, a controller that was restarting is asked again.
        if let Some(known) = known.clone().filter(|known| is_planning || known.is_ok()) {
            return known;
        }
        let review = match PARENT.as_ref() {
            Ok(parent) => review(self, parent, is_planning).await.map(Arc::new),
            Err(why) => Err(Failure::Unlearned(why.clone())),
        };
        known.insert(review).clone()
    }
}

fn refuse(faults: &[&Problem]) -> Result<(), Diagnostic> {
    if faults.is_empty() {
        return Ok(());
    }
    let refusal = Diagnostic::new("The lastrites provider refuses this plan", "Nothing was torn down.");
    Err(faults
        .iter()
        .fold(refusal, |all, fault| all.and(sentence(&fault.message)).and(fault.hint.as_deref().unwrap_or_default())))
}

/// Terraform folds warnings that share a summary, so each has its whole message as that.
fn diagnostic(problem: &Problem) -> Diagnostic {
    Problem { message: sentence(&problem.message), ..problem.clone() }.into()
}

/// An address keeps its case.
fn sentence(message: &str) -> String {
    let is_word = message.split(' ').next().is_some_and(|first| first.bytes().all(|b| b.is_ascii_alphabetic()));
    let (first, rest) = message.split_at_checked(1).filter(|_| is_word).unwrap_or(("", message));
    first.to_ascii_uppercase() + rest
}
