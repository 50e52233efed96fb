//! Starts an attempt's supervisor: this same binary, cut loose from the agent.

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

use super::Terms;
use super::fifo::Fifo;
use super::supervisor::{Handover, PROCESS_NAME, SUPERVISE};
use crate::journal::Attempt;

/// An error means that nothing was started.
#[expect(unsafe_code, reason = "the supervisor is detached between fork and exec")]
pub(super) fn launch(attempt: &Attempt, order: StartRequest, terms: Terms<'_>) -> io::Result<()> {
    let news = Fifo::News.create(attempt)?;
    let cancel = Fifo::Cancel.create(attempt)?;
    let hold_back = order.expect_disconnect && !order.rehearse;
    let proceed = hold_back.then(|| Fifo::Proceed.create(attempt)).transpose()?;
    let folder = attempt.folder().clone();
    let handover = Handover {
        order,
        first_on_path: terms.first_on_path.map(|folder| folder.display().to_string()),
        // The supervisor starts in another folder.
        trusted_signers: terms.trusted_signers.map(std::path::absolute).transpose()?.map(Into::into),
        main: folder.main.into(),
        spare: folder.spare.map(Into::into),
        news: news.as_raw_fd(),
        cancel: cancel.as_raw_fd(),
        proceed: proceed.as_ref().map(File::as_raw_fd),
    };
    let fifos: Vec<_> = [news, cancel].into_iter().chain(proceed).collect();

    // This path still works after an upgrade has replaced the file, and gives the same version.
    let mut command = Command::new("/proc/self/exe");
    command
        .arg0(PROCESS_NAME.to_string_lossy().as_ref())
        .arg(SUPERVISE)
        .env_clear()
        .current_dir("/")
        .stdin(in_memory(&handover)?)
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    let detach = move || {
        setsid()?;
        for fifo in &fifos {
            fcntl(fifo, FcntlArg::F_SETFD(FdFlag::empty()))?;
        }
        // Set here, so that the supervisor is never without them. The script gets the defaults.
        for ignored in [Signal::SIGTERM, Signal::SIGHUP, Signal::SIGINT, Signal::SIGXFSZ] {
            // SAFETY: no handler is installed.
            unsafe { signal(ignored, SigHandler::SigIgn) }?;
        }
        // SAFETY: likewise. If it were ignored, the kernel would throw the exit status away.
        unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
        Ok(())
    };
    // SAFETY: `detach` only makes system calls. It neither allocates nor takes a lock.
    let mut supervisor = unsafe { command.pre_exec(detach) }.spawn()?;
    tokio::spawn(async move { supervisor.wait().await });
    Ok(())
}

/// An order holds the node's vars, and must arrive even when the disk is full.
fn in_memory(handover: &Handover) -> io::Result<File> {
    let mut file = File::from(memfd_create("lastrites-order", MFdFlags::MFD_CLOEXEC)?);
    let mut writer = io::BufWriter::new(&mut file);
    serde_json::to_writer(&mut writer, handover)?;
    writer.flush()?;
    drop(writer);
    file.rewind()?;
    Ok(file)
}
