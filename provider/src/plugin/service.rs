//! The answer to each of Terraform's requests. Whatever goes wrong in one comes back as an error, with
//! the state as it was.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex, PoisonError};

use futures_util::FutureExt;
use tokio::sync::watch;

use super::codec::{decode, decode_json, encode, unreadable};
use super::lifecycle::{DataSourceType, ResourceType};
use super::messages::{
    self, ApplyResponse, BlockRequest, Capabilities, ChangeRequest, ConfigureRequest, DiagnosticsResponse,
    DynamicValue, ERROR, ImportRequest, ImportResponse, Imported, Path, PlanResponse, ReadRequest, ReadResponse,
    SchemaResponse, StateResponse, UpgradeRequest, ValidateProviderRequest, ValidateProviderResponse, WARNING,
};
use super::{Call, DataSource, Diagnostic, Object, Resource, Schema};
use crate::provider::{self, Provider};

/// The resources and data sources on offer.
#[derive(Default)]
pub(crate) struct Catalogue {
    resources: BTreeMap<&'static str, ResourceType>,
    data_sources: BTreeMap<&'static str, DataSourceType>,
}

impl Catalogue {
    #[must_use]
    pub(crate) fn resource<R: Resource>(mut self) -> Self {
        self.resources.insert(R::NAME, ResourceType::of::<R>());
        self
    }

    #[must_use]
    pub(crate) fn data_source<D: DataSource>(mut self) -> Self {
        self.data_sources.insert(D::NAME, DataSourceType::of::<D>());
        self
    }
}

pub(super) struct Service {
    catalogue: Catalogue,
    provider: Mutex<Option<Arc<Provider>>>,
    stopped: watch::Sender<bool>,
}

/// How a call ended.
struct Ending<T> {
    /// None if there is an error among the diagnostics, and only then.
    value: Option<T>,
    private: Vec<u8>,
    diagnostics: Vec<messages::Diagnostic>,
}

impl Service {
    pub(super) fn new(catalogue: Catalogue) -> Self {
        Self { catalogue, provider: Mutex::new(None), stopped: watch::Sender::new(false) }
    }

    pub(super) fn schema(&self) -> SchemaResponse {
        let Catalogue { resources, data_sources } = &self.catalogue;
        SchemaResponse {
            provider: Some(provider::SCHEMA.message()),
            resources: resources.iter().map(|(name, it)| (name.to_string(), it.schema.message())).collect(),
            data_sources: data_sources.iter().map(|(name, it)| (name.to_string(), it.schema.message())).collect(),
            capabilities: Some(Capabilities { plan_destroy: true, get_provider_schema_optional: true }),
        }
    }

    pub(super) fn validate_provider(&self, request: &ValidateProviderRequest) -> ValidateProviderResponse {
        let found = config(&provider::SCHEMA, request.config.as_ref()).map(|config| Provider::validate(&config));
        ValidateProviderResponse { diagnostics: errors(found) }
    }

    pub(super) fn validate_resource(&self, request: &BlockRequest) -> DiagnosticsResponse {
        let kind = find(&self.catalogue.resources, &request.type_name);
        let found = kind.and_then(|kind| Ok((kind.validate)(&config(&kind.schema, request.config.as_ref())?)));
        DiagnosticsResponse { diagnostics: errors(found) }
    }

    pub(super) fn validate_data_source(&self, request: &BlockRequest) -> DiagnosticsResponse {
        let kind = find(&self.catalogue.data_sources, &request.type_name);
        let found = kind.and_then(|kind| Ok((kind.validate)(&config(&kind.schema, request.config.as_ref())?)));
        DiagnosticsResponse { diagnostics: errors(found) }
    }

    pub(super) fn configure(&self, request: &ConfigureRequest) -> DiagnosticsResponse {
        let found = config(&provider::SCHEMA, request.config.as_ref()).map(|config| {
            let keep = |new| *self.provider.lock().unwrap_or_else(PoisonError::into_inner) = Some(Arc::new(new));
            Provider::configure(&config).map(keep).err().unwrap_or_default()
        });
        DiagnosticsResponse { diagnostics: errors(found) }
    }

    pub(super) fn upgrade(&self, request: &UpgradeRequest) -> StateResponse {
        let state = find(&self.catalogue.resources, &request.type_name).and_then(|ResourceType { schema, .. }| {
            if request.version > schema.version {
                let (theirs, ours) = (request.version, schema.version);
                return Err(Diagnostic::new(
                    format!("This {} was written by a newer lastrites provider", request.type_name),
                    format!(
                        "Its state has version {theirs}, and this provider reads up to {ours}. Upgrade the provider."
                    ),
                ));
            }
            decode_json(schema, request.raw_state.as_ref().map_or(&[], |state| &state.json))
        });
        self.provider.lock().unwrap_or_else(PoisonError::into_inner).iter().for_each(|it| it.note_state());
        match state {
            Ok(state) => StateResponse { state: Some(encode(state.as_ref())), diagnostics: Vec::new() },
            Err(error) => StateResponse { state: None, diagnostics: errors(Err(error)) },
        }
    }

