//! Tests the real journal in a temporary directory.

mod faults;

use std::fs;

use lastrites_protocol::message::ToController;
use lastrites_protocol::{FRAME_LIMIT, Message, NodeId, StepContext, Vars};
use tempfile::TempDir;

use super::*;

struct Node {
    journal: Journal,
    disk: TempDir,
}

impl Node {
    fn new() -> Self {
        // Use tmpfs if possible, because these tests call fsync thousands of times.
        let disk = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
        let dir = DualDir { main: disk.path().join("main"), spare: Some(disk.path().join("spare")) };
        Self { journal: Journal::open(dir, "first".parse().unwrap()), disk }
    }

    fn restart(&mut self) {
        self.journal = Journal::open(self.journal.dir.clone(), self.journal.boot.clone());
    }

    fn request(&self, step: &str, number: u32) -> StartRequest {
        StartRequest {
            attempt: AttemptId { run: "run-0000000000000001".parse().unwrap(), step: step.parse().unwrap(), number },
            boot: self.journal.boot.clone(),
            journal: self.journal.id.clone(),
            generation: Some(0),
            body: Vec::new(),
            rehearse: false,
            timeout_ms: 1,
            expect_disconnect: false,
            context: StepContext {
                deadline: None,
                secrets: Default::default(),
                node_id: NodeId::random(),
                node_name: "web".into(),
                instance_id: "i-1".into(),
                reason: "destroy".into(),
                successor: None,
                vars: Vars::new(),
            },
        }
    }

    fn start(&mut self, request: &StartRequest) -> AttemptDir {
        match self.journal.admit(request, Duration::from_secs(100)) {
            Admission::Start(attempt) => attempt,
            Admission::Denied(_) => panic!("{} was not started", request.attempt),
        }
    }

    fn complete(&mut self, request: &StartRequest) {
        self.start(request).write_result(Outcome::SUCCESS).unwrap();
        self.journal.mark_recorded(&request.attempt);
    }

    /// The outcome that is reported for a request that must not start an attempt.
    fn denied_outcome(&mut self, request: &StartRequest) -> Outcome {
        match self.journal.admit(request, Duration::ZERO) {
            Admission::Start(_) => panic!("{} was started", request.attempt),
            Admission::Denied(status) => outcome_of(status),
        }
    }

    fn report(&self) -> Report {
        self.journal.report(Duration::from_secs(130), HostDetails::default())
    }

    /// Replaces the directory with a file, so that every write to it fails, even for root.
    fn break_dir(&self, dir: &str) {
        fs::remove_dir_all(self.disk.path().join(dir)).unwrap();
        fs::write(self.disk.path().join(dir), "").unwrap();
    }
}

fn outcome_of(status: AttemptStatus) -> Outcome {
    match status {
        AttemptStatus::Open(attempt) => attempt.outcome(),
        AttemptStatus::Finished(outcome) => outcome,
    }
}

#[test]
fn a_restart_keeps_the_id_the_generation_and_the_records_in_order() {
    let mut node = Node::new();
    node.complete(&node.request("z/../first", 1));
    node.start(&node.request("a second", 1));
    node.journal.advance_generation(3);
    let before = node.report();
    node.restart();
    assert_eq!(node.report(), before);
    assert_eq!(before.generation, 3);
    let entries: Vec<_> =
        before.entries.iter().map(|it| (it.attempt.step.as_str(), it.age_secs, &it.outcome)).collect();
    assert_eq!(entries, [("z/../first", 30, &Some(Outcome::SUCCESS)), ("a second", 30, &None)]);
}

#[test]
fn a_request_for_another_boot_or_journal_or_for_a_superseded_attempt_is_lost() {
    let mut node = Node::new();
    assert_eq!(
        node.denied_outcome(&StartRequest { boot: "other".parse().unwrap(), ..node.request("a", 1) }),
        Outcome::Lost
    );
    assert_eq!(node.denied_outcome(&StartRequest { journal: id::random(), ..node.request("a", 1) }), Outcome::Lost);
    node.start(&node.request("a", 2));
    assert_eq!(node.denied_outcome(&node.request("a", 1)), Outcome::Lost);
    node.start(&node.request("a", 3));
    node.start(&node.request("b", 1));
}

