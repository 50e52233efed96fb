//! Carries out an order on some nodes, and shows it as it goes.

mod board;
mod lines;
mod report;
mod story;

use std::cell::RefCell;

use futures_util::future::OptionFuture;
use lastrites_client::{Batch, BatchRequest, Client, Event, Outcome};
use lastrites_model::api::{Node, Problem};

pub(crate) use self::board::{Board, FRAME};
pub(crate) use self::lines::Lines;
use self::report::Report;
use crate::screen::Screen;
use crate::signals;

/// One outcome for each node, and each has been printed. Ctrl-C ends the waiting, not the runs.
pub(crate) async fn run_batch(
    client: &Client,
    screen: &Screen,
    order: BatchRequest,
    nodes: &[&Node],
    detach: bool,
) -> Result<Vec<Outcome>, Problem> {
    let stop = signals::stop()?;
    let report = RefCell::new(Report::new(screen, &order, nodes, detach));
    let mut tell = |index, event: Event<'_>| report.borrow_mut().tell(index, event);
    let animate = async {
        let pace = report.borrow().pace();
        while OptionFuture::from(pace.map(tokio::time::sleep)).await.is_some() {
            report.borrow().show_progress();
        }
        std::future::pending().await
    };
    let mut batch = Batch::new(client, order, nodes.iter().map(|node| node.id.clone()).collect());
    let stopped_by = tokio::select! {
        result = batch.run(detach, &mut tell) => result.err(),
        signal = stop => Some(signal),
        never = animate => never,
    };
    Ok(batch.finish(stopped_by, &mut tell))
}
