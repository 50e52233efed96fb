//! Runs `systemctl`, and detects a poweroff or a reboot from systemd's job queue.

use std::path::Path;
use std::process::{Command, Stdio};

use crate::Error;

pub(crate) const AGENT_UNIT: &str = "lastrites-agent.service";
pub(crate) const SHUTDOWN_UNIT: &str = "lastrites-shutdown.service";
/// The path of the binary in the package, and therefore in the unit files.
pub(crate) const PACKAGED_BINARY: &str = "/usr/bin/lastrites-agent";
const POWEROFF_TARGETS: &[&str] = &["poweroff.target", "halt.target"];
const REBOOT_TARGETS: &[&str] = &["reboot.target", "kexec.target", "soft-reboot.target"];

/// The same test as sd_booted(3).
pub(crate) fn is_running() -> bool {
    Path::new("/run/systemd/system").is_dir()
}

/// Returns the command's stdout.
pub(crate) fn systemctl(arguments: &[&str]) -> Result<String, Error> {
    let failed = |reason: String| Error::Systemctl { arguments: arguments.join(" "), reason };
    let output = Command::new("systemctl").args(arguments).stdin(Stdio::null()).output();
    let output = output.map_err(|error| failed(error.to_string()))?;
    if !output.status.success() {
        return Err(failed(String::from_utf8_lossy(&output.stderr).trim().to_owned()));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// systemd does not tell a unit why it is being stopped, so this checks which target has a start job.
pub(crate) fn is_powering_off() -> Result<bool, Error> {
    Ok(has_poweroff_job(&list_jobs()?))
}

/// Whether the host is powering off or rebooting.
pub(crate) fn is_going_down() -> Result<bool, Error> {
    list_jobs().map(|jobs| has_start_job(&jobs, POWEROFF_TARGETS) || has_start_job(&jobs, REBOOT_TARGETS))
}

fn list_jobs() -> Result<String, Error> {
    systemctl(&["list-jobs", "--no-legend", "--full", "--plain"])
}

fn has_poweroff_job(jobs: &str) -> bool {
    has_start_job(jobs, POWEROFF_TARGETS) && !has_start_job(jobs, REBOOT_TARGETS)
}

fn has_start_job(jobs: &str, targets: &[&str]) -> bool {
    jobs.lines().any(|job| match job.split_whitespace().collect::<Vec<_>>()[..] {
        [_, unit, "start", ..] => targets.contains(&unit),
        _ => false,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_poweroff_or_a_halt_counts_as_powering_off() {
        let ours = "412 lastrites-shutdown.service stop  running\n";
        for (job, expected) in [
            ("301 poweroff.target start waiting", true),
            ("301 halt.target     start waiting", true),
            ("301 reboot.target   start waiting", false),
            ("301 poweroff.target stop  waiting", false),
            ("301 poweroff.target start waiting\n302 kexec.target start waiting", false),
            ("", false),
        ] {
            assert_eq!(has_poweroff_job(&format!("{ours}{job}")), expected, "{job}");
        }
    }
}
