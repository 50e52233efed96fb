//! `lastrites_token`: a join token. A change of user data restarts or replaces a host, so `token` and `cloud_init`
//! never change during the resource's life, whatever happens to the token.

use std::num::NonZeroU32;
use std::time::Duration;

use lastrites_model::api::{self, Code, Problem, TokenRequest, TokenState};
use lastrites_model::runbook::RunbookName;
use lastrites_model::{TokenId, check_labels, format_duration, millis, parse_duration};
use lastrites_provisioning::user_data::{
    HostSettings, InstallScript, MetadataUrl, NoProxy, NoticesFrom, ProxyUrl, ReleaseKeys,
};
use lastrites_terraform_core::provider_contract::records;

use crate::plugin::{Attribute, Diagnostic, Object, Resource, Schema, Type};
use crate::provider::{Call, FLEET, NAMESPACE, Provider};

pub(super) struct Token;

impl Resource<Provider> for Token {
    const NAME: &str = records::TOKEN;
    const SCHEMA: Schema = Schema {
        version: 0,
        description: "A join token, with which new hosts join the controller. A change affects only hosts that join \
                      afterwards. Destroying the resource revokes the token. A token that is revoked, expired or used \
                      up causes a warning, and `-replace` creates a new one. The Terraform state contains the token, \
                      so protect the state. Changes require the `maintainer` role. It cannot be imported.",
        attributes: &[
            Attribute::computed("id", Type::String, "The token's id, as `lastrites token list` shows it."),
            Attribute::required(
                "runbook",
                Type::String,
                "The name of the runbook that nodes get when they join with the token. A change is applied in place.",
            ),
            Attribute::optional(
                "labels",
                Type::Map,
                "The labels that nodes get when they join with the token. Default: none. A change is applied in place.",
            ),
            Attribute::optional(
                "ttl",
                Type::String,
                "How long after its creation the token expires, such as `24h`. Default: `never`. A change is applied \
                 in place.",
            ),
            Attribute::optional(
                "uses",
                Type::Number,
                "How many hosts can join with the token. Default: any number. A change is applied in place.",
            ),
            Attribute::optional(
                "name_pattern",
                Type::String,
                "A pattern that a node's name must match to join, with `*` and `?` as wildcards. Default: any name. A \
                 change is applied in place.",
            ),
            Attribute::optional(
                "proxy",
                Type::String,
                "The `http://` URL of the proxy through which hosts reach the controller. A login in the URL becomes \
                 part of `cloud_init`. Default: the host's own `HTTPS_PROXY`. A change replaces the token.",
            )
            .sensitive()
            .replaces(),
            Attribute::optional(
                "no_proxy",
                Type::String,
                "The names and domains that hosts reach without the proxy, separated by commas. Default: the host's \
                 own `NO_PROXY`. A change replaces the token.",
            )
            .replaces(),
            Attribute::optional(
                "notices",
                Type::String,
                "The cloud from whose metadata service the agent reads removal notices: `aws`, `azure`, `gcp`, or \
                 `gcp-delete` for VMs whose termination action is `DELETE`. Default: `off`. A change replaces the token.",
            )
            .replaces(),
            Attribute::optional(
                "metadata_url",
                Type::String,
                "The address of the metadata service for `notices`, as `http://HOST:PORT`. Default: the cloud's own. A \
                 change replaces the token.",
            )
            .replaces(),
            Attribute::optional(
                "release_key",
                Type::String,
                "The ssh-ed25519 public key that must have signed an agent for `lastrites node upgrade` to install it, \
                 or several keys on separate lines. Default: hosts refuse every upgrade. A change replaces the token.",
            )
            .replaces(),
            Attribute::computed("token", Type::String, "The secret token. It never changes.").sensitive(),
            Attribute::computed(
                "cloud_init",
                Type::String,
                "A `#!/bin/sh` script that installs the agent and joins with the token. Use it as a host's whole user \
                 data, or as one part of a `cloudinit_config`. It never changes, because a change of user data would \
                 restart or replace the host.",
            )
            .sensitive(),
            FLEET,
            NAMESPACE,
        ],
    };

    fn validate(config: &Object) -> Vec<Diagnostic> {
        let errors = [
            config.parse("runbook", str::parse::<RunbookName>).err(),
            check_labels(&config.map("labels")).err().map(|why| Diagnostic::new("Invalid `labels`", why).at("labels")),
            config.parse("ttl", lifetime).err(),
            config.parse("uses", uses).err(),
            config.parse("name_pattern", name_pattern).err(),
            config.parse("proxy", str::parse::<ProxyUrl>).err(),
            config.parse("no_proxy", str::parse::<NoProxy>).err(),
            config.parse("notices", str::parse::<NoticesFrom>).err(),
            config.parse("metadata_url", str::parse::<MetadataUrl>).err(),
            config.parse("release_key", str::parse::<ReleaseKeys>).err(),
        ];
        errors.into_iter().flatten().collect()
    }

