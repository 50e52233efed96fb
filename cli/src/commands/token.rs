//! `lastrites token`: manages the join tokens of new hosts.

use std::num::NonZeroU32;

use clap::builder::NonEmptyStringValueParser;
use clap::{Args, Subcommand};
use console::Style;
use lastrites_model::api::{Node, Problem, Token, TokenRequest, TokenState};
use lastrites_model::runbook::RunbookName;
use lastrites_model::{TokenId, check_labels, millis};
use serde::Serialize;

use super::{Exit, client};
use crate::format;
use crate::screen::Screen;
use crate::table::{Cell, cell, table};
use crate::values::{self, Lifetime, Pair};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Create a join token, and print only the token on stdout.
    ///
    /// The token cannot be shown again.
    ///
    /// With --json: a Token, plus `token`.
    Create(TokenFlags),
    /// List join tokens, without their secrets.
    ///
    /// With --json: an array of Token.
    List,
    /// Revoke a join token, so that no more hosts can join with it.
    ///
    /// Nodes that have already joined are not affected.
    ///
    /// With --json: a Token, plus `nodes`, an array of the nodes that joined with it.
    Revoke {
        /// The token's id, from `token list`
        // Parsed later, because clap's error would print a token that is given here by accident.
        id: String,
    },
}

/// The settings of a new join token.
#[derive(Args)]
pub(crate) struct TokenFlags {
    /// The runbook of the nodes that join with the token
    #[arg(long, value_name = "NAME")]
    runbook: RunbookName,
    /// A label for those nodes. Can be repeated
    #[arg(long = "label", value_name = "K=V", value_parser = values::label)]
    labels: Vec<Pair>,
    /// How long hosts can join with the token: a duration, or `never`, for example for a launch template
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = values::lifetime)]
    ttl: Lifetime,
    /// How many hosts can join with the token [default: unlimited]
    #[arg(long, value_name = "N")]
    uses: Option<NonZeroU32>,
    /// The node names that can join, with * and ? as wildcards [default: any]
    #[arg(long, value_name = "PATTERN", value_parser = NonEmptyStringValueParser::new())]
    name_pattern: Option<String>,
}

#[derive(Serialize)]
struct RevokedToken {
    #[serde(flatten)]
    token: Token,
    /// The nodes that joined with the token and are not forgotten.
    nodes: Vec<Node>,
}

impl RevokedToken {
    fn to_text(&self) -> String {
        let row = |node: &Node| {
            [cell(&node.id), cell(&node.name), cell(&node.instance_id), cell(node.state), cell(node.joined_at)]
        };
        let nodes = table(["ID", "NAME", "INSTANCE ID", "STATE", "JOINED"], self.nodes.iter().map(row));
        match self.nodes.is_empty() {
            true => format!("{} is revoked. No node has joined with it.", self.token.id),
            false => format!(
                "{} is revoked. These nodes joined with it, and are not affected. \
                 To remove one, run `lastrites node forget`.\n{nodes}",
                self.token.id
            ),
        }
    }
}

impl Command {
    pub(super) async fn execute(self, screen: &Screen) -> Exit {
        let client = client(screen)?;
        match self {
            Self::Create(flags) => {
                let created = client.create_token(&flags.request()?).await?;
                screen.result(&created, || created.token.expose().clone());
                print_created(screen, &created.details);
            }
            Self::List => {
                let mut tokens = client.tokens().await?;
                tokens.sort_by_key(|token| token.created_at);
                let headers = ["ID", "STATE", "RUNBOOK", "USED", "EXPIRES", "NAMES", "LABELS"];
                screen.result(&tokens, || table(headers, tokens.iter().map(row)));
                if tokens.is_empty() {
                    screen.note("No tokens yet. Create one with `lastrites token create --runbook NAME`.");
                }
            }
            Self::Revoke { id } => {
                let id: TokenId = id.parse().map_err(|_| {
                    Problem::invalid("that is not a token id: expected token- and 16 hex digits, not the token itself")
                        .hint("`lastrites token list` shows the ids.")
                })?;
                let token = client.revoke_token(&id).await?;
                let revoked = RevokedToken { token, nodes: client.nodes_admitted_by(&id).await? };
                screen.result(&revoked, || revoked.to_text());
            }
        }
        Ok(0)
    }
}

impl TokenFlags {
    pub(super) fn request(self) -> Result<TokenRequest, Problem> {
        let Self { runbook, labels, ttl: Lifetime(ttl), uses, name_pattern } = self;
        let labels = values::by_key("label", labels)?;
        check_labels(&labels).map_err(Problem::invalid)?;
        Ok(TokenRequest { runbook, labels, ttl_ms: ttl.map(millis), uses: uses.map(NonZeroU32::get), name_pattern })
    }
}

pub(super) fn print_created(screen: &Screen, Token { id, runbook, expires_at, .. }: &Token) {
    screen.note(format_args!("Created {id} for runbook {runbook}. It {}.", format::expiry(*expires_at)));
}

fn row(token: &Token) -> [Cell; 7] {
    let style = match token.state {
        TokenState::Active => Style::new().green(),
        TokenState::Expired | TokenState::UsedUp | TokenState::Revoked | TokenState::Unrecognized(_) => {
            Style::new().yellow()
        }
    };
    [
        cell(&token.id),
        Cell::styled(token.state, style),
        cell(&token.runbook),
        cell(token.uses.map_or(token.used.to_string(), |uses| format!("{} of {uses}", token.used))),
        cell(token.expires_at.map_or("never".to_owned(), |at| at.to_string())),
        cell(token.name_pattern.as_deref().unwrap_or("*")),
        cell(format::pairs(&token.labels)),
    ]
}
