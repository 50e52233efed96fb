//! Tears down the members of the Auto Scaling groups that a plan deletes, before the apply.

use lastrites_model::api::{Code, Problem, RunOptions};
use lastrites_model::printable;

use super::Frontend;
use super::stage::Workflow;
use crate::evaluation::DeletedGroup;
use crate::group_teardown::GroupTeardown;

impl<F: Frontend> Workflow<'_, F> {
    pub(super) async fn tear_down_members(&mut self, deleted: &DeletedGroup<'_>) -> Result<(), Problem> {
        let Some(client) = self.client else { return Ok(()) };
        self.frontend.note(&format!("Suspending the launch of instances in group {}.", deleted.group.name));
        let options = RunOptions { reason: Some(deleted.reason), ..self.run_options() };
        let mut teardown = GroupTeardown::new(client, deleted.group, options);
        while let Some((request, nodes)) = self.session.unless_interrupted(teardown.next()).await?? {
            let nodes: Vec<_> = nodes.iter().collect();
            self.require_success(&nodes, &self.run(request, &nodes).await?)?;
        }
        self.add_warning(teardown.warning());
        Ok(())
    }

    /// After a failure the groups may stay, and must be able to replace their instances.
    pub(super) async fn resume_groups(&mut self) {
        let (approved, client) = (self.approved, self.client);
        for (client, group) in approved.deleted_groups.iter().filter_map(|it| Some((client?, it.group))) {
            let resumed = self.session.unless_interrupted(client.suspend_group(&group.name, false)).await.flatten();
            self.add_warning(resumed.err().map(|problem| match problem.code {
                Code::NotFound => format!(
                    "if the Auto Scaling group {} still exists, it launches no instances. To keep it, resume its \
                     process Launch",
                    printable(&group.auto_scaling_group)
                ),
                _ => format!(
                    "run `lastrites group resume {}`, since the gate could not: {}",
                    group.name, problem.message
                ),
            }));
        }
    }

    fn add_warning(&mut self, warning: Option<String>) {
        warning.iter().for_each(|warning| self.frontend.warn(warning));
        self.report.warnings.extend(warning);
    }
}
