//! The agent's binary against a scripted controller, which can say what a real one seldom does.

#![cfg(test)]

mod stage;

use std::fs;
use std::os::fd::AsFd;

use lastrites_protocol::message::{Assignment, RefusalCause, StartRequest, ToAgent, ToController};
use lastrites_protocol::{OUTPUT_HEAD, Outcome, PublicKey, Vars};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;
use tokio::io::AsyncWriteExt;

use self::stage::{Stage, exit_of};

#[tokio::test]
async fn a_repeated_order_is_answered_from_the_record() {
    let stage = Stage::new().await;
    let _agent = stage.agent();
    let (mut peer, report) = stage.welcome().await;
    let order = stage.order(&report, "echo x >> count; echo $LASTRITES_REASON; exit 3");
    for _ in 0..2 {
        peer.say(ToAgent::Start(order.clone())).await;
        assert_eq!(peer.hear_end().await, (Outcome::Exited(3), "destroy\n".into()));
    }
    peer.say(ToAgent::Recorded(order.attempt.clone())).await;
    peer.say(ToAgent::Start(order)).await;
    assert_eq!(peer.hear_end().await, (Outcome::Exited(3), String::new()));
    assert_eq!(fs::read_to_string(stage.path("count")).unwrap(), "x\n");
}

#[tokio::test]
async fn a_step_survives_a_restart_of_the_agent() {
    let stage = Stage::new().await;
    let mut agent = stage.agent();
    let (mut peer, report) = stage.welcome().await;
    let order = stage.order(&report, "mkfifo go; echo before; read _ < go; echo after");
    peer.say(ToAgent::Start(order.clone())).await;
    peer.hear_start().await;
    // Too early, so it must not end the record.
    peer.say(ToAgent::Recorded(order.attempt.clone())).await;
    peer.ping().await;
    agent.kill().await.unwrap();

    let _agent = stage.agent();
    let (mut peer, second) = stage.welcome().await;
    assert_eq!((&second.journal, &second.entries[0].attempt), (&report.journal, &order.attempt));
    fs::write(stage.path("go"), "\n").unwrap();
    assert_eq!(peer.hear_end().await, (Outcome::SUCCESS, "before\nafter\n".into()));
}

#[tokio::test]
async fn a_step_whose_supervisor_is_killed_dies_too_and_is_lost() {
    let stage = Stage::new().await;
    let _agent = stage.agent();
    let (mut peer, report) = stage.welcome().await;
    let script = "mkfifo alive; exec 3<> alive; echo $PPID $(cat /proc/$PPID/comm); exec sleep 300";
    peer.say(ToAgent::Start(stage.order(&report, script))).await;
    let supervisor = peer.hear_start().await;
    let alive = fs::File::open(stage.path("alive")).unwrap();
    let pid = supervisor.strip_suffix(" lastrites-step\n").unwrap();
    kill(Pid::from_raw(pid.parse().unwrap()), Signal::SIGKILL).unwrap();
    assert_eq!(peer.hear_end().await.0, Outcome::Lost);
    let mut closed = [PollFd::new(alive.as_fd(), PollFlags::POLLIN)];
    while poll(&mut closed, 60_000u16) == Err(nix::Error::EINTR) {}
    assert_eq!(closed[0].any(), Some(true), "the script runs on");
}

#[tokio::test]
async fn a_supervisor_shrugs_off_signals_that_its_script_does_not() {
    let stage = Stage::new().await;
    let _agent = stage.agent();
    let (mut peer, report) = stage.welcome().await;
    let script = "kill -TERM $PPID; kill -HUP $PPID; kill -INT $PPID; kill -TERM $$";
    peer.say(ToAgent::Start(stage.order(&report, script))).await;
    assert_eq!(peer.hear_end().await.0, Outcome::Signalled(15));
}

#[tokio::test]
async fn a_background_child_does_not_keep_the_attempt_open() {
    let stage = Stage::new().await;
    let _agent = stage.agent();
    let (mut peer, report) = stage.welcome().await;
    peer.say(ToAgent::Start(stage.order(&report, "sleep 300 & echo $!"))).await;
    let (outcome, pid) = peer.hear_end().await;
    kill(Pid::from_raw(pid.trim().parse().unwrap()), Signal::SIGKILL).unwrap();
    assert_eq!(outcome, Outcome::SUCCESS);
}

#[tokio::test]
async fn a_cancel_ends_a_running_attempt_and_an_unknown_one_is_lost() {
    let stage = Stage::new().await;
    let _agent = stage.agent();
    let (mut peer, report) = stage.welcome().await;
    let order = stage.order(&report, "sleep 300");
    peer.say(ToAgent::Start(order.clone())).await;
    peer.say(ToAgent::Cancel(order.attempt)).await;
    assert_eq!(peer.hear_end().await.0, Outcome::Cancelled);
    peer.say(ToAgent::Cancel(stage.order(&report, "").attempt)).await;
    assert_eq!(peer.hear_end().await.0, Outcome::Lost);
}

#[tokio::test]
async fn a_script_that_may_cut_the_link_is_announced_first_and_proceeding_does_not_cancel_it() {
    let stage = Stage::new().await;
    let _agent = stage.agent();
    let (mut peer, report) = stage.welcome().await;
    let order = StartRequest { expect_disconnect: true, ..stage.order(&report, "touch ran") };
    peer.say(ToAgent::Start(order.clone())).await;
    assert_eq!(peer.hear().await, ToController::Started(order.attempt.clone()));
    peer.ping().await;
    assert!(!stage.path("ran").exists());
    peer.say(ToAgent::Proceed(order.attempt)).await;
    assert_eq!(peer.hear_end().await.0, Outcome::SUCCESS);
    assert!(stage.path("ran").exists());
}

