//! Validates labels and vars, and merges vars with their defaults.

use std::collections::BTreeMap;

use lastrites_protocol::{Vars, var_env_name};

use crate::excerpt;

pub type Labels = BTreeMap<String, String>;

const COUNT_LIMIT: usize = 256;
const TOTAL_LIMIT: usize = 256 << 10;
const NAME_LIMIT: usize = 128;
/// Linux refuses to start a program with an environment variable of over 128 KiB.
const VAR_VALUE_LIMIT: usize = 127 << 10;

/// Checks one node's labels and vars, including their combined size.
pub fn check_labels_and_vars(labels: &Labels, vars: &Vars) -> Result<(), String> {
    check_labels(labels)?;
    check_vars(vars)?;
    check_size("labels and vars", size(labels) + size(vars))
}

pub fn check_labels(labels: &Labels) -> Result<(), String> {
    check_count("labels", labels)?;
    for (name, value) in labels {
        check_name("label", name, "_-./:")?;
        if value.is_empty() {
            return Err(format!("label {name} has an empty value"));
        }
        if value.contains(char::is_control) {
            return Err(format!("the value of label {name} contains a control character"));
        }
    }
    check_size("labels", size(labels))
}

pub fn check_vars(vars: &Vars) -> Result<(), String> {
    check_count("vars", vars)?;
    check_size("vars", size(vars))?;
    let mut env_names = BTreeMap::new();
    for (name, value) in vars {
        check_var(name, value)?;
        if let Some(other) = env_names.insert(var_env_name(name), name) {
            return Err(format!(
                "vars {other} and {name} would both become {}: remove or rename one",
                var_env_name(name)
            ));
        }
    }
    Ok(())
}

pub(crate) fn check_var(name: &str, value: &str) -> Result<(), String> {
    check_name("var", name, "_-")?;
    if value.contains('\0') {
        return Err(format!("var {name} contains a NUL byte, which is not allowed in an environment variable"));
    }
    if value.len() > VAR_VALUE_LIMIT {
        return Err(format!("var {name} is over the limit of {} KiB for one value", VAR_VALUE_LIMIT >> 10));
    }
    Ok(())
}

/// `overrides` replaces each var in `base` that has the same environment variable name.
pub fn overlay_vars(mut base: Vars, overrides: &Vars) -> Vars {
    let overridden: Vec<String> = overrides.keys().map(|name| var_env_name(name)).collect();
    base.retain(|name, _| !overridden.contains(&var_env_name(name)));
    base.extend(overrides.clone());
    base
}

fn check_name(what: &str, name: &str, punctuation: &str) -> Result<(), String> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || punctuation.contains(c);
    if (1..=NAME_LIMIT).contains(&name.len()) && name.chars().all(allowed) {
        return Ok(());
    }
    let shown = excerpt(name, 40);
    Err(format!(
        "\"{shown}\" is not a valid {what} name: use 1 to {NAME_LIMIT} letters, digits or any of {punctuation}"
    ))
}

fn check_count(what: &str, pairs: &BTreeMap<String, String>) -> Result<(), String> {
    match pairs.len() {
        count if count > COUNT_LIMIT => Err(format!("{count} {what} are over the limit of {COUNT_LIMIT}")),
        _ => Ok(()),
    }
}

fn check_size(what: &str, bytes: usize) -> Result<(), String> {
    match bytes {
        0..=TOTAL_LIMIT => Ok(()),
        _ => Err(format!("{what} total {bytes} bytes, which is over the limit of {} KiB", TOTAL_LIMIT >> 10)),
    }
}

fn size(pairs: &BTreeMap<String, String>) -> usize {
    pairs.iter().map(|(name, value)| name.len() + value.len()).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pairs(pairs: &[(&str, &str)]) -> Vars {
        pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect()
    }

    #[test]
    fn a_node_var_overrides_a_default_with_the_same_environment_name() {
        let merged = overlay_vars(pairs(&[("data-dir", "/a"), ("keep", "1")]), &pairs(&[("DATA_DIR", "/b")]));
        assert_eq!(merged, pairs(&[("DATA_DIR", "/b"), ("keep", "1")]));
    }

    #[test]
    fn two_vars_with_one_environment_name_are_refused() {
        assert!(check_vars(&pairs(&[("a-b", ""), ("A_B", "")])).unwrap_err().contains("LASTRITES_VAR_A_B"));
    }

    #[test]
    fn input_at_a_limit_is_accepted_and_one_more_is_refused() {
        let many = |count: usize| (0..count).map(|n| (format!("k{n}"), "v".to_owned())).collect::<Vars>();
        assert_eq!(check_labels_and_vars(&many(256), &many(256)), Ok(()));
        assert!(check_labels_and_vars(&many(257), &many(0)).unwrap_err().contains("257 labels"));
        assert!(check_labels_and_vars(&many(0), &many(257)).unwrap_err().contains("257 vars"));

        let vars = pairs(&[("a", &"x".repeat(100 << 10))]);
        let free = TOTAL_LIMIT - size(&vars) - 1;
        assert_eq!(check_labels_and_vars(&pairs(&[("l", &"x".repeat(free))]), &vars), Ok(()));
        assert!(check_labels_and_vars(&pairs(&[("l", &"x".repeat(free + 1))]), &vars).unwrap_err().contains("256 KiB"));
    }
}
