//! The configuration section of a plan's JSON: the variables, and the blocks of the lastrites provider.

use std::collections::{HashMap, HashSet};

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Configuration {
    root_module: RootModule,
    provider_config: HashMap<String, ProviderBlock>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RootModule {
    variables: HashMap<String, Variable>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Variable {
    /// Only OpenTofu reports this.
    ephemeral: bool,
    default: Option<IgnoredAny>,
    required: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ProviderBlock {
    name: String,
    full_name: String,
    module_address: Option<String>,
    expressions: HashMap<String, Value>,
}

impl Configuration {
    /// Each variable's name, and whether it is required.
    pub(crate) fn ephemeral_variables(&self) -> impl Iterator<Item = (&str, bool)> {
        let ephemeral = self.root_module.variables.iter().filter(|(_, variable)| variable.ephemeral);
        ephemeral.map(|(name, variable)| (name.as_str(), variable.required && variable.default.is_none()))
    }

    /// Whether all of the provider's blocks have the same controller, API key and namespace. Terraform also lists a module that
    /// only uses the provider as a block.
    pub(crate) fn has_one_key(&self) -> bool {
        let access = |block: &ProviderBlock| {
            let given = ["url", "api_key", "namespace"].map(|name| block.expressions.get(name).map(Value::to_string));
            // The same variable name may mean a different variable in each module.
            (block.module_address.clone().filter(|_| given != [None, None, None]), given)
        };
        self.blocks().map(access).collect::<HashSet<_>>().len() <= 1
    }

    /// Whether any provider block has this setting.
    pub(crate) fn sets(&self, setting: &str) -> bool {
        self.blocks().any(|block| block.expressions.contains_key(setting))
    }

    /// Whether any provider block has this setting with a value other than the constant `true`.
    pub(crate) fn may_turn_off(&self, setting: &str) -> bool {
        self.blocks().any(|block| block.expressions.get(setting).is_some_and(|it| it["constant_value"] != true))
    }

    fn blocks(&self) -> impl Iterator<Item = &ProviderBlock> {
        self.provider_config
            .values()
            .filter(|block| block.name == "lastrites" || block.full_name.ends_with("/lastrites"))
    }
}
