//! `lastrites secret`.

use std::io::{self, IsTerminal, Read};

use clap::Subcommand;
use console::Term;
use lastrites_model::Secret;
use lastrites_model::api::{Problem, SecretName, SecretRequest, SecretSummary};

use super::{Exit, client};
use crate::screen::Screen;
use crate::table::{cell, table};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Set a secret to the text on stdin, without its last line ending. It can never be read back
    Set {
        name: SecretName,
        // Taken here, since the parser's error would echo it.
        #[arg(hide = true)]
        value: Option<String>,
    },
    /// List secrets, without their values
    List,
    /// Delete a secret. A step that lists it then fails before it starts
    Delete { name: SecretName },
}

impl Command {
    pub(super) async fn execute(self, screen: &Screen) -> Exit {
        let client = client(screen)?;
        match self {
            Self::Set { name, value: Some(_) } => {
                return Err(Problem::invalid(
                    "a secret is read from stdin, since other users can see a command's arguments",
                )
                .hint(format!("Run `lastrites secret set {name} <FILE`.")));
            }
            Self::Set { name, value: None } => {
                let request = read(screen).map_err(|why| Problem::invalid(format!("cannot use stdin: {why}")))?;
                let summary = client.set_secret(&name, &request).await?;
                screen.result(&summary, || {
                    format!("Secret {name} is set, for steps that have `secrets = [\"{name}\"]`.")
                });
            }
            Self::List => {
                let secrets = client.secrets().await?;
                let row =
                    |SecretSummary { name, set_at, set_by }: &SecretSummary| [cell(name), cell(set_at), cell(set_by)];
                screen.result(&secrets, || table(["NAME", "SET", "BY"], secrets.iter().map(row)));
                if secrets.is_empty() {
                    screen.note("No secrets yet. Set one with `lastrites secret set NAME <FILE`.");
                }
            }
            Self::Delete { name } => {
                screen.result(&client.delete_secret(&name).await?, || format!("Secret {name} is deleted."))
            }
        }
        Ok(0)
    }
}

fn read(screen: &Screen) -> Result<SecretRequest, String> {
    let value = if io::stdin().is_terminal() {
        screen.note("Type the secret, which is not shown, and Enter:");
        Term::stderr().read_secure_line().map_err(|error| error.to_string())?
    } else {
        // Past the limit with any line ending, and so refused.
        let (limit, mut bytes) = (SecretRequest::LIMIT as u64 + 8, Vec::new());
        io::stdin().take(limit).read_to_end(&mut bytes).map_err(|error| error.to_string())?;
        let text = String::from_utf8(bytes).map_err(|_| "it is not UTF-8, or too long: put other bytes in base64")?;
        let text = text.strip_prefix('\u{feff}').unwrap_or(&text);
        text.strip_suffix("\r\n").or(text.strip_suffix('\n')).unwrap_or(text).to_owned()
    };
    let request = SecretRequest { value: Secret::new(value) };
    request.check().map(|()| request)
}