#[test]
fn a_tombstone_keeps_its_result_and_drops_its_output() {
    let mut node = Node::new();
    let request = node.request("a", 1);
    let attempt = node.start(&request);
    attempt.create_output().append(b"said");
    attempt.write_result(Outcome::Exited(3)).unwrap();
    assert_eq!(attempt.read_output(1, 2).unwrap(), b"ai");
    node.journal.mark_recorded(&request.attempt);
    node.restart();
    assert_eq!(node.denied_outcome(&request), Outcome::Exited(3));
    assert_eq!(attempt.read_output(0, 9).unwrap(), b"");
}

#[test]
fn a_recorded_rehearsal_leaves_no_record() {
    let mut node = Node::new();
    node.complete(&StartRequest { rehearse: true, generation: None, ..node.request("a", 1) });
    node.restart();
    assert!(node.journal.records.is_empty());
}

#[test]
fn a_corrupted_result_is_lost_and_not_a_success() {
    let mut node = Node::new();
    let attempt = node.start(&node.request("a", 1));
    attempt.write_result(Outcome::Exited(1)).unwrap();
    let path = attempt.dir().main.join("result");
    fs::write(&path, fs::read_to_string(&path).unwrap().replace(":1}", ":0}")).unwrap();
    assert_eq!(attempt.outcome(), Outcome::Lost);
}

#[test]
fn a_damaged_record_changes_the_id_and_still_prevents_a_second_start() {
    let mut node = Node::new();
    let request = node.request("a", 1);
    node.start(&request).dir().paths().for_each(|dir| fs::write(dir.join("intent"), "junk").unwrap());
    node.restart();
    assert_ne!(node.report().journal, request.journal);
    assert_eq!(node.denied_outcome(&node.request("a", 1)), Outcome::Lost);
}

#[test]
fn a_step_starts_if_only_the_spare_is_writable_and_not_if_nothing_is() {
    let mut node = Node::new();
    node.break_dir("main");
    node.complete(&node.request("a", 1));
    node.restart();
    assert_eq!(node.denied_outcome(&node.request("a", 1)), Outcome::SUCCESS);
    node.break_dir("spare");
    assert!(matches!(node.denied_outcome(&node.request("b", 1)), Outcome::NotStarted(_)));
}

#[test]
fn old_tombstones_are_pruned_except_each_steps_latest_in_this_generation() {
    let mut node = Node::new();
    node.complete(&node.request("earlier generation", 1));
    for number in [1, 2] {
        node.complete(&StartRequest { generation: Some(1), ..node.request("this generation", number) });
    }
    node.start(&node.request("open", 1));
    for number in 0..TOMBSTONES_KEPT as u32 {
        node.complete(&StartRequest { generation: None, ..node.request("chore", number) });
    }
    node.restart();
    let entries = node.report().entries;
    let kept: Vec<_> = entries.iter().map(|entry| (entry.attempt.step.as_str(), entry.attempt.number)).collect();
    assert_eq!(kept[..3], [("this generation", 2), ("open", 1), ("chore", 0)]);
    assert_eq!(kept.len(), TOMBSTONES_KEPT + 2);
}

#[test]
fn the_largest_report_fits_in_a_frame() {
    let mut node = Node::new();
    node.journal.boot = "b".repeat(64).parse().unwrap();
    let request = StartRequest { generation: Some(u32::MAX), ..node.request(&"s".repeat(100), u32::MAX) };
    node.start(&request);
    node.journal.abandon(&request.attempt, "é".repeat(10_000));
    node.journal.mark_recorded(&request.attempt);
    let mut report = node.journal.report(Duration::MAX, crate::host::details());
    report.entries = vec![report.entries[0].clone(); REPORT_LIMIT];
    assert!(ToController::Report(report).to_frame(lastrites_protocol::Encoding::MessagePack).len() < FRAME_LIMIT);
}
