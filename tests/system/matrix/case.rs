//! A test case and its expected result, which is checked in each mode and on each program.

use std::{env, thread};

use lastrites_tests::Program;

use super::execution::Execution;
use super::operation::{Mode, Operation};
use super::timeline::Outcome;

const PROGRAMS: &str = "LASTRITES_TEST_PROGRAMS";

#[must_use]
pub(super) struct Case {
    operations: Vec<Operation>,
    modes: &'static [Mode],
    /// The sorted names of the hosts that the first operation creates and a later one destroys.
    destroyed: &'static [&'static str],
    reason: &'static str,
    outcomes_without_gate: Vec<(&'static str, Outcome)>,
}

impl Case {
    pub(super) fn new(operations: &[Operation]) -> Self {
        let modes = &[Mode::GuardOnly, Mode::GuardAndGate, Mode::GateOnly];
        Self { operations: operations.to_vec(), modes, destroyed: &[], reason: "", outcomes_without_gate: Vec::new() }
    }

    /// Expects these hosts to be destroyed, and their teardowns to get this reason.
    pub(super) fn destroys(self, destroyed: &'static [&'static str], reason: &'static str) -> Self {
        Self { destroyed, reason, ..self }
    }

    pub(super) fn only(self, modes: &'static [Mode]) -> Self {
        Self { modes, ..self }
    }

    pub(super) fn needs_a_guard(self) -> Self {
        self.only(&[Mode::GuardOnly, Mode::GuardAndGate])
    }

    /// Expects different outcomes for these hosts when there is a guard but no gate.
    pub(super) fn without_gate(self, outcomes: &[(&'static str, Outcome)]) -> Self {
        Self { outcomes_without_gate: outcomes.to_vec(), ..self }
    }

    /// Runs every combination of mode and program, even after one has failed.
    #[track_caller]
    pub(super) fn assert(self) {
        let mut failed = Vec::new();
        for program in programs() {
            for &mode in self.modes {
                let name = format!("{mode:?} on {program:?}");
                let builder = thread::Builder::new().name(name.clone());
                let check = || self.check(mode, program);
                if thread::scope(|scope| builder.spawn_scoped(scope, check).expect("a thread starts").join()).is_err() {
                    failed.push(name);
                }
            }
        }
        assert!(failed.is_empty(), "these combinations failed: {failed:?}");
    }

    fn check(&self, mode: Mode, program: Program) {
        let execution = Execution::run_all(mode, program, &self.operations);
        assert_eq!(execution.destroyed(), self.destroyed, "the case destroyed other hosts than expected");
        assert_eq!(execution.outcomes(), self.expected(mode));
    }

    fn expected(&self, mode: Mode) -> Vec<(String, Outcome)> {
        let exceptions = if mode == Mode::GuardOnly { self.outcomes_without_gate.as_slice() } else { &[] };
        let in_time = self.destroyed.iter().filter(|name| exceptions.iter().all(|(other, _)| other != *name));
        let all =
            in_time.map(|name| (*name, Outcome::InTime { reason: self.reason.to_owned() })).chain(exceptions.to_vec());
        let mut expected: Vec<_> = all.map(|(name, outcome)| (name.to_owned(), outcome)).collect();
        expected.sort();
        expected
    }
}

fn programs() -> Vec<Program> {
    let Ok(names) = env::var(PROGRAMS) else { return vec![Program::Terraform, Program::OpenTofu] };
    let program = |name| match name {
        "terraform-1.15" => Program::Terraform,
        "terraform-1.11" => Program::OldTerraform,
        "opentofu-1.11" => Program::OpenTofu,
        _ => panic!("{PROGRAMS} names {name:?}: list terraform-1.15, terraform-1.11 or opentofu-1.11, with commas"),
    };
    names.split(',').map(program).collect()
}
