//! Tests random sequences of start requests, crashes and lost records against two guarantees: no attempt starts
//! twice, and no reported result is false.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use super::*;

#[derive(Debug, Clone)]
enum Event {
    /// A request with the current boot id and journal id, as sent by a controller that has lost its own record.
    StartRequest {
        step: u8,
        number: u32,
    },
    /// An earlier request is delivered again, after any delay.
    Repeat(Index),
    /// The agent crashes after it has created an attempt's directory, and before it has written any file there.
    CrashInAdmission {
        step: u8,
        number: u32,
    },
    Finish(Index, i32),
    Recorded(Index),
    Restart,
    Reboot,
    WipeSpare,
    /// Damages one file in the main or the spare directory. A crash during a write has the same effect.
    Damage(Index, DamageKind),
    LoseRecord(Index),
    Snapshot,
    /// Both directories are replaced by the snapshot's copies.
    RestoreCopy,
    /// The main directory is rolled back except for its stamp, as rsync would do.
    RestoreInPlace,
}

#[derive(Debug, Clone)]
enum DamageKind {
    Remove,
    Truncate(Index),
    FlipBit(Index),
}

fn event() -> impl Strategy<Value = Event> {
    let index = any::<Index>;
    let kind = prop_oneof![
        Just(DamageKind::Remove),
        index().prop_map(DamageKind::Truncate),
        index().prop_map(DamageKind::FlipBit)
    ];
    prop_oneof![
        8 => (0..4u8, 1..4u32).prop_map(|(step, number)| Event::StartRequest { step, number }),
        6 => index().prop_map(Event::Repeat),
        1 => (0..4u8, 1..4u32).prop_map(|(step, number)| Event::CrashInAdmission { step, number }),
        5 => (index(), 0..2).prop_map(|(which, code)| Event::Finish(which, code)),
        3 => index().prop_map(Event::Recorded),
        4 => Just(Event::Restart),
        1 => Just(Event::Reboot),
        1 => Just(Event::WipeSpare),
        4 => (index(), kind).prop_map(|(which, kind)| Event::Damage(which, kind)),
        1 => index().prop_map(Event::LoseRecord),
        2 => Just(Event::Snapshot),
        1 => Just(Event::RestoreCopy),
        1 => Just(Event::RestoreInPlace),
    ]
}

struct Simulation {
    node: Node,
    requests: Vec<StartRequest>,
    /// Every request that the journal admitted.
    started: Vec<StartRequest>,
    /// Attempts whose directories have certainly existed since they started.
    on_record: BTreeSet<AttemptId>,
    running: Vec<(AttemptId, AttemptDir)>,
    results: HashMap<AttemptId, Vec<Outcome>>,
    snapshot: Option<PathBuf>,
    serial: u32,
}

impl Simulation {
    fn new() -> Self {
        Self {
            node: Node::new(),
            requests: Vec::new(),
            started: Vec::new(),
            on_record: BTreeSet::new(),
            running: Vec::new(),
            results: HashMap::new(),
            snapshot: None,
            serial: 0,
        }
    }

    /// Returns `None` if the event had nothing to act on.
    fn apply(&mut self, event: Event) -> Option<()> {
        let [main, spare] = ["main", "spare"].map(|dir| self.node.disk.path().join(dir));
        match event {
            Event::StartRequest { step, number } => {
                let request = self.node.request(&step.to_string(), number);
                self.requests.push(request.clone());
                self.deliver(request);
            }
            Event::Repeat(which) => self.deliver(pick(&self.requests, which)?),
            Event::CrashInAdmission { step, number } => {
                let request = self.node.request(&step.to_string(), number);
                fs::create_dir_all(main.join(AttemptKey::of(&request.attempt).to_string())).unwrap();
                self.requests.push(request);
                self.node.restart();
            }
            Event::Finish(which, code) => {
                let (id, attempt) = pick(&self.running, which)?;
                self.running.retain(|(other, _)| *other != id);
                let _ = attempt.write_result(Outcome::Exited(code));
                self.results.entry(id).or_default().push(Outcome::Exited(code));
            }
            Event::Recorded(which) => {
                let id = pick(&self.requests, which)?.attempt;
                if self.running.iter().all(|(other, _)| *other != id) {
                    self.node.journal.mark_recorded(&id);
                }
            }
            Event::Restart => self.node.restart(),
            Event::Reboot => {
                self.running.clear();
                self.move_away(&spare);
                self.node.journal.boot = format!("boot-{}", self.serial).parse().unwrap();
                self.node.restart();
            }
            Event::WipeSpare => self.move_away(&spare),
            Event::Damage(which, kind) => damage(&pick(&[files(&main), files(&spare)].concat(), which)?, kind),
            Event::LoseRecord(which) => {
                let id = pick(&self.requests, which)?.attempt;
                let _ = fs::remove_dir_all(main.join(AttemptKey::of(&id).to_string()));
                self.on_record.remove(&id);
                self.node.restart();
            }
            Event::Snapshot => {
                let snapshot = self.fresh_path();
                copy(&main, &snapshot.join("main"));
                copy(&spare, &snapshot.join("spare"));
                self.snapshot = Some(snapshot);
            }
            Event::RestoreCopy => {
                let snapshot = self.snapshot.clone()?;
                for (name, dir) in [("main", &main), ("spare", &spare)] {
                    self.move_away(dir);
                    copy(&snapshot.join(name), dir);
                }
                self.on_record.clear();
                self.node.restart();
            }
            Event::RestoreInPlace => {
                let snapshot = self.snapshot.clone()?.join("main");
                subdirs(&main).iter().for_each(|record| fs::remove_dir_all(record).unwrap());
                subdirs(&snapshot).iter().for_each(|record| copy(record, &main.join(record.file_name().unwrap())));
                self.on_record.clear();
                self.node.restart();
            }
        }
        Some(())
    }

