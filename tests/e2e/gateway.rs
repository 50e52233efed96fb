//! The agent gateway: protocol versions, malformed input, and nodes that break the protocol.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use lastrites_protocol::link::SUBSYSTEM;
use lastrites_protocol::message::{Finished, Hello, History, Output, ToAgent, ToController};
use lastrites_protocol::{AttemptId, FRAME_LIMIT, HANDSHAKE_LIMIT, Message, Outcome, RunId};
use lastrites_tests::{Fleet, step};
use russh::ChannelMsg;

use crate::fake_agent::{FakeAgent, Link, MESSAGE_PACK_BIT, attempt};
use crate::records::{changes_nothing, step_states, teardown_id, wait_for_steps};

fn fleet() -> Fleet {
    Fleet::new(&[step("stop", "true")])
}

#[test]
fn garbage_and_idle_connections_on_the_port_affect_no_other_link() {
    let mut fleet = Fleet::new(&[step("stop", "gate hold")]);
    let agent = fleet.join("web-1");
    let connected_at = fleet.cli.node(&agent.id)["link_changed_at"].clone();
    let mut caller = fleet.cli.spawn("teardown web-1");
    fleet.site.gate("hold").wait();

    let noise: Vec<u8> = (0..20_000u32).map(|at| at.wrapping_mul(2_654_435_761).to_be_bytes()[0]).collect();
    let prefixes: [&[u8]; 6] = [b"", b"S", b"SSH-2.0-x\r\n", b"\x16", b"\x16\x03\x01\xff\xff", b"GET / HTTP/1.1\r\n"];
    let send = |bytes: &[u8]| {
        let mut stream = TcpStream::connect(fleet.controller.listen).unwrap();
        // The controller may close the connection first.
        let _ = stream.write_all(bytes);
        stream
    };
    let silent: Vec<_> = prefixes.iter().cycle().take(60).map(|prefix| send(prefix)).collect();
    let noisy: Vec<_> = prefixes.iter().map(|prefix| send(&[prefix, &noise[..]].concat())).collect();
    let mut response = String::new();
    send(b"GET / HTTP/1.1\r\n\r\n").read_to_string(&mut response).unwrap();
    assert!(response.starts_with("HTTP/1.1 400") && response.contains("https://"), "{response}");

    let _newcomer = fleet.join("web-2");
    fleet.site.gate("hold").open();
    caller.wait().exits(0).never_says("warning:");
    drop((silent, noisy));
    fleet.cli.ok("teardown web-2");
    assert_eq!(fleet.cli.node(&agent.id)["link_changed_at"], connected_at);
    fleet.controller.stop().never_says("panicked");
}

#[test]
fn a_node_can_neither_read_nor_report_on_another_nodes_steps() {
    let fleet = Fleet::new(&[step("stop", "true")]);
    fleet.set("db", "", &[step("stop", "echo private-script; gate hold; exit 1")]);
    let victim = fleet.join_with("db-1", "--runbook db");
    fleet.cli.ok("node set db-1 --var password=private-var");
    let mut host = FakeAgent::new(&fleet, "rogue");
    let mut link = host.join();
    let mut caller = fleet.cli.spawn("teardown db-1");
    caller.wait_for("private-script");

    let theirs = attempt(&teardown_id(&fleet.cli, &victim.id), "stop");
    link.send(&ToController::Output(Output { attempt: theirs.clone(), offset: 15, bytes: b"forged\n".into() }));
    link.report_success(&theirs, "forged, and longer than the truth\n");
    assert!(link.is_open());
    let mut received = std::mem::take(&mut link.received);
    drop(link);
    host.claim_success(theirs, Duration::ZERO);
    let mut link = host.join();
    assert!(link.is_open());
    assert_eq!(step_states(&fleet.cli, &victim.id), ["running"]);

    fleet.site.gate("hold").open();
    caller.wait().exits(1).never_says("forged");
    assert!(link.is_open());
    received.append(&mut link.received);
    let frames: Vec<_> =
        received.iter().flat_map(|message| message.to_frame(lastrites_protocol::Encoding::Bincode)).collect();
    assert!(!String::from_utf8_lossy(&frames).contains("private-"));
    assert!(!received.iter().any(|message| matches!(message, ToAgent::Start(_))));
}

#[test]
fn a_node_cannot_report_the_result_of_a_controller_step() {
    let fleet = Fleet::new(&[step("forget", "gate hold; exit 1").on_controller()]);
    let mut link = FakeAgent::new(&fleet, "rogue").join();
    let mut caller = fleet.cli.spawn("teardown rogue");
    fleet.site.gate("hold").wait();
    link.report_success(&attempt(&teardown_id(&fleet.cli, &link.id), "forget"), "forged\n");
    assert!(link.is_open());
    fleet.site.gate("hold").open();
    caller.wait().exits(1).never_says("forged");
}

