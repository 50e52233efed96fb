//! Refuses a rule that would admit the repositories of strangers.
//!
//! A public issuer signs a token for anyone who has an account, with any audience. So a rule must fix a claim that
//! names its owner's account, and that no other account can get.

use std::collections::BTreeMap;

/// How much of a claim must be free of wildcards.
enum Fixed {
    All,
    /// All of it, or its start: this prefix, a name, and this separator.
    Owner(&'static str, char),
}

type Claim = (&'static str, Fixed);

/// `job_workflow_ref` is missing on purpose, because anyone can call a public reusable workflow. A repository can also
/// choose what its `sub` starts with, but not another's `repo:`.
const GITHUB: &[Claim] = &[
    ("repository", Fixed::Owner("", '/')),
    ("repository_id", Fixed::All),
    ("repository_owner", Fixed::All),
    ("repository_owner_id", Fixed::All),
    ("enterprise_id", Fixed::All),
    ("workflow_ref", Fixed::Owner("", '/')),
    ("sub", Fixed::Owner("repo:", '/')),
];
const GITLAB: &[Claim] = &[
    ("project_path", Fixed::Owner("", '/')),
    ("project_id", Fixed::All),
    ("namespace_path", Fixed::Owner("", '/')),
    ("namespace_id", Fixed::All),
    ("sub", Fixed::Owner("project_path:", '/')),
];
/// Any organization can use the names of another's projects and workspaces.
const HCP_TERRAFORM: &[Claim] = &[
    ("terraform_organization_name", Fixed::All),
    ("terraform_organization_id", Fixed::All),
    ("terraform_project_id", Fixed::All),
    ("terraform_workspace_id", Fixed::All),
    ("terraform_full_workspace", Fixed::Owner("organization:", ':')),
    ("sub", Fixed::Owner("organization:", ':')),
];
const ANY_OTHER: &[Claim] = &[("sub", Fixed::All)];

/// The claims that name an owner. None are needed for a private issuer.
pub(super) struct Tenants(Option<Vec<&'static Claim>>);

pub(super) fn of(host: &str, is_private: bool) -> Result<Tenants, String> {
    let public = match host.trim_end_matches('.') {
        "token.actions.githubusercontent.com" => GITHUB,
        "gitlab.com" => GITLAB,
        "app.terraform.io" | "app.eu.terraform.io" => HCP_TERRAFORM,
        _ if is_private => return Ok(Tenants(None)),
        // It may be a public instance of one of those.
        _ => return Ok(Tenants(Some([GITHUB, GITLAB, HCP_TERRAFORM, ANY_OTHER].into_iter().flatten().collect()))),
    };
    if is_private {
        Err(format!("anyone can get a token from {host}: remove `private`"))
    } else {
        Ok(Tenants(Some(public.iter().collect())))
    }
}

impl Tenants {
    pub(super) fn check(&self, claims: &BTreeMap<String, Vec<String>>) -> Result<(), String> {
        let Some(owners) = &self.0 else { return Ok(()) };
        let is_fixed =
            |(name, fixed): &&Claim| claims.get(*name).is_some_and(|all| all.iter().all(|it| fixed.is_in(it)));
        if owners.iter().any(is_fixed) {
            return Ok(());
        }
        let mut names: Vec<_> = owners.iter().map(|(name, _)| format!("`{name}`")).collect();
        names.sort();
        names.dedup();
        Err(format!(
            "it would admit the repositories of anyone who can use this issuer: its `claims` must name your account, \
             as in \"acme/*\", in one of {}",
            names.join(", ")
        ))
    }
}

impl Fixed {
    fn is_in(&self, pattern: &str) -> bool {
        let literal = pattern.split(['*', '?']).next().unwrap_or_default();
        let is_whole = literal == pattern;
        match *self {
            Self::All => is_whole,
            Self::Owner(prefix, separator) => {
                literal.strip_prefix(prefix).is_some_and(|rest| is_whole || rest.contains(separator))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_must_fix_the_account_before_any_wildcard() {
        let (github, gitlab, hcp) = ("token.actions.githubusercontent.com", "gitlab.com", "app.terraform.io");
        for (host, claim, patterns, is_accepted) in [
            (github, "repository", "acme/infra", true),
            (github, "repository", "acme/*", true),
            (github, "repository", "acme*", false),
            (github, "repository", "*/infra", false),
            (github, "repository", "acm?/infra", false),
            (github, "repository", "acme/infra *", false),
            (github, "repository_owner", "acme*", false),
            (github, "sub", "repo:acme/*", true),
            (github, "sub", "repo:*", false),
            (github, "sub", "environment:prod", false),
            (github, "ref", "refs/heads/main", false),
            (github, "job_workflow_ref", "acme/ci/.github/workflows/apply.yml@refs/heads/main", false),
            (gitlab, "namespace_path", "acme", true),
            (gitlab, "sub", "project_path:acme/*", true),
            (gitlab, "ref_protected", "true", false),
            (hcp, "sub", "organization:acme:*", true),
            (hcp, "sub", "organization:acme*", false),
            (hcp, "terraform_workspace_name", "prod", false),
            ("git.example.com", "project_path", "acme/*", true),
            ("git.example.com", "ref", "main", false),
            ("cluster.example.com", "sub", "system:serviceaccount:ci:atlantis", true),
            ("cluster.example.com", "sub", "system:serviceaccount:*", false),
        ] {
            let claims = [(claim.to_owned(), patterns.split(' ').map(str::to_owned).collect())].into();
            assert_eq!(of(host, false).unwrap().check(&claims).is_ok(), is_accepted, "{host} {claim} {patterns}");
        }
    }

    #[test]
    fn only_an_issuer_that_is_not_known_to_be_public_can_be_private() {
        assert!(of("git.example.com", true).unwrap().check(&BTreeMap::new()).is_ok());
        assert!(of("gitlab.com", true).is_err());
    }
}
