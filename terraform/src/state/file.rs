//! Parses a state file of any version, or the output of `terraform show -json` for a state.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::show_json;
use crate::document::input;
use crate::document::object::{self, Object};

const NEWEST_VERSION: u64 = 4;

pub struct State<'a> {
    pub(crate) objects: Vec<Object<'a>>,
}

#[derive(Deserialize)]
struct Document<'a> {
    version: Option<u64>,
    /// Versions 1 to 3.
    #[serde(borrow)]
    modules: Option<Vec<OldModule<'a>>>,
    /// Version 4.
    #[serde(borrow)]
    resources: Option<Vec<Resource<'a>>>,
    /// From `show -json`.
    format_version: Option<String>,
    #[serde(borrow)]
    values: Option<show_json::Values<'a>>,
    // The remaining fields only identify the kind of file.
    planned_values: Option<IgnoredAny>,
    encrypted_data: Option<IgnoredAny>,
    sops: Option<IgnoredAny>,
    backend: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Resource<'a> {
    module: Option<String>,
    mode: Option<String>,
    #[serde(rename = "type")]
    resource_type: String,
    name: String,
    #[serde(borrow, default)]
    instances: Vec<Instance<'a>>,
}

#[derive(Deserialize)]
struct Instance<'a> {
    index_key: Option<serde_json::Value>,
    status: Option<String>,
    deposed: Option<String>,
    #[serde(borrow)]
    attributes: Option<&'a RawValue>,
    #[serde(borrow)]
    attributes_flat: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct OldModule<'a> {
    path: Vec<String>,
    #[serde(borrow)]
    resources: Option<BTreeMap<String, OldResource<'a>>>,
}

#[derive(Deserialize)]
struct OldResource<'a> {
    #[serde(borrow)]
    primary: Option<OldInstance<'a>>,
    /// Before Terraform 0.7, tainted objects were stored separately from the primary one.
    #[serde(borrow)]
    tainted: Option<Vec<Option<OldInstance<'a>>>>,
    #[serde(borrow)]
    deposed: Option<Vec<Option<OldInstance<'a>>>>,
}

#[derive(Deserialize)]
struct OldInstance<'a> {
    id: Option<String>,
    #[serde(default)]
    tainted: bool,
    #[serde(borrow)]
    attributes: Option<&'a RawValue>,
}

impl<'a> State<'a> {
    /// Returns the text to [`parse`](Self::parse). The path `-` means stdin. Errors complete the sentence "cannot use
    /// the state: …".
    pub(crate) fn read(path: &Path) -> Result<String, String> {
        match input::read_file(path)? {
            bytes if bytes.starts_with(b"PK") => Err("it is a saved plan, not a state".to_owned()),
            bytes if bytes.starts_with(b"tfstate") => {
                Err("it has version 0, which is binary: Terraform 0.6 can upgrade it".to_owned())
            }
            bytes if bytes.starts_with(&[0x1f, 0x8b]) => Err("it is compressed with gzip: unpack it first".to_owned()),
            bytes => input::text(bytes).map_err(|why| match why.starts_with("it is not text") {
                true => format!("{why}. If it is encrypted, decrypt it first"),
                false => why,
            }),
        }
    }

    pub fn parse(json: &'a str) -> Result<Self, String> {
        let document: Document<'a> = input::json(json).map_err(|why| {
            // An encrypted or newer state may have another layout. Report that cause rather than the parse error.
            input::json::<Header>(json).ok().and_then(|head| head.why_unreadable()).unwrap_or(why)
        })?;
        document.check()?;
        let mut objects = document.values.map(show_json::Values::objects).unwrap_or_default();
        objects.extend(document.resources.into_iter().flatten().flat_map(Resource::objects));
        objects.extend(document.modules.into_iter().flatten().flat_map(OldModule::objects));
        Ok(Self { objects })
    }
}