#[test]
fn a_nodes_journal_cannot_claim_a_step_of_the_controller() {
    let fleet = Fleet::new(&[step("forget", "exit 1").on_controller()]);
    let mut host = FakeAgent::new(&fleet, "rogue");
    host.claim_success(attempt(RunId::random().as_str(), "forget"), Duration::ZERO);
    let link = host.join();
    fleet.cli.run("teardown rogue").exits(1);

    // A later attempt of the same run in the journal cannot override the failure either.
    let later = AttemptId { number: 9, ..attempt(&teardown_id(&fleet.cli, &link.id), "forget") };
    drop(link);
    host.claim_success(later, Duration::ZERO);
    let link = host.join();
    fleet.cli.run("teardown rogue").exits(1);
    assert_eq!(fleet.site.ran(&link.id), ["forget", "forget"]);
}

#[test]
fn a_reported_result_cannot_be_changed() {
    let fleet = fleet();
    let mut link = FakeAgent::new(&fleet, "rogue").join();
    let mut caller = fleet.cli.spawn("teardown rogue");
    let attempt = link.next_start_request().attempt;
    link.send(&ToController::Finished(Finished { attempt: attempt.clone(), outcome: Outcome::Exited(1) }));
    link.report_success(&attempt, "");
    assert!(link.is_open());
    caller.wait().exits(1);
    assert_eq!(step_states(&fleet.cli, &link.id), ["failed"]);
}

#[test]
fn the_controller_offers_no_shell_no_exec_and_no_other_subsystem() {
    let fleet = fleet();
    let host = FakeAgent::new(&fleet, "rogue");
    drop(host.join());
    let proof = fleet.site.path("executed");
    for request in ["shell", "exec", "sftp", SUBSYSTEM] {
        let ssh = host.log_in();
        let response = ssh.run(async {
            let mut channel = ssh.handle.channel_open_session().await.unwrap();
            match request {
                "shell" => channel.request_shell(true).await.unwrap(),
                "exec" => channel.exec(true, format!("touch {}", proof.display())).await.unwrap(),
                name => channel.request_subsystem(true, name).await.unwrap(),
            }
            channel.wait().await
        });
        assert_eq!(matches!(response, Some(ChannelMsg::Success)), request == SUBSYSTEM, "{request}: {response:?}");
    }
    assert!(!proof.exists());
}

#[test]
fn the_controller_forwards_nothing() {
    let fleet = fleet();
    let host = FakeAgent::new(&fleet, "rogue");
    drop(host.join());
    let (own, free) = (fleet.controller.listen, fleet.site.address());
    let ssh = host.log_in();
    ssh.run(async {
        let (ip, port) = (own.ip().to_string(), own.port().into());
        assert!(ssh.handle.channel_open_direct_tcpip(&ip, port, &ip, 1).await.is_err());
        assert!(ssh.handle.tcpip_forward(free.ip().to_string(), free.port().into()).await.is_err());
        assert!(ssh.handle.streamlocal_forward(fleet.site.path("socket").to_string_lossy()).await.is_err());
    });
    assert!(TcpStream::connect(free).is_err());
}

#[test]
fn a_frame_may_have_4_kib_before_joining_and_2_mib_after() {
    let fleet = crate::limits::capped_fleet(&[step("stop", "true")]);
    let host = FakeAgent::new(&fleet, "rogue");
    changes_nothing(&fleet.cli, || {
        let mut link = host.connect();
        assert!(link.accepts_frame_of(HANDSHAKE_LIMIT));
        assert!(!link.accepts_frame_of(HANDSHAKE_LIMIT + 1));
        let mut link = host.connect();
        host.introduce(&mut link);
        assert!(!link.accepts_frame_of(HANDSHAKE_LIMIT + 1));
    });
    assert_eq!((HANDSHAKE_LIMIT, FRAME_LIMIT), (4 << 10, 2 << 20));

    let mut link = host.join();
    assert!(link.accepts_frame_of(FRAME_LIMIT));
    assert!(!link.accepts_frame_of(FRAME_LIMIT + 1));
    fleet.cli.wait_for_node(&link.id, "connected", false);
    assert!(host.join().is_open());
}

#[test]
fn an_unknown_frame_kind_gets_unsupported_and_a_malformed_frame_closes_the_link() {
    let fleet = fleet();
    let mut link = FakeAgent::new(&fleet, "newer").join();
    link.send_frame(999, 10);
    assert_eq!(link.next(), Some(ToAgent::Unsupported(999)));
    assert!(link.is_open());
    let finished = 8;
    link.send_frame(finished, 1);
    assert!(!link.is_open());
}