#[tokio::test]
async fn a_step_that_cannot_start_is_never_said_to_have_started() {
    let stage = Stage::new().await;
    let _agent = stage.agent();
    let (mut peer, report) = stage.welcome().await;
    peer.say(ToAgent::Start(StartRequest { body: vec![255], expect_disconnect: true, ..stage.order(&report, "") }))
        .await;
    assert!(matches!(peer.hear().await, ToController::Finished(it) if matches!(it.outcome, Outcome::NotStarted(_))));
}

#[tokio::test]
async fn output_beyond_the_ssh_window_arrives_whole() {
    let stage = Stage::new().await;
    let _agent = stage.agent();
    let (mut peer, report) = stage.welcome().await;
    peer.say(ToAgent::Start(stage.order(&report, &format!("head -c {OUTPUT_HEAD} /dev/zero; echo last")))).await;
    let (outcome, output) = peer.hear_end().await;
    assert_eq!((outcome, output.len() as u64), (Outcome::SUCCESS, OUTPUT_HEAD + 5));
}

#[tokio::test]
async fn an_unknown_frame_is_answered_and_the_link_goes_on() {
    let stage = Stage::new().await;
    let _agent = stage.agent();
    let (mut peer, _) = stage.welcome().await;
    peer.writer.write_all(&[0, 0, 0, 1, 3, 231, 0]).await.unwrap();
    assert_eq!(peer.hear().await, ToController::Unsupported(999));
    peer.ping().await;
}

#[tokio::test]
async fn status_and_vars_follow_the_agent_until_it_is_stopped() {
    let stage = Stage::new().await;
    assert_eq!(stage.ask(&["status"]).await.0, 2);
    let agent = stage.agent();
    let (mut peer, _) = stage.welcome().await;
    assert_eq!(stage.ask(&["status"]).await.0, 0);
    let assign = peer.say(ToAgent::Assignment(Assignment {
        addresses: stage.token.addresses.clone(),
        host_keys: stage.token.host_keys.clone(),
        generation: 0,
        runbook: "web".into(),
        runbook_version: 1,
        steps: Vec::new(),
        vars: Vars::from([("mount".into(), "/data".into())]),
        on_shutdown: None,
    }));
    assert_eq!(tokio::join!(stage.ask(&["vars", "--wait", "mount"]), assign).0, (0, json!({ "mount": "/data" })));
    assert_eq!(stage.ask(&["vars", "--wait", "other", "--timeout", "0s"]).await.0, 1);

    kill(Pid::from_raw(agent.id().unwrap().cast_signed()), Signal::SIGTERM).unwrap();
    let (code, printed) = exit_of(agent).await;
    assert_eq!((code, &printed["connected"]), (0, &json!(true)));
    assert_eq!(stage.ask(&["status"]).await.0, 4);
}

#[tokio::test]
async fn a_refused_token_ends_an_agent_that_never_joined_and_status_says_why() {
    let stage = Stage::new().await;
    let agent = stage.agent();
    let mut peer = stage.accept().await.unwrap();
    peer.say(ToAgent::TokenWanted(())).await;
    assert!(matches!(peer.hear().await, ToController::Join(join) if join.secret == stage.token.secret));
    peer.refuse(RefusalCause::Token).await;
    let (code, printed) = exit_of(agent).await;
    assert!(code == 2 && printed["error"]["message"].to_string().contains("expired"), "{code} {printed}");
    let (code, status) = stage.ask(&["status"]).await;
    assert!(code == 4 && status["cause"].to_string().contains("expired"), "{code} {status}");
}

#[tokio::test]
async fn a_wrong_host_key_is_told_nothing() {
    let mut stage = Stage::new().await;
    stage.token.host_keys = vec![PublicKey([2; 32])];
    let agent = stage.agent();
    assert!(stage.accept().await.is_none());
    let (code, printed) = exit_of(agent).await;
    assert!(code == 2 && printed.to_string().contains("wrong host key"), "{code} {printed}");
}

#[tokio::test]
async fn a_joined_agent_outwaits_a_refused_token_but_not_being_forgotten() {
    let stage = Stage::new().await;
    let agent = stage.agent();
    let (mut first, _) = stage.welcome().await;
    first.refuse(RefusalCause::Token).await;
    let (mut second, _) = stage.welcome().await;
    assert_eq!(second.key, first.key);
    second.refuse(RefusalCause::Forgotten).await;
    assert_eq!(exit_of(agent).await.0, 4);
    assert_eq!(exit_of(stage.agent()).await.0, 4);
}

#[tokio::test]
async fn a_clone_comes_back_with_a_new_key_and_an_empty_journal() {
    let stage = Stage::new().await;
    let _agent = stage.agent();
    let (mut first, old) = stage.welcome().await;
    first.say(ToAgent::Start(StartRequest { generation: Some(2), ..stage.order(&old, "") })).await;
    first.hear_end().await;
    first.refuse(RefusalCause::Clone).await;
    let (second, new) = stage.welcome().await;
    assert!(second.key != first.key && new.journal != old.journal);
    assert_eq!((new.generation, new.entries), (0, Vec::new()));
}
