//! The built-in steps that run on a node. They run inside the step's supervisor process.

mod unmount;
mod worker;

use std::os::fd::BorrowedFd;
use std::path::Path;
use std::time::Duration;

use lastrites_protocol::Outcome;
use lastrites_protocol::message::StartRequest;
use lastrites_protocol::template::Values;

use self::unmount::Unmount;

/// A built-in step that has been validated and is ready to start.
pub(crate) struct BuiltIn {
    unmount: Unmount,
    rehearse: bool,
}

impl BuiltIn {
    /// The error is the text for [`Outcome::NotStarted`]. Files in `runtime_dir` last until the next reboot.
    pub(crate) fn prepare(
        uses: &str,
        with: &str,
        request: &StartRequest,
        runtime_dir: Option<&Path>,
    ) -> Result<Self, String> {
        if uses != "unmount" {
            return Err(format!("this agent has no built-in {uses:?}: upgrade the agent"));
        }
        let context = &request.context;
        let values = Values { node_name: &context.node_name, instance_id: &context.instance_id, vars: &context.vars };
        Ok(Self { unmount: Unmount::prepare(with, values, runtime_dir)?, rehearse: request.rehearse })
    }

    /// The process must exit soon after this returns, because the worker thread may be stuck in the kernel.
    pub(crate) fn run(self, timeout: Duration, cancel: BorrowedFd<'_>, output: &mut dyn FnMut(&[u8])) -> Outcome {
        let Self { unmount, rehearse } = self;
        worker::run(
            move |reporter| if rehearse { unmount.rehearse(reporter) } else { unmount.run(reporter) },
            timeout,
            cancel,
            output,
        )
    }
}

#[cfg(test)]
mod tests {
    use lastrites_protocol::{AttemptId, NodeId, RunId, StepContext, Vars};

    use super::*;

    #[test]
    fn an_unknown_built_in_or_parameter_is_refused_by_name() {
        let request = StartRequest {
            attempt: AttemptId { run: RunId::random(), step: "new".parse().unwrap(), number: 1 },
            boot: "boot".parse().unwrap(),
            journal: "journal".parse().unwrap(),
            generation: None,
            body: Vec::new(),
            rehearse: false,
            timeout_ms: 1,
            expect_disconnect: false,
            context: StepContext {
                deadline: None,
                secrets: Default::default(),
                node_id: NodeId::random(),
                node_name: "web".into(),
                instance_id: "i-1".into(),
                reason: "destroy".into(),
                successor: None,
                vars: Vars::new(),
            },
        };
        let prepare_error = |uses, with| BuiltIn::prepare(uses, with, &request, None).err();
        assert_eq!(prepare_error("unmount", r#"{"path":"/data"}"#), None);
        assert!(
            prepare_error("wipe", r#"{"path":"/data"}"#)
                .is_some_and(|error| error.contains("wipe") && error.contains("upgrade"))
        );
        assert!(
            prepare_error("unmount", r#"{"path":"/data","force":true}"#)
                .is_some_and(|error| error.contains("force") && error.contains("upgrade"))
        );
    }
}
