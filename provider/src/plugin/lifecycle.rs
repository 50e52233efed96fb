//! What all resources do alike, between a request's objects and a [`Resource`]'s own methods.

use futures_util::future::BoxFuture;

use super::codec::unreadable;
use super::{Call, DataSource, Diagnostic, Object, Plan, Resource, Schema, Value};

type Answer<'a, T> = BoxFuture<'a, Result<T, Diagnostic>>;
/// Null where it does not exist.
type State = Option<Object>;

/// A [`Resource`] with its type erased.
pub(super) struct ResourceType {
    pub(super) schema: Schema,
    pub(super) validate: fn(&Object) -> Vec<Diagnostic>,
    pub(super) plan: fn(&mut Call, State, State) -> Result<Planned, Diagnostic>,
    pub(super) apply: fn(&mut Call, State, State) -> Answer<'_, State>,
    pub(super) read: fn(&mut Call, Object) -> Answer<'_, State>,
    pub(super) import: fn(&mut Call, String) -> Answer<'_, Object>,
}

/// A [`DataSource`] with its type erased.
pub(super) struct DataSourceType {
    pub(super) schema: Schema,
    pub(super) validate: fn(&Object) -> Vec<Diagnostic>,
    pub(super) read: fn(&mut Call, Object) -> Answer<'_, Object>,
}

#[derive(Default)]
pub(super) struct Planned {
    pub(super) state: State,
    pub(super) replaced_by: Vec<&'static str>,
}

impl ResourceType {
    pub(super) fn of<R: Resource>() -> Self {
        Self {
            schema: R::SCHEMA,
            validate: R::validate,
            plan: plan::<R>,
            apply: |call, prior, planned| Box::pin(apply::<R>(call, prior, planned)),
            read: |call, state| {
                Box::pin(async { if call.provider.is_known() { R::read(call, state).await } else { Ok(Some(state)) } })
            },
            import: |call, id| {
                Box::pin(async move {
                    require_known(call)?;
                    R::import(call, &id, R::SCHEMA.all_null()).await
                })
            },
        }
    }
}

impl DataSourceType {
    pub(super) fn of<D: DataSource>() -> Self {
        const REMEDY: &str = "Or name that resource in this data source's `depends_on`, to read it during the apply.";
        Self {
            schema: D::SCHEMA,
            validate: D::validate,
            read: |call, config| {
                Box::pin(async {
                    require_known(call).map_err(|error| error.and(REMEDY))?;
                    D::read(call, config).await
                })
            },
        }
    }
}

fn require_known(call: &Call) -> Result<(), Diagnostic> {
    if call.provider.is_known() { Ok(()) } else { call.provider.client().map(drop) }
}

fn plan<R: Resource>(call: &mut Call, prior: State, config: State) -> Result<Planned, Diagnostic> {
    let Some(config) = config else {
        prior.iter().try_for_each(|state| R::plan_destroy(call, state))?;
        return Ok(Planned::default());
    };
    let mut planned = config.clone();
    for name in R::SCHEMA.attributes.iter().filter(|it| it.is_computed()).map(|it| it.name) {
        if config.get(name).is_null() {
            planned.set(name, prior.as_ref().map_or(Value::Unknown, |prior| prior.get(name).clone()));
        }
    }
    let Some(prior) = &prior else {
        // Better now than in the apply, when the host has been made.
        if call.provider.is_known() {
            call.provider.client()?;
        }
        call.private.clear();
        R::plan_create(call, &config, &mut planned)?;
        return Ok(Planned { state: Some(planned), replaced_by: Vec::new() });
    };
    let mut plan = Plan { prior, config: &config, planned, replaced_by: Vec::new() };
    R::plan_update(call, &mut plan)?;
    let replacing = R::SCHEMA.attributes.iter().filter(|it| it.replaces || plan.replaced_by.contains(&it.name));
    let replaced_by: Vec<_> = replacing.map(|it| it.name).filter(|name| plan.changes(name)).collect();
    if !replaced_by.is_empty() {
        R::plan_destroy(call, prior)?;
    }
    Ok(Planned { state: Some(plan.planned), replaced_by })
}

async fn apply<R: Resource>(call: &mut Call, prior: State, planned: State) -> Result<State, Diagnostic> {
    require_known(call)?;
    match (prior, planned) {
        (None, Some(planned)) => R::create(call, planned).await.map(Some),
        (Some(prior), Some(planned)) => R::update(call, &prior, planned).await.map(Some),
        (Some(prior), None) => R::delete(call, &prior).await.map(|()| None),
        (None, None) => Err(unreadable("It asks to destroy what does not exist.")),
    }
}
