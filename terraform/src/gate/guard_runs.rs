//! Shows the runs of guards and hooks while Terraform applies.

use std::pin::pin;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use lastrites_client::Client;
use lastrites_model::api::Problem;
use tokio::time::{interval, timeout};

use super::Frontend;
use crate::provider_contract::run_file::Reader;

const READ_INTERVAL: Duration = Duration::from_millis(100);
/// How long to wait for the last output after Terraform has exited. A run outlives an interrupted Terraform.
const GRACE: Duration = Duration::from_secs(3);

/// Follows each run in `runs` until `apply` has ended.
pub(super) async fn show_during(
    apply: impl Future<Output = Result<(), Problem>>,
    frontend: &impl Frontend,
    client: &Client,
    mut runs: Reader,
) -> Result<(), Problem> {
    let mut new_runs = || runs.new_runs().into_iter().map(|run| frontend.follow_run(client, run)).collect::<Vec<_>>();
    let (mut apply, mut following, mut ticks) = (pin!(apply), FuturesUnordered::new(), interval(READ_INTERVAL));
    let result = loop {
        tokio::select! {
            result = &mut apply => break result,
            _ = ticks.tick() => following.extend(new_runs()),
            Some(()) = following.next() => {}
        }
    };
    following.extend(new_runs());
    let _ = timeout(GRACE, following.count()).await;
    result
}
