//! Runs the parent's Terraform to show the plan that the parent follows.

use std::env;
use std::ffi::OsString;
use std::path::Path;
use std::process::Stdio;

use lastrites_model::excerpt;
use lastrites_terraform_core::command_line::{Action, joined};
use lastrites_terraform_core::plan::{Plan, PlanFile, SavedPlan};
use lastrites_terraform_core::verdict_file::{VARIABLE, Verdicts};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::process::Command;

use super::{Folder, Parent};

const PLAN: &str = "plan";
const SHOWN: &str = "plan.json";
const FAILURE: &str = "failure";
const COMPLAINT_CHARS: usize = 600;
/// The parent's options are given anew, the rest is meant for this provider, and a log would show the plan.
const NOT_INHERITED: [&str; 4] = ["TF_CLI_ARGS", "PLUGIN_CLIENT_CERT", "TF_PLUGIN_MAGIC_COOKIE", "TF_LOG"];

/// It holds secrets.
pub(crate) struct Learned {
    json: String,
    saved: SavedPlan,
}

impl Learned {
    pub(crate) fn plan(&self) -> Result<Plan<'_>, String> {
        Plan::parse_with(&self.json, &self.saved).map_err(|why| format!("the plan cannot be used: {why}"))
    }
}

impl Parent {
    /// What an earlier call has learned, or why that failed. A second try would see the state in mid-apply.
    pub(crate) fn recall(&self, folder: &Folder) -> Option<Result<Learned, String>> {
        let learned = |json| Ok(Learned { json, saved: saved(&folder.path(PLAN))? });
        folder.read(FAILURE).map(Err).or_else(|| folder.read(SHOWN).map(learned))
    }

    /// Unless the parent has a saved plan, this must come before it changes anything. `more` are further
    /// planning options.
    pub(crate) async fn learn(&self, folder: &Folder, more: &[String]) -> Result<Learned, String> {
        let learned = self.plan_and_show(folder, more).await;
        match &learned {
            Ok(learned) => folder.write(SHOWN, learned.json.as_bytes())?,
            Err(why) => folder.write(FAILURE, why.as_bytes())?,
        };
        learned
    }

    async fn plan_and_show(&self, folder: &Folder, more: &[String]) -> Result<Learned, String> {
        self.refuse_pipes()?;
        self.refuse_changes()?;
        let file = match &self.command_line.action {
            Action::ApplySaved(file) => {
                let bytes =
                    std::fs::read(self.directory.join(file)).map_err(|error| format!("{}: {error}", file.display()));
                folder.write(PLAN, &bytes?)?
            }
            Action::Test => return Err("`test` keeps its state where no other command can read it".to_owned()),
            Action::Plan | Action::Apply => {
                // Terraform keeps the mode of a file that is there.
                let (file, mut out) = (folder.write(PLAN, b"")?, OsString::from("-out="));
                out.push(&file);
                let mut plan = self.command(folder)?;
                plan.env("TF_CLI_ARGS_plan", joined(&[self.command_line.planning_options(), more.to_vec()].concat()));
                let planned =
                    run(plan.args(["plan", "-no-color", "-lock=false", "-input=false"]).arg(out), "plan").await;
                planned.map_err(|why| {
                    format!("{why}. If a variable was typed at a prompt, give it with -var or in a file")
                })?;
                file
            }
        };
        self.refuse_changes()?;
        let (saved, mut show) = (saved(&file)?, self.command(folder)?);
        // OpenTofu may need them to find the key.
        let options = self.command_line.planning_options().into_iter().filter(|it| it.starts_with("-var"));
        show.env("TF_CLI_ARGS_show", joined(&options.filter(|_| saved.is_encrypted()).collect::<Vec<_>>()));
        let json = run(show.envs(saved.environment()).args(["show", "-no-color", "-json"]).arg(file), "show").await?;
        Ok(Learned { json, saved })
    }

    fn command(&self, folder: &Folder) -> Result<Command, String> {
        let mut command = Command::new(&self.program);
        match (self.first_directory(), &self.command_line.chdir) {
            (Some(first), Some(chdir)) => {
                command.current_dir(first).arg(format!("-chdir={}", chdir.display()));
            }
            (None, _) if self.uses_first_directory() => {
                return Err("its configuration uses `path.cwd`, which its -chdir hides. Make that relative".to_owned());
            }
            _ => {}
        }
        let is_dropped = |name: &OsString| NOT_INHERITED.iter().any(|start| name.to_string_lossy().starts_with(start));
        command.env_clear().envs(env::vars_os().filter(|(name, _)| !is_dropped(name)));
        // As under the gate, the providers that it starts then only read.
        command.env(VARIABLE, folder.write("no-verdicts", &Verdicts::default().to_json())?);
        command.env("CHECKPOINT_DISABLE", "1").process_group(0);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Ok(command)
    }

    fn uses_first_directory(&self) -> bool {
        let uses_it =
            |line: &str| line.contains("path.cwd") && !["#", "//"].iter().any(|it| line.trim_start().starts_with(it));
        !matches!(self.command_line.action, Action::ApplySaved(_))
            && self
                .configuration()
                .iter()
                .any(|file| std::fs::read_to_string(file).is_ok_and(|it| it.lines().any(uses_it)))
    }
}

fn saved(file: &Path) -> Result<SavedPlan, String> {
    match PlanFile::read(file).map_err(|why| format!("the plan cannot be used: {why}"))? {
        PlanFile::Saved(saved) => Ok(saved),
        PlanFile::Json(_) => Err("the plan is not in Terraform's own form".to_owned()),
    }
}

/// Returns what it printed.
async fn run(command: &mut Command, verb: &str) -> Result<String, String> {
    let failed = |why: String| format!("`{verb}` failed when it was run again: {why}");
    let child = command.spawn().map_err(|error| failed(error.to_string()))?;
    let mut running = Running(child.id().and_then(|id| id.try_into().ok()).map(Pid::from_raw));
    let output = child.wait_with_output().await.map_err(|error| failed(error.to_string()))?;
    running.0 = None;
    if output.status.success() {
        return String::from_utf8(output.stdout).map_err(|_| failed("it printed no text".to_owned()));
    }
    // The lines after an error's first may quote a variable's value.
    let said = String::from_utf8_lossy(&output.stderr);
    let errors: Vec<_> = said.lines().filter_map(|line| line.strip_prefix("Error: ")).collect();
    Err(failed(if errors.is_empty() {
        output.status.to_string()
    } else {
        excerpt(&errors.join("; "), COMPLAINT_CHARS)
    }))
}

/// Interrupts it if the call is dropped, as when the parent is interrupted.
struct Running(Option<Pid>);

impl Drop for Running {
    fn drop(&mut self) {
        // It may have ended by now.
        let _ = self.0.map(|group| killpg(group, Signal::SIGINT));
    }
}
