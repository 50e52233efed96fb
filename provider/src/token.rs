//! `lastrites_token`. Changed user-data restarts or replaces a host, so `token` and `cloud_init` last as
//! long as the resource, whatever becomes of the token.

use std::num::NonZeroU32;
use std::time::Duration;

use lastrites_model::api::{self, Code, Problem, TokenRequest, TokenState};
use lastrites_model::runbook::RunbookName;
use lastrites_model::{TokenId, check_labels, format_duration, millis, parse_duration};
use lastrites_provisioning::user_data::{NoProxy, ProxyUrl, Script};

use crate::plugin::{Attribute, Call, Diagnostic, Object, Resource, Schema, Type};
use crate::provider::FLEET;

pub(crate) struct Token;

impl Resource for Token {
    const NAME: &str = "lastrites_token";
    const SCHEMA: Schema = Schema {
        version: 0,
        description: "What new hosts join with. A change touches no node that has joined. Destroying it revokes it.",
        attributes: &[
            Attribute::computed("id", Type::String, "The token's id, as in `lastrites token list`."),
            Attribute::required("runbook", Type::String, "The runbook of the nodes that join with it."),
            Attribute::optional("labels", Type::Map, "Their labels."),
            Attribute::optional(
                "ttl",
                Type::String,
                "How long after its creation it expires, such as `24h`. By default `never`.",
            ),
            Attribute::optional("uses", Type::Number, "How many hosts can join with it. By default any number."),
            Attribute::optional(
                "name_pattern",
                Type::String,
                "The names that it admits, with `*` and `?` as wildcards.",
            ),
            Attribute::optional(
                "proxy",
                Type::String,
                "The HTTP proxy through which hosts reach the controller. A change replaces the token.",
            )
            .sensitive()
            .replaces(),
            Attribute::optional(
                "no_proxy",
                Type::String,
                "What those hosts reach without a proxy, with commas between. A change replaces the token.",
            )
            .replaces(),
            Attribute::computed("token", Type::String, "The token itself. It never changes.").sensitive(),
            Attribute::computed(
                "cloud_init",
                Type::String,
                "A shell script that installs the agent, as the whole user-data or one part of it. It never changes.",
            )
            .sensitive(),
            FLEET,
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
        ];
        errors.into_iter().flatten().collect()
    }

    async fn create(call: &mut Call, mut planned: Object) -> Result<Object, Diagnostic> {
        let provider = call.provider();
        let (client, controller) = (provider.client()?, provider.controller().await?);
        let (proxy, no_proxy) = (planned.parse("proxy", str::parse)?, planned.parse("no_proxy", str::parse)?);
        let script = Script::even_for_loopback(&controller, proxy.as_ref(), no_proxy.as_ref())?;
        let created = client.create_token(&request(&planned)?).await?;
        let cloud_init = match script.render(&created.token) {
            Ok(cloud_init) => cloud_init,
            Err(problem) => {
                // Nobody has seen it, so no harm is done if this fails.
                let _ = client.revoke_token(&created.details.id).await;
                return Err(problem.into());
            }
        };
        if let Err(problem) = Script::check_reachable(&controller) {
            call.warn(Diagnostic::from(problem).and("Then replace this token, since it holds the addresses."));
        }
        planned.set("id", created.details.id.as_str());
        planned.set("token", created.token.expose().as_str());
        planned.set("cloud_init", cloud_init.expose().as_str());
        planned.set("fleet_id", controller.fleet_id.to_string());
        Ok(planned)
    }

    async fn read(call: &mut Call, mut state: Object) -> Result<Option<Object>, Diagnostic> {
        let (provider, id) = (call.provider(), id(&state)?);
        let Some(client) = provider.client_unless_lost(call, &state).await? else { return Ok(Some(state)) };
        let answer = client.token(&id).await;
        if let Some(token) = inspect(call, &id, answer)? {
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
        // Asked apart, since to a change `not-found` may also mean the runbook.
        let answer = match client.token(&id).await {
            Ok(_) => Ok(client.change_token(&id, &request(&planned)?).await?),
            Err(problem) => Err(problem),
        };
        inspect(call, &id, answer)?;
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

/// Warns of a token that admits nobody. None if the controller does not know it.
fn inspect(call: &mut Call, id: &TokenId, answer: Result<api::Token, Problem>) -> Result<Option<api::Token>, Problem> {
    const REPLACE: &str =
        "`-replace` makes a new token, whose user-data may restart or replace the hosts that have it.";
    let token = match answer {
        Err(problem) if problem.code == Code::NotFound => None,
        answer => Some(answer?),
    };
    let (what, remedy) = match token.as_ref().map(|token| token.state) {
        Some(TokenState::Active) => return Ok(token),
        Some(TokenState::Expired) => ("has expired", "A longer `ttl`, or none, lets hosts join again."),
        Some(TokenState::UsedUp) => ("is used up", "Raise `uses` to let more hosts join."),
        Some(TokenState::Unrecognized(_)) => ("has a state that this provider does not know", "Upgrade the provider."),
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
        ttl if millis(ttl) == 0 => Err("it would expire at once: for a token that does not, leave it out".to_owned()),
        ttl => Ok(Some(ttl)),
    }
}

fn uses(text: &str) -> Result<u32, String> {
    let invalid = |_| format!("expected a whole number from 1 to {}: for any number, leave it out", u32::MAX);
    text.parse().map(NonZeroU32::get).map_err(invalid)
}

fn name_pattern(text: &str) -> Result<String, &'static str> {
    if text.is_empty() { Err("it is empty: to admit any name, leave it out") } else { Ok(text.to_owned()) }
}
