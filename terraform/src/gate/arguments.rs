//! Distributes the user's arguments for one Terraform command among the several commands that the gate runs.

use std::num::NonZeroU32;
use std::path::PathBuf;

use lastrites_model::api::Problem;
use lastrites_model::printable;

use crate::command_line::flags::{self, Argument, Flag, split_variable};

pub(super) const COMMON_ARGUMENTS: &str = "TF_CLI_ARGS";
pub(super) const PLAN_ARGUMENTS: &str = "TF_CLI_ARGS_plan";

/// Flags that would defeat the gate's checks, each with the reason.
const REFUSED: &[(&str, &str)] = &[
    ("out", "the gate saves the plan itself. To keep a plan, run `plan -out=FILE` and give FILE to the gate"),
    ("detailed-exitcode", "the gate has its own exit codes. Remove the flag"),
    ("state", "the gate could not detect a stale plan. Set the local backend's `path` instead"),
    ("state-out", "the gate could not see which hosts a failed apply has left. Set the local backend's `path` instead"),
];

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Arguments {
    /// The value of `-auto-approve`, if it is given.
    pub(super) approved: Option<bool>,
    pub(super) chdir: Option<PathBuf>,
    pub(super) plan: Vec<String>,
    pub(super) apply: Vec<String>,
    /// `-var` and `-var-file`. Older Terraform releases refuse these with a saved plan, so the gate repeats them only
    /// where necessary.
    pub(super) variables: Vec<Variable>,
    /// `-lock` and `-lock-timeout`.
    pub(super) locking: Vec<String>,
    /// The arguments in `TF_CLI_ARGS`, and in `TF_CLI_ARGS_apply` or `TF_CLI_ARGS_destroy`. The user also intends
    /// them for the plan.
    pub(super) inherited: Option<Box<Self>>,
    /// The arguments in `TF_CLI_ARGS_plan`.
    plan_only: Vec<String>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Variable {
    /// `NAME=VALUE`.
    Assignment(String),
    File(String),
}

impl Variable {
    pub(super) fn flag(&self) -> String {
        match self {
            Self::Assignment(assignment) => format!("-var={assignment}"),
            Self::File(path) => format!("-var-file={path}"),
        }
    }

    pub(super) fn sets(&self, name: &str) -> bool {
        matches!(self, Self::Assignment(assignment) if assignment.split('=').next() == Some(name))
    }
}

impl Arguments {
    /// With `has_plan` the gate runs no `plan`, so only the flags that `apply` accepts are allowed.
    pub(super) fn parse(given: Vec<String>, has_plan: bool) -> Result<Self, Problem> {
        let mut arguments = Self::default();
        for argument in flags::parse(given) {
            let Argument::Flag(flag) = argument else {
                return Err(Problem::invalid("an argument after -- is not one of Terraform's flags")
                    .hint("Put a saved plan before the --: lastrites terraform apply PLANFILE -- ARGS"));
            };
            arguments.add(flag, has_plan)?;
        }
        Ok(arguments)
    }

    fn add(&mut self, Flag { name, value, original, known }: Flag, has_plan: bool) -> Result<(), Problem> {
        if let Some((_, why)) = REFUSED.iter().find(|(refused, _)| *refused == name) {
            return Err(Problem::invalid(format!("-{name} cannot be passed to Terraform: {why}")));
        }
        let is_for_apply = known.is_some_and(|known| known.is_for_apply);
        let text = value.clone().unwrap_or_default();
        match name.as_str() {
            "auto-approve" => {
                // These are the spellings of Go's `strconv.ParseBool`.
                self.approved =
                    Some(matches!(value.as_deref(), None | Some("1" | "t" | "T" | "true" | "True" | "TRUE")));
                return Ok(());
            }
            "chdir" if text.is_empty() => return Err(Problem::invalid("-chdir needs a directory: -chdir=DIR")),
            "chdir" => {
                self.chdir = Some(text.into());
                return Ok(());
            }
            "var" => self.variables.push(Variable::Assignment(text)),
            "var-file" => self.variables.push(Variable::File(text)),
            "parallelism" if text.parse::<NonZeroU32>().is_err() => {
                return Err(Problem::invalid("-parallelism must be a whole number of 1 or more"));
            }
            "lock" | "lock-timeout" => self.locking.extend_from_slice(&original),
            // Terraform would refuse the flag only after the gate has run its teardowns.
            _ if has_plan && !is_for_apply => {
                return Err(Problem::invalid(format!("-{} cannot be used to apply a saved plan", printable(&name)))
                    .hint("Remove the flag, or omit the plan file so that the gate creates the plan."));
            }
            _ => {}
        }
        if is_for_apply {
            self.apply.extend_from_slice(&original);
        }
        if !has_plan && name != "backup" {
            self.plan.extend(original);
        }
        Ok(())
    }

    /// Adds the arguments that Terraform would take from the environment for `command`, in its order. Terraform's own
    /// `apply` ignores `TF_CLI_ARGS_plan`, so the gate does too if it `is_wrapped`.
    pub(super) fn inherit(self, command: &str, is_wrapped: bool) -> Result<Self, Problem> {
        let split = |name: &str| split_variable(name, |name| std::env::var(name).ok()).map_err(Problem::invalid);
        let name = format!("{COMMON_ARGUMENTS}_{command}");
        let inherited = Self::parse([split(&name)?, split(COMMON_ARGUMENTS)?].concat(), false).map_err(|problem| {
            Problem { message: format!("in {COMMON_ARGUMENTS} or {name}: {}", problem.message), ..problem }
        })?;
        let plan_only = if is_wrapped { Vec::new() } else { split(PLAN_ARGUMENTS)? };
        Ok(Self { inherited: Some(Box::new(inherited)), plan_only, ..self })
    }

    /// The arguments for `plan` that came from the environment.
    pub(super) fn inherited_for_plan(&self) -> Vec<String> {
        self.plan_only.iter().chain(self.inherited.iter().flat_map(|inherited| &inherited.plan)).cloned().collect()
    }

    /// Resolves a path as Terraform does, relative to `-chdir`.
    pub(super) fn locate(&self, file: PathBuf) -> PathBuf {
        self.chdir.as_ref().map(|directory| directory.join(&file)).unwrap_or(file)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_line(line: &str, has_plan: bool) -> Result<Arguments, Problem> {
        Arguments::parse(line.split(' ').map(str::to_owned).collect(), has_plan)
    }

    #[test]
    fn apply_gets_only_the_flags_that_a_saved_plan_accepts() {
        let arguments =
            parse_line("-var -out=x --parallelism 3 -auto-approve -target=a.b -no-color -chdir=w", false).unwrap();
        assert_eq!(arguments.plan.join(" "), "-var -out=x --parallelism 3 -target=a.b -no-color");
        assert_eq!(arguments.variables, [Variable::Assignment("-out=x".to_owned())]);
        assert_eq!(arguments.apply.join(" "), "--parallelism 3 -no-color");
        assert_eq!((arguments.approved, arguments.locate("plan".into())), (Some(true), "w/plan".into()));
    }

    #[test]
    fn the_value_of_every_known_flag_may_be_the_next_argument() {
        let line = "-invoke action.a.b -deprecation module:none -lock-timeout 5s";
        let arguments = parse_line(line, false).unwrap();
        assert_eq!((arguments.plan.join(" "), arguments.locking.join(" ")), (line.into(), "-lock-timeout 5s".into()));
    }

    #[test]
    fn arguments_that_would_defeat_the_checks_of_the_gate_are_refused() {
        for line in [
            "-out=x",
            "--state x",
            "-detailed-exitcode",
            "other.tfplan",
            "-chdir",
            "-paralelism=2",
            "-parallelism=0",
            "-help",
        ] {
            assert_eq!(parse_line(line, true).unwrap_err().exit_code, 2, "{line}");
        }
        assert_eq!(parse_line("-auto-approve=false", false).unwrap().approved, Some(false));
    }
}
