//! Handles each of Terraform's requests. Any failure is returned as an error, with the state unchanged.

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
use super::{Call, DataSource, Diagnostic, Object, Plugin, Resource, Schema};

/// The resources and data sources of the provider `P`.
pub(crate) struct Catalogue<P> {
    resources: BTreeMap<&'static str, ResourceType<P>>,
    data_sources: BTreeMap<&'static str, DataSourceType<P>>,
}

impl<P: Plugin> Catalogue<P> {
    pub(crate) fn new() -> Self {
        Self { resources: BTreeMap::new(), data_sources: BTreeMap::new() }
    }

    #[must_use]
    pub(crate) fn resource<R: Resource<P>>(mut self) -> Self {
        self.resources.insert(R::NAME, ResourceType::of::<R>());
        self
    }

    #[must_use]
    pub(crate) fn data_source<D: DataSource<P>>(mut self) -> Self {
        self.data_sources.insert(D::NAME, DataSourceType::of::<D>());
        self
    }

    pub(crate) fn write_docs(self, directory: &std::path::Path) -> std::io::Result<()> {
        super::registry_docs::write(Service::new(self).schema(), directory)
    }

    /// The schema that Terraform receives, as text for a snapshot.
    #[cfg(test)]
    pub(crate) fn describe(self) -> String {
        let SchemaResponse { provider, resources, data_sources, .. } = Service::new(self).schema();
        let blocks = (provider.into_iter().map(|schema| ("provider".to_owned(), schema)))
            .chain(resources.into_iter().map(|(name, schema)| (format!("resource {name}"), schema)))
            .chain(data_sources.into_iter().map(|(name, schema)| (format!("data {name}"), schema)));
        let mut text = String::new();
        for (title, schema) in blocks {
            let block = schema.block.unwrap();
            text += &format!("\n{title}, version {}\n  {}\n", schema.version, block.description);
            for it in block.attributes {
                let flags = [
                    (it.required, " required"),
                    (it.optional, " optional"),
                    (it.computed, " computed"),
                    (it.sensitive, " sensitive"),
                ];
                let flags: String = flags.into_iter().filter_map(|(set, flag)| set.then_some(flag)).collect();
                text += &format!("  {}: {}{flags}\n      {}\n", it.name, it.type_json, it.description);
            }
        }
        text
    }
}

pub(super) struct Service<P> {
    catalogue: Catalogue<P>,
    provider: Mutex<Option<Arc<P>>>,
    stopped: watch::Sender<bool>,
}

struct CallResult<T> {
    /// None if and only if the diagnostics contain an error.
    value: Option<T>,
    private: Vec<u8>,
    diagnostics: Vec<messages::Diagnostic>,
}

impl<P: Plugin> Service<P> {
    pub(super) fn new(catalogue: Catalogue<P>) -> Self {
        Self { catalogue, provider: Mutex::new(None), stopped: watch::Sender::new(false) }
    }

    pub(super) fn schema(&self) -> SchemaResponse {
        let Catalogue { resources, data_sources } = &self.catalogue;
        SchemaResponse {
            provider: Some(P::SCHEMA.message()),
            resources: resources.iter().map(|(name, it)| (name.to_string(), it.schema.message())).collect(),
            data_sources: data_sources.iter().map(|(name, it)| (name.to_string(), it.schema.message())).collect(),
            capabilities: Some(Capabilities { plan_destroy: true, get_provider_schema_optional: true }),
        }
    }

