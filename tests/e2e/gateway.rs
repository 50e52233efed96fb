//! The agents' side of the port, faced with junk and with a node that breaks the rules.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use lastrites_protocol::link::SUBSYSTEM;
use lastrites_protocol::message::{Finished, Hello, Output, ToAgent, ToController};
use lastrites_protocol::{AttemptId, FRAME_LIMIT, HANDSHAKE_LIMIT, Message, Outcome, RunId};
use lastrites_tests::{Fleet, step};
use russh::ChannelMsg;

use crate::records::{changes_nothing, step_states, teardown_id, wait_for_steps};
use crate::stand_in::{StandIn, attempt};

fn fleet() -> Fleet {
    Fleet::new(&[step("stop", "true")])
}

#[test]
fn junk_and_silence_on_the_port_harm_no_other_link() {
    let mut fleet = Fleet::new(&[step("stop", "gate hold")]);
    let mut agent = fleet.join("web-1");
    let mut caller = fleet.cli.spawn("teardown web-1");
    fleet.site.gate("hold").wait();

    let noise: Vec<u8> = (0..20_000u32).map(|at| at.wrapping_mul(2_654_435_761).to_be_bytes()[0]).collect();
    let openings: [&[u8]; 6] = [b"", b"S", b"SSH-2.0-x\r\n", b"\x16", b"\x16\x03\x01\xff\xff", b"GET / HTTP/1.1\r\n"];
    let send = |bytes: &[u8]| {
        let mut stream = TcpStream::connect(fleet.controller.listen).unwrap();
        // The controller may well hang up first.
        let _ = stream.write_all(bytes);
        stream
    };
    let silent: Vec<_> = openings.iter().cycle().take(60).map(|opening| send(opening)).collect();
    let noisy: Vec<_> = openings.iter().map(|opening| send(&[opening, &noise[..]].concat())).collect();
    let mut answer = String::new();
    send(b"GET / HTTP/1.1\r\n\r\n").read_to_string(&mut answer).unwrap();
    assert!(answer.contains("use https://"), "{answer}");

    let _newcomer = fleet.join("web-2");
    fleet.site.gate("hold").open();
    caller.wait().exits(0).never_says("trying again");
    drop((silent, noisy));
    fleet.cli.ok("teardown web-2");
    agent.stop().never_says("lost the link");
    fleet.controller.stop().never_says("panicked");
}

#[test]
fn one_node_can_neither_read_nor_answer_anothers_orders() {
    let fleet = Fleet::new(&[step("stop", "true")]);
    fleet.set("db", "", &[step("stop", "echo private-script; gate hold; exit 1")]);
    let victim = fleet.join_with("db-1", "--runbook db");
    fleet.cli.ok("node set db-1 --var password=private-var");
    let mut host = StandIn::new(&fleet, "rogue");
    let mut link = host.join();
    let mut caller = fleet.cli.spawn("teardown db-1");
    caller.wait_for("private-script");

    let theirs = attempt(&teardown_id(&fleet.cli, &victim.id), "stop");
    link.send(&ToController::Output(Output { attempt: theirs.clone(), offset: 15, bytes: b"forged\n".into() }));
    link.report_success(&theirs, "forged, and longer than the truth\n");
    assert!(link.is_served());
    let mut heard = std::mem::take(&mut link.heard);
    drop(link);
    host.claim_success(theirs, Duration::ZERO);
    let mut link = host.join();
    assert!(link.is_served());
    assert_eq!(step_states(&fleet.cli, &victim.id), ["running"]);

    fleet.site.gate("hold").open();
    caller.wait().exits(1).never_says("forged");
    assert!(link.is_served());
    heard.append(&mut link.heard);
    let told: Vec<_> =
        heard.iter().flat_map(|message| message.to_frame(lastrites_protocol::Encoding::Bincode)).collect();
    assert!(!String::from_utf8_lossy(&told).contains("private-"));
    assert!(!heard.iter().any(|message| matches!(message, ToAgent::Start(_))));
}

#[test]
fn a_node_cannot_answer_for_a_step_that_runs_on_the_controller() {
    let fleet = Fleet::new(&[step("forget", "gate hold; exit 1").on_controller()]);
    let mut link = StandIn::new(&fleet, "rogue").join();
    let mut caller = fleet.cli.spawn("teardown rogue");
    fleet.site.gate("hold").wait();
    link.report_success(&attempt(&teardown_id(&fleet.cli, &link.id), "forget"), "forged\n");
    assert!(link.is_served());
    fleet.site.gate("hold").open();
    caller.wait().exits(1).never_says("forged");
}

#[test]
fn a_nodes_journal_cannot_claim_a_step_of_the_controller() {
    let fleet = Fleet::new(&[step("forget", "exit 1").on_controller()]);
    let mut host = StandIn::new(&fleet, "rogue");
    host.claim_success(attempt(RunId::random().as_str(), "forget"), Duration::ZERO);
    let link = host.join();
    fleet.cli.run("teardown rogue").exits(1);

    // Nor can it overrule the failure with a later attempt of the same run.
    let later = AttemptId { number: 9, ..attempt(&teardown_id(&fleet.cli, &link.id), "forget") };
    drop(link);
    host.claim_success(later, Duration::ZERO);
    let link = host.join();
    fleet.cli.run("teardown rogue").exits(1);
    assert_eq!(fleet.site.ran(&link.id), ["forget", "forget"]);
}

