//! The real journal, on a temporary folder.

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
        // In memory where that is possible, since these tests fsync many thousand times.
        let disk = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
        let folder = Folder { main: disk.path().join("main"), spare: Some(disk.path().join("spare")) };
        Self { journal: Journal::open(folder, "first".parse().unwrap()), disk }
    }

    fn restart(&mut self) {
        self.journal = Journal::open(self.journal.folder.clone(), self.journal.boot.clone());
    }

    fn order(&self, step: &str, number: u32) -> StartRequest {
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

    fn start(&mut self, order: &StartRequest) -> Attempt {
        match self.journal.admit(order, Duration::from_secs(100)) {
            Admission::Start(attempt) => attempt,
            Admission::Answer(_) => panic!("{} was not started", order.attempt),
        }
    }

    fn complete(&mut self, order: &StartRequest) {
        self.start(order).write_result(Outcome::SUCCESS).unwrap();
        self.journal.recorded(&order.attempt);
    }

    /// What the controller would hear of an order that must not start anything.
    fn answer_to(&mut self, order: &StartRequest) -> Outcome {
        match self.journal.admit(order, Duration::ZERO) {
            Admission::Start(_) => panic!("{} was started", order.attempt),
            Admission::Answer(answer) => outcome_of(answer),
        }
    }

    fn report(&self) -> Report {
        self.journal.report(Duration::from_secs(130), HostDetails::default())
    }

    /// Puts a file in a side's place, which fails every write to it, even root's.
    fn break_side(&self, side: &str) {
        fs::remove_dir_all(self.disk.path().join(side)).unwrap();
        fs::write(self.disk.path().join(side), "").unwrap();
    }
}

fn outcome_of(answer: Answer) -> Outcome {
    match answer {
        Answer::Follow(attempt) => attempt.outcome(),
        Answer::Finished(outcome) => outcome,
    }
}

#[test]
fn a_restart_keeps_the_id_the_generation_and_the_records_in_order() {
    let mut node = Node::new();
    node.complete(&node.order("z/../first", 1));
    node.start(&node.order("a second", 1));
    node.journal.note_generation(3);
    let before = node.report();
    node.restart();
    assert_eq!(node.report(), before);
    assert_eq!(before.generation, 3);
    let entries: Vec<_> =
        before.entries.iter().map(|it| (it.attempt.step.as_str(), it.age_secs, &it.outcome)).collect();
    assert_eq!(entries, [("z/../first", 30, &Some(Outcome::SUCCESS)), ("a second", 30, &None)]);
}

#[test]
fn an_order_for_another_boot_or_journal_or_an_overtaken_attempt_is_lost() {
    let mut node = Node::new();
    assert_eq!(node.answer_to(&StartRequest { boot: "other".parse().unwrap(), ..node.order("a", 1) }), Outcome::Lost);
    assert_eq!(node.answer_to(&StartRequest { journal: id::unique(), ..node.order("a", 1) }), Outcome::Lost);
    node.start(&node.order("a", 2));
    assert_eq!(node.answer_to(&node.order("a", 1)), Outcome::Lost);
    node.start(&node.order("a", 3));
    node.start(&node.order("b", 1));
}

#[test]
fn a_tombstone_keeps_its_result_and_drops_its_output() {
    let mut node = Node::new();
    let order = node.order("a", 1);
    let attempt = node.start(&order);
    attempt.begin_output().append(b"said");
    attempt.write_result(Outcome::Exited(3)).unwrap();
    assert_eq!(attempt.read_output(1, 2).unwrap(), b"ai");
    node.journal.recorded(&order.attempt);
    node.restart();
    assert_eq!(node.answer_to(&order), Outcome::Exited(3));
    assert_eq!(attempt.read_output(0, 9).unwrap(), b"");
}

#[test]
fn a_rehearsal_leaves_nothing() {
    let mut node = Node::new();
    node.complete(&StartRequest { rehearse: true, generation: None, ..node.order("a", 1) });
    node.restart();
    assert!(node.journal.records.is_empty());
}

#[test]
fn a_result_whose_digit_has_changed_is_lost_and_no_success() {
    let mut node = Node::new();
    let attempt = node.start(&node.order("a", 1));
    attempt.write_result(Outcome::Exited(1)).unwrap();
    let path = attempt.folder().main.join("result");
    fs::write(&path, fs::read_to_string(&path).unwrap().replace(":1}", ":0}")).unwrap();
    assert_eq!(attempt.outcome(), Outcome::Lost);
}

#[test]
fn a_record_that_cannot_be_reported_changes_the_id_and_still_holds() {
    let mut node = Node::new();
    let order = node.order("a", 1);
    node.start(&order).folder().sides().for_each(|side| fs::write(side.join("intent"), "junk").unwrap());
    node.restart();
    assert_ne!(node.report().journal, order.journal);
    assert_eq!(node.answer_to(&node.order("a", 1)), Outcome::Lost);
}

#[test]
fn with_the_disk_gone_a_step_runs_from_the_spare_and_with_both_gone_it_does_not_start() {
    let mut node = Node::new();
    node.break_side("main");
    node.complete(&node.order("a", 1));
    node.restart();
    assert_eq!(node.answer_to(&node.order("a", 1)), Outcome::SUCCESS);
    node.break_side("spare");
    assert!(matches!(node.answer_to(&node.order("b", 1)), Outcome::NotStarted(_)));
}

#[test]
fn old_tombstones_go_but_for_each_steps_latest_of_this_generation() {
    let mut node = Node::new();
    node.complete(&node.order("earlier round", 1));
    for number in [1, 2] {
        node.complete(&StartRequest { generation: Some(1), ..node.order("this round", number) });
    }
    node.start(&node.order("open", 1));
    for number in 0..TOMBSTONES_KEPT as u32 {
        node.complete(&StartRequest { generation: None, ..node.order("chore", number) });
    }
    node.restart();
    let entries = node.report().entries;
    let kept: Vec<_> = entries.iter().map(|entry| (entry.attempt.step.as_str(), entry.attempt.number)).collect();
    assert_eq!(kept[..3], [("this round", 2), ("open", 1), ("chore", 0)]);
    assert_eq!(kept.len(), TOMBSTONES_KEPT + 2);
}

#[test]
fn the_largest_report_fits_a_frame() {
    let mut node = Node::new();
    node.journal.boot = "b".repeat(64).parse().unwrap();
    let order = StartRequest { generation: Some(u32::MAX), ..node.order(&"s".repeat(100), u32::MAX) };
    node.start(&order);
    node.journal.abandon(&order.attempt, "é".repeat(10_000));
    node.journal.recorded(&order.attempt);
    let mut report = node.journal.report(Duration::MAX, crate::host::details());
    report.entries = vec![report.entries[0].clone(); REPORT_LIMIT];
    assert!(ToController::Report(report).to_frame(lastrites_protocol::Encoding::MessagePack).len() < FRAME_LIMIT);
}
