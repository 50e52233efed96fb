//! Runbooks whose steps count their own starts, and can be held at an exact place.
//!
//! A [`step`]'s script runs after a prelude that records the start, sets `$SITE` to the site's
//! folder, and defines `gate NAME`, which blocks until the test opens that [`Gate`].

use std::fs;

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use serde_json::json;

use crate::{Site, eventually, is_alive, until};

/// One line for each start of a step: the node's id and the step's name.
pub(crate) const COUNTER: &str = "began";
const PRELUDE: &str = "prelude.sh";

pub(crate) fn install(site: &Site) {
    // The open descriptor is how the site knows a script, and all that it leaves behind, for its own.
    let prelude = format!(
        r#"SITE={}
exec 9<"$SITE/{PRELUDE}"
echo "$LASTRITES_NODE_ID $LASTRITES_STEP" >>"$SITE/{COUNTER}"
gate() {{
    echo "$$ $PPID" >"$SITE/$1.reached"
    until [ -e "$SITE/$1.open" ] || [ ! -d "$SITE" ]; do sleep 0.02; done
}}
"#,
        quoted_folder(site)
    );
    site.write(PRELUDE, prelude);
}

fn quoted_folder(site: &Site) -> String {
    shlex::try_quote(&site.folder().to_string_lossy()).expect("a path holds no NUL").into_owned()
}

impl Site {
    /// `body` after the prelude, for a runbook that is written by hand.
    pub fn script(&self, body: &str) -> String {
        format!(". {}/{PRELUDE}\n{body}\n", quoted_folder(self))
    }

    /// The steps that have begun for the node with this id, in order, each as often as it began.
    pub fn ran(&self, node: &str) -> Vec<String> {
        assert!(!node.is_empty(), "the node has not joined");
        let counter = self.read(COUNTER);
        counter.lines().filter_map(|line| Some(line.strip_prefix(node)?.strip_prefix(' ')?.to_owned())).collect()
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

/// The text of a runbook that begins with the TOML of `settings`.
pub fn runbook(site: &Site, settings: &str, steps: &[Step]) -> String {
    // A JSON string is also a TOML string.
    let table = |Step { name, body, settings }: &Step| {
        format!("\n[[step]]\nname = {}\nrun = {}\n{settings}", json!(name), json!(site.script(body)))
    };
    format!("{settings}\n{}", steps.iter().map(table).collect::<String>())
}

/// The test's side of a script's `gate NAME`.
pub struct Gate {
    site: Site,
    name: String,
}

impl Gate {
    /// Returns once a script is at the gate.
    #[track_caller]
    pub fn wait(&self) {
        self.visitor();
    }

    pub fn is_reached(&self) -> bool {
        self.site.path(self.file("reached")).exists()
    }

    /// It stays open.
    pub fn open(&self) {
        self.site.write(self.file("open"), "");
    }

    /// Closes it, and forgets who has been there.
    pub fn reset(&self) {
        for state in ["open", "reached"] {
            let _ = fs::remove_file(self.site.path(self.file(state)));
        }
    }

    /// The process id of the script that is at the gate.
    #[track_caller]
    pub fn script(&self) -> Pid {
        self.visitor().0
    }

    /// Lets a node's step go on, and returns once its supervisor has recorded the result and ended.
    #[track_caller]
    pub fn finish_step(&self) {
        let (_, supervisor) = self.visitor();
        self.open();
        until("the step's supervisor ends", || !is_alive(supervisor));
    }

    /// `kill -9` of a node's step and its supervisor, so that nobody sees it end.
    #[track_caller]
    pub fn kill_step(&self) {
        let (script, supervisor) = self.visitor();
        kill(supervisor, Signal::SIGKILL).expect("the supervisor is running");
        until("the step's supervisor ends", || !is_alive(supervisor));
        // It may have gone with its supervisor.
        let _ = killpg(script, Signal::SIGKILL);
        until("the script ends", || !is_alive(script));
    }

    /// The script, and its parent.
    #[track_caller]
    fn visitor(&self) -> (Pid, Pid) {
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
