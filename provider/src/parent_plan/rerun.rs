//! Runs the parent's Terraform again, to get the JSON of the plan that the parent follows.

use std::env;
use std::ffi::OsString;
use std::path::Path;
use std::process::Stdio;

use lastrites_model::excerpt;
use lastrites_terraform_core::command_line::{Action, shell_join};
use lastrites_terraform_core::plan::{PlanFile, SavedPlan, ShownPlan, private_out_flag};
use lastrites_terraform_core::provider_contract::verdict_file::{VARIABLE, Verdicts};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::process::Command;

use super::Parent;
use super::cache::{PlanCache, cannot_write};

const PLAN: &str = "plan";
const SHOWN: &str = "plan.json";
const FAILURE: &str = "failure";
const MAX_ERROR_CHARS: usize = 600;
/// Prefixes of variables to drop. The parent's options are passed explicitly, the plugin variables are meant for this
/// provider, and a log would expose the plan.
const NOT_INHERITED: [&str; 4] = ["TF_CLI_ARGS", "PLUGIN_CLIENT_CERT", "TF_PLUGIN_MAGIC_COOKIE", "TF_LOG"];

impl Parent {
    /// Returns the plan or the error from an earlier [`Self::fetch`]. A second attempt would see the state in the
    /// middle of the apply.
    pub(super) fn read_cached(&self, cache: &PlanCache) -> Option<Result<ShownPlan, String>> {
        let fetched = |json| Ok(ShownPlan { json, saved: saved(&cache.path(PLAN))? });
        cache.read(FAILURE).map(Err).or_else(|| cache.read(SHOWN).map(fetched))
    }

    /// Unless the parent applies a saved plan, this must run before the parent changes anything. `extra_options` are
    /// additional planning options.
    pub(super) async fn fetch(&self, cache: &PlanCache, extra_options: &[String]) -> Result<ShownPlan, String> {
        let fetched = self.plan_and_show(cache, extra_options).await;
        match &fetched {
            Ok(fetched) => cache.write(SHOWN, fetched.json.as_bytes())?,
            Err(why) => cache.write(FAILURE, why.as_bytes())?,
        };
        fetched
    }

    async fn plan_and_show(&self, cache: &PlanCache, extra_options: &[String]) -> Result<ShownPlan, String> {
        self.refuse_pipes()?;
        self.refuse_changes()?;
        let file = match &self.command_line.action {
            Action::ApplySaved(file) => {
                let bytes = std::fs::read(self.directory.join(file))
                    .map_err(|error| format!("{} cannot be read: {error}", file.display()));
                cache.write(PLAN, &bytes?)?
            }
            Action::Test => return Err("`test` keeps its state where no other command can read it".to_owned()),
            Action::PlanOnly | Action::Apply => {
                let file = cache.path(PLAN);
                let out = private_out_flag(&file).map_err(|error| cannot_write(&file, &error))?;
                let mut plan = self.command(cache)?;
                plan.env(
                    "TF_CLI_ARGS_plan",
                    shell_join(&[self.command_line.planning_options(), extra_options.to_vec()].concat()),
                );
                let planned =
                    run(plan.args(["plan", "-no-color", "-lock=false", "-input=false"]).arg(out), "plan").await;
                planned.map_err(|why| {
                    format!("{why}. If a variable was typed at a prompt, give it with -var or in a file")
                })?;
                file
            }
        };
        self.refuse_changes()?;
        let (saved, mut show) = (saved(&file)?, self.command(cache)?);
        // OpenTofu may need the variables to find the key of an encrypted plan.
        let options = self.command_line.planning_options().into_iter().filter(|it| it.starts_with("-var"));
        show.env("TF_CLI_ARGS_show", shell_join(&options.filter(|_| saved.is_encrypted()).collect::<Vec<_>>()));
        let json = run(show.envs(saved.environment()).args(["show", "-no-color", "-json"]).arg(file), "show").await?;
        Ok(ShownPlan { json, saved })
    }

    fn command(&self, cache: &PlanCache) -> Result<Command, String> {
        let mut command = Command::new(&self.program);
        match (self.start_directory(), &self.command_line.chdir) {
            (Some(first), Some(chdir)) => {
                command.current_dir(first).arg(format!("-chdir={}", chdir.display()));
            }
            (None, _) if self.uses_start_directory() => {
                return Err("the configuration uses `path.cwd`, which an absolute -chdir hides. Make -chdir relative"
                    .to_owned());
            }
            _ => {}
        }
        let is_dropped = |name: &OsString| NOT_INHERITED.iter().any(|start| name.to_string_lossy().starts_with(start));
        command.env_clear().envs(env::vars_os().filter(|(name, _)| !is_dropped(name)));
        // With this variable, the providers of the second Terraform act as under the gate, and do not plan again.
        command.env(VARIABLE, cache.write("no-verdicts", &Verdicts::default().to_json())?);
        command.env("CHECKPOINT_DISABLE", "1").process_group(0);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Ok(command)
    }

    fn uses_start_directory(&self) -> bool {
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
        PlanFile::Json(_) => Err("the plan file is JSON, not a saved plan".to_owned()),
    }
}

/// Returns the command's stdout.
async fn run(command: &mut Command, verb: &str) -> Result<String, String> {
    let failed = |why: String| format!("`{verb}` failed when it was run again: {why}");
    let child = command.spawn().map_err(|error| failed(error.to_string()))?;
    let mut running = Running(child.id().and_then(|id| id.try_into().ok()).map(Pid::from_raw));
    let output = child.wait_with_output().await.map_err(|error| failed(error.to_string()))?;
    running.0 = None;
    if output.status.success() {
        return String::from_utf8(output.stdout).map_err(|_| failed("its output is not UTF-8".to_owned()));
    }
    // Keep only the first line of each error, because later lines may quote a variable's value.
    let stderr = String::from_utf8_lossy(&output.stderr);
    let errors: Vec<_> = stderr.lines().filter_map(|line| line.strip_prefix("Error: ")).collect();
    Err(failed(if errors.is_empty() {
        output.status.to_string()
    } else {
        excerpt(&errors.join("; "), MAX_ERROR_CHARS)
    }))
}

/// Interrupts the process group if the call is dropped, which happens when the parent is interrupted.
struct Running(Option<Pid>);

impl Drop for Running {
    fn drop(&mut self) {
        // An error means that the process has already exited.
        let _ = self.0.map(|group| killpg(group, Signal::SIGINT));
    }
}
