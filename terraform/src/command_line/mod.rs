//! Parses the command line of a running Terraform, so that the provider can reproduce its plan.

pub(crate) mod flags;

use std::path::PathBuf;

use lastrites_model::printable;

pub use self::flags::shell_join;
use self::flags::{Argument, Flag, split_variable};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Action {
    /// Terraform plans, and changes nothing.
    PlanOnly,
    /// Terraform plans, and then applies the plan.
    Apply,
    ApplySaved(PathBuf),
    /// `terraform test` keeps its states in memory, where a second process cannot read them.
    Test,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CommandLine {
    pub chdir: Option<PathBuf>,
    pub action: Action,
    /// The name and value of each planning option, in order. `terraform destroy` is recorded as `-destroy`.
    options: Vec<(String, Option<String>)>,
}

impl CommandLine {
    /// `arguments` are those after the program's name, and `variable` reads the program's environment. The error says
    /// why the plan cannot be reproduced. It never quotes a value, which may be a secret.
    pub fn parse(arguments: &[String], variable: impl Fn(&str) -> Option<String>) -> Result<Self, String> {
        let chdir = arguments.first().and_then(|first| first.strip_prefix("-chdir=")).map(PathBuf::from);
        let (verb, typed) =
            arguments[usize::from(chdir.is_some())..].split_first().ok_or("Terraform was started with no command")?;
        let mut action = match verb.as_str() {
            "plan" => Action::PlanOnly,
            "apply" | "destroy" => Action::Apply,
            "test" => return Ok(Self { chdir, action: Action::Test, options: Vec::new() }),
            _ => return Err("Terraform's command is not `plan`, `apply` or `destroy`".to_owned()),
        };
        let mut options = Vec::from_iter((verb == "destroy").then(|| ("destroy".to_owned(), None)));
        // Terraform inserts each variable's arguments directly after the command, so the variable that it reads last
        // comes first.
        let for_command = split_variable(&format!("TF_CLI_ARGS_{verb}"), &variable)?;
        let for_all = split_variable("TF_CLI_ARGS", &variable)?;
        for argument in flags::parse([for_command, for_all, typed.to_vec()].concat()) {
            match argument {
                Argument::Positional(file) => action = Action::ApplySaved(file.into()),
                Argument::Flag(Flag { name, value: None, .. }) if name.is_empty() => {}
                Argument::Flag(Flag { name, value, known: Some(known), .. }) => {
                    options.extend(known.affects_plan.then_some((name, value)))
                }
                Argument::Flag(Flag { name, known: None, .. }) => {
                    let name = printable(&name);
                    return Err(format!(
                        "this release does not know Terraform's option -{name}. Apply a saved plan, which needs no \
                         options"
                    ));
                }
            }
        }
        Ok(Self { chdir, action, options })
    }

    /// The options that make `terraform plan` produce the same plan.
    pub fn planning_options(&self) -> Vec<String> {
        let option = |(name, value): &(String, Option<String>)| match value {
            Some(value) => format!("-{name}={value}"),
            None => format!("-{name}"),
        };
        self.options.iter().map(option).collect()
    }

    pub fn values_of<'a>(&'a self, wanted: &'a str) -> impl Iterator<Item = &'a str> {
        self.options.iter().filter(move |(name, _)| name == wanted).filter_map(|(_, value)| value.as_deref())
    }

    pub fn destroys(&self) -> bool {
        let last = self.options.iter().rfind(|(name, _)| name == "destroy");
        last.is_some_and(|(_, value)| value.as_deref().is_none_or(|value| value.starts_with(['1', 't', 'T'])))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str, variables: &[(&str, &str)]) -> Result<CommandLine, String> {
        let variable = |name: &str| Some(variables.iter().find(|(set, _)| *set == name)?.1.to_owned());
        CommandLine::parse(&shlex::split(line).unwrap(), variable)
    }

    #[test]
    fn only_planning_options_are_kept_and_a_value_may_look_like_a_flag() {
        let line = "-chdir=w apply -auto-approve --target a.b -var -out=x -refresh=false -backup b -state s -json";
        let parsed = parse(line, &[]).unwrap();
        assert_eq!(parsed.planning_options(), ["-target=a.b", "-var=-out=x", "-refresh=false", "-state=s"]);
        assert_eq!((parsed.chdir, parsed.action), (Some("w".into()), Action::Apply));
    }

    #[test]
    fn a_command_takes_only_its_own_variable_and_the_common_one() {
        let variables = [
            ("TF_CLI_ARGS", "-var 'a=b c'"),
            ("TF_CLI_ARGS_plan", "-target=p"),
            ("TF_CLI_ARGS_apply", "-target=a"),
            ("TF_CLI_ARGS_destroy", "-target=d"),
        ];
        let options = |line| parse(line, &variables).unwrap().planning_options();
        assert_eq!(options("apply -var=z=1"), ["-target=a", "-var=a=b c", "-var=z=1"]);
        assert_eq!(options("destroy"), ["-destroy", "-target=d", "-var=a=b c"]);
    }

    #[test]
    fn a_positional_argument_is_a_saved_plan() {
        assert_eq!(parse("apply -lock-timeout 5s saved", &[]).unwrap().action, Action::ApplySaved("saved".into()));
    }

    #[test]
    fn an_unknown_option_or_command_is_refused_without_quoting_its_value() {
        for line in ["apply -novel=secret", "-chdir=w", "import a.b secret"] {
            assert!(!parse(line, &[]).unwrap_err().contains("secret"), "{line}");
        }
    }
}