    pub(super) async fn read(&self, request: ReadRequest) -> ReadResponse {
        let Ending { value, private, diagnostics } = self
            .call(request.private, async |call| {
                let kind = find(&self.catalogue.resources, &request.type_name)?;
                let Some(state) = decode(&kind.schema, request.state.as_ref())? else { return Ok(None) };
                (kind.read)(call, state).await
            })
            .await;
        ReadResponse { state: value.map(|state| encode(state.as_ref())).or(request.state), private, diagnostics }
    }

    pub(super) async fn plan(&self, request: ChangeRequest) -> PlanResponse {
        let Ending { value, private, diagnostics } = self
            .call(request.private, async |call| {
                let ResourceType { schema, plan, .. } = find(&self.catalogue.resources, &request.type_name)?;
                let stays = decode(schema, request.wanted.as_ref())?.is_some();
                let config = stays.then(|| config(schema, request.config.as_ref())).transpose()?;
                call.provider().before_plan(call).await?;
                plan(call, decode(schema, request.prior.as_ref())?, config)
            })
            .await;
        let requires_replace = value.iter().flat_map(|plan| &plan.replaced_by).map(|name| Path::to(name)).collect();
        let planned = value.map(|plan| encode(plan.state.as_ref())).or(request.wanted);
        PlanResponse { planned, requires_replace, private, diagnostics }
    }

    /// The prior state of a create is null, so one that fails leaves nothing tainted behind.
    pub(super) async fn apply(&self, request: ChangeRequest) -> ApplyResponse {
        let Ending { value, private, diagnostics } = self
            .call(request.private, async |call| {
                let ResourceType { schema, apply, .. } = find(&self.catalogue.resources, &request.type_name)?;
                apply(call, decode(schema, request.prior.as_ref())?, decode(schema, request.wanted.as_ref())?).await
            })
            .await;
        ApplyResponse { state: value.map(|state| encode(state.as_ref())).or(request.prior), private, diagnostics }
    }

    pub(super) async fn import(&self, ImportRequest { type_name, id }: ImportRequest) -> ImportResponse {
        let Ending { value, private, diagnostics } = self
            .call(Vec::new(), async |call| (find(&self.catalogue.resources, &type_name)?.import)(call, id).await)
            .await;
        let imported = value.map(|state| Imported { type_name, state: Some(encode(Some(&state))), private });
        ImportResponse { imported: imported.into_iter().collect(), diagnostics }
    }

    pub(super) async fn read_data_source(&self, request: BlockRequest) -> StateResponse {
        let Ending { value, diagnostics, .. } = self
            .call(Vec::new(), async |call| {
                let kind = find(&self.catalogue.data_sources, &request.type_name)?;
                (kind.read)(call, config(&kind.schema, request.config.as_ref())?).await
            })
            .await;
        StateResponse { state: Some(encode(value.as_ref())), diagnostics }
    }

    /// Ends the calls under way, and lets no other begin.
    pub(super) fn stop(&self) {
        self.stopped.send_replace(true);
    }

    async fn call<T>(&self, private: Vec<u8>, work: impl AsyncFnOnce(&mut Call) -> Result<T, Diagnostic>) -> Ending<T> {
        let Some(provider) = self.provider.lock().unwrap_or_else(PoisonError::into_inner).clone() else {
            let error = unreadable("It has not configured the provider.");
            return Ending { value: None, private, diagnostics: errors(Err(error)) };
        };
        let mut call = Call { private: private.clone(), provider, warnings: Vec::new(), if_stopped: String::new() };
        let mut stopped = self.stopped.subscribe();
        let result = tokio::select! {
            biased;
            _ = stopped.wait_for(|stopped| *stopped) => None,
            result = AssertUnwindSafe(work(&mut call)).catch_unwind() => Some(result),
        };
        let mut diagnostics: Vec<_> = call.warnings.into_iter().map(|warning| warning.message(WARNING)).collect();
        let error = match result {
            Some(Ok(Ok(value))) => return Ending { value: Some(value), private: call.private, diagnostics },
            Some(Ok(Err(error))) => error,
            Some(Err(_)) => {
                Diagnostic::new("The lastrites provider has a bug", "It panicked. TF_LOG=debug shows where.")
            }
            None => Diagnostic::new("Terraform was interrupted", call.if_stopped),
        };
        diagnostics.push(error.message(ERROR));
        Ending { value: None, private, diagnostics }
    }
}

fn find<'a, T>(types: &'a BTreeMap<&'static str, T>, name: &str) -> Result<&'a T, Diagnostic> {
    types.get(name).ok_or_else(|| unreadable(format!("This release has no {name}.")))
}

/// A provider whose block was deleted has a null configuration.
fn config(schema: &Schema, value: Option<&DynamicValue>) -> Result<Object, Diagnostic> {
    Ok(decode(schema, value)?.unwrap_or_else(|| schema.all_null()))
}

fn errors(found: Result<Vec<Diagnostic>, Diagnostic>) -> Vec<messages::Diagnostic> {
    found.unwrap_or_else(|error| vec![error]).into_iter().map(|error| error.message(ERROR)).collect()
}

#[cfg(test)]
mod tests;
