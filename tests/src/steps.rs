//! Builds runbooks whose steps record each start and can be paused at an exact line.
//!
//! A [`step`]'s script runs after a prelude. The prelude records the start, sets `$SITE` to the site's directory, and
//! defines `gate NAME`, which blocks until the test opens that [`Gate`].

use std::fs;

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use serde_json::json;

use crate::{Site, eventually, is_alive, until};

/// A file with one line for each start of a step: the node id and the step name.
pub(crate) const START_LOG: &str = "began";
const PRELUDE: &str = "prelude.sh";

pub(crate) fn install(site: &Site) {
    // The site's cleanup finds a script and its children by the open descriptor 9.
    let prelude = format!(
        r#"SITE={}
exec 9<"$SITE/{PRELUDE}"
echo "$LASTRITES_NODE_ID $LASTRITES_STEP" >>"$SITE/{START_LOG}"
gate() {{
    echo "$$ $PPID" >"$SITE/$1.reached"
    until [ -e "$SITE/$1.open" ] || [ ! -d "$SITE" ]; do sleep 0.02; done
}}
"#,
        quoted_dir(site)
    );
    site.write(PRELUDE, prelude);
}

fn quoted_dir(site: &Site) -> String {
    shlex::try_quote(&site.dir().to_string_lossy()).expect("a path contains no NUL").into_owned()
}

impl Site {
    /// The prelude followed by `body`, for a runbook that is written by hand.
    pub fn script(&self, body: &str) -> String {
        format!(". {}/{PRELUDE}\n{body}\n", quoted_dir(self))
    }

    /// The names of the steps that started for this node id, in order, with one entry for each attempt.
    pub fn ran(&self, node: &str) -> Vec<String> {
        assert!(!node.is_empty(), "the node has not joined");
        let starts = self.read(START_LOG);
        starts.lines().filter_map(|line| Some(line.strip_prefix(node)?.strip_prefix(' ')?.to_owned())).collect()
    }

    pub fn gate(&self, name: &str) -> Gate {
        Gate { site: self.clone(), name: name.to_owned() }
    }
}

#[derive(Clone)]
pub struct Step {
    name: String,
    body: String,
    settings: String,
}

pub fn step(name: &str, body: &str) -> Step {
    Step { name: name.to_owned(), body: body.to_owned(), settings: String::new() }
}

impl Step {
    /// Adds a line of TOML, such as `retries = 2`.
    #[must_use]
    pub fn with(mut self, setting: &str) -> Self {
        self.settings += &format!("{setting}\n");
        self
    }

    #[must_use]
    pub fn on_controller(self) -> Self {
        self.with("on = 'controller'")
    }
}

/// The text of a runbook. `settings` is TOML for the top of the file.
pub fn runbook(site: &Site, settings: &str, steps: &[Step]) -> String {
    // A JSON string is also a TOML string.
    let table = |Step { name, body, settings }: &Step| {
        format!("\n[[step]]\nname = {}\nrun = {}\n{settings}", json!(name), json!(site.script(body)))
    };
    format!("{settings}\n{}", steps.iter().map(table).collect::<String>())
}

/// The test's end of a script's `gate NAME`. It is unrelated to the product's Terraform gate.
pub struct Gate {
    site: Site,
    name: String,
}

impl Gate {
    /// Waits until a script has reached the gate.
    #[track_caller]
    pub fn wait(&self) {
        self.waiting_processes();
    }

    pub fn is_reached(&self) -> bool {
        self.site.path(self.file("reached")).exists()
    }

    /// Opens the gate. It stays open until [`Self::reset`].
    pub fn open(&self) {
        self.site.write(self.file("open"), "");
    }

    /// Closes the gate, and marks it as not reached.
    pub fn reset(&self) {
        for state in ["open", "reached"] {
            let _ = fs::remove_file(self.site.path(self.file(state)));
        }
    }

    /// The process id of the script that is at the gate.
    #[track_caller]
    pub fn script(&self) -> Pid {
        self.waiting_processes().0
    }

    /// Opens the gate for a node step, and waits until its supervisor has recorded the result and exited.
    #[track_caller]
    pub fn finish_step(&self) {
        let (_, supervisor) = self.waiting_processes();
        self.open();
        until("the step's supervisor ends", || !is_alive(supervisor));
    }

    /// Kills a node step and its supervisor with SIGKILL, so that no result is recorded.
    #[track_caller]
    pub fn kill_step(&self) {
        let (script, supervisor) = self.waiting_processes();
        kill(supervisor, Signal::SIGKILL).expect("the supervisor is running");
        until("the step's supervisor ends", || !is_alive(supervisor));
        // The script may have died with its supervisor.
        let _ = killpg(script, Signal::SIGKILL);
        until("the script ends", || !is_alive(script));
    }

    /// Waits for a script to reach the gate, and returns the process ids of the script and its parent.
    #[track_caller]
    fn waiting_processes(&self) -> (Pid, Pid) {
        eventually(&format!("a step is at the gate {}", self.name), || {
            let line = self.site.read(self.file("reached"));
            let (script, parent) = line.strip_suffix('\n')?.split_once(' ')?;
            Some((Pid::from_raw(script.parse().ok()?), Pid::from_raw(parent.parse().ok()?)))
        })
    }

    fn file(&self, state: &str) -> String {
        format!("{}.{state}", self.name)
    }
}
