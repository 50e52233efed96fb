//! A state as `terraform show -json` prints it, alone or inside a plan.

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::object::Object;

#[derive(Deserialize)]
pub(crate) struct Values<'a> {
    #[serde(borrow)]
    root_module: Option<Module<'a>>,
}

#[derive(Deserialize)]
struct Module<'a> {
    #[serde(borrow, default)]
    resources: Vec<Resource<'a>>,
    #[serde(borrow, default)]
    child_modules: Vec<Module<'a>>,
}

#[derive(Deserialize)]
struct Resource<'a> {
    address: String,
    deposed_key: Option<String>,
    mode: String,
    #[serde(rename = "type")]
    resource_type: String,
    #[serde(default)]
    depends_on: Vec<String>,
    #[serde(borrow)]
    values: Option<&'a RawValue>,
}

impl<'a> Values<'a> {
    /// Those that Terraform manages: no data sources.
    pub(crate) fn objects(self) -> Vec<Object<'a>> {
        let (mut objects, mut modules) = (Vec::new(), Vec::from_iter(self.root_module));
        while let Some(Module { resources, child_modules }) = modules.pop() {
            for resource in resources.into_iter().filter(|resource| resource.mode == "managed") {
                let Resource { address, deposed_key, resource_type, depends_on, values, .. } = resource;
                objects.push(Object { address, deposed: deposed_key, resource_type, depends_on, values });
            }
            modules.extend(child_modules.into_iter().rev());
        }
        objects
    }
}
