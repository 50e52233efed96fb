//! Lets the gate stand in for Terraform's binary, under a wrapper such as Terragrunt.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use lastrites_model::api::Problem;

use super::PlanSource;
use super::arguments::COMMON_ARGUMENTS;
use crate::command_line::flags::{self, Argument};

/// Counts how often the gate has started itself, through a program that it took for Terraform.
const DEPTH: &str = "LASTRITES_WRAP_DEPTH";
/// Above 1, because a provisioner may run Terraform through the wrapper too.
const DEPTH_LIMIT: u32 = 8;
/// With one of these, Terraform only prints, whatever the command is.
const PRINTING_FLAGS: [&str; 6] = ["-h", "-help", "--help", "-v", "-version", "--version"];

/// Returns the plan's source and Terraform's other arguments, if Terraform would apply a plan with `arguments`.
pub fn as_apply(arguments: &[String]) -> Option<(PlanSource, Vec<String>)> {
    let at = command_position(arguments)?;
    let mut source = match arguments[at].as_str() {
        "apply" => PlanSource::New,
        "destroy" => PlanSource::NewDestroy,
        _ => return None,
    };
    if arguments.iter().take_while(|it| *it != "--").any(|it| PRINTING_FLAGS.contains(&it.as_str())) {
        return None;
    }
    let mut rest = Vec::new();
    for argument in flags::parse([&arguments[..at], &arguments[at + 1..]].concat()) {
        match (argument, &source) {
            (Argument::Positional(file), PlanSource::New) => source = PlanSource::File(file.into()),
            (Argument::Positional(other), _) => rest.push(vec![other]),
            (Argument::Flag(flag), _) if flag.name.is_empty() => {}
            (Argument::Flag(flag), _) => rest.push(flag.original),
        }
    }
    // Terragrunt applies a saved destroy plan in this way, and the plan already says what to destroy.
    rest.retain(|flag| !matches!(source, PlanSource::File(_)) || flag != &["-destroy"]);
    Some((source, rest.concat()))
}

fn command_position(arguments: &[String]) -> Option<usize> {
    arguments.iter().position(|it| !it.is_empty() && !it.starts_with('-'))
}

/// The variable to set for Terraform. Fails if `binary` leads back to the wrapper.
pub fn depth_variable(binary: &Path) -> Result<(String, String), Problem> {
    let depth = std::env::var(DEPTH).ok().and_then(|text| text.parse::<u32>().ok()).unwrap_or(0);
    if depth >= DEPTH_LIMIT {
        return Err(Problem::invalid(format!("{} starts `lastrites terraform wrap` again", binary.display()))
            .hint("Give --binary the path of the real Terraform or OpenTofu."));
    }
    Ok((DEPTH.to_owned(), (depth + 1).to_string()))
}

/// Replaces this process with Terraform. Returns only if that fails.
pub fn pass_through(binary: &Path, arguments: &[String], environment: Vec<(String, String)>) -> Problem {
    let mut command = Command::new(binary);
    if command_position(arguments).is_none() {
        // Terraform would take its command from these, and that may be `destroy`.
        command.env_remove(COMMON_ARGUMENTS).env_remove(format!("{COMMON_ARGUMENTS}_"));
    }
    super::program::cannot_run(binary, &command.args(arguments).envs(environment).exec())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn classify(line: &str) -> Option<String> {
        let (source, rest) = as_apply(&line.split_whitespace().map(str::to_owned).collect::<Vec<_>>())?;
        let source = match source {
            PlanSource::New => "new".to_owned(),
            PlanSource::NewDestroy => "destroy".to_owned(),
            PlanSource::File(file) => file.display().to_string(),
        };
        Some(format!("{source}: {}", rest.join(" ")))
    }

    #[test]
    fn every_way_to_apply_goes_through_the_gate() {
        for (line, expected) in [
            ("apply", "new: "),
            ("-chdir=x apply -auto-approve -var a=plan", "new: -chdir=x -auto-approve -var a=plan"),
            ("apply -destroy -input=false", "new: -destroy -input=false"),
            ("destroy -target a.b", "destroy: -target a.b"),
            ("apply -input=false -destroy saved", "saved: -input=false"),
            ("apply -- saved", "saved: "),
        ] {
            assert_eq!(classify(line).as_deref(), Some(expected), "{line}");
        }
    }

    #[test]
    fn every_other_command_is_passed_through() {
        for line in ["", "-version", "plan -destroy", "output apply", "workspace new destroy", "apply -help"] {
            assert_eq!(classify(line), None, "{line}");
        }
    }
}
