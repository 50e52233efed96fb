//! Starts a new program as this node, on a copy of the state directory, to see whether it connects.
//!
//! The two sides are different releases, so this must not change: the new program gets the old one's arguments, and
//! the node's id in [`VARIABLE`]. It uses the directory [`COPY`] inside the state directory, and starts no step. Once
//! it has stored an assignment as that node, it creates the file [`PASSED`] there, and exits 0.

use std::path::Path;
use std::process::Stdio;
use std::{env, fs, io};

use lastrites_protocol::NodeId;
use lastrites_protocol::link::backoff_cap;
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;
use tokio::process::Command;
use tokio::time::timeout;

use crate::Error;
use crate::state::{Location, State, Status};
use crate::storage::{create_dir_durably, if_present};

const VARIABLE: &str = "LASTRITES_AGENT_TRIAL";
const COPY: &str = "trial";
const PASSED: &str = "passed";

/// If this process is a trial: the node that it must be, and where its state is.
pub(crate) fn requested(location: &Location) -> Option<(NodeId, Location)> {
    Some((env::var(VARIABLE).ok()?.parse().ok()?, copy_in(&location.state_dir)))
}

/// Call this in the new program. If it connected beside a restarted agent, the node would be taken for two hosts.
pub(crate) fn end_with_parent() {
    let _ = set_pdeathsig(Signal::SIGKILL);
}

/// Call this in the new program.
pub(crate) fn pass(state: &State) -> Result<(), Error> {
    state.root().write(PASSED, &true)
}

/// Dropping the future kills the new program.
pub(super) async fn run(program: &Path, state: &State) -> Result<(), String> {
    let (copy, node_id) = (copy_in(&state.root().main), state.identity().node_id.as_ref().ok_or("it has not joined")?);
    remove_copy(state);
    // The spare directory comes last, because its files are newer.
    let copied = state.root().paths().try_for_each(|from| copy_files(from, &copy.state_dir));
    let result = match copied {
        Ok(()) => start(program, node_id, &copy).await,
        Err(error) => Err(format!("cannot copy the state to {}: {error}", copy.state_dir.display())),
    };
    remove_copy(state);
    result
}

pub(super) fn remove_copy(state: &State) {
    state.root().join(COPY).remove();
}

async fn start(program: &Path, node_id: &NodeId, copy: &Location) -> Result<(), String> {
    let mut command = Command::new(program);
    command.args(env::args_os().skip(1)).env(VARIABLE, node_id.as_str()).kill_on_drop(true);
    let child = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn();
    let child = child.map_err(|error| format!("the new agent cannot run: {error}"))?;
    let Ok(output) = timeout(backoff_cap(), child.wait_with_output()).await else {
        let cause = Status::read(copy).ok().and_then(|status| status.cause).map(|cause| format!(": {cause}"));
        return Err(format!("the new agent did not connect in {:?}{}", backoff_cap(), cause.unwrap_or_default()));
    };
    let output = output.map_err(|error| format!("cannot wait for the new agent: {error}"))?;
    let log = String::from_utf8_lossy(&output.stderr);
    // An exit code alone is not proof: an agent also exits 0 when it is told to stop.
    if output.status.success() && copy.state_dir.join(PASSED).exists() {
        return Ok(());
    }
    let last_line = log.lines().last().map(|line| format!(": {line}")).unwrap_or_default();
    Err(format!("the new agent ended before it had connected ({}){last_line}", output.status))
}

fn copy_in(state_dir: &Path) -> Location {
    Location { state_dir: state_dir.join(COPY), runtime_dir: None }
}

/// Leaves out the FIFOs of attempts, and the copy itself.
fn copy_files(from: &Path, to: &Path) -> io::Result<()> {
    create_dir_durably(to)?;
    for entry in if_present(fs::read_dir(from))?.into_iter().flatten() {
        let entry = entry?;
        let (kind, name) = (entry.file_type()?, entry.file_name());
        if kind.is_dir() && name != COPY {
            copy_files(&entry.path(), &to.join(name))?;
        } else if kind.is_file() {
            fs::copy(entry.path(), to.join(name))?;
        }
    }
    Ok(())
}
