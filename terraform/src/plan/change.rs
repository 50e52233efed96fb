//! What a plan does to one object.

use lastrites_model::api::Reason;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::{Forcing, Removal, RemovalKind};
use crate::document::object::{self, Attributes, Object, leaves};
use crate::hosts::TYPES;

#[derive(Deserialize)]
pub(super) struct ResourceChange<'a> {
    /// In `resource_drift`, Terraform 1.0.0 gives only the parts of the address.
    address: Option<String>,
    module_address: Option<String>,
    name: Option<String>,
    index: Option<Value>,
    deposed: Option<String>,
    pub(super) mode: String,
    #[serde(rename = "type")]
    resource_type: String,
    action_reason: Option<String>,
    #[serde(borrow)]
    pub(super) change: Change<'a>,
}

#[derive(Clone, Deserialize)]
pub(crate) struct Change<'a> {
    pub(super) actions: Vec<String>,
    #[serde(borrow)]
    pub(super) before: Option<&'a RawValue>,
    #[serde(borrow)]
    pub(crate) after: Option<&'a RawValue>,
    #[serde(borrow)]
    pub(super) after_unknown: Option<&'a RawValue>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Difference {
    None,
    /// The new value is not known until the apply.
    Maybe,
    Certain,
}

impl<'a> ResourceChange<'a> {
    /// The object as it is before the change.
    pub(super) fn object(&self) -> Object<'a> {
        let address = self.address.clone().unwrap_or_else(|| {
            let module: String = self.module_address.iter().map(|module| format!("{module}.")).collect();
            let key = self.index.as_ref().map(object::index).unwrap_or_default();
            format!("{module}{}.{}{key}", self.resource_type, self.name.as_deref().unwrap_or_default())
        });
        Object { deposed: self.deposed.clone(), ..Object::new(address, self.resource_type.clone(), self.change.before) }
    }

    pub(super) fn removal(&self) -> Option<Removal> {
        let position = |wanted: &str| self.change.actions.iter().position(|action| action == wanted);
        let kind = match (position("delete"), position("create")) {
            (None, _) => self.rebuild()?,
            _ if self.is_abandoned() => return None,
            (_, None) => RemovalKind::Deleted,
            (delete, create) if delete < create => RemovalKind::DeletedThenCreated,
            (_, Some(_)) => RemovalKind::CreatedThenDeleted,
        };
        let reason = match self.action_reason.as_deref().unwrap_or_default() {
            "replace_because_tainted" => Reason::Taint,
            _ if kind != RemovalKind::Deleted || self.deposed.is_some() => Reason::Replace,
            cause if cause.starts_with("delete_because_") => Reason::Remove,
            _ => Reason::Destroy,
        };
        Some(Removal { reason, kind })
    }

    pub(super) fn forcing(&self) -> Option<Forcing> {
        match self.action_reason.as_deref()? {
            "replace_by_request" => Some(Forcing::Flag),
            "replace_by_triggers" => Some(Forcing::Trigger),
            _ => None,
        }
    }

    fn is_abandoned(&self) -> bool {
        (TYPES.hosts.contains_key(&self.resource_type) || TYPES.groups.contains_key(&self.resource_type)) && {
            let before = Attributes::of(self.change.before);
            TYPES.abandoned_if.iter().any(|condition| before.meets(condition))
        }
    }

    fn rebuild(&self) -> Option<RemovalKind> {
        let paths = &TYPES.hosts.get(&self.resource_type).filter(|_| self.change.is("update"))?.rebuilt_by;
        match paths.iter().map(|path| self.change.difference(path)).max()? {
            Difference::None => None,
            Difference::Maybe => Some(RemovalKind::MaybeRebuilt),
            Difference::Certain => Some(RemovalKind::Rebuilt),
        }
    }
}

impl Change<'_> {
    /// Whether this is the change's only action.
    pub(crate) fn is(&self, action: &str) -> bool {
        self.actions == [action]
    }

    pub(crate) fn has(&self, action: &str) -> bool {
        self.actions.iter().any(|it| it == action)
    }

    /// Whether the change calls the resource's provider.
    pub(crate) fn acts(&self) -> bool {
        ["create", "update", "delete"].into_iter().any(|action| self.has(action))
    }

    pub(crate) fn is_unknown(&self, path: &str) -> bool {
        Attributes::of(self.after_unknown).values(path).into_iter().flat_map(leaves).any(|leaf| leaf == true)
    }

    /// Null, an empty string and an empty list are all equal, because providers use each for "not set".
    pub(crate) fn difference(&self, path: &str) -> Difference {
        let set = |values| {
            let all = Attributes::of(values).values(path).into_iter().flat_map(leaves);
            all.filter(|leaf| leaf != "").collect::<Vec<_>>()
        };
        match self.is_unknown(path) {
            true => Difference::Maybe,
            false if set(self.before) == set(self.after) => Difference::None,
            false => Difference::Certain,
        }
    }
}
