//! Many nodes in one process, on the agent's own link and protocol code.
//!
//! Each has its own key and SSH connection. What stands in is all that the agent does on its host: a
//! node's journal is in memory, and a step exits 0 at once, with no process and no output.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use lastrites_agent::link::{Connector, Credentials, Link};
use lastrites_protocol::message::{
    Entry, Finished, History, HostDetails, Introduce, Join, Report, StartRequest, SyntaxChecked, ToAgent, ToController,
};
use lastrites_protocol::{BootId, JournalId, Outcome, Secret, Token, random_bytes, random_id};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::runtime::{Builder, Runtime};

/// Dropping it closes every link.
pub struct Swarm {
    tallies: Vec<Arc<Tally>>,
    _runtime: Runtime,
}

#[derive(Default)]
struct Tally {
    /// Those that the controller has put on record, which it shows by sending an assignment.
    links: AtomicUsize,
    steps: AtomicUsize,
}

impl Swarm {
    /// Returns at once. The nodes are named `swarm-0` and on, and all dial together.
    pub fn start(token: &str, size: usize) -> Self {
        let token: Token = token.parse().expect("it is a token");
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).expect("the limit can be read");
        assert!(most > size as u64 + 100, "{size} links need more open files than `ulimit -Hn` allows");
        setrlimit(Resource::RLIMIT_NOFILE, most, most).expect("the soft limit can be raised");

        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().expect("a runtime");
        let tallies: Vec<Arc<Tally>> = (0..size).map(|_| Arc::default()).collect();
        for (number, tally) in tallies.iter().enumerate() {
            runtime.spawn(Node::new(&token, format!("swarm-{number}"), tally.clone()).live());
        }
        Self { tallies, _runtime: runtime }
    }

    /// Whether each node has had at least so many links.
    pub fn has_linked(&self, times: usize) -> bool {
        self.tallies.iter().all(|tally| tally.links.load(Relaxed) >= times)
    }

    /// How many steps they have been ordered to start, in all.
    pub fn steps(&self) -> usize {
        self.tallies.iter().map(|tally| tally.steps.load(Relaxed)).sum()
    }

    /// Whether each node has been ordered to start exactly so many steps.
    pub fn has_run(&self, steps: usize) -> bool {
        self.tallies.iter().all(|tally| tally.steps.load(Relaxed) == steps)
    }
}

struct Node {
    credentials: Credentials,
    /// Its journal, as the next link will report it.
    report: Report,
    tally: Arc<Tally>,
}

impl Node {
    fn new(token: &Token, name: String, tally: Arc<Tally>) -> Self {
        let host = HostDetails {
            hostname: name.clone(),
            machine_id: Some(random_id("machine")),
            addresses: vec!["192.0.2.1".to_owned(), "2001:db8::1".to_owned()],
            macs: vec!["00:00:5e:00:53:01".to_owned()],
        };
        let boot = BootId::try_from(random_id("boot")).expect("it is short and plain");
        let journal = JournalId::try_from(random_id("journal")).expect("it is short and plain");
        let credentials = Credentials {
            history: History {
                boot: boot.clone(),
                journal: journal.clone(),
                possible_original: None,
                checkpoint: None,
            },
            key: Secret::new(random_bytes()),
            introduce: Introduce { name, instance_id: random_id("i"), cloud: None },
            join: Join { token: token.id.clone(), secret: token.secret.clone() },
            addresses: token.addresses.clone(),
            host_keys: token.host_keys.clone(),
        };
        Self { credentials, report: Report { boot, journal, generation: 0, entries: Vec::new(), host }, tally }
    }

    async fn live(mut self) {
        let mut connector = Connector::new(None);
        loop {
            if let Ok(link) = connector.connect(&self.credentials).await {
                self.serve(link).await;
            }
        }
    }

    async fn serve(&mut self, mut link: Link) {
        let (outbox, mut is_on_record) = (link.outbox(), false);
        let tell = |entry: &Entry| {
            outbox.send_first(&ToController::Started(entry.attempt.clone()));
            let finished = Finished { attempt: entry.attempt.clone(), outcome: Outcome::SUCCESS };
            outbox.send_first(&ToController::Finished(finished));
        };
        outbox.send_first(&ToController::Report(self.report.clone()));
        self.report.entries.iter().filter(|entry| entry.outcome.is_none()).for_each(tell);
        while let Ok(message) = link.next().await {
            match message {
                ToAgent::Assignment(assignment) => {
                    self.report.generation = self.report.generation.max(assignment.generation);
                    self.tally.links.fetch_add(usize::from(!is_on_record), Relaxed);
                    is_on_record = true;
                }
                ToAgent::Start(StartRequest { attempt, boot, generation, context, .. }) => {
                    self.tally.steps.fetch_add(1, Relaxed);
                    let entry = Entry { attempt, generation, reason: context.reason, boot, age_secs: 0, outcome: None };
                    tell(&entry);
                    self.report.entries.push(entry);
                }
                ToAgent::Checkpoint(checkpoint) => self.credentials.history.checkpoint = Some(checkpoint),
                ToAgent::CheckSyntax(ask) => {
                    let checked = SyntaxChecked { number: ask.number, errors: Vec::new() };
                    outbox.send_first(&ToController::SyntaxChecked(checked));
                }
                ToAgent::Recorded(attempt) => {
                    let entries = self.report.entries.iter_mut().filter(|entry| entry.attempt == attempt);
                    entries.for_each(|entry| entry.outcome = Some(Outcome::SUCCESS));
                }
                _ => {}
            }
        }
    }
}
