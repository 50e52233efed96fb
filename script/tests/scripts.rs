//! Runs real scripts through the public interface.

#![cfg(test)]

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::time::Duration;

use lastrites_protocol::{OUTPUT_HEAD, OUTPUT_LIMIT, OUTPUT_TAIL, Outcome, StepBody, Work};
use lastrites_script::{Ended, Job};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::unistd::{Pid, Uid, User};

fn body(script: &str, check: Option<&str>, user: Option<&str>) -> StepBody {
    let work = Work::Script { script: script.into(), check: check.map(Into::into), user: user.map(Into::into) };
    StepBody { signature: None, name: "step".parse().unwrap(), work }
}

fn job(script: &str) -> Job {
    Job::prepare(&body(script, None, None), false, Vec::new()).unwrap()
}

/// Cancels the job when its output ends with `cancel at this line`.
fn run_for(job: Job, timeout: Duration) -> (Ended, String) {
    let (cancel, mut trigger) = io::pipe().unwrap();
    let mut output = Vec::new();
    let ended = job.run(timeout, cancel.as_fd(), &mut |bytes| {
        output.extend_from_slice(bytes);
        if output.ends_with(b"cancel at this line\n") {
            trigger.write_all(&[0]).unwrap();
        }
    });
    (ended, String::from_utf8(output).unwrap())
}

fn run(job: Job) -> (Outcome, String) {
    let (ended, output) = run_for(job, Duration::from_secs(120));
    (ended.outcome, output)
}

fn success(output: &str) -> (Outcome, String) {
    (Outcome::SUCCESS, output.into())
}

fn prepare_error(body: &StepBody, rehearse: bool) -> String {
    Job::prepare(body, rehearse, Vec::new()).err().expect("the job is refused")
}

#[test]
fn a_plain_script_stops_at_its_first_failure_with_both_streams_in_order() {
    let result = run(job("echo out; echo err >&2; echo out; (exit 7); echo unreached"));
    assert_eq!(result, (Outcome::Exited(7), "out\nerr\nout\n".into()));
}

#[test]
fn the_first_line_chooses_the_interpreter_and_its_option() {
    assert_eq!(run(job("#!/bin/sh\nfalse; echo on")), success("on\n"));
    assert_eq!(run(job("#!/usr/bin/env sh\nfalse; echo on")), success("on\n"));
    assert_eq!(run(job("#! /bin/sh -eu\nfalse; echo on")), (Outcome::Exited(1), String::new()));
    assert_eq!(run(job("#!/bin/cat\nitself")), success("#!/bin/cat\nitself"));
}

#[test]
fn a_missing_interpreter_is_named_in_a_rehearsal_too() {
    for line in ["#!/opt/no-such-shell", "#!/usr/bin/env no-such-shell", "#!/usr/bin/env -S no-such-shell -x"] {
        for rehearse in [false, true] {
            assert!(prepare_error(&body(line, None, None), rehearse).contains("no-such-shell"), "{line}");
        }
        assert!(prepare_error(&body("true", Some(line), None), true).contains("no-such-shell"), "{line}");
    }
}

#[test]
fn a_missing_user_is_named_in_a_rehearsal_too() {
    for rehearse in [false, true] {
        assert!(prepare_error(&body("true", None, Some("no-such-user")), rehearse).contains("no-such-user"));
    }
}

#[test]
fn a_rehearsal_runs_the_check_and_never_the_script() {
    let rehearse = |check| run(Job::prepare(&body("echo script", check, None), true, Vec::new()).unwrap());
    assert_eq!(rehearse(Some("echo check; exit 3")), (Outcome::Exited(3), "check\n".into()));
    assert_eq!(rehearse(None), success(""));
}

#[test]
fn a_script_starts_in_the_root_with_no_input_and_only_its_own_environment() {
    let script = r#"pwd; cat; echo "$GIVEN" "${CARGO_MANIFEST_DIR-unset}"; : "${HOME:?}" "${USER:?}" "${LOGNAME:?}""#;
    let env = vec![("GIVEN".into(), "$(false) 'x'".into())];
    assert_eq!(run(Job::prepare(&body(script, None, None), false, env).unwrap()), success("/\n$(false) 'x' unset\n"));
}

#[test]
fn a_variable_that_the_kernel_would_refuse_is_named_without_its_value() {
    for value in ["secret\0".to_owned(), "secret".repeat(30_000)] {
        let error = Job::prepare(&body("true", None, None), false, vec![("BIG".into(), value)]).err().unwrap();
        assert!(error.contains("BIG") && !error.contains("secret"), "{error}");
    }
}

