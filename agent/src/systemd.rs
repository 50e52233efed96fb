//! Talks to systemd, through `systemctl`.

use std::path::Path;
use std::process::{Command, Stdio};

use crate::Error;

pub(crate) const AGENT_UNIT: &str = "lastrites-agent.service";
pub(crate) const SHUTDOWN_UNIT: &str = "lastrites-shutdown.service";
const POWEROFF_TARGETS: &[&str] = &["poweroff.target", "halt.target"];
const REBOOT_TARGETS: &[&str] = &["reboot.target", "kexec.target", "soft-reboot.target"];

/// The test that sd_booted(3) makes.
pub(crate) fn is_running() -> bool {
    Path::new("/run/systemd/system").is_dir()
}

/// Returns what it printed.
pub(crate) fn systemctl(arguments: &[&str]) -> Result<String, Error> {
    let failed = |why: String| Error::Systemctl { arguments: arguments.join(" "), why };
    let output = Command::new("systemctl").args(arguments).stdin(Stdio::null()).output();
    let output = output.map_err(|error| failed(error.to_string()))?;
    if !output.status.success() {
        return Err(failed(String::from_utf8_lossy(&output.stderr).trim().to_owned()));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// A unit that is stopping is told nothing of why. The target that systemd is heading for tells.
pub(crate) fn is_powering_off() -> Result<bool, Error> {
    Ok(heads_for_poweroff(&jobs()?))
}

/// For good, or for a reboot.
pub(crate) fn is_going_down() -> Result<bool, Error> {
    jobs().map(|jobs| starts(&jobs, POWEROFF_TARGETS) || starts(&jobs, REBOOT_TARGETS))
}

fn jobs() -> Result<String, Error> {
    systemctl(&["list-jobs", "--no-legend", "--full", "--plain"])
}

fn heads_for_poweroff(jobs: &str) -> bool {
    starts(jobs, POWEROFF_TARGETS) && !starts(jobs, REBOOT_TARGETS)
}

fn starts(jobs: &str, targets: &[&str]) -> bool {
    jobs.lines().any(|job| match job.split_whitespace().collect::<Vec<_>>()[..] {
        [_, unit, "start", ..] => targets.contains(&unit),
        _ => false,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_poweroff_or_a_halt_counts() {
        let ours = "412 lastrites-shutdown.service stop  running\n";
        for (job, expected) in [
            ("301 poweroff.target start waiting", true),
            ("301 halt.target     start waiting", true),
            ("301 reboot.target   start waiting", false),
            ("301 poweroff.target stop  waiting", false),
            ("301 poweroff.target start waiting\n302 kexec.target start waiting", false),
            ("", false),
        ] {
            assert_eq!(heads_for_poweroff(&format!("{ours}{job}")), expected, "{job}");
        }
    }
}
