//! OpenID Connect for CI: verifies an ID token, and finds the trust rule that admits it.

mod claims;
mod crypto;
mod key_set;
mod rule;
mod tenants;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Algorithm, Validation};
use lastrites_model::api::{Code, KeyName, NamespaceName, Problem};
use lastrites_model::excerpt;
use reqwest::Url;
use serde::Deserialize;

use self::claims::Claims;
use self::key_set::KeySet;
pub(crate) use self::rule::Rule;
use self::rule::RuleTable;

/// Several times the size of any CI service's token.
const TOKEN_LIMIT: usize = 16 << 10;
/// For clocks that differ.
const LEEWAY_SECONDS: u64 = 30;

/// An `[oidc.NAME]` table of the controller's config.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct IssuerTable {
    issuer: String,
    audience: String,
    ca_file: Option<PathBuf>,
    #[serde(default)]
    private: bool,
    rule: Vec<RuleTable>,
}

#[derive(Debug, Default)]
pub(crate) struct Issuers(BTreeMap<String, Issuer>);

#[derive(Debug)]
struct Issuer {
    name: KeyName,
    audience: String,
    keys: KeySet,
    rules: Vec<Rule>,
}

/// A token that a rule has admitted.
pub(crate) struct Admitted<'a> {
    pub(crate) rule: &'a Rule,
    /// The repository and the run.
    pub(crate) identity: String,
}

impl Issuers {
    /// Contacts no issuer. Relative paths start at `directory`.
    pub(crate) fn new(tables: BTreeMap<KeyName, IssuerTable>, directory: &Path) -> Result<Self, String> {
        let mut issuers = BTreeMap::new();
        for (name, table) in tables {
            let (url, in_table) = (table.issuer.clone(), |why| format!("[oidc.{name}]: {why}"));
            if let Some(other) = issuers.insert(url, Issuer::new(&name, table, directory).map_err(in_table)?) {
                return Err(in_table(format!("[oidc.{}] has the same issuer: put all of its rules there", other.name)));
            }
        }
        Ok(Self(issuers))
    }

