//! Reads Terraform's states.

pub(crate) mod shown;

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::input;
use crate::object::Attributes;

/// Which state this is, and how often it has been written. Both are empty before the first apply.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub(crate) struct Revision {
    lineage: String,
    serial: u64,
}

impl Revision {
    pub(crate) fn parse(state: &str) -> Result<Self, String> {
        if state.trim().is_empty() { Ok(Self::default()) } else { input::json(state) }
    }

    /// Why a plan that was made from this state cannot be applied to the one that there is `now`.
    pub(crate) fn outdated_by(&self, now: &Self) -> Option<String> {
        if self.serial == 0 && now.serial == 0 {
            // A state that was never written gets a new lineage each time that it is read.
            None
        } else if self.serial != 0 && self.lineage != now.lineage {
            Some("it was made from another state than this workspace's".to_owned())
        } else if self.serial != now.serial {
            Some(format!("the state has changed since it was made (serial {} then, {} now)", self.serial, now.serial))
        } else {
            None
        }
    }
}

#[derive(Deserialize)]
struct State<'a> {
    #[serde(borrow, default)]
    resources: Vec<Resource<'a>>,
}

#[derive(Deserialize)]
struct Resource<'a> {
    mode: String,
    #[serde(rename = "type")]
    resource_type: String,
    #[serde(borrow, default)]
    instances: Vec<Instance<'a>>,
}

#[derive(Deserialize)]
struct Instance<'a> {
    #[serde(borrow)]
    attributes: Option<&'a RawValue>,
}

/// The type and `id` of every object in what `state pull` prints.
pub(crate) fn ids(state: &str) -> Result<HashSet<(String, String)>, String> {
    let resources = input::json::<State<'_>>(state)?.resources;
    let ids = resources.iter().filter(|resource| resource.mode == "managed").flat_map(|resource| {
        let ids = resource.instances.iter().filter_map(|instance| Attributes::of(instance.attributes).text("id"));
        ids.map(|id| (resource.resource_type.clone(), id))
    });
    Ok(ids.collect())
}
