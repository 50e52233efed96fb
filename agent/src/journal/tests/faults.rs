//! Random histories of orders, crashes and lost records, against two promises: nothing starts
//! twice, and no result is invented.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use super::*;

#[derive(Debug, Clone)]
enum Event {
    /// Names the present boot and journal, as does a controller that has lost its own record.
    StartRequest {
        step: u8,
        number: u32,
    },
    /// An earlier order again, however late.
    Repeat(Index),
    /// The agent dies with an attempt's folder made and nothing in it.
    CrashInAdmission {
        step: u8,
        number: u32,
    },
    Finish(Index, i32),
    Recorded(Index),
    Restart,
    Reboot,
    WipeSpare,
    /// Any one file, on either side. This is also what a crash in mid-write leaves.
    Damage(Index, Harm),
    LoseRecord(Index),
    Snapshot,
    /// Both sides are replaced by the snapshot's copies.
    RestoreCopy,
    /// The main side is rolled back around its stamp, as rsync would.
    RestoreInPlace,
}

#[derive(Debug, Clone)]
enum Harm {
    Remove,
    Truncate(Index),
    FlipBit(Index),
}

fn event() -> impl Strategy<Value = Event> {
    let index = any::<Index>;
    let harm = prop_oneof![Just(Harm::Remove), index().prop_map(Harm::Truncate), index().prop_map(Harm::FlipBit)];
    prop_oneof![
        8 => (0..4u8, 1..4u32).prop_map(|(step, number)| Event::StartRequest { step, number }),
        6 => index().prop_map(Event::Repeat),
        1 => (0..4u8, 1..4u32).prop_map(|(step, number)| Event::CrashInAdmission { step, number }),
        5 => (index(), 0..2).prop_map(|(which, code)| Event::Finish(which, code)),
        3 => index().prop_map(Event::Recorded),
        4 => Just(Event::Restart),
        1 => Just(Event::Reboot),
        1 => Just(Event::WipeSpare),
        4 => (index(), harm).prop_map(|(which, harm)| Event::Damage(which, harm)),
        1 => index().prop_map(Event::LoseRecord),
        2 => Just(Event::Snapshot),
        1 => Just(Event::RestoreCopy),
        1 => Just(Event::RestoreInPlace),
    ]
}

struct World {
    node: Node,
    orders: Vec<StartRequest>,
    /// Every order that was let start.
    started: Vec<StartRequest>,
    /// Attempts whose folders have certainly been there since they started.
    on_record: BTreeSet<AttemptId>,
    running: Vec<(AttemptId, Attempt)>,
    results: HashMap<AttemptId, Vec<Outcome>>,
    snapshot: Option<PathBuf>,
    serial: u32,
}

impl World {
    fn new() -> Self {
        Self {
            node: Node::new(),
            orders: Vec::new(),
            started: Vec::new(),
            on_record: BTreeSet::new(),
            running: Vec::new(),
            results: HashMap::new(),
            snapshot: None,
            serial: 0,
        }
    }

