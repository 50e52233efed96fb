//! What a plan does to each object that exists, from the JSON of `terraform show -json`.

mod file;

use std::collections::{HashMap, HashSet};

use lastrites_model::api::Reason;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

pub use self::file::{PlanFile, SavedPlan};
use crate::hosts::is_bare_metal;
use crate::input;
use crate::object::Object;

pub struct Plan<'a> {
    pub(crate) entries: Vec<Entry<'a>>,
    /// Their values are not saved in the plan, so its apply must be given them again.
    pub has_ephemeral_variables: bool,
}

pub(crate) struct Entry<'a> {
    pub(crate) object: Object<'a>,
    /// None if it stays, which it also does when Terraform only moves or forgets it.
    pub(crate) end: Option<End<'a>>,
}

#[derive(Clone, Copy)]
pub(crate) struct End<'a> {
    pub(crate) reason: Reason,
    pub(crate) manner: Manner,
    /// What is known of its replacement's attributes.
    pub(crate) after: Option<&'a RawValue>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Manner {
    Deleted,
    DeletedThenCreated,
    /// `create_before_destroy`.
    CreatedThenDeleted,
    /// The refresh found that it no longer exists.
    Vanished,
    /// A group as it is to be. It describes a machine that may exist, and would have that installed anew.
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
    variables: Option<HashMap<String, IgnoredAny>>,
    configuration: Option<Configuration>,
    // The rest only tell what kind of file this is.
    planned_values: Option<IgnoredAny>,
    values: Option<IgnoredAny>,
    version: Option<IgnoredAny>,
    encrypted_data: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct ResourceChange<'a> {
    address: String,
    deposed: Option<String>,
    mode: String,
    #[serde(rename = "type")]
    resource_type: String,
    action_reason: Option<String>,
    #[serde(borrow)]
    change: Change<'a>,
}

#[derive(Deserialize)]
struct Change<'a> {
    actions: Vec<String>,
    #[serde(borrow)]
    before: Option<&'a RawValue>,
    #[serde(borrow)]
    after: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Configuration {
    root_module: Option<RootModule>,
}

#[derive(Deserialize)]
struct RootModule {
    variables: Option<HashMap<String, IgnoredAny>>,
}

#[derive(Deserialize)]
struct PriorState<'a> {
    #[serde(borrow)]
    values: Option<crate::state::shown::Values<'a>>,
}

impl<'a> Plan<'a> {
    /// The error says what is wrong with "it", and quotes nothing.
    pub fn parse(json: &'a str) -> Result<Self, String> {
        let document: Document<'a> = input::json(json)?;
        document.check()?;
        let prior = document.prior_state.and_then(|state| state.values).map(|values| values.objects());
        let mut entries: Vec<_> = prior.into_iter().flatten().map(|object| Entry { object, end: None }).collect();
        let key = |object: &Object<'_>| (object.address.clone(), object.deposed.clone());
        let mut places: HashMap<_, _> =
            entries.iter().enumerate().map(|(at, entry)| (key(&entry.object), at)).collect();

        let managed =
            |changes: Option<Vec<ResourceChange<'a>>>| changes.into_iter().flatten().filter(|it| it.mode == "managed");
        let (mut created, mut new_groups) = (HashSet::new(), Vec::new());
        for change in managed(document.resource_changes) {
            if change.change.actions.iter().any(|action| action == "create") {
                created.insert(change.address.clone());
                let object = Object::new(change.address.clone(), change.resource_type.clone(), change.change.after);
                let end = Some(End { reason: Reason::Replace, manner: Manner::Created, after: None });
                new_groups.extend(is_bare_metal(&object).then_some(Entry { object, end }));
            }
            if change.change.actions == ["create"] {
                continue;
            }
            let (end, object) = (change.end(), change.into_object());
            match places.get(&key(&object)) {
                Some(&at) => entries[at].end = end,
                None => {
                    places.insert(key(&object), entries.len());
                    entries.push(Entry { object, end });
                }
            }
        }
        // What pushed it aside has failed, and is being made again: it may be the one that still serves.
        for entry in entries.iter_mut().filter(|it| it.object.deposed.is_some() && created.contains(&it.object.address))
        {
            entry.end.iter_mut().for_each(|end| end.manner = Manner::CreatedThenDeleted);
        }
        for drift in managed(document.resource_drift).filter(|drift| drift.change.actions == ["delete"]) {
            let reason = if created.contains(&drift.address) { Reason::Replace } else { Reason::Destroy };
            let object = drift.into_object();
            // A group that has vanished has taken no machine with it.
            if !places.contains_key(&key(&object)) && !is_bare_metal(&object) {
                entries.push(Entry { object, end: Some(End { reason, manner: Manner::Vanished, after: None }) });
            }
        }
        entries.extend(new_groups);
        let declared = document.configuration.and_then(|it| it.root_module?.variables).unwrap_or_default();
        Ok(Self {
            entries,
            has_ephemeral_variables: declared.len() > document.variables.map_or(0, |saved| saved.len()),
        })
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
            Some(Some("0" | "1")) if self.errored => "Terraform failed while making it, so it is not whole",
            Some(Some("0" | "1")) => return Ok(()),
            Some(_) => "its format_version is newer than 1, which is the last that this release reads",
        };
        Err(why.to_owned())
    }
}

impl<'a> ResourceChange<'a> {
    fn end(&self) -> Option<End<'a>> {
        let place = |wanted: &str| self.change.actions.iter().position(|action| action == wanted);
        let manner = match (place("delete")?, place("create")) {
            (_, None) => Manner::Deleted,
            (delete, Some(create)) if delete < create => Manner::DeletedThenCreated,
            (_, Some(_)) => Manner::CreatedThenDeleted,
        };
        let reason = match self.action_reason.as_deref().unwrap_or_default() {
            "replace_because_tainted" => Reason::Taint,
            _ if manner != Manner::Deleted || self.deposed.is_some() => Reason::Replace,
            cause if cause.starts_with("delete_because_") => Reason::Remove,
            _ => Reason::Destroy,
        };
        Some(End { reason, manner, after: self.change.after })
    }

    fn into_object(self) -> Object<'a> {
        let Self { address, deposed, resource_type, change, .. } = self;
        Object { deposed, ..Object::new(address, resource_type, change.before) }
    }
}
