//! Runs Terraform's commands for one apply, and keeps the plan in a private temporary directory.

use std::ffi::OsStr;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use lastrites_model::api::{Code, Lineage, Problem};
use tempfile::TempDir;

use super::arguments::{Arguments, COMMON_ARGUMENTS, PLAN_ARGUMENTS, Variable};
use super::program::Program;
use crate::command_line::flags::{self, Flag};
use crate::command_line::shell_join;
use crate::plan::{Plan, PlanFile, SavedPlan, Sources, private_out_flag};
use crate::private_file;
use crate::provider_contract::run_file;
use crate::provider_contract::verdict_file::{VARIABLE, Verdicts};
use crate::state::Revision;

const APPLY_ARGUMENTS: &str = "TF_CLI_ARGS_apply";
const PLAN: &str = "plan";
const VERDICTS: &str = "verdicts.json";
const VARIABLES: &str = "plan.tfvars.json";
const RUNS: &str = "runs.jsonl";
const TMPDIR_HINT: &str = "Set TMPDIR to a writable directory that has free space.";

/// The current plan, from its creation to its apply. Dropping the session removes the plan's file.
pub(super) struct Session {
    program: Program,
    arguments: Arguments,
    directory: TempDir,
    state_revision: Option<Revision>,
    sources: Sources,
    /// OpenTofu has encrypted the plan. Every command may then need the variables to find the key.
    is_encrypted: bool,
    /// The plan's variables as `TF_VAR_…`, for the read-only commands.
    environment: Vec<(String, String)>,
    /// The plan's ephemeral variables, each with whether the apply fails without it.
    ephemeral: Vec<(String, bool)>,
    /// The planning options of the first plan that are not among the user's arguments.
    own_options: Vec<String>,
    /// The addresses that an applied plan has replaced. A later plan must not force that again.
    replaced: Vec<String>,
}

impl Session {
    /// From this call on, signals no longer end the process. Every method here handles them, and a caller that waits
    /// for anything else must use [`Self::unless_interrupted`].
    pub(super) fn start(
        binary: PathBuf,
        arguments: Arguments,
        mut environment: Vec<(String, String)>,
        output_to_stderr: bool,
    ) -> Result<Self, Problem> {
        // The user's value is meant for one command, and `show` would refuse most of its flags.
        let has_no_color = arguments.inherited.iter().any(|it| it.apply.iter().any(|flag| flag == "-no-color"));
        environment.push((COMMON_ARGUMENTS.to_owned(), if has_no_color { "-no-color" } else { "" }.to_owned()));
        let program = Program::new(binary, arguments.chdir.clone(), environment, output_to_stderr)?;
        let directory =
            tempfile::Builder::new().prefix("lastrites-gate-").permissions(Permissions::from_mode(0o700)).tempdir();
        let directory = directory.map_err(|error| {
            Problem::invalid(format!("cannot create a temporary directory: {error}")).hint(TMPDIR_HINT)
        })?;
        Ok(Self {
            program,
            arguments,
            directory,
            state_revision: None,
            sources: Sources::new(),
            is_encrypted: false,
            environment: Vec::new(),
            ephemeral: Vec::new(),
            own_options: Vec::new(),
            replaced: Vec::new(),
        })
    }

    pub(super) async fn unless_interrupted<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Problem> {
        tokio::select! {
            biased;
            problem = self.program.interruption() => Err(problem),
            done = work => Ok(done),
        }
    }

    /// Returns the plan, and whether it changes anything. `extra_options` are the gate's own planning options.
    pub(super) async fn plan(&mut self, extra_options: &[String]) -> Result<(SavedPlan, bool), Problem> {
        let plan = self.path(PLAN);
        let out = private_out_flag(&plan).map_err(cannot_write(&plan))?;
        let verdicts = self.write(VERDICTS, &Verdicts::default().to_json())?;
        let command = ["plan".as_ref(), "-detailed-exitcode".as_ref(), out.as_os_str()];
        let kept = |options: Vec<String>| flags::retain(options, |flag| !self.is_replaced(flag));
        let options = kept([extra_options, &self.arguments.plan].concat());
        let arguments: Vec<_> = command.into_iter().chain(options.iter().map(OsStr::new)).collect();
        let inherited = shell_join(&kept(self.arguments.inherited_for_plan()));
        let env = [(VARIABLE, verdicts.as_os_str()), (PLAN_ARGUMENTS, inherited.as_ref())];
        let changes = self.program.run(&arguments, &env, &[0, 2]).await? == 2;
        self.own_options = extra_options.to_vec();
        Ok((self.load_new_plan().await?, changes))
    }

