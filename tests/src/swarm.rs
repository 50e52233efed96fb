//! Simulates many nodes in one process, using the agent's real link and protocol code.
//!
//! Each node has its own key and SSH connection. Only the work on the host is simulated: the journal is in memory, and
//! a step succeeds immediately, with no process and no output.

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
    node_counters: Vec<Arc<Counters>>,
    _runtime: Runtime,
}

#[derive(Default)]
struct Counters {
    /// The links that the controller has recorded, which it confirms by sending an assignment.
    links: AtomicUsize,
    steps: AtomicUsize,
}

impl Swarm {
    /// Returns immediately. The nodes are named `swarm-0`, `swarm-1` and so on, and all connect at the same time.
    pub fn start(token: &str, size: usize) -> Self {
        Self::named("swarm", token, size)
    }

    pub fn named(prefix: &str, token: &str, size: usize) -> Self {
        let token: Token = token.parse().expect("the token is valid");
        let (_, hard_limit) = getrlimit(Resource::RLIMIT_NOFILE).expect("the limit can be read");
        assert!(hard_limit > size as u64 + 100, "{size} links need more open files than `ulimit -Hn` allows");
        setrlimit(Resource::RLIMIT_NOFILE, hard_limit, hard_limit).expect("the soft limit can be raised");

        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().expect("a runtime");
        let node_counters: Vec<Arc<Counters>> = (0..size).map(|_| Arc::default()).collect();
        for (number, counters) in node_counters.iter().enumerate() {
            runtime.spawn(Node::new(&token, format!("{prefix}-{number}"), counters.clone()).run());
        }
        Self { node_counters, _runtime: runtime }
    }

    /// Whether each node has connected at least this many times.
    pub fn has_linked(&self, times: usize) -> bool {
        self.linked(times) == self.node_counters.len()
    }

    /// How many nodes have connected at least this many times.
    pub fn linked(&self, times: usize) -> usize {
        self.node_counters.iter().filter(|counters| counters.links.load(Relaxed) >= times).count()
    }

    /// The total number of start requests that the nodes have received.
    pub fn steps(&self) -> usize {
        self.node_counters.iter().map(|counters| counters.steps.load(Relaxed)).sum()
    }

    /// Whether each node has received exactly this many start requests.
    pub fn has_run(&self, steps: usize) -> bool {
        self.node_counters.iter().all(|counters| counters.steps.load(Relaxed) == steps)
    }
}

struct Node {
    credentials: Credentials,
    /// The journal, as the next link will report it.
    report: Report,
    counters: Arc<Counters>,
}

impl Node {
    fn new(token: &Token, name: String, counters: Arc<Counters>) -> Self {
        let host = HostDetails {
            hostname: name.clone(),
            machine_id: Some(random_id("machine")),
            addresses: vec!["192.0.2.1".to_owned(), "2001:db8::1".to_owned()],
            macs: vec!["00:00:5e:00:53:01".to_owned()],
        };
        let boot = BootId::try_from(random_id("boot")).expect("a random id is valid");
        let journal = JournalId::try_from(random_id("journal")).expect("a random id is valid");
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
        Self { credentials, report: Report { boot, journal, generation: 0, entries: Vec::new(), host }, counters }
    }

    async fn run(mut self) {
        let mut connector = Connector::new(None);
        loop {
            if let Ok(link) = connector.connect(&self.credentials).await {
                self.serve(link).await;
            }
        }
    }

    async fn serve(&mut self, mut link: Link) {
        let (outbox, mut is_recorded) = (link.outbox(), false);
        let report_success = |entry: &Entry| {
            outbox.send_first(&ToController::Started(entry.attempt.clone()));
            let finished = Finished { attempt: entry.attempt.clone(), outcome: Outcome::SUCCESS };
            outbox.send_first(&ToController::Finished(finished));
        };
        outbox.send_first(&ToController::Report(self.report.clone()));
        self.report.entries.iter().filter(|entry| entry.outcome.is_none()).for_each(report_success);
        while let Ok(message) = link.next().await {
            match message {
                ToAgent::Assignment(assignment) => {
                    self.report.generation = self.report.generation.max(assignment.generation);
                    self.counters.links.fetch_add(usize::from(!is_recorded), Relaxed);
                    is_recorded = true;
                }
                ToAgent::Start(StartRequest { attempt, boot, generation, context, .. }) => {
                    self.counters.steps.fetch_add(1, Relaxed);
                    let entry = Entry { attempt, generation, reason: context.reason, boot, age_secs: 0, outcome: None };
                    report_success(&entry);
                    self.report.entries.push(entry);
                }
                ToAgent::Checkpoint(checkpoint) => self.credentials.history.checkpoint = Some(checkpoint),
                ToAgent::CheckSyntax(request) => {
                    let checked = SyntaxChecked { number: request.number, errors: Vec::new() };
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
