//! What came of asking one node for a run. This is the only place that calls a run a success.

use lastrites_model::api::{Code, Problem, Run, RunState};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Outcome {
    /// As it was last seen. None if no run is known to exist.
    pub run: Option<Run>,
    /// None only if the run succeeded, or was accepted and deliberately not followed.
    pub error: Option<Problem>,
}

impl Outcome {
    pub(crate) fn refused(problem: Problem) -> Self {
        Self { run: None, error: Some(problem) }
    }

    /// For a run that the controller says is over.
    pub(crate) fn ended(run: Run) -> Self {
        let Run { id, node_name, state, exit_code, error, .. } = &run;
        let error = match (state, exit_code.filter(|code| *code != 0)) {
            (RunState::Succeeded, None) if *exit_code == Some(0) => None,
            (_, code) => {
                let problem = error.clone().unwrap_or_else(|| {
                    Problem::new(
                        Code::OutcomeUnknown,
                        format!("the run on {node_name} ended as {state}, with no cause"),
                    )
                    .hint(format!("See `lastrites run show {id}`."))
                });
                Some(Problem { exit_code: code.unwrap_or(problem.code.exit_code()), ..problem })
            }
        };
        Self { run: Some(run), error }
    }

    pub fn exit_code(&self) -> u8 {
        self.error.as_ref().map_or(0, |problem| problem.exit_code.max(1))
    }
}
