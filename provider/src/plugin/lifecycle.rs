//! The lifecycle that all resources share: turns the objects of a request into calls of a [`Resource`]'s methods.

use futures_util::future::BoxFuture;

use super::codec::unreadable;
use super::{Call, DataSource, Diagnostic, Object, PlannedChange, Plugin, Resource, Schema, Value};

type Pending<'a, T> = BoxFuture<'a, Result<T, Diagnostic>>;
/// None if the resource does not exist.
type State = Option<Object>;
type PlanFn<P> = fn(&mut Call<P>, State, State) -> Result<Planned, Diagnostic>;

/// A [`Resource`] with its type erased.
pub(super) struct ResourceType<P> {
    pub(super) schema: Schema,
    pub(super) validate: fn(&Object) -> Vec<Diagnostic>,
    pub(super) plan: PlanFn<P>,
    pub(super) apply: fn(&mut Call<P>, State, State) -> Pending<'_, State>,
    pub(super) read: fn(&mut Call<P>, Object) -> Pending<'_, State>,
    pub(super) import: fn(&mut Call<P>, String) -> Pending<'_, Object>,
}

/// A [`DataSource`] with its type erased.
pub(super) struct DataSourceType<P> {
    pub(super) schema: Schema,
    pub(super) validate: fn(&Object) -> Vec<Diagnostic>,
    pub(super) read: fn(&mut Call<P>, Object) -> Pending<'_, Object>,
}

#[derive(Default)]
pub(super) struct Planned {
    pub(super) state: State,
    pub(super) replaced_by: Vec<&'static str>,
}

impl<P: Plugin> ResourceType<P> {
    pub(super) fn of<R: Resource<P>>() -> Self {
        Self {
            schema: R::SCHEMA,
            validate: R::validate,
            plan: plan::<P, R>,
            apply: |call, prior, planned| Box::pin(apply::<P, R>(call, prior, planned)),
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

impl<P: Plugin> DataSourceType<P> {
    pub(super) fn of<D: DataSource<P>>() -> Self {
        const REMEDY: &str =
            "Or add that resource to this data source's `depends_on`, so that it is read during the apply.";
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

fn require_known<P: Plugin>(call: &Call<P>) -> Result<(), Diagnostic> {
    if call.provider.is_known() { Ok(()) } else { call.provider.check_usable() }
}

fn plan<P: Plugin, R: Resource<P>>(call: &mut Call<P>, prior: State, config: State) -> Result<Planned, Diagnostic> {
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
        // Fail now rather than during the apply, when the host has already been created.
        if call.provider.is_known() {
            call.provider.check_usable()?;
        }
        call.private.clear();
        R::plan_create(call, &config, &mut planned)?;
        return Ok(Planned { state: Some(planned), replaced_by: Vec::new() });
    };
    let mut plan = PlannedChange { prior, config: &config, planned, replaced_by: Vec::new() };
    R::plan_update(call, &mut plan)?;
    let replacing = R::SCHEMA.attributes.iter().filter(|it| it.replaces || plan.replaced_by.contains(&it.name));
    let replaced_by: Vec<_> = replacing.map(|it| it.name).filter(|name| plan.changes(name)).collect();
    if !replaced_by.is_empty() {
        R::plan_destroy(call, prior)?;
    }
    Ok(Planned { state: Some(plan.planned), replaced_by })
}

async fn apply<P: Plugin, R: Resource<P>>(
    call: &mut Call<P>,
    prior: State,
    planned: State,
) -> Result<State, Diagnostic> {
    require_known(call)?;
    match (prior, planned) {
        (None, Some(planned)) => R::create(call, planned).await.map(Some),
        (Some(prior), Some(planned)) => R::update(call, &prior, planned).await.map(Some),
        (Some(prior), None) => R::delete(call, &prior).await.map(|()| None),
        (None, None) => Err(unreadable("Terraform requested the destruction of a resource that does not exist.")),
    }
}