    /// `None` if there was nothing for the event to happen to.
    fn apply(&mut self, event: Event) -> Option<()> {
        let [main, spare] = ["main", "spare"].map(|side| self.node.disk.path().join(side));
        match event {
            Event::StartRequest { step, number } => {
                let order = self.node.order(&step.to_string(), number);
                self.orders.push(order.clone());
                self.deliver(order);
            }
            Event::Repeat(which) => self.deliver(pick(&self.orders, which)?),
            Event::CrashInAdmission { step, number } => {
                let order = self.node.order(&step.to_string(), number);
                fs::create_dir_all(main.join(Key::of(&order.attempt).to_string())).unwrap();
                self.orders.push(order);
                self.node.restart();
            }
            Event::Finish(which, code) => {
                let (id, attempt) = pick(&self.running, which)?;
                self.running.retain(|(other, _)| *other != id);
                let _ = attempt.write_result(Outcome::Exited(code));
                self.results.entry(id).or_default().push(Outcome::Exited(code));
            }
            Event::Recorded(which) => {
                let id = pick(&self.orders, which)?.attempt;
                if self.running.iter().all(|(other, _)| *other != id) {
                    self.node.journal.recorded(&id);
                }
            }
            Event::Restart => self.node.restart(),
            Event::Reboot => {
                self.running.clear();
                self.set_aside(&spare);
                self.node.journal.boot = format!("boot-{}", self.serial).parse().unwrap();
                self.node.restart();
            }
            Event::WipeSpare => self.set_aside(&spare),
            Event::Damage(which, harm) => damage(&pick(&[files(&main), files(&spare)].concat(), which)?, harm),
            Event::LoseRecord(which) => {
                let id = pick(&self.orders, which)?.attempt;
                let _ = fs::remove_dir_all(main.join(Key::of(&id).to_string()));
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
                for (name, side) in [("main", &main), ("spare", &spare)] {
                    self.set_aside(side);
                    copy(&snapshot.join(name), side);
                }
                self.on_record.clear();
                self.node.restart();
            }
            Event::RestoreInPlace => {
                let snapshot = self.snapshot.clone()?.join("main");
                folders(&main).iter().for_each(|record| fs::remove_dir_all(record).unwrap());
                folders(&snapshot).iter().for_each(|record| copy(record, &main.join(record.file_name().unwrap())));
                self.on_record.clear();
                self.node.restart();
            }
        }
        Some(())
    }

    fn deliver(&mut self, order: StartRequest) {
        let id = &order.attempt;
        match self.node.journal.admit(&order, Duration::ZERO) {
            Admission::Start(attempt) => {
                let same = |other: &StartRequest| {
                    (&other.attempt, &other.boot, &other.journal) == (id, &order.boot, &order.journal)
                };
                assert!(!self.started.iter().any(same), "one order started {id} twice");
                assert!(self.on_record.insert(id.clone()), "{id} started again, though it is on record");
                self.running.push((id.clone(), attempt));
                self.started.push(order);
            }
            Admission::Answer(answer) => self.assert_true(id, &outcome_of(answer)),
        }
    }

    fn assert_true(&self, id: &AttemptId, outcome: &Outcome) {
        let happened = self.results.get(id).is_some_and(|results| results.contains(outcome));
        assert!(happened || *outcome == Outcome::Lost, "it is not so that {id} {outcome}");
    }

    fn fresh_path(&mut self) -> PathBuf {
        self.serial += 1;
        self.node.disk.path().join(self.serial.to_string())
    }

    /// Unlike removing it, this keeps a copy from getting the same inode within one clock tick.
    fn set_aside(&mut self, side: &Path) {
        let _ = fs::rename(side, self.fresh_path());
    }
}

fn pick<T: Clone>(items: &[T], which: Index) -> Option<T> {
    (!items.is_empty()).then(|| which.get(items).clone())
}

fn entries(folder: &Path) -> BTreeSet<PathBuf> {
    fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path()).collect()
}

fn folders(folder: &Path) -> Vec<PathBuf> {
    entries(folder).into_iter().filter(|path| path.is_dir()).collect()
}

fn files(folder: &Path) -> Vec<PathBuf> {
    entries(folder).into_iter().flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for path in entries(from) {
        let target = to.join(path.file_name().unwrap());
        if path.is_dir() { copy(&path, &target) } else { _ = fs::copy(&path, &target).unwrap() }
    }
}

fn damage(file: &Path, harm: Harm) {
    let mut bytes = fs::read(file).unwrap();
    let length = bytes.len();
    match harm {
        Harm::Truncate(at) if length > 0 => bytes.truncate(at.index(length)),
        Harm::FlipBit(at) if length > 0 => bytes[at.index(length)] ^= 1,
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
    fn no_attempt_starts_twice_and_no_result_is_invented(events in prop::collection::vec(event(), 1..60)) {
        let mut world = World::new();
        for event in events {
            world.apply(event);
            for entry in world.node.report().entries {
                world.assert_true(&entry.attempt, &outcome_of(world.node.journal.answer(&entry.attempt)));
            }
        }
        for order in world.orders.clone() {
            world.deliver(order);
        }
    }
}