    /// Plans again with the options and the variables of `first`, and prints only errors. `targets` replaces the
    /// options that select resources, and `forced` adds to `-replace`. Also returns whether the source files are
    /// still those of the previous plan.
    pub(super) async fn plan_again(
        &mut self,
        first: &Plan<'_>,
        targets: Option<&[String]>,
        forced: &[String],
    ) -> Result<(SavedPlan, bool), Problem> {
        let (plan, names) = (self.path(PLAN), self.ephemeral_names());
        let out = private_out_flag(&plan).map_err(cannot_write(&plan))?;
        let verdicts = self.write(VERDICTS, &Verdicts::default().to_json())?;
        let variables = self.write(VARIABLES, &first.variable_file(&names))?;
        let is_kept = |flag: &Flag| match flag.name.as_str() {
            "target" | "target-file" | "exclude" | "exclude-file" => targets.is_none(),
            name => name != "json" && !self.is_replaced(flag),
        };
        let kept = |options: Vec<String>| flags::retain(options, is_kept);
        let forced = first.triggered().chain(forced).map(|address| format!("-replace={address}")).collect();
        let mut options = kept([self.own_options.clone(), forced, self.arguments.plan.clone()].concat());
        // The user's arguments for a saved plan are only for its apply.
        if self.arguments.plan.is_empty() {
            options.extend([self.arguments.locking.clone(), self.arguments.flags_for(&names)].concat());
        }
        options.extend(targets.into_iter().flatten().map(|address| format!("-target={address}")));
        options.extend(["-input=false".to_owned(), format!("-var-file={}", variables.display())]);
        let inherited = self.arguments.inherited_for_plan();
        let env = [(VARIABLE, verdicts.display().to_string()), (PLAN_ARGUMENTS, shell_join(&kept(inherited)))];
        let command = ["plan".as_ref(), out.as_os_str()].into_iter().chain(options.iter().map(OsStr::new));
        self.program.read(&command.collect::<Vec<_>>(), &env.map(|(name, value)| (name.to_owned(), value))).await?;
        let previous = std::mem::take(&mut self.sources);
        Ok((self.load_new_plan().await?, previous == self.sources))
    }

    /// No later plan gets a `-replace` for these addresses.
    pub(super) fn note_replaced(&mut self, addresses: &[String]) {
        self.replaced.extend_from_slice(addresses);
    }

    fn is_replaced(&self, flag: &Flag) -> bool {
        flag.name == "replace" && flag.value.as_ref().is_some_and(|address| self.replaced.contains(address))
    }

    /// None for an encrypted plan that the user has saved.
    pub(super) fn lineage(&self) -> Option<Lineage> {
        self.state_revision.as_ref()?.lineage()
    }

    async fn load_new_plan(&mut self) -> Result<SavedPlan, Problem> {
        let Ok(PlanFile::Saved(saved)) = PlanFile::read(&self.path(PLAN)) else {
            let message = format!("{} did not save a plan that can be read", self.program.name());
            return Err(Problem::new(Code::TerraformFailed, message)
                .hint("If --binary is a wrapper, it must pass on -out. Remote execution is not supported."));
        };
        self.remember(&saved);
        // An encrypted plan hides the revision of its state. The plan was only just created, so use the current one.
        if self.is_encrypted {
            self.state_revision = Some(self.revision().await?);
        }
        Ok(saved)
    }

    /// Copies the plan, so that the plan that is applied is the one that was evaluated.
    pub(super) fn use_saved_plan(&mut self, plan: &SavedPlan) -> Result<(), Problem> {
        self.remember(plan);
        let targets = plan.targets().iter().map(|address| format!("-target={address}"));
        self.own_options =
            targets.chain(plan.forced_replacements().iter().map(|it| format!("-replace={it}"))).collect();
        self.write(PLAN, &plan.bytes).map(drop)
    }

    fn remember(&mut self, plan: &SavedPlan) {
        (self.is_encrypted, self.state_revision) = (plan.is_encrypted(), plan.state_revision.clone());
        (self.environment, self.sources) = (plan.environment(), plan.sources.clone());
        self.ephemeral = plan.variables_needed_again().iter().map(|name| (name.clone(), true)).collect();
    }

    /// Records which variables the apply must receive again, and fails if one is missing.
    pub(super) fn require_variables(&mut self, plan: &Plan<'_>) -> Result<(), Problem> {
        self.ephemeral.extend(plan.configuration.ephemeral_variables().map(|(name, required)| (name.into(), required)));
        let required = self.ephemeral.iter().filter(|(_, required)| *required).map(|(name, _)| name.clone());
        // A wrapper, such as Terragrunt, may get the variables from elsewhere.
        let is_wrapper = !["terraform", "tofu"].into_iter().any(|name| self.program.name().starts_with(name));
        self.arguments.require(&required.filter(|_| !is_wrapper).collect::<Vec<_>>())
    }

    /// Returns the plan's JSON.
    pub(super) async fn show(&mut self) -> Result<String, Problem> {
        let plan = self.path(PLAN);
        self.read(&["show", "-json"], Some(plan.as_os_str())).await
    }

