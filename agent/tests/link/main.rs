//! Tests the agent's binary against a scripted controller, which can send messages that a real controller rarely
//! sends.

#![cfg(test)]

mod harness;

use std::fs;
use std::os::fd::AsFd;
use std::process::Stdio;

use lastrites_protocol::message::{Assignment, RefusalCause, StartRequest, ToAgent, ToController};
use lastrites_protocol::{Encoding, NodeId, OUTPUT_HEAD, Outcome, PublicKey, Vars};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;
use tokio::io::AsyncWriteExt;

use self::harness::{Harness, wait_for_exit};

#[tokio::test]
async fn a_repeated_start_request_gets_the_recorded_result() {
    let harness = Harness::new().await;
    let _agent = harness.agent();
    let (mut peer, report) = harness.welcome().await;
    let request = harness.request(&report, "echo x >> count; echo $LASTRITES_REASON; exit 3");
    for _ in 0..2 {
        peer.send(ToAgent::Start(request.clone())).await;
        assert_eq!(peer.receive_result().await, (Outcome::Exited(3), "destroy\n".into()));
    }
    peer.send(ToAgent::Recorded(request.attempt.clone())).await;
    peer.send(ToAgent::Start(request)).await;
    assert_eq!(peer.receive_result().await, (Outcome::Exited(3), String::new()));
    assert_eq!(fs::read_to_string(harness.path("count")).unwrap(), "x\n");
}

#[tokio::test]
async fn a_step_survives_a_restart_of_the_agent() {
    let harness = Harness::new().await;
    let mut agent = harness.agent();
    let (mut peer, report) = harness.welcome().await;
    let request = harness.request(&report, "mkfifo go; echo before; read _ < go; echo after");
    peer.send(ToAgent::Start(request.clone())).await;
    peer.receive_start().await;
    // The attempt is still running, so this must not close its record.
    peer.send(ToAgent::Recorded(request.attempt.clone())).await;
    peer.ping().await;
    agent.kill().await.unwrap();

    let _agent = harness.agent();
    let (mut peer, second) = harness.welcome().await;
    assert_eq!((&second.journal, &second.entries[0].attempt), (&report.journal, &request.attempt));
    fs::write(harness.path("go"), "\n").unwrap();
    assert_eq!(peer.receive_result().await, (Outcome::SUCCESS, "before\nafter\n".into()));
}

#[tokio::test]
async fn a_step_whose_supervisor_is_killed_dies_too_and_is_lost() {
    let harness = Harness::new().await;
    let _agent = harness.agent();
    let (mut peer, report) = harness.welcome().await;
    let script = "mkfifo alive; exec 3<> alive; echo $PPID $(cat /proc/$PPID/comm); exec sleep 300";
    peer.send(ToAgent::Start(harness.request(&report, script))).await;
    let supervisor = peer.receive_start().await;
    let alive = fs::File::open(harness.path("alive")).unwrap();
    let pid = supervisor.strip_suffix(" lastrites-step\n").unwrap();
    kill(Pid::from_raw(pid.parse().unwrap()), Signal::SIGKILL).unwrap();
    assert_eq!(peer.receive_result().await.0, Outcome::Lost);
    let mut closed = [PollFd::new(alive.as_fd(), PollFlags::POLLIN)];
    while poll(&mut closed, 60_000u16) == Err(nix::Error::EINTR) {}
    assert_eq!(closed[0].any(), Some(true), "the script is still running");
}

#[tokio::test]
async fn a_supervisor_ignores_signals_and_its_script_does_not() {
    let harness = Harness::new().await;
    let _agent = harness.agent();
    let (mut peer, report) = harness.welcome().await;
    let script = "kill -TERM $PPID; kill -HUP $PPID; kill -INT $PPID; kill -TERM $$";
    peer.send(ToAgent::Start(harness.request(&report, script))).await;
    assert_eq!(peer.receive_result().await.0, Outcome::Signalled(15));
}

#[tokio::test]
async fn a_background_child_does_not_keep_the_attempt_open() {
    let harness = Harness::new().await;
    let _agent = harness.agent();
    let (mut peer, report) = harness.welcome().await;
    peer.send(ToAgent::Start(harness.request(&report, "sleep 300 & echo $!"))).await;
    let (outcome, pid) = peer.receive_result().await;
    kill(Pid::from_raw(pid.trim().parse().unwrap()), Signal::SIGKILL).unwrap();
    assert_eq!(outcome, Outcome::SUCCESS);
}

