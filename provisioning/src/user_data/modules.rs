//! Whether cloud-init, given a user's cloud-configs, still has the module that runs our script.

use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::contents::{CLOUD_CONFIG, Content, JSON_PATCH, from_yaml};

/// In the order of [`CloudConfig::lists`]. The module works in any, and an image has it in the last.
const LISTS: [&str; 3] = ["cloud_init_modules", "cloud_config_modules", "cloud_final_modules"];

/// A list that is null is set too, and empty.
#[derive(Default, Deserialize)]
#[serde(default)]
struct CloudConfig {
    #[serde(deserialize_with = "set")]
    cloud_init_modules: Option<Value>,
    #[serde(deserialize_with = "set")]
    cloud_config_modules: Option<Value>,
    #[serde(deserialize_with = "set")]
    cloud_final_modules: Option<Value>,
    merge_how: Option<Value>,
    merge_type: Option<Value>,
}

/// Of a JSON patch.
#[derive(Deserialize)]
struct Operation {
    op: String,
    path: String,
    #[serde(default)]
    value: Value,
}

/// What becomes of a list that an earlier part has set too.
#[derive(Clone, Copy)]
enum Merge {
    Replace,
    Extend,
    Keep,
}

/// For each of [`LISTS`], whether it has `scripts-user`. None until a part sets it.
#[derive(Default)]
pub(super) struct Modules([Option<bool>; 3]);

impl Modules {
    /// The error says where, in that part, its YAML cannot be read.
    pub(super) fn merge(&mut self, content: &Content) -> Result<(), String> {
        // The mistakes of a part that names no list are not ours to find.
        if !LISTS.iter().any(|list| content.text.contains(list)) {
            return Ok(());
        }
        if content.media_type == CLOUD_CONFIG {
            let config: CloudConfig = from_yaml(&content.text)?;
            let rules = config.merge_how.as_ref().or(config.merge_type.as_ref()).map(Value::to_string);
            let merge = Merge::by(&(rules.unwrap_or_default() + content.merge_type.as_deref().unwrap_or_default()));
            for (at, list) in config.lists().into_iter().enumerate() {
                list.inspect(|list| self.set(at, has_scripts_user(list), merge));
            }
        } else if content.media_type == JSON_PATCH {
            // Its first line is a comment to YAML.
            from_yaml::<Vec<Operation>>(&content.text)?.iter().for_each(|operation| self.patch(operation));
        }
        Ok(())
    }

    pub(super) fn lack_scripts_user(&self) -> bool {
        matches!(self.0, [None | Some(false), None | Some(false), Some(false)])
    }

    fn patch(&mut self, Operation { op, path, value }: &Operation) {
        let mut path = path.split('/').skip(1);
        let Some(at) = path.next().and_then(|key| LISTS.iter().position(|list| *list == key)) else { return };
        match (op.as_str(), path.next()) {
            ("add" | "replace", None) => self.set(at, has_scripts_user(value), Merge::Replace),
            ("add" | "replace", Some(_)) if is_scripts_user(value) => self.set(at, true, Merge::Extend),
            ("remove", None) => self.0[at] = None,
            _ => {}
        }
    }

    fn set(&mut self, at: usize, has: bool, merge: Merge) {
        self.0[at] = Some(match (self.0[at], merge) {
            (None, _) | (_, Merge::Replace) => has,
            (Some(had), Merge::Extend) => had || has,
            (Some(had), Merge::Keep) => had,
        });
    }
}

impl CloudConfig {
    fn lists(&self) -> [Option<&Value>; 3] {
        [&self.cloud_init_modules, &self.cloud_config_modules, &self.cloud_final_modules].map(Option::as_ref)
    }
}

impl Merge {
    /// The rules are text, such as `list(append)+dict(recurse_array)`, or the same words in a list.
    fn by(rules: &str) -> Self {
        let has = |words: &[&str]| rules.split(|c: char| !c.is_alphabetic() && c != '_').any(|it| words.contains(&it));
        if rules.is_empty() || has(&["replace"]) {
            Self::Replace
        } else if has(&["append", "prepend"]) && has(&["recurse_array", "recurse_list"]) {
            Self::Extend
        } else {
            Self::Keep
        }
    }
}

fn set<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(deserializer).map(Some)
}

fn has_scripts_user(list: &Value) -> bool {
    list.as_array().is_some_and(|modules| modules.iter().any(is_scripts_user))
}

/// A module is a name, `[name, frequency]` or `{name: …}`, and its name may be that of its file.
fn is_scripts_user(module: &Value) -> bool {
    let name = [module, &module[0], &module["name"]].into_iter().find_map(Value::as_str).unwrap_or_default();
    name.trim().replace('-', "_").trim_start_matches("cc_").trim_end_matches(".py") == "scripts_user"
}
