//! Learns and evaluates the plan of the parent, which is the Terraform process that started this provider. The plugin
//! protocol shows a provider only its own resources, so the provider gets the whole plan by running Terraform again.
//!
//! - This file and `start_time` identify the parent and its command line.
//! - `rerun` runs `plan` and `show`, after `inputs` has checked that the result would be the same plan.
//! - `review` evaluates the plan.
//! - `cache` shares the plan and the review among the provider's processes.

mod cache;
mod inputs;
mod rerun;
mod review;
mod start_time;

use std::os::unix::process::parent_id;
use std::path::{Component, Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};
use std::{env, fs};

use lastrites_terraform_core::command_line::CommandLine;
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};

pub(crate) use self::cache::{CLEAN_UP, clean_up};
pub(crate) use self::review::{Review, ReviewError, Reviewer};

/// The error says why the parent's plan cannot be fetched.
pub(crate) static PARENT: LazyLock<Result<Parent, String>> = LazyLock::new(Parent::find);

pub(crate) struct Parent {
    pid: u32,
    program: PathBuf,
    pub(crate) command_line: CommandLine,
    /// The parent's working directory, after any `-chdir`.
    directory: PathBuf,
    /// The parent has not read any file before this time.
    started: SystemTime,
}

impl Parent {
    fn find() -> Result<Self, String> {
        let (pid, mut system) = (parent_id(), System::new());
        let wanted = ProcessRefreshKind::nothing().with_cmd(UpdateKind::Always).with_exe(UpdateKind::Always);
        system.refresh_processes_specifics(
            ProcessesToUpdate::Some(&[Pid::from_u32(pid)]),
            false,
            wanted.without_tasks(),
        );
        let process = system.process(Pid::from_u32(pid));
        let (process, program) =
            process.and_then(|it| Some((it, it.exe()?))).ok_or("Terraform's process is not visible")?;
        let arguments = process.cmd().iter().skip(1).map(|argument| argument.to_str().map(str::to_owned));
        let arguments = arguments.collect::<Option<Vec<_>>>().ok_or("one of Terraform's arguments is not UTF-8")?;
        let in_whole_seconds = SystemTime::UNIX_EPOCH + Duration::from_secs(process.start_time() + 1);
        Ok(Self {
            pid,
            program: program.to_owned(),
            command_line: CommandLine::parse(&exact_arguments(pid).unwrap_or(arguments), |name| env::var(name).ok())?,
            // A provider starts in Terraform's working directory.
            directory: env::current_dir()
                .map_err(|error| format!("Terraform's working directory cannot be found: {error}"))?,
            started: start_time::exact_start(pid).unwrap_or(in_whole_seconds),
        })
    }

    /// The directory in which the parent was started, which is `path.cwd` in its configuration. None if it cannot be
    /// determined.
    fn start_directory(&self) -> Option<PathBuf> {
        let Some(chdir) = &self.command_line.chdir else { return Some(self.directory.clone()) };
        let depth = chdir.components().filter(|part| *part != Component::CurDir).count();
        let leads_here = |start: &PathBuf| start.join(chdir).canonicalize().is_ok_and(|end| end == self.directory);
        let guesses =
            [env::var_os("PWD").map(PathBuf::from), self.directory.ancestors().nth(depth).map(Path::to_owned)];
        guesses.into_iter().flatten().filter(|_| chdir.is_relative()).find(leads_here)
    }

    /// Identifies the state, as far as the provider can see: the text is equal for two runs on one state, and differs
    /// between states.
    pub(crate) fn state_location(&self) -> String {
        let data = self.data_directory();
        let settings = fs::read(data.join("terraform.tfstate")).unwrap_or_default();
        let settings: serde_json::Value = serde_json::from_slice(&settings).unwrap_or_default();
        let workspace = env::var("TF_WORKSPACE").ok().or_else(|| fs::read_to_string(data.join("environment")).ok());
        let state = self.command_line.values_of("state").last();
        format!("{:?}", (&self.directory, settings["backend"].to_string(), workspace, state))
    }

    fn data_directory(&self) -> PathBuf {
        self.directory.join(env::var_os("TF_DATA_DIR").filter(|it| !it.is_empty()).unwrap_or(".terraform".into()))
    }
}

/// On Linux, sysinfo trims each argument and drops empty ones. But `-var 'a=b '` differs from `-var a=b`.
fn exact_arguments(pid: u32) -> Option<Vec<String>> {
    let line = fs::read_to_string(format!("/proc/{pid}/cmdline")).ok()?;
    Some(line.split_terminator('\0').skip(1).map(str::to_owned).collect())
}