#[test]
fn a_script_inherits_no_blocked_signal() {
    SigSet::from(Signal::SIGUSR1).thread_block().unwrap();
    let (_, status) = run(job("#!/bin/cat /proc/self/status"));
    assert!(status.contains("SigBlk:\t0000000000000000"), "{status}");
}

#[test]
fn a_script_is_in_memory_and_cannot_be_changed() {
    let (outcome, output) = run(job("echo $0 | xargs readlink; if (echo >> $0) 2>/dev/null; then exit 9; fi"));
    assert_eq!(outcome, Outcome::SUCCESS);
    assert!(output.starts_with("/memfd:"), "{output}");
}

#[test]
fn a_script_that_passes_its_path_to_a_command_is_on_tmpfs() {
    assert_eq!(run(job("stat --file-system --format %T $0")), success("tmpfs\n"));
}

#[test]
fn only_root_runs_a_script_as_another_user() {
    let nobody = User::from_name("nobody").unwrap().unwrap();
    for user in [nobody.name.clone(), nobody.uid.to_string()] {
        let body = body("id -u > /dev/stderr; id -G; echo $USER", None, Some(&user));
        if Uid::effective().is_root() {
            let expected = format!("{}\n{}\nnobody\n", nobody.uid, nobody.gid);
            assert_eq!(run(Job::prepare(&body, false, Vec::new()).unwrap()), success(&expected));
        } else if Uid::effective() != nobody.uid {
            assert!(prepare_error(&body, false).contains("root"));
        }
    }
}

#[test]
fn a_step_ends_with_its_script_though_a_background_child_holds_the_pipe() {
    let (outcome, pid) = run(job("sleep 300 &\necho $!"));
    assert_eq!(outcome, Outcome::SUCCESS);
    kill(Pid::from_raw(pid.trim().parse().unwrap()), Signal::SIGKILL).expect("the child was left running");
}

#[test]
fn a_step_ends_with_its_script_though_a_background_child_floods_the_pipe() {
    assert_eq!(run(job("yes &")).0, Outcome::SUCCESS);
}

#[test]
fn a_background_child_can_keep_writing_after_the_step() {
    let dir = tempfile::tempdir().unwrap();
    let script = format!("cd {:?}; mkfifo go; (read _ < go; seq 100000; touch done) &", dir.path());
    let (ended, _) = run_for(job(&script), Duration::MAX);
    std::fs::write(dir.path().join("go"), "\n").unwrap();
    ended.drain();
    assert!(dir.path().join("done").exists());
}

#[test]
fn large_output_keeps_its_head_and_its_last_line() {
    let (outcome, output) = run(job("echo first; head -c 100000000 /dev/zero; echo last"));
    assert_eq!(outcome, Outcome::SUCCESS);
    assert!(output.starts_with("first\n") && output.ends_with("last\n"));
    assert!(output.contains(&format!(" {} bytes left out", 100_000_011 - OUTPUT_HEAD - OUTPUT_TAIL)));
    assert!(output.len() as u64 <= OUTPUT_LIMIT);
}

#[test]
fn a_killed_script_reports_the_signal() {
    assert_eq!(run(job("kill -KILL $$")).0, Outcome::Signalled(9));
}

#[test]
fn a_timeout_ends_a_script_that_has_closed_its_output_or_never_stops_writing() {
    for script in ["exec >&- 2>&-; sleep 300", "yes"] {
        assert_eq!(run_for(job(script), Duration::from_millis(50)).0.outcome, Outcome::TimedOut);
    }
}

#[test]
fn a_cancelled_script_may_clean_up_but_does_not_succeed() {
    let script = "trap 'echo cleaned; exit 0' TERM; echo cancel at this line; while :; do :; done";
    assert_eq!(run(job(script)), (Outcome::Cancelled, "cancel at this line\ncleaned\n".into()));
}

#[test]
fn a_job_that_is_cancelled_beforehand_never_starts() {
    let (cancel, mut trigger) = io::pipe().unwrap();
    trigger.write_all(&[0]).unwrap();
    let ended = job("echo ran").run(Duration::MAX, cancel.as_fd(), &mut |_| panic!("it ran"));
    assert_eq!(ended.outcome, Outcome::Cancelled);
}

#[test]
fn closing_the_cancel_pipe_cancels() {
    let (cancel, trigger) = io::pipe().unwrap();
    let mut trigger = Some(trigger);
    let ended = job("echo up; sleep 300").run(Duration::MAX, cancel.as_fd(), &mut |_| drop(trigger.take()));
    assert_eq!(ended.outcome, Outcome::Cancelled);
}
