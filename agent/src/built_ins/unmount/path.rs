//! Fills in `with.path`, so that no field can make it name more than the runbook meant.

use std::cell::Cell;
use std::path::PathBuf;

use lastrites_protocol::template::{Values, fill};

pub(super) fn filled(template: &str, values: Values<'_>) -> Result<PathBuf, String> {
    let leads = Cell::new(template.starts_with("{{"));
    let path = fill(template, values, |value| match (leads.replace(false), value) {
        (_, "") => Err("is empty".to_owned()),
        (true, _) if value.bytes().all(|byte| byte == b'/') => Err("is only a slash".to_owned()),
        (false, _) if value.contains('/') => Err("holds a slash, as only a field that begins the path may".to_owned()),
        _ => Ok(value.to_owned()),
    })?;
    let fault = if !path.starts_with('/') {
        "is relative: begin it with a slash"
    } else if path.split('/').any(|part| part == "." || part == "..") {
        "holds `.` or `..`: give it in full"
    } else if path.contains(char::is_control) {
        "holds a control character"
    } else {
        return Ok(PathBuf::from(path).components().collect());
    };
    Err(format!("the path {path:?} {fault}"))
}

#[cfg(test)]
mod tests {
    use lastrites_protocol::Vars;

    use super::*;

    fn with(template: &str, value: &str) -> Result<PathBuf, String> {
        filled(
            template,
            Values { node_name: value, instance_id: "i-1", vars: &Vars::from([("x".into(), value.into())]) },
        )
    }

    #[test]
    fn a_field_is_a_whole_path_at_the_start_and_one_name_anywhere_else() {
        assert_eq!(with("{{ vars.x }}/{{ node.instance_id }}", "/mnt//a/").unwrap().as_os_str(), "/mnt/a/i-1");
        assert_eq!(with("/mnt/{{ node.name }}", "a 'b\"?*").unwrap().as_os_str(), "/mnt/a 'b\"?*");
    }

    #[test]
    fn no_field_widens_the_path_or_leads_it_elsewhere() {
        for value in ["", ".", "..", "/", "a/..", "a/b", "a\n", "a\0"] {
            assert!(with("/mnt/{{ node.name }}", value).is_err(), "{value:?}");
        }
        for value in ["", "//", "data", "/mnt/a/..", "/."] {
            assert!(with("{{ vars.x }}/data", value).is_err(), "{value:?}");
        }
        assert!(with("/mnt/a/{{ vars.x }}{{ vars.x }}", ".").is_err());
    }
}