#[test]
fn a_key_that_has_not_joined_receives_nothing_and_can_report_nothing() {
    let fleet = fleet();
    let host = FakeAgent::new(&fleet, "stranger");
    changes_nothing(&fleet.cli, || {
        let mut link = host.connect();
        host.introduce(&mut link);
        link.send(&ToController::Report(host.report.clone()));
        assert!(!link.is_open());
        assert!(link.received.iter().all(|message| matches!(message, ToAgent::Hello(_) | ToAgent::TokenWanted(()))));
    });
}

#[test]
fn an_agent_with_no_protocol_version_in_common_is_refused() {
    let fleet = fleet();
    let mut link = FakeAgent::new(&fleet, "newer").connect();
    link.send(&ToController::Hello(Hello { min_version: 90, max_version: 99, ..Hello::ours() }));
    assert!(matches!(link.next(), Some(ToAgent::Hello(_))));
    assert!(matches!(link.next(), Some(ToAgent::Refused(refusal)) if refusal.message.contains("99")));
}

#[test]
fn a_link_survives_an_ssh_key_exchange_during_a_run() {
    let fleet = Fleet::new(&[step("stop", "true"), step("last", "true")]);
    let mut link = FakeAgent::new(&fleet, "web-1").join();
    link.exchange_keys();
    let mut caller = fleet.cli.spawn("teardown web-1");
    for states in [["running", "pending"], ["succeeded", "running"]] {
        let request = link.next_start_request();
        wait_for_steps(&fleet.cli, &link.id, &states);
        link.exchange_keys();
        link.report_success(&request.attempt, "done\n");
    }
    assert_eq!(caller.wait().exits(0).stdout, "done\ndone\n");
}

/// Joins a fake agent, runs a teardown of two node steps on it, and returns its link.
fn join_and_tear_down(configure: impl FnOnce(&mut FakeAgent)) -> Link {
    let fleet = Fleet::new(&[step("stop", "true"), step("last", "true")]);
    let mut host = FakeAgent::new(&fleet, "web-1");
    configure(&mut host);
    let mut link = host.join();
    let mut caller = fleet.cli.spawn("teardown web-1");
    for _ in 0..2 {
        let request = link.next_start_request();
        link.report_success(&request.attempt, "done\n");
    }
    assert_eq!(caller.wait().exits(0).stdout, "done\ndone\n");
    assert!(link.is_open());
    assert_eq!(link.received.iter().filter(|message| matches!(message, ToAgent::Recorded(_))).count(), 2);
    link
}

#[test]
fn a_version_1_agent_receives_only_bincode_frames_during_a_teardown() {
    let kinds = join_and_tear_down(|host| host.hello.max_version = 1).received_kinds;
    assert!(kinds.iter().all(|kind| kind & MESSAGE_PACK_BIT == 0), "{kinds:x?}");
}

#[test]
fn a_version_2_agent_receives_message_pack_after_the_hello() {
    let kinds = join_and_tear_down(|host| host.hello.max_version = 2).received_kinds;
    assert!(kinds[0] == 0 && kinds[1..].iter().all(|kind| kind & MESSAGE_PACK_BIT != 0), "{kinds:x?}");
}

#[test]
fn unknown_fields_in_a_version_2_agents_messages_are_ignored() {
    let link = join_and_tear_down(|host| host.adds_unknown_field = true);
    // `Join` and `Report`, then `Started`, `Output` and `Finished` for each step.
    assert_eq!(link.unknown_fields_sent, 8);
}

#[test]
fn a_handshake_that_its_agent_has_given_up_is_not_taken_for_a_second_host() {
    let fleet = fleet();
    let mut agent = FakeAgent::new(&fleet, "web-1");
    let mut live = agent.join();
    agent.hello.capabilities.push(Hello::HISTORY.to_owned());
    let (boot, journal) = (agent.report.boot.clone(), agent.report.journal.clone());
    let history = ToController::History(History { boot, journal, possible_original: None, checkpoint: None });
    for is_given_up in [true, false] {
        let pings = |link: &Link| link.received.iter().filter(|message| matches!(message, ToAgent::Ping(_))).count();
        let (before, mut second) = (pings(&live), agent.connect());
        agent.introduce(&mut second);
        second.send(&history);
        lastrites_tests::until("the live link has answered its challenge", || live.is_open() && pings(&live) > before);
        while !is_given_up && second.next().is_some() {}
        drop(second);
        assert!(live.is_open());
        assert_eq!(fleet.cli.run("teardown web-1 --dry-run").status.success(), is_given_up);
    }
}
