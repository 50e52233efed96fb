//! The result of requesting a run on one node. This is the only place that decides that a run succeeded.

use lastrites_model::api::{Code, Problem, Run, RunKind, RunState};

use crate::BatchRequest;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Outcome {
    /// The last known state of the run. None if no run is known to exist.
    pub run: Option<Run>,
    /// None only if the run succeeded, if it was accepted and deliberately not followed, or if the node is
    /// unknown and the caller allows that.
    pub error: Option<Problem>,
}

impl Outcome {
    pub(crate) fn refused(problem: Problem) -> Self {
        Self { run: None, error: Some(problem) }
    }

    /// The outcome of a run that has an exit code.
    pub(crate) fn ended(run: Run, request: &BatchRequest) -> Self {
        // A run of an unrecognized kind may have done something other than tear the node down.
        let is_wrong_kind =
            matches!(request, BatchRequest::Teardown(_)) && matches!(run.kind, RunKind::Unrecognized(_));
        if is_wrong_kind { Self::failed(run) } else { Self::of_run(run) }
    }

    /// The outcome of a run that has an exit code, whatever its kind.
    pub fn of_run(run: Run) -> Self {
        match run.state == RunState::Succeeded && run.exit_code == Some(0) {
            true => Self { run: Some(run), error: None },
            false => Self::failed(run),
        }
    }

    fn failed(run: Run) -> Self {
        let problem = run.error.clone().unwrap_or_else(|| unexplained_failure(&run));
        let exit_code = run.exit_code.filter(|code| *code != 0).unwrap_or(problem.code.exit_code());
        Self { run: Some(run), error: Some(Problem { exit_code, ..problem }) }
    }

    pub fn exit_code(&self) -> u8 {
        self.error.as_ref().map_or(0, |problem| problem.exit_code.max(1))
    }
}

/// The error for a run that does not count as a success, when the controller sent no error.
fn unexplained_failure(Run { id, kind, node_name, state, .. }: &Run) -> Problem {
    let unrecognized = |what: String| {
        Problem::new(Code::OutcomeUnknown, format!("the run on {node_name} {what}, which this release does not know"))
            .hint(format!("Upgrade this client to the controller's release, then see `lastrites run show {id}`."))
    };
    match (state, kind) {
        (RunState::Unrecognized(_), _) => unrecognized(format!("ended as {state}")),
        (RunState::Succeeded, RunKind::Unrecognized(_)) => unrecognized(format!("is of the kind {kind}")),
        _ => Problem::new(Code::OutcomeUnknown, format!("the run on {node_name} ended as {state}, with no cause"))
            .hint(format!("See `lastrites run show {id}`.")),
    }
}
