//! A trust rule: the claims that a token must have, and the API key that it then gets.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use lastrites_model::api::{KeyName, KeyRequest, NamespaceName, Role};
use lastrites_model::{Labels, millis, parse_duration};
use ring::digest::{SHA256, digest};
use serde::Deserialize;
use serde_json::json;
use toml::Value;
use wildmatch::WildMatch;

use super::claims::Claims;
use super::tenants::Tenants;

/// The longest job on GitHub's own runners.
const DEFAULT_TTL: Duration = Duration::from_secs(6 * 60 * 60);
const LONGEST_TTL: Duration = Duration::from_secs(7 * 24 * 60 * 60);

/// An `[[oidc.NAME.rule]]` table of the controller's config.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RuleTable {
    claims: BTreeMap<String, Value>,
    role: String,
    #[serde(default)]
    namespace: NamespaceName,
    #[serde(default)]
    other_namespaces: BTreeSet<NamespaceName>,
    #[serde(default)]
    selector: Labels,
    ttl: Option<String>,
}

#[derive(Debug)]
pub(crate) struct Rule {
    /// For each claim, the patterns of which one must match.
    claims: BTreeMap<String, Vec<String>>,
    pub(crate) namespace: NamespaceName,
    pub(crate) key: KeyRequest,
    /// Changes with anything that decides who gets which key.
    pub(crate) hash: String,
}

impl RuleTable {
    /// `trust` is the issuer and the audience.
    pub(super) fn check(self, name: &KeyName, trust: [&str; 2], tenants: &Tenants) -> Result<Rule, String> {
        let Self { claims, role, namespace, other_namespaces, selector, ttl } = self;
        let parse_claim = |(claim, value): (String, Value)| match patterns(value) {
            Some(patterns) => Ok((claim, patterns)),
            None => Err(format!("the claim `{claim}` must be a string or a list of strings, none of them empty")),
        };
        let claims = claims.into_iter().map(parse_claim).collect::<Result<_, _>>()?;
        tenants.check(&claims)?;
        let ttl = ttl.as_deref().map_or(Ok(DEFAULT_TTL), parse_duration)?;
        if ttl > LONGEST_TTL {
            return Err("`ttl` must be at most 7d".to_owned());
        }
        let role = role.parse::<Role>().map_err(|why| format!("`role`: {why}"))?;
        let key = KeyRequest { name: name.clone(), role, ttl_ms: Some(millis(ttl)), selector, other_namespaces };
        key.check(&namespace).map_err(|problem| problem.message)?;
        let hash = hex::encode(digest(&SHA256, json!([trust, claims, namespace, key]).to_string().as_bytes()));
        Ok(Rule { claims, namespace, key, hash })
    }
}

impl Rule {
    pub(super) fn matches(&self, claims: &Claims) -> bool {
        self.claims.iter().all(|(name, patterns)| {
            claims
                .text(name)
                .is_some_and(|value| patterns.iter().any(|pattern| WildMatch::new(pattern).matches(&value)))
        })
    }

    pub(super) fn claim_names(&self) -> impl Iterator<Item = &String> {
        self.claims.keys()
    }

    pub(super) fn covers(&self, namespace: &NamespaceName) -> bool {
        self.key.role == Role::Admin || self.namespace == *namespace || self.key.other_namespaces.contains(namespace)
    }
}

/// An id or a flag may be written without quotes.
fn patterns(value: Value) -> Option<Vec<String>> {
    let pattern = |value| match value {
        Value::String(text) => Some(text).filter(|text| !text.is_empty()),
        Value::Integer(_) | Value::Boolean(_) => Some(value.to_string()),
        _ => None,
    };
    let values = if let Value::Array(values) = value { values } else { vec![value] };
    values.into_iter().map(pattern).collect::<Option<Vec<_>>>().filter(|patterns| !patterns.is_empty())
}
