//! The time from a spot notice in the metadata service to the start of the first step.

use std::thread::sleep;
use std::time::{Duration, Instant};

use lastrites_tests::{Agent, Fleet, MetadataService, step, until};

use crate::measure::Sample;
use crate::table::{Table, at_most};

const ROUNDS: u32 = 20;

pub(crate) fn measure(table: &mut Table) {
    let (fleet, mut sample) = (Fleet::new(&[]), Sample::default());
    fleet.set("web", "on_notice = 'all'", &[step("stop", "true")]);
    let token = fleet.cli.token("--runbook web");
    for round in 0..ROUNDS {
        let metadata = MetadataService::start(&fleet.site);
        let mut agent = Agent::new(&metadata.host(&fleet.site, "aws"), &format!("web-{round}"), &token);
        fleet.connect(&mut agent);
        // The agent polls once a second, so spread the notices over that second.
        metadata.await_polls(MetadataService::SPOT);
        sleep(Duration::from_secs(1) * round / ROUNDS);
        let start = Instant::now();
        metadata.set(MetadataService::SPOT, r#"{"action": "terminate", "time": "2100-01-01T00:00:00Z"}"#);
        until("the step starts", || !agent.ran().is_empty());
        sample.push(start.elapsed().as_secs_f64() * 1e3);
        agent.stop();
    }
    let figure = format!("{}, at most {:.0} ms", sample.show("ms"), sample.max());
    table.figure_with_verdict("**From a spot notice to the first step**", figure, at_most(sample.max(), 2000.0, " ms"));
}
