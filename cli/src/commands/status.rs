//! `lastrites status`: which teardowns would not work now, and why.

use clap::Args;
use lastrites_client::Selector;
use lastrites_model::api::{Code, Problem, Status as FleetStatus};
use lastrites_model::printable;

use super::client;
use crate::exit::Exit;
use crate::screen::Screen;
use crate::{findings, format, values};

/// Show which teardowns would not work if their hosts were destroyed now, why, and what to do.
///
/// It runs nothing, and relies on each node's last rehearsal for the steps themselves. With a selector, it shows only
/// findings about those nodes.
///
/// With --json: a Status, which lists every finding.
///
/// Exits 1 if there is a finding that is not a warning, and 3 if a selector matches no node.
#[derive(Args)]
pub(crate) struct Status {
    /// Only nodes that have all of these labels. Repeat the flag, or separate labels with commas
    #[arg(long = "selector", value_name = "K=V")]
    selectors: Vec<Selector>,
    /// Show every finding, and not only the first few of each kind
    #[arg(long, short)]
    all: bool,
}

impl Status {
    pub(super) async fn execute(self, screen: &Screen) -> Exit {
        let selector = values::combine_selectors(&self.selectors)?;
        let status @ FleetStatus { nodes, ready, .. } = &client(screen)?.status(selector.as_ref()).await?;
        if let Some(selector) = selector.filter(|_| *nodes == 0) {
            let message = format!("no node in service matches {}", printable(&selector.to_string()));
            return Err(Problem::new(Code::UnknownNode, message));
        }
        screen.result(status, || {
            format!(
                "{}{ready} of {} ready for a teardown.",
                findings::text(&status.findings, self.all),
                format::count(*nodes, "node")
            )
        });
        Ok(status.findings.iter().any(|finding| !finding.is_warning).into())
    }
}
