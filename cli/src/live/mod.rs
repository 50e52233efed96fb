//! Runs a batch on some nodes, and prints its progress live.

mod board;
mod lines;
mod report;
mod timeline;

use std::cell::RefCell;

use futures_util::future::OptionFuture;
use lastrites_client::{Batch, BatchRequest, Client, Event, Outcome};
use lastrites_model::api::{Node, Problem};

pub(crate) use self::board::{Board, FRAME_INTERVAL};
pub(crate) use self::lines::Lines;
use self::report::Report;
use crate::screen::Screen;
use crate::signals;

/// Returns one outcome for each node, after printing it. Ctrl-C stops the waiting, but not the runs.
pub(crate) async fn run_batch(
    client: &Client,
    screen: &Screen,
    request: BatchRequest,
    nodes: &[&Node],
    detach: bool,
) -> Result<Vec<Outcome>, Problem> {
    let stop = signals::stop()?;
    let report = RefCell::new(Report::new(screen, &request, nodes, detach));
    let mut on_event = |index, event: Event<'_>| report.borrow_mut().handle(index, event);
    let animate = async {
        let interval = report.borrow().progress_interval();
        while OptionFuture::from(interval.map(tokio::time::sleep)).await.is_some() {
            report.borrow().show_progress();
        }
        std::future::pending().await
    };
    let mut batch = Batch::new(client, request, nodes.iter().map(|node| node.id.clone()).collect());
    let stopped_by = tokio::select! {
        result = batch.run(detach, &mut on_event) => result.err(),
        signal = stop => Some(signal),
        never = animate => never,
    };
    Ok(batch.finish(stopped_by, &mut on_event))
}