    async fn create(call: &mut Call, mut planned: Object) -> Result<Object, Diagnostic> {
        let provider = call.provider();
        let (client, controller) = (provider.client()?, provider.controller().await?);
        let settings = HostSettings {
            proxy: planned.parse("proxy", str::parse)?,
            no_proxy: planned.parse("no_proxy", str::parse)?,
            notices: planned.parse("notices", str::parse)?,
            metadata_url: planned.parse("metadata_url", str::parse)?,
            release_keys: planned.parse("release_key", str::parse)?,
        };
        let script = InstallScript::new_allowing_loopback(&controller, &settings)?;
        let created = client.create_token(&request(&planned)?).await?;
        let cloud_init = match script.render(&created.token) {
            Ok(cloud_init) => cloud_init,
            Err(problem) => {
                // Nobody has seen the token, so a failure to revoke it does no harm.
                let _ = client.revoke_token(&created.details.id).await;
                return Err(problem.into());
            }
        };
        if let Err(problem) = InstallScript::check_reachable(&controller) {
            call.warn(Diagnostic::from(problem).and("Then replace this token, because it contains the addresses."));
        }
        planned.set("id", created.details.id.as_str());
        planned.set("token", created.token.expose().as_str());
        planned.set("cloud_init", cloud_init.expose().as_str());
        provider.record_location(&mut planned).await?;
        Ok(planned)
    }

    async fn read(call: &mut Call, mut state: Object) -> Result<Option<Object>, Diagnostic> {
        let (provider, id) = (call.provider(), id(&state)?);
        let Some(client) = provider.client_unless_lost(call, &state).await? else { return Ok(Some(state)) };
        let response = client.token(&id).await;
        if let Some(token) = inspect(call, &id, response)? {
            let ttl = state.parse("ttl", lifetime)?.flatten();
            if ttl.map(|ttl| token.created_at + ttl) != token.expires_at {
                state.set("ttl", token.expires_at.map(|at| format_duration(at.since(token.created_at))));
            }
            if state.map("labels") != token.labels {
                state.set("labels", token.labels);
            }
            state.set("runbook", token.runbook.as_str());
            state.set("uses", token.uses);
            state.set("name_pattern", token.name_pattern);
        }
        Ok(Some(state))
    }

    async fn update(call: &mut Call, prior: &Object, planned: Object) -> Result<Object, Diagnostic> {
        let (provider, id) = (call.provider(), id(prior)?);
        let client = provider.client_of(prior).await?;
        // Fetch the token first, because `not-found` in response to a change may also refer to the runbook.
        let response = match client.token(&id).await {
            Ok(_) => Ok(client.change_token(&id, &request(&planned)?).await?),
            Err(problem) => Err(problem),
        };
        inspect(call, &id, response)?;
        Ok(planned)
    }

    async fn delete(call: &mut Call, state: &Object) -> Result<(), Diagnostic> {
        let provider = call.provider();
        let Some(client) = provider.client_unless_lost(call, state).await? else { return Ok(()) };
        match client.revoke_token(&id(state)?).await {
            Err(problem) if problem.code != Code::NotFound => Err(problem.into()),
            _ => Ok(()),
        }
    }
}

fn id(state: &Object) -> Result<TokenId, Diagnostic> {
    state.require("id", str::parse)
}

fn request(planned: &Object) -> Result<TokenRequest, Diagnostic> {
    Ok(TokenRequest {
        runbook: planned.require("runbook", str::parse)?,
        labels: planned.map("labels"),
        ttl_ms: planned.parse("ttl", lifetime)?.flatten().map(millis),
        uses: planned.parse("uses", uses)?,
        name_pattern: planned.parse("name_pattern", name_pattern)?,
    })
}

/// Warns if hosts may be unable to join with the token. Returns None if the controller does not know the token.
fn inspect(
    call: &mut Call,
    id: &TokenId,
    response: Result<api::Token, Problem>,
) -> Result<Option<api::Token>, Problem> {
    const REPLACE: &str =
        "`-replace` creates a new token, whose user data may restart or replace the hosts that use it.";
    let token = match response {
        Err(problem) if problem.code == Code::NotFound => None,
        response => Some(response?),
    };
    let (what, remedy) = match token.as_ref().map(|token| token.state) {
        Some(TokenState::Active) => return Ok(token),
        Some(TokenState::Expired) => ("has expired", "A longer `ttl`, or none, lets hosts join again."),
        Some(TokenState::UsedUp) => ("is used up", "Raise `uses` to let more hosts join."),
        Some(state @ TokenState::Unrecognized(_)) => {
            let summary = format!("{id} has the state `{state}`, which this provider does not know");
            call.warn(Diagnostic::new(summary, "New hosts may be unable to join with it. Upgrade the provider."));
            return Ok(token);
        }
        Some(TokenState::Revoked) => ("is revoked", REPLACE),
        None => ("is unknown to the controller", REPLACE),
    };
    call.warn(Diagnostic::new(format!("{id} {what}"), format!("No new host can join with it. {remedy}")));
    Ok(token)
}

fn lifetime(text: &str) -> Result<Option<Duration>, String> {
    if text == "never" {
        return Ok(None);
    }
    match parse_duration(text)? {
        ttl if millis(ttl) == 0 => {
            Err("The token would expire at once. For a token that never expires, omit `ttl`.".to_owned())
        }
        ttl => Ok(Some(ttl)),
    }
}

fn uses(text: &str) -> Result<u32, String> {
    let invalid = |_| format!("Expected a whole number from 1 to {}. For no limit, omit `uses`.", u32::MAX);
    text.parse().map(NonZeroU32::get).map_err(invalid)
}

fn name_pattern(text: &str) -> Result<String, &'static str> {
    if text.is_empty() {
        Err("The pattern is empty. To admit any name, omit `name_pattern`.")
    } else {
        Ok(text.to_owned())
    }
}