    /// `show` accepts a stale plan, and `apply` would refuse it only after the gate's teardowns.
    pub(super) async fn refuse_if_stale(&mut self) -> Result<(), Problem> {
        let Some(state_revision) = self.state_revision.clone() else {
            return Err(Problem::invalid("the plan is encrypted, so the gate cannot tell whether it is stale")
                .hint("Omit the plan file, so that the gate creates the plan itself."));
        };
        match state_revision.outdated_by(&self.revision().await?) {
            Some(why) => {
                Err(Problem::invalid(format!("the plan is stale: {why}")).hint("Nothing was torn down. Plan again."))
            }
            None => Ok(()),
        }
    }

    /// Another apply that is in progress is about to make the plan stale, but has not changed the serial yet. Terraform
    /// has no command that only tests the lock. `untaint` of a missing resource takes the lock and changes nothing.
    pub(super) async fn refuse_if_locked(&mut self) -> Result<(), Problem> {
        let inherited = self.arguments.inherited.iter().flat_map(|inherited| &inherited.locking);
        let locking: Vec<_> = inherited.chain(&self.arguments.locking).cloned().collect();
        let command: Vec<_> =
            ["untaint", "-allow-missing"].into_iter().chain(locking.iter().map(String::as_str)).collect();
        let probe = self.read(&command, Some("lastrites_lock_probe.none".as_ref())).await;
        probe.map(drop).map_err(|problem| match problem.code {
            Code::TerraformFailed => Problem::new(problem.code, "cannot lock the state, so nothing was torn down")
                .hint("If another Terraform command holds the lock, wait for it or pass `-- -lock-timeout=DURATION`."),
            _ => problem,
        })
    }

    fn ephemeral_names(&self) -> Vec<String> {
        self.ephemeral.iter().map(|(name, _)| name.clone()).collect()
    }

    /// Creates an empty file for the provider's runs.
    pub(super) fn run_file(&self) -> Result<(PathBuf, run_file::Reader), Problem> {
        let path = self.write(RUNS, b"")?;
        let reader = run_file::Reader::open(&path).map_err(cannot_write(&path))?;
        Ok((path, reader))
    }

    /// `parsed` is the session's current plan.
    pub(super) async fn apply(&mut self, parsed: &Plan<'_>, verdicts: &Verdicts) -> Result<(), Problem> {
        self.replaced.extend(parsed.replaced());
        let (plan, verdicts) = (self.path(PLAN), self.write(VERDICTS, &verdicts.to_json())?);
        let names = self.ephemeral_names();
        let flags = |given: &Arguments| match self.is_encrypted {
            true => given.apply.iter().cloned().chain(given.variables.iter().map(Variable::flag)).collect(),
            false => [given.apply.clone(), given.flags_for(&names)].concat(),
        };
        let inherited = shell_join(&self.arguments.inherited.as_deref().map(flags).unwrap_or_default());
        let options = flags(&self.arguments);
        let options = options.iter().map(OsStr::new);
        let arguments: Vec<_> = [OsStr::new("apply")].into_iter().chain(options).chain([plan.as_os_str()]).collect();
        let env = [(VARIABLE, verdicts.as_os_str()), (APPLY_ARGUMENTS, inherited.as_ref())];
        self.program.run(&arguments, &env, &[0]).await.map(drop)
    }

    /// Unlike the state's own format, this has each object's dependencies in the form that a plan has.
    pub(super) async fn show_state(&mut self) -> Result<String, Problem> {
        self.read(&["show", "-json"], None).await
    }

    pub(super) async fn pull_state(&mut self) -> Result<String, Problem> {
        self.read(&["state", "pull"], None).await
    }

    async fn read(&mut self, command: &[&str], last: Option<&OsStr>) -> Result<String, Problem> {
        let inherited = self.arguments.inherited.iter().flat_map(|inherited| &inherited.variables);
        let variables = inherited.chain(&self.arguments.variables).filter(|_| self.is_encrypted);
        let variables: Vec<_> = variables.map(Variable::flag).collect();
        let arguments = command.iter().map(OsStr::new).chain(variables.iter().map(OsStr::new)).chain(last);
        self.program.read(&arguments.collect::<Vec<_>>(), &self.environment).await
    }

    async fn revision(&mut self) -> Result<Revision, Problem> {
        Revision::parse(&self.pull_state().await?).map_err(|why| {
            Problem::new(Code::TerraformFailed, format!("cannot use the output of `state pull`: {why}"))
                .hint("Check that `terraform state pull` prints the state and nothing else.")
        })
    }

    /// The path is absolute, because Terraform may change its working directory.
    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    fn write(&self, name: &str, bytes: &[u8]) -> Result<PathBuf, Problem> {
        let path = self.path(name);
        private_file::write(&path, bytes).map_err(cannot_write(&path))?;
        Ok(path)
    }
}

fn cannot_write(path: &Path) -> impl Fn(std::io::Error) -> Problem {
    move |error| Problem::invalid(format!("cannot write {}: {error}", path.display())).hint(TMPDIR_HINT)
}