/// The fields that show whether the rest of the state can be read.
#[derive(Deserialize)]
struct Header {
    version: Option<serde_json::Value>,
    encrypted_data: Option<IgnoredAny>,
    sops: Option<IgnoredAny>,
}

impl Header {
    fn why_unreadable(&self) -> Option<String> {
        if self.encrypted_data.is_some() {
            return Some(
                "it is encrypted: pipe in `tofu state pull`, which decrypts it, and give - as the file".to_owned(),
            );
        }
        if self.sops.is_some() {
            return Some("it is encrypted with SOPS: pipe in `sops --decrypt`, and give - as the file".to_owned());
        }
        let version = self.version.as_ref()?.as_u64().filter(|version| !(1..=NEWEST_VERSION).contains(version))?;
        Some(format!("it has state version {version}, and this release reads 1 to {NEWEST_VERSION}"))
    }
}

impl Document<'_> {
    fn check(&self) -> Result<(), String> {
        let head =
            Header { version: self.version.map(Into::into), encrypted_data: self.encrypted_data, sops: self.sops };
        head.why_unreadable().map_or(Ok(()), Err)?;
        let has_resources =
            self.modules.iter().flatten().any(|module| module.resources.iter().any(|it| !it.is_empty()));
        let why = match (self.version, self.format_version.as_deref().map(|version| version.split('.').next())) {
            _ if self.planned_values.is_some() => "it is a plan, not a state: `lastrites terraform check` reads plans",
            _ if self.backend.is_some() && !has_resources => {
                "it only names the backend that stores the state: pipe in `terraform state pull`, and give - as the \
                 file"
            }
            (Some(_), _) | (None, Some(Some("0" | "1"))) => return Ok(()),
            (None, Some(_)) => {
                "its format_version is newer than 1, the latest that this release reads. Upgrade lastrites"
            }
            (None, None) => "it is not a state: it has no version",
        };
        Err(why.to_owned())
    }
}

impl<'a> Resource<'a> {
    fn objects(self) -> Vec<Object<'a>> {
        if self.mode.is_some_and(|mode| mode != "managed") {
            return Vec::new();
        }
        let module = self.module.map(|module| module + ".").unwrap_or_default();
        let object = |Instance { index_key, status, deposed, attributes, attributes_flat }: Instance<'a>| {
            let key = index_key.as_ref().map(object::index).unwrap_or_default();
            let address = format!("{module}{}.{}{key}", self.resource_type, self.name);
            let object = Object::new(address, self.resource_type.clone(), attributes.or(attributes_flat));
            Object { deposed, tainted: status.as_deref() == Some("tainted"), ..object }
        };
        self.instances.into_iter().map(object).collect()
    }
}

impl<'a> OldModule<'a> {
    fn objects(self) -> Vec<Object<'a>> {
        let module: String = self.path.iter().skip(1).map(|name| format!("module.{name}.")).collect();
        let mut objects = Vec::new();
        for (key, OldResource { primary, tainted, deposed }) in self.resources.into_iter().flatten() {
            let (resource_type, address) = match key.split('.').collect::<Vec<_>>()[..] {
                ["data", ..] => continue,
                [resource_type, name, index] => (resource_type, format!("{module}{resource_type}.{name}[{index}]")),
                [resource_type, ..] => (resource_type, format!("{module}{key}")),
                [] => continue,
            };
            let object = |instance: OldInstance<'a>| {
                let object = Object::new(address.clone(), resource_type.to_owned(), instance.attributes);
                Object { tainted: instance.tainted, old_id: instance.id.filter(|id| !id.is_empty()), ..object }
            };
            objects.extend(primary.map(object));
            objects.extend(tainted.into_iter().flatten().flatten().map(|it| Object { tainted: true, ..object(it) }));
            let deposed = deposed.into_iter().flatten().flatten().enumerate();
            objects.extend(deposed.map(|(number, it)| Object { deposed: Some(number.to_string()), ..object(it) }));
        }
        objects
    }
}
