//! Determines whether a user's cloud-configs remove `scripts-user`, the cloud-init module that runs the install
//! script.

use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::contents::{CLOUD_CONFIG, Content, JSON_PATCH, from_yaml};

/// In the same order as [`CloudConfig::lists`]. The module works in any list. Images have it in the last list.
const LISTS: [&str; 3] = ["cloud_init_modules", "cloud_config_modules", "cloud_final_modules"];

/// A list that is null counts as set and empty.
#[derive(Default, Deserialize)]
#[serde(default)]
struct CloudConfig {
    #[serde(deserialize_with = "present")]
    cloud_init_modules: Option<Value>,
    #[serde(deserialize_with = "present")]
    cloud_config_modules: Option<Value>,
    #[serde(deserialize_with = "present")]
    cloud_final_modules: Option<Value>,
    merge_how: Option<Value>,
    merge_type: Option<Value>,
}

/// One operation of a JSON patch.
#[derive(Deserialize)]
struct PatchOperation {
    op: String,
    path: String,
    #[serde(default)]
    value: Value,
}

/// How a list is merged with the same list from an earlier part.
#[derive(Clone, Copy)]
enum MergeRule {
    Replace,
    Extend,
    Keep,
}

/// For each of [`LISTS`], whether the list contains `scripts-user`. None until a part sets the list.
#[derive(Default)]
pub(super) struct Modules([Option<bool>; 3]);

impl Modules {
    /// Applies one part. The error gives the position of invalid YAML within that part.
    pub(super) fn merge(&mut self, content: &Content) -> Result<(), String> {
        // A part that mentions no list cannot affect the result, so its errors are not reported.
        if !LISTS.iter().any(|list| content.text.contains(list)) {
            return Ok(());
        }
        if content.media_type == CLOUD_CONFIG {
            let config: CloudConfig = from_yaml(&content.text)?;
            let rules = config.merge_how.as_ref().or(config.merge_type.as_ref()).map(Value::to_string);
            let merge =
                MergeRule::parse(&(rules.unwrap_or_default() + content.merge_type.as_deref().unwrap_or_default()));
            for (index, list) in config.lists().into_iter().enumerate() {
                list.inspect(|list| self.set(index, has_scripts_user(list), merge));
            }
        } else if content.media_type == JSON_PATCH {
            // YAML treats the `#cloud-config-jsonp` line as a comment.
            from_yaml::<Vec<PatchOperation>>(&content.text)?.iter().for_each(|operation| self.patch(operation));
        }
        Ok(())
    }

    pub(super) fn lacks_scripts_user(&self) -> bool {
        matches!(self.0, [None | Some(false), None | Some(false), Some(false)])
    }

    fn patch(&mut self, PatchOperation { op, path, value }: &PatchOperation) {
        let mut path = path.split('/').skip(1);
        let Some(index) = path.next().and_then(|key| LISTS.iter().position(|list| *list == key)) else { return };
        match (op.as_str(), path.next()) {
            ("add" | "replace", None) => self.set(index, has_scripts_user(value), MergeRule::Replace),
            ("add" | "replace", Some(_)) if is_scripts_user(value) => self.set(index, true, MergeRule::Extend),
            ("remove", None) => self.0[index] = None,
            _ => {}
        }
    }

    fn set(&mut self, index: usize, has: bool, merge: MergeRule) {
        self.0[index] = Some(match (self.0[index], merge) {
            (None, _) | (_, MergeRule::Replace) => has,
            (Some(had), MergeRule::Extend) => had || has,
            (Some(had), MergeRule::Keep) => had,
        });
    }
}

impl CloudConfig {
    fn lists(&self) -> [Option<&Value>; 3] {
        [&self.cloud_init_modules, &self.cloud_config_modules, &self.cloud_final_modules].map(Option::as_ref)
    }
}

impl MergeRule {
    /// `rules` is text such as `list(append)+dict(recurse_array)`, or the same words in a list.
    fn parse(rules: &str) -> Self {
        let has =
            |words: &[&str]| rules.split(|c: char| !c.is_alphabetic() && c != '_').any(|word| words.contains(&word));
        if rules.is_empty() || has(&["replace"]) {
            Self::Replace
        } else if has(&["append", "prepend"]) && has(&["recurse_array", "recurse_list"]) {
            Self::Extend
        } else {
            Self::Keep
        }
    }
}

fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(deserializer).map(Some)
}

fn has_scripts_user(list: &Value) -> bool {
    list.as_array().is_some_and(|modules| modules.iter().any(is_scripts_user))
}

/// A module is a name, `[name, frequency]` or `{name: …}`. The name may be written as its file name.
fn is_scripts_user(module: &Value) -> bool {
    let name = [module, &module[0], &module["name"]].into_iter().find_map(Value::as_str).unwrap_or_default();
    name.trim().replace('-', "_").trim_start_matches("cc_").trim_end_matches(".py") == "scripts_user"
}
