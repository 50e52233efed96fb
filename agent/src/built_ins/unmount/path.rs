//! Renders the template in `with.path`. No field's value can widen the path or point it elsewhere.

use std::cell::Cell;
use std::path::PathBuf;

use lastrites_protocol::template::{Values, fill};

pub(super) fn render(template: &str, values: Values<'_>) -> Result<PathBuf, String> {
    let is_at_start = Cell::new(template.starts_with("{{"));
    let path = fill(template, values, |value| match (is_at_start.replace(false), value) {
        (_, "") => Err("is empty".to_owned()),
        (true, _) if value.bytes().all(|byte| byte == b'/') => Err("is only a slash".to_owned()),
        (false, _) if value.contains('/') => {
            Err("contains a slash, which is allowed only in a field at the start of the path".to_owned())
        }
        _ => Ok(value.to_owned()),
    })?;
    let problem = if !path.starts_with('/') {
        "is relative: start it with a slash"
    } else if path.split('/').any(|part| part == "." || part == "..") {
        "contains `.` or `..`: give it in full"
    } else if path.contains(char::is_control) {
        "contains a control character: remove it"
    } else {
        return Ok(PathBuf::from(path).components().collect());
    };
    Err(format!("the path {path:?} {problem}"))
}

#[cfg(test)]
mod tests {
    use lastrites_protocol::Vars;

    use super::*;

    fn render_with(template: &str, value: &str) -> Result<PathBuf, String> {
        render(
            template,
            Values { node_name: value, instance_id: "i-1", vars: &Vars::from([("x".into(), value.into())]) },
        )
    }

    #[test]
    fn a_field_is_a_whole_path_at_the_start_and_one_name_anywhere_else() {
        assert_eq!(render_with("{{ vars.x }}/{{ node.instance_id }}", "/mnt//a/").unwrap().as_os_str(), "/mnt/a/i-1");
        assert_eq!(render_with("/mnt/{{ node.name }}", "a 'b\"?*").unwrap().as_os_str(), "/mnt/a 'b\"?*");
    }

    #[test]
    fn no_field_can_widen_or_redirect_the_path() {
        for value in ["", ".", "..", "/", "a/..", "a/b", "a\n", "a\0"] {
            assert!(render_with("/mnt/{{ node.name }}", value).is_err(), "{value:?}");
        }
        for value in ["", "//", "data", "/mnt/a/..", "/."] {
            assert!(render_with("{{ vars.x }}/data", value).is_err(), "{value:?}");
        }
        assert!(render_with("/mnt/a/{{ vars.x }}{{ vars.x }}", ".").is_err());
    }
}