#[tokio::test]
async fn a_cancel_ends_a_running_attempt_and_an_unknown_one_is_lost() {
    let harness = Harness::new().await;
    let _agent = harness.agent();
    let (mut peer, report) = harness.welcome().await;
    let request = harness.request(&report, "sleep 300");
    peer.send(ToAgent::Start(request.clone())).await;
    peer.send(ToAgent::Cancel(request.attempt)).await;
    assert_eq!(peer.receive_result().await.0, Outcome::Cancelled);
    peer.send(ToAgent::Cancel(harness.request(&report, "").attempt)).await;
    assert_eq!(peer.receive_result().await.0, Outcome::Lost);
}

#[tokio::test]
async fn a_script_that_expects_a_disconnect_is_reported_as_started_and_runs_after_proceed() {
    let harness = Harness::new().await;
    let _agent = harness.agent();
    let (mut peer, report) = harness.welcome().await;
    let request = StartRequest { expect_disconnect: true, ..harness.request(&report, "touch ran") };
    peer.send(ToAgent::Start(request.clone())).await;
    assert_eq!(peer.receive().await, ToController::Started(request.attempt.clone()));
    peer.ping().await;
    assert!(!harness.path("ran").exists());
    peer.send(ToAgent::Proceed(request.attempt)).await;
    assert_eq!(peer.receive_result().await.0, Outcome::SUCCESS);
    assert!(harness.path("ran").exists());
}

#[tokio::test]
async fn a_step_that_cannot_start_is_never_reported_as_started() {
    let harness = Harness::new().await;
    let _agent = harness.agent();
    let (mut peer, report) = harness.welcome().await;
    peer.send(ToAgent::Start(StartRequest {
        body: vec![255],
        expect_disconnect: true,
        ..harness.request(&report, "")
    }))
    .await;
    assert!(matches!(peer.receive().await, ToController::Finished(it) if matches!(it.outcome, Outcome::NotStarted(_))));
}

#[tokio::test]
async fn output_larger_than_the_ssh_window_arrives_complete() {
    let harness = Harness::new().await;
    let _agent = harness.agent();
    let (mut peer, report) = harness.welcome().await;
    peer.send(ToAgent::Start(harness.request(&report, &format!("head -c {OUTPUT_HEAD} /dev/zero; echo last")))).await;
    let (outcome, output) = peer.receive_result().await;
    assert_eq!((outcome, output.len() as u64), (Outcome::SUCCESS, OUTPUT_HEAD + 5));
}

#[tokio::test]
async fn an_unknown_frame_gets_a_response_and_the_link_stays_open() {
    let harness = Harness::new().await;
    let _agent = harness.agent();
    let (mut peer, _) = harness.welcome().await;
    peer.writer.write_all(&[0, 0, 0, 1, 3, 231, 0]).await.unwrap();
    assert_eq!(peer.receive().await, ToController::Unsupported(999));
    peer.ping().await;
}

#[tokio::test]
async fn status_and_vars_follow_the_agent_until_it_is_stopped() {
    let harness = Harness::new().await;
    assert_eq!(harness.run_command(&["status"]).await.0, 2);
    let agent = harness.agent();
    let (mut peer, _) = harness.welcome().await;
    assert_eq!(harness.run_command(&["status"]).await.0, 0);
    let assign = peer.send(ToAgent::Assignment(Assignment {
        addresses: harness.token.addresses.clone(),
        host_keys: harness.token.host_keys.clone(),
        generation: 0,
        runbook: "web".into(),
        runbook_version: 1,
        steps: Vec::new(),
        vars: Vars::from([("mount".into(), "/data".into())]),
        on_shutdown: None,
        on_notice: None,
    }));
    assert_eq!(
        tokio::join!(harness.run_command(&["vars", "--wait", "mount"]), assign).0,
        (0, json!({ "mount": "/data" }))
    );
    assert_eq!(harness.run_command(&["vars", "--wait", "other", "--timeout", "0s"]).await.0, 1);

    kill(Pid::from_raw(agent.id().unwrap().cast_signed()), Signal::SIGTERM).unwrap();
    let (code, printed) = wait_for_exit(agent).await;
    assert_eq!((code, &printed["connected"]), (0, &json!(true)));
    assert_eq!(harness.run_command(&["status"]).await.0, 4);
}

