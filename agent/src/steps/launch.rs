//! Starts an attempt's supervisor, which is this same binary in a detached process.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::AsRawFd;
use std::process::Stdio;

use lastrites_protocol::message::StartRequest;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::signal::{SigHandler, Signal, signal};
use nix::unistd::setsid;
use tokio::process::Command;

use super::StepSettings;
use super::fifo::Fifo;
use super::supervisor::{PROCESS_NAME, SUPERVISE, SupervisorInput};
use crate::journal::AttemptDir;

/// An error means that nothing was started.
#[expect(unsafe_code, reason = "the supervisor is detached between fork and exec")]
pub(super) fn launch(attempt: &AttemptDir, request: StartRequest, settings: StepSettings<'_>) -> io::Result<()> {
    let progress = Fifo::Progress.create(attempt)?;
    let cancel = Fifo::Cancel.create(attempt)?;
    let waits_for_proceed = request.expect_disconnect && !request.rehearse;
    let proceed = waits_for_proceed.then(|| Fifo::Proceed.create(attempt)).transpose()?;
    let dir = attempt.dir().clone();
    let input = SupervisorInput {
        request,
        first_on_path: settings.first_on_path.map(|dir| dir.display().to_string()),
        // The supervisor has a different working directory.
        trusted_signers: settings.trusted_signers.map(std::path::absolute).transpose()?.map(Into::into),
        main: dir.main.into(),
        spare: dir.spare.map(Into::into),
        progress: progress.as_raw_fd(),
        cancel: cancel.as_raw_fd(),
        proceed: proceed.as_ref().map(File::as_raw_fd),
    };
    let fifos: Vec<_> = [progress, cancel].into_iter().chain(proceed).collect();

    // This path works even after an upgrade has replaced the file, and it runs the same version as this process.
    let mut command = Command::new("/proc/self/exe");
    command
        .arg0(PROCESS_NAME.to_string_lossy().as_ref())
        .arg(SUPERVISE)
        .env_clear()
        .current_dir("/")
        .stdin(to_memory_file(&input)?)
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    let detach = move || {
        setsid()?;
        for fifo in &fifos {
            fcntl(fifo, FcntlArg::F_SETFD(FdFlag::empty()))?;
        }
        // Ignore these before exec, so that the supervisor is protected from its start. The script gets the default
        // handlers.
        for ignored in [Signal::SIGTERM, Signal::SIGHUP, Signal::SIGINT, Signal::SIGXFSZ] {
            // SAFETY: no handler is installed.
            unsafe { signal(ignored, SigHandler::SigIgn) }?;
        }
        // SAFETY: no handler is installed. If SIGCHLD were ignored, the kernel would discard the script's exit
        // status.
        unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
        Ok(())
    };
    // SAFETY: `detach` only makes system calls. It neither allocates nor takes a lock.
    let mut supervisor = unsafe { command.pre_exec(detach) }.spawn()?;
    tokio::spawn(async move { supervisor.wait().await });
    Ok(())
}

/// Uses a memory file, because the request contains the node's vars, and must arrive even when the disk is full.
fn to_memory_file(input: &SupervisorInput) -> io::Result<File> {
    let mut file = File::from(memfd_create("lastrites-order", MFdFlags::MFD_CLOEXEC)?);
    let mut writer = io::BufWriter::new(&mut file);
    serde_json::to_writer(&mut writer, input)?;
    writer.flush()?;
    drop(writer);
    file.rewind()?;
    Ok(file)
}
