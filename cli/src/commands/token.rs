//! `lastrites token`.

use std::num::NonZeroU32;
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use clap::{Args, Subcommand};
use console::Style;
use lastrites_model::api::{Problem, Token, TokenRequest, TokenState};
use lastrites_model::runbook::RunbookName;
use lastrites_model::{TokenId, check_labels, millis, parse_duration};

use super::{Exit, client};
use crate::screen::Screen;
use crate::table::{Cell, cell, table};
use crate::values::{self, Pair};
use crate::words;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Create a token, and print it alone on stdout. It is shown this once
    Create(Grant),
    /// List tokens, without their secrets
    List,
    /// Let no more hosts join with a token. Nodes that have joined carry on
    Revoke {
        /// The token's id, from `token list`
        // Parsed later, since the parser's error would echo a token that is given here by mistake.
        id: String,
    },
}

/// What a token grants, and to whom.
#[derive(Args)]
pub(crate) struct Grant {
    /// The runbook of the nodes that join with it
    #[arg(long, value_name = "NAME")]
    runbook: RunbookName,
    /// A label for them. May repeat
    #[arg(long = "label", value_name = "K=V", value_parser = values::pair)]
    labels: Vec<Pair>,
    /// How long hosts can join with it: a duration, or `never` for a launch template
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = lifetime)]
    ttl: Lifetime,
    /// How many hosts can join with it [default: any number]
    #[arg(long, value_name = "N")]
    uses: Option<NonZeroU32>,
    /// The names that it admits, with * and ? as wildcards [default: any]
    #[arg(long, value_name = "PATTERN", value_parser = NonEmptyStringValueParser::new())]
    name_pattern: Option<String>,
}

#[derive(Clone)]
struct Lifetime(Option<Duration>);

impl Command {
    pub(super) async fn execute(self, screen: &Screen) -> Exit {
        let client = client(screen)?;
        match self {
            Self::Create(grant) => {
                let created = client.create_token(&grant.request()?).await?;
                screen.result(&created, || created.token.expose().clone());
                announce(screen, &created.details);
            }
            Self::List => {
                let mut tokens = client.tokens().await?;
                tokens.sort_by_key(|token| token.created_at);
                let heads = ["ID", "STATE", "RUNBOOK", "USED", "EXPIRES", "NAMES", "LABELS"];
                screen.result(&tokens, || table(heads, tokens.iter().map(row)));
                if tokens.is_empty() {
                    screen.note("No tokens yet. Create one with `lastrites token create --runbook NAME`.");
                }
            }
            Self::Revoke { id } => {
                let id: TokenId = id.parse().map_err(|_| {
                    Problem::invalid("that is no token id: expected token- and 16 hex digits, not the token itself")
                        .hint("`lastrites token list` shows the ids.")
                })?;
                let token = client.revoke_token(&id).await?;
                screen.result(&token, || format!("{id} is revoked. Nodes that have joined with it carry on."));
            }
        }
        Ok(0)
    }
}

impl Grant {
    pub(super) fn request(self) -> Result<TokenRequest, Problem> {
        let Self { runbook, labels, ttl: Lifetime(ttl), uses, name_pattern } = self;
        let labels = values::by_key("label", labels)?;
        check_labels(&labels).map_err(Problem::invalid)?;
        Ok(TokenRequest { runbook, labels, ttl_ms: ttl.map(millis), uses: uses.map(NonZeroU32::get), name_pattern })
    }
}

pub(super) fn announce(screen: &Screen, Token { id, runbook, expires_at, .. }: &Token) {
    let expiry = expires_at.map_or("never expires".to_owned(), |at| format!("expires at {at}"));
    screen.note(format_args!("Created {id} for runbook {runbook}. It {expiry}."));
}

fn lifetime(text: &str) -> Result<Lifetime, String> {
    if text == "never" {
        return Ok(Lifetime(None));
    }
    match parse_duration(text).map_err(|why| why + ", or `never`")? {
        ttl if millis(ttl) == 0 => Err("it would expire at once: for a token that does not, say `never`".to_owned()),
        ttl => Ok(Lifetime(Some(ttl))),
    }
}

fn row(token: &Token) -> [Cell; 7] {
    let style = match token.state {
        TokenState::Active => Style::new().green(),
        TokenState::Expired | TokenState::UsedUp | TokenState::Revoked => Style::new().yellow(),
    };
    [
        cell(&token.id),
        Cell::styled(token.state, style),
        cell(&token.runbook),
        cell(token.uses.map_or(token.used.to_string(), |uses| format!("{} of {uses}", token.used))),
        cell(token.expires_at.map_or("never".to_owned(), |at| at.to_string())),
        cell(token.name_pattern.as_deref().unwrap_or("*")),
        cell(words::pairs(&token.labels)),
    ]
}
