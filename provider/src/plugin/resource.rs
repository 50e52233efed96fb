//! What a resource or a data source implements. The methods may be written as `async fn`.
//!
//! An error, a panic or an interrupt never reaches Terraform as a success: after one, a create leaves
//! no state, and every other call leaves the state and the private bytes as they came. An interrupt
//! drops the call where it waits.
//!
//! While a setting of the provider is unknown, only `validate` and the `plan_` methods are called.

use std::sync::Arc;

use super::{Diagnostic, Object, Schema};
use crate::provider::Provider;

pub(crate) trait Resource: 'static {
    const NAME: &str;
    const SCHEMA: Schema;

    /// Returns all that is wrong. Terraform asks again as values become known, last before the apply.
    fn validate(config: &Object) -> Vec<Diagnostic>;

    /// Also the second half of a replacement's plan, whose warnings Terraform drops.
    fn plan_create(_call: &mut Call, _config: &Object, _planned: &mut Object) -> Result<(), Diagnostic> {
        Ok(())
    }

    /// For what exists and stays in the configuration, changed or not. If the plan ends in a
    /// replacement, `plan_destroy` follows.
    fn plan_update(_call: &mut Call, _plan: &mut Plan<'_>) -> Result<(), Diagnostic> {
        Ok(())
    }

    /// Terraform does not ask for what is tainted or named by `-replace`.
    fn plan_destroy(_call: &mut Call, _state: &Object) -> Result<(), Diagnostic> {
        Ok(())
    }

    /// Fills in what is unknown, and changes nothing else.
    fn create(call: &mut Call, planned: Object) -> impl Future<Output = Result<Object, Diagnostic>> + Send;

    /// None if it is gone.
    fn read(call: &mut Call, state: Object) -> impl Future<Output = Result<Option<Object>, Diagnostic>> + Send;

    /// Fills in what is unknown, and changes nothing else.
    fn update(
        call: &mut Call,
        prior: &Object,
        planned: Object,
    ) -> impl Future<Output = Result<Object, Diagnostic>> + Send;

    /// In a replacement, the private bytes are those that were planned for the successor.
    fn delete(call: &mut Call, state: &Object) -> impl Future<Output = Result<(), Diagnostic>> + Send;

    /// Fills in a state that is all null. `read` follows.
    fn import(_call: &mut Call, _id: &str, _state: Object) -> impl Future<Output = Result<Object, Diagnostic>> + Send {
        async { Err(Diagnostic::new(format!("A {} cannot be imported", Self::NAME), "Let Terraform create one.")) }
    }
}

pub(crate) trait DataSource: 'static {
    const NAME: &str;
    const SCHEMA: Schema;

    fn validate(config: &Object) -> Vec<Diagnostic>;

    /// Fills in what is computed.
    fn read(call: &mut Call, config: Object) -> impl Future<Output = Result<Object, Diagnostic>> + Send;
}

/// One request of Terraform's.
pub(crate) struct Call {
    /// Kept in the state beside the attributes, and shown nowhere. It passes from import to read,
    /// from read to plan and from plan to apply. The plan of a create starts with none.
    pub(crate) private: Vec<u8>,
    pub(super) provider: Arc<Provider>,
    pub(super) warnings: Vec<Diagnostic>,
    pub(super) if_stopped: String,
}

impl Call {
    pub(crate) fn provider(&self) -> Arc<Provider> {
        Arc::clone(&self.provider)
    }

    /// It is shown even if the call then fails.
    pub(crate) fn warn(&mut self, warning: Diagnostic) {
        self.warnings.push(warning);
    }

    /// What the error adds, should Terraform be interrupted from here on.
    pub(crate) fn if_stopped(&mut self, detail: impl Into<String>) {
        self.if_stopped = detail.into();
    }
}

/// The plan for a resource that exists.
pub(crate) struct Plan<'a> {
    pub(crate) prior: &'a Object,
    pub(crate) config: &'a Object,
    /// At first the configuration, with the prior values of what is computed. Where the configuration
    /// has a value, Terraform accepts only that one or, if neither is null, the prior one.
    pub(crate) planned: Object,
    pub(super) replaced_by: Vec<&'static str>,
}

impl Plan<'_> {
    /// Terraform heeds this only if the attribute's planned value differs from the prior one.
    pub(crate) fn replace(&mut self, attribute: &'static str) {
        self.replaced_by.push(attribute);
    }

    /// Plans the prior value, for one in the configuration that means the same.
    pub(crate) fn keep(&mut self, attribute: &str) {
        self.planned.set(attribute, self.prior.get(attribute).clone());
    }

    /// Whether the planned value is unknown or differs from the prior one.
    pub(crate) fn changes(&self, attribute: &str) -> bool {
        self.planned.get(attribute) != self.prior.get(attribute)
    }
}
