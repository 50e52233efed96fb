//! The simulated fleet of `lastrites demo --keep`, which gives the console something to show: a database whose
//! teardown has failed, and workers that are replaced one after another.

use std::collections::VecDeque;
use std::time::Duration;

use lastrites_client::{Batch, BatchRequest, Client, Outcome};
use lastrites_model::api::{NodeState, Problem, Reason, RehearsalRequest, RunOptions, TeardownRequest};
use lastrites_model::{NodeId, Secret};

use super::sandbox::Sandbox;

const WORKERS: [&str; 4] = ["worker-1", "worker-2", "worker-3", "worker-4"];
const DATABASES: [&str; 3] = ["db-1", "db-2", "db-3"];
/// A demo that is left running must not grow for ever.
const REPLACEMENTS: usize = 200;
const PAUSE: Duration = Duration::from_secs(5);

pub(super) struct Fleet {
    worker_token: Secret<String>,
    /// The name and the instance id of each, in the order of their replacement.
    workers: VecDeque<(&'static str, String)>,
}

impl Fleet {
    pub(super) async fn start(sandbox: &mut Sandbox) -> Result<Self, Problem> {
        let worker_token = sandbox.add_runbook("worker", include_str!("worker.toml")).await?;
        let database_token = sandbox.add_runbook("db", include_str!("db.toml")).await?;
        let mut last = None;
        for (names, token) in [(&WORKERS[..], &worker_token), (&DATABASES[..], &database_token)] {
            for name in names {
                last = Some(sandbox.add_host(name, &format!("i-{name}"), token).await?);
            }
        }
        let nodes = sandbox.client.nodes(None).await?.into_iter().filter(|node| node.state == NodeState::InService);
        run(&sandbox.client, rehearsal(), nodes.map(|node| node.id).collect()).await?;
        run(&sandbox.client, teardown(Reason::Remove), Vec::from_iter(last)).await?;
        Ok(Self { worker_token, workers: WORKERS.map(|name| (name, format!("i-{name}"))).into() })
    }

    pub(super) async fn replace_workers(mut self, sandbox: &mut Sandbox) -> Result<(), Problem> {
        for number in 1..=REPLACEMENTS {
            let Some((name, instance_id)) = self.workers.pop_front() else { break };
            // Whoever tries the demo may have forgotten the node, or cancelled its teardown. It is then theirs.
            let found = sandbox.client.find_node(&instance_id.parse().map_err(Problem::invalid)?).await;
            let Some(node) = found.ok().filter(|node| node.state == NodeState::InService) else { continue };
            if run(&sandbox.client, teardown(Reason::Replace), vec![node.id]).await?.iter().any(|it| it.error.is_some())
            {
                continue;
            }
            sandbox.remove_host(&instance_id).await;
            let instance_id = format!("i-{name}-{number}");
            let successor = sandbox.add_host(name, &instance_id, &self.worker_token).await?;
            run(&sandbox.client, rehearsal(), vec![successor]).await?;
            self.workers.push_back((name, instance_id));
            tokio::time::sleep(PAUSE).await;
        }
        Ok(())
    }
}

fn rehearsal() -> BatchRequest {
    BatchRequest::Rehearsal(RehearsalRequest::default())
}

fn teardown(reason: Reason) -> BatchRequest {
    let options = RunOptions { reason: Some(reason), ..RunOptions::default() };
    BatchRequest::Teardown(TeardownRequest { options, ..TeardownRequest::default() })
}

async fn run(client: &Client, request: BatchRequest, nodes: Vec<NodeId>) -> Result<Vec<Outcome>, Problem> {
    let mut batch = Batch::new(client, request, nodes);
    batch.run(false, &mut |_, _| {}).await?;
    Ok(batch.finish(None, &mut |_, _| {}))
}
