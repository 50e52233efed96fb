//! The traits that a provider, its resources and its data sources implement. Methods may be written as `async fn`.
//!
//! An error, a panic or an interrupt never reaches Terraform as a success. After one, a create leaves no state, and
//! every other call leaves the state and the private data unchanged. An interrupt drops the call at an await point.
//!
//! While a setting of the provider is unknown, only `validate` and the `plan_` methods of a resource are called.

use std::sync::Arc;

use super::{Diagnostic, Object, Schema};

/// The provider itself: what a configured `provider` block must offer to the protocol.
pub(crate) trait Plugin: Sized + Send + Sync + 'static {
    const SCHEMA: Schema;

    /// Returns every error in the `provider` block.
    fn validate(config: &Object) -> Vec<Diagnostic>;

    fn configure(config: &Object) -> Result<Self, Vec<Diagnostic>>;

    /// False in a plan where a setting comes from a resource that has not been applied yet.
    fn is_known(&self) -> bool;

    /// Fails if the settings are unknown, missing or invalid.
    fn check_usable(&self) -> Result<(), Diagnostic>;

    /// Called when Terraform passes in a resource from its state.
    fn on_existing_resource(&self);

    /// Called before each resource is planned. An error fails the plan.
    fn before_plan(&self, call: &mut Call<Self>) -> impl Future<Output = Result<(), Diagnostic>> + Send;
}

pub(crate) trait Resource<P: Plugin>: 'static {
    const NAME: &str;
    const SCHEMA: Schema;

    /// Returns every error. Terraform calls this again as values become known, for the last time before the apply.
    fn validate(config: &Object) -> Vec<Diagnostic>;

    /// Also called as the second half of planning a replacement. Terraform drops the warnings of that call.
    fn plan_create(_call: &mut Call<P>, _config: &Object, _planned: &mut Object) -> Result<(), Diagnostic> {
        Ok(())
    }

    /// Called for an existing resource that is still in the configuration, whether or not it has changed. If the result
    /// is a replacement, `plan_destroy` is called next.
    fn plan_update(_call: &mut Call<P>, _plan: &mut PlannedChange<'_>) -> Result<(), Diagnostic> {
        Ok(())
    }

    /// Terraform does not call this for a resource that is tainted or named by `-replace`.
    fn plan_destroy(_call: &mut Call<P>, _state: &Object) -> Result<(), Diagnostic> {
        Ok(())
    }

    /// Must fill in the unknown values, and change nothing else.
    fn create(call: &mut Call<P>, planned: Object) -> impl Future<Output = Result<Object, Diagnostic>> + Send;

    /// Returns None if the resource no longer exists.
    fn read(call: &mut Call<P>, state: Object) -> impl Future<Output = Result<Option<Object>, Diagnostic>> + Send;

    /// Must fill in the unknown values, and change nothing else.
    fn update(
        call: &mut Call<P>,
        prior: &Object,
        planned: Object,
    ) -> impl Future<Output = Result<Object, Diagnostic>> + Send;

    /// In a replacement, the private data is the data that was planned for the new resource.
    fn delete(call: &mut Call<P>, state: &Object) -> impl Future<Output = Result<(), Diagnostic>> + Send;

    /// Fills in a state whose attributes are all null. `read` is called next.
    fn import(
        _call: &mut Call<P>,
        _id: &str,
        _state: Object,
    ) -> impl Future<Output = Result<Object, Diagnostic>> + Send {
        async { Err(Diagnostic::new(format!("A {} cannot be imported", Self::NAME), "Let Terraform create one.")) }
    }
}

pub(crate) trait DataSource<P: Plugin>: 'static {
    const NAME: &str;
    const SCHEMA: Schema;

    fn validate(config: &Object) -> Vec<Diagnostic>;

    /// Fills in the computed attributes.
    fn read(call: &mut Call<P>, config: Object) -> impl Future<Output = Result<Object, Diagnostic>> + Send;
}

/// One request from Terraform.
pub(crate) struct Call<P> {
    /// Private data, which Terraform stores in the state and never shows. It is passed from import to read, from read
    /// to plan, and from plan to apply. The plan of a create starts with none.
    pub(crate) private: Vec<u8>,
    pub(super) provider: Arc<P>,
    pub(super) warnings: Vec<Diagnostic>,
    pub(super) if_stopped: String,
}

impl<P> Call<P> {
    pub(crate) fn provider(&self) -> Arc<P> {
        Arc::clone(&self.provider)
    }

    /// The warning is shown even if the call then fails.
    pub(crate) fn warn(&mut self, warning: Diagnostic) {
        self.warnings.push(warning);
    }

    /// Sets the detail of the error that is returned if Terraform is interrupted later in this call.
    pub(crate) fn if_stopped(&mut self, detail: impl Into<String>) {
        self.if_stopped = detail.into();
    }
}

/// The planned change of one existing resource.
pub(crate) struct PlannedChange<'a> {
    pub(crate) prior: &'a Object,
    pub(crate) config: &'a Object,
    /// Starts as the configuration, with the prior values of computed attributes. If the configuration has a value,
    /// Terraform accepts only that value, or the prior value if neither is null.
    pub(crate) planned: Object,
    pub(super) replaced_by: Vec<&'static str>,
}

impl PlannedChange<'_> {
    /// Terraform replaces the resource only if the attribute's planned value differs from the prior one.
    pub(crate) fn replace(&mut self, attribute: &'static str) {
        self.replaced_by.push(attribute);
    }

    /// Plans the prior value. Use this when the configuration has a different value with the same meaning.
    pub(crate) fn keep(&mut self, attribute: &str) {
        self.planned.set(attribute, self.prior.get(attribute).clone());
    }

    /// Whether the planned value is unknown or differs from the prior one.
    pub(crate) fn changes(&self, attribute: &str) -> bool {
        self.planned.get(attribute) != self.prior.get(attribute)
    }
}