#[tokio::test]
async fn an_agent_that_never_joined_exits_on_a_refused_token_and_status_shows_the_cause() {
    let harness = Harness::new().await;
    let agent = harness.agent();
    let mut peer = harness.accept().await.unwrap();
    peer.send(ToAgent::TokenWanted(())).await;
    assert!(matches!(peer.receive().await, ToController::Join(join) if join.secret == harness.token.secret));
    peer.refuse(RefusalCause::Token).await;
    let (code, printed) = wait_for_exit(agent).await;
    assert!(code == 2 && printed["error"]["message"].to_string().contains("expired"), "{code} {printed}");
    let (code, status) = harness.run_command(&["status"]).await;
    assert!(code == 4 && status["cause"].to_string().contains("expired"), "{code} {status}");
}

#[tokio::test]
async fn a_server_with_a_wrong_host_key_receives_nothing() {
    let mut harness = Harness::new().await;
    harness.token.host_keys = vec![PublicKey([2; 32])];
    let agent = harness.agent();
    assert!(harness.accept().await.is_none());
    let (code, printed) = wait_for_exit(agent).await;
    assert!(code == 2 && printed.to_string().contains("wrong host key"), "{code} {printed}");
}

#[tokio::test]
async fn a_joined_agent_retries_after_a_refused_token_and_exits_when_forgotten() {
    let harness = Harness::new().await;
    let agent = harness.agent();
    let (mut first, _) = harness.welcome().await;
    first.refuse(RefusalCause::Token).await;
    let (mut second, _) = harness.welcome().await;
    assert_eq!(second.key, first.key);
    second.refuse(RefusalCause::Forgotten).await;
    assert_eq!(wait_for_exit(agent).await.0, 4);
    assert_eq!(wait_for_exit(harness.agent()).await.0, 4);
}

#[tokio::test]
async fn a_clone_reconnects_with_a_new_key_and_an_empty_journal() {
    let harness = Harness::new().await;
    let _agent = harness.agent();
    let (mut first, old) = harness.welcome().await;
    first.send(ToAgent::Start(StartRequest { generation: Some(2), ..harness.request(&old, "") })).await;
    first.receive_result().await;
    first.refuse(RefusalCause::Clone).await;
    let (second, new) = harness.welcome().await;
    assert!(second.key != first.key && new.journal != old.journal);
    assert_eq!((new.generation, new.entries), (0, Vec::new()));
}

/// Joins and runs a step. The harness fails if any frame from the agent is not in `peer.encoding`.
async fn join_and_run_a_step(max_version: u32, expected: Encoding) {
    let mut harness = Harness::new().await;
    harness.max_version = max_version;
    let _agent = harness.agent();
    let mut peer = harness.accept().await.unwrap();
    assert_eq!(peer.encoding, expected);
    peer.send(ToAgent::TokenWanted(())).await;
    assert!(matches!(peer.receive().await, ToController::Join(_)));
    peer.send(ToAgent::Welcome(NodeId::random())).await;
    let ToController::Report(report) = peer.receive().await else { panic!("the report comes first") };
    peer.ping().await;
    peer.send(ToAgent::Start(harness.request(&report, "echo done"))).await;
    assert_eq!(peer.receive_result().await, (Outcome::SUCCESS, "done\n".into()));
}

#[tokio::test]
async fn a_version_1_controller_receives_only_bincode() {
    join_and_run_a_step(1, Encoding::Bincode).await;
}

#[tokio::test]
async fn a_version_2_controller_receives_message_pack_after_its_hello() {
    join_and_run_a_step(2, Encoding::MessagePack).await;
}

#[tokio::test]
async fn a_token_file_over_the_limit_is_refused_and_not_truncated() {
    let harness = Harness::new().await;
    fs::write(harness.path("token"), harness.token.encode().expose().to_owned() + &"\n".repeat(64 << 10)).unwrap();
    let (code, printed) = harness.run_command(&["run", "--token-file", "token"]).await;
    assert!(code == 2 && printed["error"]["message"].to_string().contains("64 KiB"), "{code} {printed}");
}

#[tokio::test]
async fn the_log_lines_of_an_attempt_name_its_run_step_and_number() {
    let harness = Harness::new().await;
    let mut agent = harness.command(&["run", "--instance-id", "i-1"]).stderr(Stdio::piped()).spawn().unwrap();
    let (mut peer, report) = harness.welcome().await;
    let request = harness.request(&report, "exit 3");
    let fields = format!("run={} step=stop number=1", request.attempt.run);
    peer.send(ToAgent::Start(request)).await;
    peer.receive_result().await;
    agent.start_kill().unwrap();
    let log = String::from_utf8(agent.wait_with_output().await.unwrap().stderr).unwrap();
    let lines: Vec<_> = log.lines().filter(|line| line.contains(&fields)).collect();
    assert!(matches!(lines[..], [_start, end] if end.contains(&Outcome::Exited(3).to_string())), "{log}");
}