#[test]
fn a_result_once_given_cannot_be_changed() {
    let fleet = fleet();
    let mut link = StandIn::new(&fleet, "rogue").join();
    let mut caller = fleet.cli.spawn("teardown rogue");
    let attempt = link.next_order().attempt;
    link.send(&ToController::Finished(Finished { attempt: attempt.clone(), outcome: Outcome::Exited(1) }));
    link.report_success(&attempt, "");
    assert!(link.is_served());
    caller.wait().exits(1);
    assert_eq!(step_states(&fleet.cli, &link.id), ["failed"]);
}

#[test]
fn the_controller_offers_no_shell_no_exec_and_no_other_subsystem() {
    let fleet = fleet();
    let host = StandIn::new(&fleet, "rogue");
    drop(host.join());
    let proof = fleet.site.path("executed");
    for request in ["shell", "exec", "sftp", SUBSYSTEM] {
        let ssh = host.log_in();
        let answer = ssh.run(async {
            let mut channel = ssh.handle.channel_open_session().await.unwrap();
            match request {
                "shell" => channel.request_shell(true).await.unwrap(),
                "exec" => channel.exec(true, format!("touch {}", proof.display())).await.unwrap(),
                name => channel.request_subsystem(true, name).await.unwrap(),
            }
            channel.wait().await
        });
        assert_eq!(matches!(answer, Some(ChannelMsg::Success)), request == SUBSYSTEM, "{request}: {answer:?}");
    }
    assert!(!proof.exists());
}

#[test]
fn the_controller_forwards_nothing() {
    let fleet = fleet();
    let host = StandIn::new(&fleet, "rogue");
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
    let host = StandIn::new(&fleet, "rogue");
    changes_nothing(&fleet.cli, || {
        let mut link = host.dial();
        assert!(link.takes_frame_of(HANDSHAKE_LIMIT));
        assert!(!link.takes_frame_of(HANDSHAKE_LIMIT + 1));
        let mut link = host.dial();
        host.introduce(&mut link);
        assert!(!link.takes_frame_of(HANDSHAKE_LIMIT + 1));
    });
    assert_eq!((HANDSHAKE_LIMIT, FRAME_LIMIT), (4 << 10, 2 << 20));

    let mut link = host.join();
    assert!(link.takes_frame_of(FRAME_LIMIT));
    assert!(!link.takes_frame_of(FRAME_LIMIT + 1));
    fleet.cli.wait_for_node(&link.id, "connected", false);
    assert!(host.join().is_served());
}

#[test]
fn an_unknown_kind_is_answered_with_unsupported_and_a_malformed_frame_ends_the_link() {
    let fleet = fleet();
    let mut link = StandIn::new(&fleet, "newer").join();
    link.send_frame(999, 10);
    assert_eq!(link.next(), Some(ToAgent::Unsupported(999)));
    assert!(link.is_served());
    let finished = 8;
    link.send_frame(finished, 1);
    assert!(!link.is_served());
}

#[test]
fn a_key_that_has_not_joined_is_told_nothing_and_can_report_nothing() {
    let fleet = fleet();
    let host = StandIn::new(&fleet, "stranger");
    changes_nothing(&fleet.cli, || {
        let mut link = host.dial();
        host.introduce(&mut link);
        link.send(&ToController::Report(host.report.clone()));
        assert!(!link.is_served());
        assert!(link.heard.iter().all(|message| matches!(message, ToAgent::Hello(_) | ToAgent::TokenWanted(()))));
    });
}

#[test]
fn an_agent_with_no_version_in_common_is_told_so() {
    let fleet = fleet();
    let mut link = StandIn::new(&fleet, "newer").dial();
    link.send(&ToController::Hello(Hello { min_version: 90, max_version: 99, ..Hello::ours() }));
    assert!(matches!(link.next(), Some(ToAgent::Hello(_))));
    assert!(matches!(link.next(), Some(ToAgent::Refused(refusal)) if refusal.message.contains("upgrade")));
}

#[test]
fn a_link_survives_new_keys_in_the_middle_of_a_run() {
    let fleet = Fleet::new(&[step("stop", "true"), step("last", "true")]);
    let mut link = StandIn::new(&fleet, "web-1").join();
    link.exchange_keys();
    let mut caller = fleet.cli.spawn("teardown web-1");
    for states in [["running", "pending"], ["succeeded", "running"]] {
        let order = link.next_order();
        wait_for_steps(&fleet.cli, &link.id, &states);
        link.exchange_keys();
        link.report_success(&order.attempt, "done\n");
    }
    assert_eq!(caller.wait().exits(0).stdout, "done\ndone\n");
}