    fn deliver(&mut self, request: StartRequest) {
        let id = &request.attempt;
        match self.node.journal.admit(&request, Duration::ZERO) {
            Admission::Start(attempt) => {
                let same = |other: &StartRequest| {
                    (&other.attempt, &other.boot, &other.journal) == (id, &request.boot, &request.journal)
                };
                assert!(!self.started.iter().any(same), "one request started {id} twice");
                assert!(self.on_record.insert(id.clone()), "{id} started again, though it is on record");
                self.running.push((id.clone(), attempt));
                self.started.push(request);
            }
            Admission::Denied(status) => self.assert_outcome_happened(id, &outcome_of(status)),
        }
    }

    fn assert_outcome_happened(&self, id: &AttemptId, outcome: &Outcome) {
        let happened = self.results.get(id).is_some_and(|results| results.contains(outcome));
        assert!(happened || *outcome == Outcome::Lost, "false result reported: {id} {outcome}");
    }

    fn fresh_path(&mut self) -> PathBuf {
        self.serial += 1;
        self.node.disk.path().join(self.serial.to_string())
    }

    /// Renames the directory instead of removing it, so that a copy cannot get the same inode within one clock tick.
    fn move_away(&mut self, dir: &Path) {
        let _ = fs::rename(dir, self.fresh_path());
    }
}

fn pick<T: Clone>(items: &[T], which: Index) -> Option<T> {
    (!items.is_empty()).then(|| which.get(items).clone())
}

fn entries(dir: &Path) -> BTreeSet<PathBuf> {
    fs::read_dir(dir).into_iter().flatten().map(|entry| entry.unwrap().path()).collect()
}

fn subdirs(dir: &Path) -> Vec<PathBuf> {
    entries(dir).into_iter().filter(|path| path.is_dir()).collect()
}

fn files(dir: &Path) -> Vec<PathBuf> {
    entries(dir).into_iter().flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for path in entries(from) {
        let target = to.join(path.file_name().unwrap());
        if path.is_dir() { copy(&path, &target) } else { _ = fs::copy(&path, &target).unwrap() }
    }
}

fn damage(file: &Path, kind: DamageKind) {
    let mut bytes = fs::read(file).unwrap();
    let length = bytes.len();
    match kind {
        DamageKind::Truncate(at) if length > 0 => bytes.truncate(at.index(length)),
        DamageKind::FlipBit(at) if length > 0 => bytes[at.index(length)] ^= 1,
        _ => return fs::remove_file(file).unwrap(),
    }
    fs::write(file, bytes).unwrap();
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_attempt_starts_twice_and_no_reported_result_is_false(events in prop::collection::vec(event(), 1..60)) {
        let mut simulation = Simulation::new();
        for event in events {
            simulation.apply(event);
            for entry in simulation.node.report().entries {
                let outcome = outcome_of(simulation.node.journal.status(&entry.attempt));
                simulation.assert_outcome_happened(&entry.attempt, &outcome);
            }
        }
        for request in simulation.requests.clone() {
            simulation.deliver(request);
        }
    }
}
