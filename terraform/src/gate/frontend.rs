//! What the gate's workflows need from their caller.

use lastrites_client::{BatchRequest, Client, Outcome};
use lastrites_model::api::{Accepted, Node, Problem};

use super::Report;

/// The user's side of the gate: configuration, output and the confirmation prompt.
pub trait Frontend {
    /// Creates a client for the controller. Fails if none is configured.
    fn client(&self) -> Result<Client, Problem>;

    /// Shows the evaluation of the plan, before anything has been changed.
    fn show_evaluation(&self, report: &Report);

    /// Shows the nodes that are fully or partly torn down, and whose hosts still exist after a failure.
    fn show_survivors(&self, nodes: &[Node]);

    /// Shows the nodes that are still drained when the gate ends.
    fn show_drained(&self, nodes: &[Node]);

    /// Shows the steps and the output of a run that a guard or a hook has started, until it ends. The gate may drop
    /// the future earlier.
    fn follow_run(&self, client: &Client, accepted: Accepted) -> impl Future<Output = ()>;

    fn note(&self, message: &str);

    fn warn(&self, message: &str);

    fn error(&self, problem: &Problem);

    /// Asks whether to apply the plan. None if there is no way to ask.
    fn confirm(&self) -> impl Future<Output = Option<bool>>;

    /// Starts a run on each node and shows the progress. Returns one outcome for each node, in order. The gate does not
    /// interrupt this call, so the frontend must handle signals itself.
    fn run_batch(
        &self,
        client: &Client,
        request: BatchRequest,
        nodes: &[&Node],
    ) -> impl Future<Output = Result<Vec<Outcome>, Problem>>;
}
