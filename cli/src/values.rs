//! Parses the values of flags that several commands share.

use std::collections::BTreeMap;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use lastrites_client::Selector;
use lastrites_model::api::{Problem, Reason};
use lastrites_model::runbook::IfUnreachable;
use lastrites_model::{millis, parse_duration, printable};

pub(crate) type Pair = (String, String);

pub(crate) fn pair(text: &str) -> Result<Pair, &'static str> {
    let (key, value) = text.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("expected K=V")?;
    Ok((key.to_owned(), value.to_owned()))
}

/// Refuses `a=b,c=d`, which a selector and a table would show as two labels.
pub(crate) fn label(text: &str) -> Result<Pair, &'static str> {
    let (key, value) = pair(text)?;
    match value.split(',').skip(1).any(|part| part.contains('=')) {
        true => Err("this looks like several labels: repeat the flag for each"),
        false => Ok((key, value)),
    }
}

/// Collects pairs into a map. Refuses a key that has two different values, because either could be the intended
/// value.
pub(crate) fn by_key<V: PartialEq>(
    what: &str,
    pairs: impl IntoIterator<Item = (String, V)>,
) -> Result<BTreeMap<String, V>, Problem> {
    let mut map = BTreeMap::new();
    for (key, value) in pairs {
        if map.get(&key).is_some_and(|other| *other != value) {
            return Err(Problem::invalid(format!("{what} {} is given twice, with different values", printable(&key)))
                .hint("Give it once."));
        }
        map.insert(key, value);
    }
    Ok(map)
}

/// Combines a repeated `--selector` into one selector that requires all of the labels. None if the flag was not
/// given.
pub(crate) fn combine_selectors(selectors: &[Selector]) -> Result<Option<Selector>, Problem> {
    let all = selectors.iter().map(Selector::to_string).reduce(|all, more| format!("{all},{more}"));
    all.map(|all| all.parse()).transpose().map_err(|why| Problem::invalid(format!("--selector: {why}")))
}

/// The value of `--ttl`. None means `never`.
#[derive(Clone)]
pub(crate) struct Lifetime(pub(crate) Option<Duration>);

pub(crate) fn lifetime(text: &str) -> Result<Lifetime, String> {
    if text == "never" {
        return Ok(Lifetime(None));
    }
    match parse_duration(text).map_err(|why| why + ", or `never`")? {
        ttl if millis(ttl) == 0 => Err("it would expire at once: use `never` for no expiry".to_owned()),
        ttl => Ok(Lifetime(Some(ttl))),
    }
}

pub(crate) fn reason() -> impl TypedValueParser<Value = Reason> {
    // Only a drain and a resume have the reason `stop`.
    PossibleValuesParser::new(
        Reason::ALL.iter().filter(|reason| **reason != Reason::Stop).map(|reason| reason.as_str()),
    )
    .try_map(|name| name.parse::<Reason>())
}

pub(crate) fn if_unreachable() -> impl TypedValueParser<Value = IfUnreachable> {
    PossibleValuesParser::new(IfUnreachable::ALL.iter().map(|it| it.as_str()))
        .try_map(|name| name.parse::<IfUnreachable>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_may_be_empty_or_contain_equals_signs_but_a_key_may_not() {
        assert_eq!(pair("dsn=a=b"), Ok(("dsn".into(), "a=b".into())));
        assert_eq!(pair("flag="), Ok(("flag".into(), String::new())));
        assert!(pair("=x").is_err() && pair("x").is_err());
    }

    #[test]
    fn a_key_may_repeat_only_with_the_same_value() {
        assert!(by_key("var", [("a".into(), 1), ("a".into(), 1)]).is_ok());
        assert!(by_key("var", [("a".into(), 1), ("a".into(), 2)]).is_err());
    }
}