    pub(crate) fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.0.values().flat_map(|issuer| &issuer.rules)
    }

    /// Anyone can get a valid token from a public issuer, so a refusal shows no value from a rule.
    pub(crate) async fn admit(&self, token: &str, namespace: Option<&NamespaceName>) -> Result<Admitted<'_>, Problem> {
        let (issuer, claims) = self.verify(token).await?;
        let identity = claims.identity();
        let matching = issuer.rules.iter().filter(|rule| rule.matches(&claims));
        let usable: Vec<_> = matching.filter(|rule| namespace.is_none_or(|name| rule.covers(name))).collect();
        let namespaces: BTreeSet<_> = usable.iter().map(|rule| rule.namespace.as_str()).collect();
        if namespace.is_none() && namespaces.len() > 1 {
            let names = Vec::from_iter(namespaces).join(" and ");
            return Err(Problem::invalid(format!("{identity} is trusted in the namespaces {names}"))
                .hint("Select one with --namespace or LASTRITES_NAMESPACE."));
        }
        let rule = usable.into_iter().rev().max_by_key(|rule| (rule.key.role, rule.key.selector.is_empty()));
        let rule = rule.ok_or_else(|| {
            let place = namespace.map(|name| format!(" in namespace {name}")).unwrap_or_default();
            let names: BTreeSet<_> = issuer.rules.iter().flat_map(Rule::claim_names).collect();
            let own: Vec<_> = names.into_iter().map(|name| format!("{name} = {}", claims.shown(name))).collect();
            refusal(&format!("no rule admits {identity}{place}, which has {}", own.join(", ")))
        })?;
        Ok(Admitted { rule, identity })
    }

    async fn verify(&self, token: &str) -> Result<(&Issuer, Claims), Problem> {
        let malformed =
            || refusal("it is not a signed JSON Web Token").hint("Give only the token, which starts with eyJ.");
        let token = Some(token).filter(|token| token.len() <= TOKEN_LIMIT).ok_or_else(malformed)?;
        // Used only to choose the issuer and its key, and to explain a refusal.
        let unverified = jsonwebtoken::dangerous::insecure_decode::<Claims>(token).map_err(|_| malformed())?;
        let (header, claimed) = (unverified.header, unverified.claims);
        let found = claimed.text("iss").and_then(|url| self.0.get_key_value(&*url));
        let (url, issuer) = found.ok_or_else(|| {
            refusal(&format!("its issuer {} is not trusted", claimed.shown("iss")))
                .hint("An `issuer` in the controller's config must be exactly that, including any slash at the end.")
        })?;
        if !crypto::ALGORITHMS.contains(&header.alg) {
            return Err(refusal(&format!("its algorithm {:?} is not one of {:?}", header.alg, crypto::ALGORITHMS)));
        }
        let key_id = header.kid.unwrap_or_default();
        let key = issuer.keys.find(&key_id, header.alg).await?;
        let key =
            key.ok_or_else(|| refusal(&format!("its issuer has no {:?} key {:?}", header.alg, excerpt(&key_id, 80))))?;
        match jsonwebtoken::decode(token, &key, &issuer.validation(url, header.alg)) {
            Ok(verified) => Ok((issuer, verified.claims)),
            Err(error) if *error.kind() == ErrorKind::ExpiredSignature => Err(refusal("it has expired")
                .hint("Run `lastrites whoami` at the start of the job, and end the job within its rule's `ttl`.")),
            Err(error) => Err(refusal(&match error.kind() {
                ErrorKind::ImmatureSignature => "it is not valid yet: check the controller's clock".to_owned(),
                ErrorKind::InvalidAudience => {
                    format!("its audience is {}, and not {:?}", claimed.shown("aud"), issuer.audience)
                }
                ErrorKind::MissingRequiredClaim(name) | ErrorKind::InvalidClaimFormat(name) => {
                    format!("it has no valid `{name}`")
                }
                _ => "its signature is wrong".to_owned(),
            })),
        }
    }
}

impl Issuer {
    fn new(name: &KeyName, table: IssuerTable, directory: &Path) -> Result<Self, String> {
        let IssuerTable { issuer, audience, ca_file, private, rule } = table;
        let is_plain = |url: &Url| url.scheme() == "https" && url.query().is_none() && issuer.trim() == issuer;
        let url = Url::parse(&issuer)
            .ok()
            .filter(is_plain)
            .ok_or("`issuer` must be an https:// URL, exactly as in a token's `iss`")?;
        if audience.trim().is_empty() {
            return Err("`audience` is empty: use the controller's URL".to_owned());
        }
        let tenants = tenants::of(url.host_str().unwrap_or_default(), private)?;
        let check = |(rule, number): (RuleTable, u32)| {
            rule.check(name, [&issuer, &audience], &tenants).map_err(|why| format!("rule {number}: {why}"))
        };
        let rules = rule.into_iter().zip(1..).map(check).collect::<Result<_, _>>()?;
        let keys = KeySet::new(&issuer, ca_file.map(|file| directory.join(file)).as_deref())?;
        crypto::install();
        Ok(Self { name: name.clone(), audience, keys, rules })
    }

    fn validation(&self, url: &str, algorithm: Algorithm) -> Validation {
        let mut validation = Validation::new(algorithm);
        validation.set_required_spec_claims(&["iss", "aud", "exp", "sub"]);
        validation.set_issuer(&[url]);
        validation.set_audience(&[&self.audience]);
        Validation { leeway: LEEWAY_SECONDS, validate_nbf: true, ..validation }
    }
}

fn refusal(why: &str) -> Problem {
    Problem::new(Code::Unauthorized, format!("the controller refused the ID token: {why}"))
        .hint("Compare the job with the `[oidc]` tables in the controller's config.")
}
