//! Template fields: the `{{ … }}` placeholders in a built-in's `with`. They are filled in where the step runs,
//! because a step's body is the same for every node.

use std::collections::BTreeMap;

use crate::{Vars, var_env_name};

const FILLED_LIMIT: usize = 2 << 20;

/// A part of a template: literal text or a field.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Piece<'a> {
    Text(&'a str),
    NodeName,
    InstanceId,
    Var(&'a str),
}

/// The values for template fields. All of them are untrusted text.
#[derive(Debug, Clone, Copy)]
pub struct Values<'a> {
    pub node_name: &'a str,
    pub instance_id: &'a str,
    pub vars: &'a Vars,
}

/// Splits a template into text and fields.
pub fn pieces(template: &str) -> Result<Vec<Piece<'_>>, String> {
    let (mut pieces, mut rest) = (Vec::new(), template);
    while let Some(mut at) = rest.find("{{") {
        // In `{{{ x }}`, the first brace is text.
        at += rest[at + 2..].bytes().take_while(|byte| *byte == b'{').count();
        let (field, after) = rest[at + 2..].split_once("}}").ok_or("a `{{` has no `}}` after it")?;
        let is_var =
            |name: &&str| !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"_-".contains(&b));
        let piece = match field.trim() {
            "node.name" => Piece::NodeName,
            "node.instance_id" => Piece::InstanceId,
            other => Piece::Var(other.strip_prefix("vars.").filter(is_var).ok_or_else(|| {
                let shown: String = other.chars().take(40).collect();
                format!(
                    "{shown:?} is not a template field: use {{{{ node.name }}}}, {{{{ node.instance_id }}}} or {{{{ vars.NAME }}}}"
                )
            })?),
        };
        pieces.extend([Piece::Text(&rest[..at]), piece]);
        rest = after;
    }
    pieces.push(Piece::Text(rest));
    Ok(pieces)
}

/// Replaces each field with its value. `escape` makes a value safe for its destination, or returns why it
/// cannot. Fields inside a value are not expanded.
pub fn fill(
    template: &str,
    values: Values<'_>,
    escape: impl Fn(&str) -> Result<String, String>,
) -> Result<String, String> {
    let vars: BTreeMap<_, _> = values.vars.iter().map(|(name, value)| (var_env_name(name), value)).collect();
    let mut filled = String::new();
    for piece in pieces(template)? {
        let (what, value) = match piece {
            Piece::Text(text) => {
                filled += text;
                continue;
            }
            Piece::NodeName => ("the node's name".to_owned(), values.node_name),
            Piece::InstanceId => ("the node's instance id".to_owned(), values.instance_id),
            Piece::Var(name) => {
                let found = vars.get(&var_env_name(name));
                let missing = || format!("the var {name} is not set, on the node or in the runbook's [vars]");
                (format!("the var {name}"), found.ok_or_else(missing)?.as_str())
            }
        };
        filled += &escape(value).map_err(|why| format!("{what} {why}"))?;
        if filled.len() > FILLED_LIMIT {
            return Err(format!(
                "with its template fields filled in, the text is over the limit of {} MiB",
                FILLED_LIMIT >> 20
            ));
        }
    }
    Ok(filled)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(template: &str) -> Result<String, String> {
        let vars = Vars::from([("data-dir".to_owned(), "{{ node.name }}".to_owned())]);
        fill(template, Values { node_name: "web", instance_id: "i-1", vars: &vars }, |value| Ok(format!("<{value}>")))
    }

    #[test]
    fn only_values_are_escaped_and_values_are_not_expanded_again() {
        let text = filled("{{{node.name}}}/{{ node.instance_id }}}} {{ vars.DATA_DIR }}");
        assert_eq!(text.unwrap(), "{<web>}/<i-1>}} <{{ node.name }}>");
    }

    #[test]
    fn many_fields_with_a_large_var_are_refused_before_they_fill_the_memory() {
        let vars = Vars::from([("x".to_owned(), "x".repeat(64 << 10))]);
        let values = Values { node_name: "web", instance_id: "i-1", vars: &vars };
        let filled = |count| fill(&"{{vars.x}}".repeat(count), values, |value| Ok(value.to_owned())).map(|it| it.len());
        assert_eq!(filled(32), Ok(2 << 20));
        assert!([33, 100_000].iter().all(|count| filled(*count).unwrap_err().contains("2 MiB")));
    }

    #[test]
    fn a_field_that_cannot_be_filled_is_an_error_and_never_empty() {
        for (template, cause) in
            [("{{ vars.x }}", "var x"), ("{{ name }}", "\"name\""), ("{{ vars. }}", "\"vars.\""), ("a{{", "`}}`")]
        {
            assert!(filled(template).unwrap_err().contains(cause), "{template}");
        }
    }
}
