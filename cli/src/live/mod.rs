//! Runs a batch on some nodes, and prints its progress live.

mod board;
mod lines;
mod report;
mod timeline;

use std::cell::RefCell;

use futures_util::future::OptionFuture;
use lastrites_client::{Batch, BatchRequest, Client, Event, Outcome, Watch};
use lastrites_model::api::{Accepted, Cursor, Node, Problem, WatchEvent};

pub(crate) use self::board::{Board, FRAME_INTERVAL};
pub(crate) use self::lines::{Lines, sanitize};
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
    let mut batch = Batch::for_nodes(client, request, nodes);
    let stopped_by = tokio::select! {
        result = batch.run(detach, &mut on_event) => result.err(),
        signal = stop => Some(signal),
        never = animate => never,
    };
    Ok(batch.finish(stopped_by, &mut on_event))
}

/// Prints a run that another program has requested, until it ends. That program reports a failure and what to do.
pub(crate) async fn follow_run(client: &Client, screen: &Screen, accepted: Accepted) {
    let mut report = Report::of_others_run(screen, &accepted.run);
    report.handle(0, Event::Accepted(&accepted));
    let Accepted { run, output_after } = accepted;
    let cursors = run.exit_code.is_none().then(|| Cursor { run_id: run.id.clone(), after: output_after });
    let (mut watch, mut last) = (Watch::new(client, Vec::from_iter(cursors), true, None), run);
    while let Ok(Some(event)) = watch.next().await {
        match event {
            WatchEvent::Output(output) => report.handle(0, Event::Output(&output)),
            WatchEvent::Run(run) => {
                report.handle(0, Event::Changed(&run));
                last = *run;
            }
            WatchEvent::Heartbeat => {}
        }
    }
    if last.exit_code.is_some() {
        let mut outcome = Outcome::of_run(last);
        outcome.error.iter_mut().for_each(|problem| problem.hint = None);
        report.handle(0, Event::Ended(&outcome));
    }
}
