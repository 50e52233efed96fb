//! The Terraform that has started this provider. The plugin protocol shows a provider only its own
//! resources, so the whole plan is learned by running that Terraform again.

mod changes;
mod folder;
mod nested;

use std::os::unix::process::parent_id;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{env, fs};

use lastrites_terraform_core::command_line::CommandLine;
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};

pub(crate) use self::folder::{CLEAN_UP, Folder, clean_up};
pub(crate) use self::nested::Learned;

pub(crate) struct Parent {
    pid: u32,
    program: PathBuf,
    pub(crate) command_line: CommandLine,
    /// Where it is, after any `-chdir`.
    directory: PathBuf,
    /// It has read no file before this.
    started: SystemTime,
}

impl Parent {
    /// The error says why its plan cannot be learned.
    pub(crate) fn find() -> Result<Self, String> {
        let (pid, mut system) = (parent_id(), System::new());
        let wanted = ProcessRefreshKind::nothing().with_cmd(UpdateKind::Always).with_exe(UpdateKind::Always);
        system.refresh_processes_specifics(
            ProcessesToUpdate::Some(&[Pid::from_u32(pid)]),
            false,
            wanted.without_tasks(),
        );
        let process = system.process(Pid::from_u32(pid));
        let (process, program) = process.and_then(|it| Some((it, it.exe()?))).ok_or("its process cannot be seen")?;
        let arguments = process.cmd().iter().skip(1).map(|word| word.to_str().map(str::to_owned));
        let arguments = arguments.collect::<Option<Vec<_>>>().ok_or("an argument of it is not UTF-8")?;
        let in_whole_seconds = SystemTime::UNIX_EPOCH + Duration::from_secs(process.start_time() + 1);
        Ok(Self {
            pid,
            program: program.to_owned(),
            command_line: CommandLine::parse(&exact_arguments(pid).unwrap_or(arguments), |name| env::var(name).ok())?,
            // A provider starts where Terraform is.
            directory: env::current_dir().map_err(|error| format!("its directory cannot be found: {error}"))?,
            started: changes::exact_start(pid).unwrap_or(in_whole_seconds),
        })
    }

    /// Where it was started, which is `path.cwd` in its configuration. None if that cannot be told.
    fn first_directory(&self) -> Option<PathBuf> {
        let Some(chdir) = &self.command_line.chdir else { return Some(self.directory.clone()) };
        let depth = chdir.components().filter(|part| *part != Component::CurDir).count();
        let leads_here = |start: &PathBuf| start.join(chdir).canonicalize().is_ok_and(|end| end == self.directory);
        let guesses =
            [env::var_os("PWD").map(PathBuf::from), self.directory.ancestors().nth(depth).map(Path::to_owned)];
        guesses.into_iter().flatten().filter(|_| chdir.is_relative()).find(leads_here)
    }

    /// The same for two runs on one state, and for no two states, as far as can be seen from here.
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

/// On Linux, sysinfo trims each argument and drops those that are empty. `-var 'a=b '` is not `-var a=b`.
fn exact_arguments(pid: u32) -> Option<Vec<String>> {
    let line = fs::read_to_string(format!("/proc/{pid}/cmdline")).ok()?;
    Some(line.split_terminator('\0').skip(1).map(str::to_owned).collect())
}
