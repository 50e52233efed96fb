//! A state as `terraform show -json` prints it, alone or inside a plan.

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::document::object::{self, Object};

#[derive(Deserialize)]
pub(crate) struct Values<'a> {
    #[serde(borrow)]
    root_module: Option<Module<'a>>,
}

#[derive(Deserialize)]
struct Module<'a> {
    address: Option<String>,
    #[serde(borrow, default)]
    resources: Vec<Resource<'a>>,
    #[serde(borrow, default)]
    child_modules: Vec<Module<'a>>,
}

#[derive(Deserialize)]
struct Resource<'a> {
    address: String,
    deposed_key: Option<String>,
    #[serde(default)]
    tainted: bool,
    /// Terraform 0.12 includes neither the index nor the module in the address.
    index: Option<serde_json::Value>,
    mode: String,
    #[serde(rename = "type")]
    resource_type: String,
    #[serde(default)]
    depends_on: Vec<String>,
    #[serde(borrow)]
    values: Option<&'a RawValue>,
}

impl<'a> Values<'a> {
    /// The managed objects, without data sources.
    pub(crate) fn objects(self) -> Vec<Object<'a>> {
        let (mut objects, mut modules) = (Vec::new(), Vec::from_iter(self.root_module));
        while let Some(Module { address: module, resources, child_modules }) = modules.pop() {
            for resource in resources.into_iter().filter(|resource| resource.mode == "managed") {
                let Resource { mut address, deposed_key, tainted, index, resource_type, depends_on, values, .. } =
                    resource;
                if let Some(module) = module.as_ref().filter(|_| !address.starts_with("module.")) {
                    address = format!("{module}.{address}");
                }
                if let Some(index) = index.filter(|_| !address.ends_with(']')) {
                    address += &object::index(&index);
                }
                objects.push(Object {
                    deposed: deposed_key,
                    tainted,
                    depends_on,
                    ..Object::new(address, resource_type, values)
                });
            }
            modules.extend(child_modules.into_iter().rev());
        }
        objects
    }
}