    pub(super) fn validate_provider(&self, request: &ValidateProviderRequest) -> ValidateProviderResponse {
        let found = config(&P::SCHEMA, request.config.as_ref()).map(|config| P::validate(&config));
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
        let found = config(&P::SCHEMA, request.config.as_ref()).map(|config| {
            let keep = |new| *self.provider.lock().unwrap_or_else(PoisonError::into_inner) = Some(Arc::new(new));
            P::configure(&config).map(keep).err().unwrap_or_default()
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
        self.provider.lock().unwrap_or_else(PoisonError::into_inner).iter().for_each(|it| it.on_existing_resource());
        match state {
            Ok(state) => StateResponse { state: Some(encode(state.as_ref())), diagnostics: Vec::new() },
            Err(error) => StateResponse { state: None, diagnostics: errors(Err(error)) },
        }
    }

    pub(super) async fn read(&self, request: ReadRequest) -> ReadResponse {
        let CallResult { value, private, diagnostics } = self
            .call(request.private, async |call| {
                let kind = find(&self.catalogue.resources, &request.type_name)?;
                let Some(state) = decode(&kind.schema, request.state.as_ref())? else { return Ok(None) };
                (kind.read)(call, state).await
            })
            .await;
        ReadResponse { state: value.map(|state| encode(state.as_ref())).or(request.state), private, diagnostics }
    }

    pub(super) async fn plan(&self, request: ChangeRequest) -> PlanResponse {
        let CallResult { value, private, diagnostics } = self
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

    /// The prior state of a create is null, so a failed create leaves no tainted resource behind.
    pub(super) async fn apply(&self, request: ChangeRequest) -> ApplyResponse {
        let CallResult { value, private, diagnostics } = self
            .call(request.private, async |call| {
                let ResourceType { schema, apply, .. } = find(&self.catalogue.resources, &request.type_name)?;
                apply(call, decode(schema, request.prior.as_ref())?, decode(schema, request.wanted.as_ref())?).await
            })
            .await;
        ApplyResponse { state: value.map(|state| encode(state.as_ref())).or(request.prior), private, diagnostics }
    }

    pub(super) async fn import(&self, ImportRequest { type_name, id }: ImportRequest) -> ImportResponse {
        let CallResult { value, private, diagnostics } = self
            .call(Vec::new(), async |call| (find(&self.catalogue.resources, &type_name)?.import)(call, id).await)
            .await;
        let imported = value.map(|state| Imported { type_name, state: Some(encode(Some(&state))), private });
        ImportResponse { imported: imported.into_iter().collect(), diagnostics }
    }

    pub(super) async fn read_data_source(&self, request: BlockRequest) -> StateResponse {
        let CallResult { value, diagnostics, .. } = self
            .call(Vec::new(), async |call| {
                let kind = find(&self.catalogue.data_sources, &request.type_name)?;
                (kind.read)(call, config(&kind.schema, request.config.as_ref())?).await
            })
            .await;
        StateResponse { state: Some(encode(value.as_ref())), diagnostics }
    }

    /// Interrupts the calls in progress, and prevents new calls from starting.
    pub(super) fn stop(&self) {
        self.stopped.send_replace(true);
    }

    async fn call<T>(
        &self,
        private: Vec<u8>,
        work: impl AsyncFnOnce(&mut Call<P>) -> Result<T, Diagnostic>,
    ) -> CallResult<T> {
        let Some(provider) = self.provider.lock().unwrap_or_else(PoisonError::into_inner).clone() else {
            let error = unreadable("Terraform has not configured the provider.");
            return CallResult { value: None, private, diagnostics: errors(Err(error)) };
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
            Some(Ok(Ok(value))) => return CallResult { value: Some(value), private: call.private, diagnostics },
            Some(Ok(Err(error))) => error,
            Some(Err(_)) => Diagnostic::new(
                "The lastrites provider has a bug",
                "It panicked. Run again with TF_LOG=debug to see where, and report the bug.",
            ),
            None => Diagnostic::new("Terraform was interrupted", call.if_stopped),
        };
        diagnostics.push(error.message(ERROR));
        CallResult { value: None, private, diagnostics }
    }
}

fn find<'a, T>(types: &'a BTreeMap<&'static str, T>, name: &str) -> Result<&'a T, Diagnostic> {
    types.get(name).ok_or_else(|| unreadable(format!("This release of the provider has no type {name}.")))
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
