//! Pins the bytes on the wire. Deployed agents use them, so no released byte may change.
//! A snapshot may gain lines, and a line of a `_v2` snapshot may gain fields.

#![cfg(test)]

use std::fmt::Debug;

use hex::encode as hex;
use lastrites_protocol::message::*;
use lastrites_protocol::upgrade::{AgentChunk, FetchAgent, Order, Staged, UpgradeOutcome};
use lastrites_protocol::*;

/// A line for each message, after checking that its bytes decode to the same message.
fn listing<M: Message + Debug + PartialEq>(messages: &[M], encoding: Encoding) -> String {
    let mut unlisted: Vec<_> =
        (0..=255).filter(|kind| !matches!(M::from_body(*kind, encoding, &[]), Ok(Frame::Unknown(_)))).collect();
    let line = |message: &M| {
        let bytes = message.to_frame(encoding);
        let kind = u16::from(bytes[5]);
        unlisted.retain(|other| *other != kind);
        assert!(matches!(M::from_body(kind, encoding, &bytes[6..]), Ok(Frame::Known(decoded)) if decoded == *message));
        let name = format!("{message:?}").split('(').next().unwrap().to_owned();
        let body = match encoding {
            Encoding::Bincode => hex(&bytes[6..]),
            Encoding::MessagePack => rmpv::decode::read_value(&mut &bytes[6..]).unwrap().to_string(),
        };
        format!("{name}: {} {} {body}", hex(&bytes[..4]), hex(&bytes[4..6])).trim_end().to_owned()
    };
    let listing = messages.iter().map(line).collect::<Vec<_>>().join("\n");
    assert!(unlisted.is_empty(), "the kinds {unlisted:?} have no sample");
    listing
}

fn checkpoint() -> Checkpoint {
    Checkpoint { boot: "boot".parse().unwrap(), joined_at_ms: 1_800_000_000_000, generation: 3, teardown_passes: 2 }
}

fn attempt() -> AttemptId {
    AttemptId { run: "run-0123456789abcdef".parse().unwrap(), step: "stop".parse().unwrap(), number: 300 }
}

fn staged() -> Staged {
    Staged { id: "upgrade-1".parse().unwrap(), sha256: [7; 32] }
}

fn hello() -> Hello {
    Hello { min_version: 1, max_version: 2, capabilities: vec!["x".into()], release: "0.1.0".into() }
}

fn token() -> Token {
    Token {
        addresses: vec!["example.com:7422".parse().unwrap(), "[::1]:1".parse().unwrap()],
        host_keys: vec![PublicKey([7; 32])],
        id: "token-0123456789abcdef".parse().unwrap(),
        secret: Secret::new([9; 32]),
    }
}

#[test]
fn frames_from_the_agent_keep_their_bytes() {
    let entry = Entry {
        attempt: attempt(),
        generation: Some(2),
        reason: "shutdown".into(),
        boot: "earlier".parse().unwrap(),
        age_secs: 70_000,
        outcome: Some(Outcome::SUCCESS),
    };
    let messages = [
        ToController::Hello(hello()),
        ToController::Unsupported(999),
        ToController::ShuttingDown(()),
        ToController::Introduce(Introduce { name: "web".into(), instance_id: "i-1".into(), cloud: Some("aws".into()) }),
        ToController::Join(Join { token: token().id, secret: token().secret }),
        ToController::Report(Report {
            boot: "boot".parse().unwrap(),
            journal: "journal".parse().unwrap(),
            generation: 3,
            entries: vec![entry],
            host: HostDetails {
                hostname: "web".into(),
                machine_id: Some("m".into()),
                addresses: vec!["::2".into()],
                macs: vec!["02:00".into()],
            },
        }),
        ToController::Pong(5),
        ToController::Started(attempt()),
        ToController::Output(Output { attempt: attempt(), offset: 1 << 33, bytes: vec![0, 255] }),
    ];
    let outcomes = [
        Outcome::Exited(-1),
        Outcome::Signalled(9),
        Outcome::TimedOut,
        Outcome::Cancelled,
        Outcome::NotStarted("why".into()),
        Outcome::Lost,
        Outcome::Failed("why".into()),
    ];
    let finishes = outcomes.map(|outcome| ToController::Finished(Finished { attempt: attempt(), outcome }));
    let optional = [
        ToController::History(History {
            boot: "boot".parse().unwrap(),
            journal: "journal".parse().unwrap(),
            possible_original: Some("node-0123456789abcdef".parse().unwrap()),
            checkpoint: Some(checkpoint()),
        }),
        ToController::GoingDown(attempt()),
        ToController::SyntaxChecked(SyntaxChecked { number: 5, errors: vec![(attempt().step, "why".into())] }),
        ToController::Notice(HostNotice {
            action: HostAction::Terminate,
            is_preemption: true,
            deadline_ms: Some(1 << 40),
        }),
        ToController::Notice(HostNotice { action: HostAction::Stop, is_preemption: false, deadline_ms: None }),
        ToController::Notice(HostNotice { action: HostAction::AtRisk, is_preemption: true, deadline_ms: None }),
        ToController::CloudGroup(Some("group".into())),
    ];
    let upgrade = [
        ToController::Trial(()),
        ToController::FetchAgent(FetchAgent { id: staged().id, arch: "x86_64".into(), offset: 300 }),
        ToController::UpgradeReady(staged()),
    ];
    let outcomes = [
        UpgradeOutcome::Upgraded,
        UpgradeOutcome::Unchanged,
        UpgradeOutcome::Packaged,
        UpgradeOutcome::Failed("why".into()),
    ];
    let ends = outcomes.map(|outcome| ToController::UpgradeEnded((staged().id, outcome)));
    let messages: Vec<_> = messages.into_iter().chain(finishes).chain(optional).chain(upgrade).chain(ends).collect();
    insta::assert_snapshot!("to_controller", listing(&messages, Encoding::Bincode));
    insta::assert_snapshot!("to_controller_v2", listing(&messages, Encoding::MessagePack));
}

