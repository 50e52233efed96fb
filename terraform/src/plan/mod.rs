//! Parses a plan: what it does to each existing object, from the JSON of `terraform show -json`.

mod change;
mod configuration;
mod file;
mod subset;
mod variables;

use std::collections::{HashMap, HashSet};

use lastrites_model::api::Reason;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use self::change::ResourceChange;
pub(crate) use self::change::{Change, Difference};
use self::configuration::Configuration;
pub(crate) use self::file::Sources;
pub use self::file::{PlanFile, SavedPlan, ShownPlan, private_out_flag};
use crate::document::input;
use crate::document::object::Object;
use crate::hosts::is_bare_metal;
use crate::state::State;

pub struct Plan<'a> {
    pub(crate) entries: Vec<Entry<'a>>,
    /// The objects that the plan creates, including replacements, with the attributes that are already known.
    pub(crate) created: Vec<(Object<'a>, Change<'a>)>,
    pub(crate) configuration: Configuration,
    /// The values of the root module's variables. They may be secrets.
    variables: Option<&'a RawValue>,
}

/// An existing object, and what the plan does to it.
pub(crate) struct Entry<'a> {
    pub(crate) object: Object<'a>,
    /// None if the plan does not include the object, as with `-target`.
    pub(crate) change: Option<Change<'a>>,
    /// None if the object keeps existing, which includes when Terraform only moves or forgets it.
    pub(crate) removal: Option<Removal>,
    pub(crate) forcing: Option<Forcing>,
}

/// Why an object is replaced although none of its attributes require it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Forcing {
    /// `-replace`.
    Flag,
    /// `replace_triggered_by`.
    Trigger,
}

/// How and why an object stops existing.
#[derive(Clone, Copy)]
pub(crate) struct Removal {
    pub(crate) reason: Reason,
    pub(crate) kind: RemovalKind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum RemovalKind {
    Deleted,
    DeletedThenCreated,
    /// `create_before_destroy`.
    CreatedThenDeleted,
    /// An update in place wipes the host's disk.
    Rebuilt,
    /// An update in place wipes the disk, unless an unknown value turns out to be unchanged.
    MaybeRebuilt,
    /// The refresh found that the object no longer exists.
    Vanished,
    /// A `matchbox_group` that the plan creates. It may describe an existing machine, which would be reinstalled.
    Created,
}

#[derive(Deserialize)]
struct Document<'a> {
    format_version: Option<String>,
    #[serde(default)]
    errored: bool,
    #[serde(borrow)]
    resource_changes: Option<Vec<ResourceChange<'a>>>,
    #[serde(borrow)]
    resource_drift: Option<Vec<ResourceChange<'a>>>,
    #[serde(borrow)]
    prior_state: Option<PriorState<'a>>,
    configuration: Option<Configuration>,
    #[serde(borrow)]
    variables: Option<&'a RawValue>,
    // The remaining fields only identify the kind of file.
    planned_values: Option<IgnoredAny>,
    values: Option<IgnoredAny>,
    version: Option<IgnoredAny>,
    encrypted_data: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct PriorState<'a> {
    #[serde(borrow)]
    values: Option<crate::state::show_json::Values<'a>>,
}

impl<'a> Plan<'a> {
    /// The error completes the sentence "cannot use the plan: …", and never quotes the plan.
    pub fn parse(json: &'a str) -> Result<Self, String> {
        let document: Document<'a> = input::json(json)?;
        document.check()?;
        let prior = document.prior_state.and_then(|state| state.values).map(|values| values.objects());
        let mut entries: Vec<_> = prior.into_iter().flatten().map(Entry::unchanged).collect();
        let mut positions: HashMap<_, _> =
            entries.iter().enumerate().map(|(at, entry)| (key(&entry.object), at)).collect();

        let managed =
            |changes: Option<Vec<ResourceChange<'a>>>| changes.into_iter().flatten().filter(|it| it.mode == "managed");
        let mut created = Vec::new();
        for planned in managed(document.resource_changes) {
            let (removal, object) = (planned.removal(), planned.object());
            if planned.change.has("create") {
                created.push((Object { values: planned.change.after, ..planned.object() }, planned.change.clone()));
            }
            if planned.change.is("create") {
                continue;
            }
            let at = *positions.entry(key(&object)).or_insert(entries.len());
            entries.extend((at == entries.len()).then(|| Entry::unchanged(object)));
            entries[at].forcing = planned.forcing();
            (entries[at].change, entries[at].removal) = (Some(planned.change), removal);
        }
        let mut plan = Self {
            entries,
            created,
            configuration: document.configuration.unwrap_or_default(),
            variables: document.variables,
        };
        plan.mark_deposed();
        let deleted = managed(document.resource_drift).filter(|drift| drift.change.is("delete"));
        plan.add_vanished(deleted.map(|drift| drift.object()));
        plan.add_new_groups();
        Ok(plan)
    }

    /// The JSON of a destroy plan omits the objects that the refresh found deleted. They are taken from the saved plan,
    /// which contains the state from before the refresh.
    fn parse_with(json: &'a str, saved: &'a SavedPlan) -> Result<Self, String> {
        let mut plan = Self::parse(json)?;
        if let Some(previous) = saved.previous_state.as_deref().and_then(|state| State::parse(state).ok()) {
            let identity = |object: &Object<'_>| (object.resource_type.clone(), object.id());
            let found: HashSet<_> = plan.entries.iter().map(|entry| identity(&entry.object)).collect();
            plan.add_vanished(previous.objects.into_iter().filter(|object| !found.contains(&identity(object))));
        }
        Ok(plan)
    }