#[test]
fn frames_from_the_controller_keep_their_bytes() {
    let node_id: NodeId = "node-0123456789abcdef".parse().unwrap();
    let vars = Vars::from([("mount".into(), "/data".into())]);
    let messages = [
        ToAgent::Hello(hello()),
        ToAgent::Unsupported(999),
        ToAgent::TokenWanted(()),
        ToAgent::Welcome(node_id.clone()),
        ToAgent::Assignment(Assignment {
            addresses: token().addresses,
            host_keys: token().host_keys,
            generation: 3,
            runbook: "web".into(),
            runbook_version: 4,
            steps: vec![AssignedStep {
                body: vec![1, 255],
                timeout_ms: 600_000,
                retries: 2,
                repeatable: true,
                may_fail: false,
            }],
            vars: vars.clone(),
            on_shutdown: Some(ShutdownAssignment {
                node_name: "web".into(),
                successor: None,
                completed: vec![attempt().step],
                unknown: Vec::new(),
            }),
            on_notice: None,
        }),
        ToAgent::Ping(5),
        ToAgent::ShutdownEnded("done".into()),
        ToAgent::Start(StartRequest {
            attempt: attempt(),
            boot: "boot".parse().unwrap(),
            journal: "journal".parse().unwrap(),
            generation: Some(3),
            body: vec![1, 255],
            rehearse: false,
            timeout_ms: 600_000,
            expect_disconnect: true,
            context: StepContext {
                deadline: None,
                secrets: [("token".into(), lastrites_protocol::Secret::new("s".into()))].into(),
                node_id,
                node_name: "web".into(),
                instance_id: "i-1".into(),
                reason: "destroy".into(),
                successor: Some("node-fedcba9876543210".parse().unwrap()),
                vars,
            },
        }),
        ToAgent::Proceed(attempt()),
        ToAgent::Cancel(attempt()),
        ToAgent::Recorded(attempt()),
    ];
    let causes = [RefusalCause::Token, RefusalCause::Forgotten, RefusalCause::Clone, RefusalCause::Other];
    let refusals = causes.map(|cause| ToAgent::Refused(Refusal { cause, message: "no".into() }));
    let optional = [
        ToAgent::Checkpoint(checkpoint()),
        ToAgent::CheckSyntax(CheckSyntax { number: 5, bodies: vec![vec![1, 255].into()] }),
        ToAgent::NoticeEnded(true),
        ToAgent::Upgrade(Order { id: staged().id, signatures: vec!["signature".into()], allow_downgrade: true }),
        ToAgent::AgentChunk(AgentChunk { id: staged().id, bytes: vec![1, 255] }),
        ToAgent::UpgradeDecided((staged().id, true)),
        ToAgent::CheckUpgrade(staged()),
    ];
    let messages: Vec<_> = messages.into_iter().chain(refusals).chain(optional).collect();
    insta::assert_snapshot!("to_agent", listing(&messages, Encoding::Bincode));
    insta::assert_snapshot!("to_agent_v2", listing(&messages, Encoding::MessagePack));
}

#[test]
fn a_step_body_keeps_its_bytes() {
    let work = Work::Script { script: "true".into(), check: Some(":".into()), user: Some("app".into()) };
    let body = StepBody { signature: None, name: "stop".parse().unwrap(), work };
    assert_eq!(StepBody::from_bytes(&body.to_bytes()).unwrap(), body);
    insta::assert_snapshot!("step_body", hex(body.to_bytes()));
}

#[test]
fn the_body_of_a_built_in_keeps_its_bytes() {
    let work = Work::BuiltIn { uses: "unmount".into(), with: r#"{"path":"/data"}"#.into() };
    insta::assert_snapshot!(
        "built_in_body",
        hex(StepBody { signature: None, name: "free".parse().unwrap(), work }.to_bytes())
    );
}

#[test]
fn a_token_keeps_its_text() {
    let text = token().encode();
    assert_eq!(text.expose().parse(), Ok(token()));
    insta::assert_snapshot!("token", text.expose());
}