    /// A plan that changes nothing.
    pub(crate) fn of_state(state: State<'a>) -> Self {
        let entries = state.objects.into_iter().map(Entry::unchanged).collect();
        Self { entries, created: Vec::new(), configuration: Configuration::default(), variables: None }
    }

    pub fn changes_resources(&self) -> bool {
        !self.created.is_empty() || self.entries.iter().any(|entry| entry.change.as_ref().is_some_and(Change::acts))
    }

    pub fn rebuilds_a_host(&self) -> bool {
        self.entries.iter().any(|entry| entry.removal.is_some_and(|removal| removal.kind.is_in_place()))
    }

    /// Whether the provider may have a different API key from the command line's.
    pub fn provider_has_own_key(&self) -> bool {
        self.configuration.sets("api_key")
    }

    /// False if the provider may have `read_plan` turned off.
    pub fn provider_reads_plan(&self) -> bool {
        !self.configuration.may_turn_off("read_plan")
    }

    /// The text of a `.tfvars.json` file that gives another plan the same variables, apart from those in `except`.
    pub(crate) fn variable_file(&self, except: &[String]) -> Vec<u8> {
        #[derive(Deserialize)]
        struct Variable<'a> {
            #[serde(borrow)]
            value: Option<&'a RawValue>,
        }
        let all: HashMap<String, Variable<'_>> =
            self.variables.and_then(|json| serde_json::from_str(json.get()).ok()).unwrap_or_default();
        let mut values: HashMap<_, _> = all.iter().map(|(name, variable)| (name.as_str(), variable.value)).collect();
        values.retain(|name, _| except.iter().all(|other| other != name));
        serde_json::to_vec(&values).expect("its keys are strings")
    }

    pub(crate) fn created_addresses(&self) -> HashSet<String> {
        self.created.iter().map(|(object, _)| object.address.clone()).collect()
    }

    /// If a deposed object's address is created again, the first replacement has failed. The deposed object may then be
    /// the one that is still in service.
    fn mark_deposed(&mut self) {
        let created = self.created_addresses();
        let is_replaced = |object: &Object<'_>| object.deposed.is_some() && created.contains(&object.address);
        for entry in self.entries.iter_mut().filter(|entry| is_replaced(&entry.object)) {
            entry.removal.iter_mut().for_each(|removal| removal.kind = RemovalKind::CreatedThenDeleted);
        }
    }

    fn add_vanished(&mut self, objects: impl Iterator<Item = Object<'a>>) {
        let created = self.created_addresses();
        let present: HashSet<_> = self.entries.iter().map(|entry| key(&entry.object)).collect();
        // A `matchbox_group` that has vanished has not removed its machine.
        for object in objects.filter(|object| !present.contains(&key(object)) && !is_bare_metal(object)) {
            let reason = if created.contains(&object.address) { Reason::Replace } else { Reason::Destroy };
            self.entries.push(Entry {
                removal: Some(Removal { reason, kind: RemovalKind::Vanished }),
                ..Entry::unchanged(object)
            });
        }
    }

    fn add_new_groups(&mut self) {
        for (group, _) in self.created.iter().filter(|(object, _)| is_bare_metal(object)) {
            let object = Object::new(group.address.clone(), group.resource_type.clone(), group.values);
            let removal = Some(Removal { reason: Reason::Replace, kind: RemovalKind::Created });
            self.entries.push(Entry { removal, ..Entry::unchanged(object) });
        }
    }
}

fn key(object: &Object<'_>) -> (String, Option<String>) {
    (object.address.clone(), object.deposed.clone())
}

impl<'a> Entry<'a> {
    fn unchanged(object: Object<'a>) -> Self {
        Self { object, change: None, removal: None, forcing: None }
    }

    /// The change, if it is an update in place.
    pub(crate) fn update(&self) -> Option<&Change<'a>> {
        self.change.as_ref().filter(|change| change.is("update"))
    }

    pub(crate) fn removal_kind(&self) -> Option<RemovalKind> {
        self.removal.map(|removal| removal.kind)
    }
}

impl RemovalKind {
    pub(crate) fn is_in_place(self) -> bool {
        matches!(self, Self::Rebuilt | Self::MaybeRebuilt)
    }
}

impl Document<'_> {
    fn check(&self) -> Result<(), String> {
        let is_plan = self.planned_values.is_some() || self.resource_changes.is_some();
        let why = match self.format_version.as_deref().map(|version| version.split('.').next()) {
            _ if self.encrypted_data.is_some() => "it is encrypted",
            None if self.version.is_some() => "it is a state, not a plan",
            Some(_) if !is_plan && self.values.is_some() => {
                "it is a state, not a plan: `show -json` needs the plan file"
            }
            None => "it is not a plan: it has no format_version",
            Some(_) if !is_plan => "it is not a plan: it has no planned_values, like `show -json` of an empty state",
            Some(Some("0" | "1")) if self.errored => "Terraform failed while creating it, so it is incomplete",
            Some(Some("0" | "1")) => return Ok(()),
            Some(_) => "its format_version is newer than 1, the latest that this release reads. Upgrade lastrites",
        };
        Err(why.to_owned())
    }
}
