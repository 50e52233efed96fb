//! `lastrites secret`: manages the secrets that steps can use.

use std::io::{self, ErrorKind, IsTerminal};

use clap::Subcommand;
use console::Term;
use lastrites_model::api::{Problem, SecretName, SecretRequest, SecretSummary};
use lastrites_model::{Secret, limited};

use super::{Exit, client};
use crate::screen::Screen;
use crate::table::{cell, table};

/// Leaves space for a byte order mark and a line ending, which are not part of the secret.
const STDIN_LIMIT: usize = SecretRequest::LIMIT + "\u{feff}\r\n".len();

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Set a secret to the text on stdin.
    ///
    /// The last line ending is removed. On a terminal, the command prompts for the secret. A secret is UTF-8 text
    /// of at most 16 KiB, and can never be read back.
    ///
    /// With --json: a SecretSummary.
    Set {
        /// The secret's name: 1 to 100 letters, digits, dashes or underscores
        name: SecretName,
        // Accepted here and refused later, because clap's error would print the secret.
        #[arg(hide = true)]
        value: Option<String>,
    },
    /// List secrets, without their values.
    ///
    /// With --json: an array of SecretSummary.
    List,
    /// Delete a secret.
    ///
    /// A step that lists the secret then fails before it starts.
    ///
    /// With --json: a SecretSummary.
    Delete {
        /// The secret's name
        name: SecretName,
    },
}

impl Command {
    pub(super) async fn execute(self, screen: &Screen) -> Exit {
        let client = client(screen)?;
        match self {
            Self::Set { name, value: Some(_) } => {
                return Err(Problem::invalid(
                    "a secret is read from stdin, because other users can see a command's arguments",
                )
                .hint(format!("Run `lastrites secret set {name} <FILE`.")));
            }
            Self::Set { name, value: None } => {
                let request = read_secret(screen).map_err(|why| {
                    Problem::invalid(format!("cannot use stdin: {why}"))
                        .hint(format!("Run `lastrites secret set {name} <FILE` with a text file."))
                })?;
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

fn read_secret(screen: &Screen) -> Result<SecretRequest, String> {
    let value = if io::stdin().is_terminal() {
        screen.note("Type the secret and press Enter. It is not shown:");
        Term::stderr().read_secure_line().map_err(|error| error.to_string())?
    } else {
        let bytes = limited::read(io::stdin(), STDIN_LIMIT).map_err(|error| match error.kind() {
            ErrorKind::FileTooLarge => format!("the secret is over the limit of {} KiB", SecretRequest::LIMIT >> 10),
            _ => error.to_string(),
        })?;
        let text = String::from_utf8(bytes).map_err(|_| "it is not UTF-8: encode binary data in base64")?;
        let text = text.strip_prefix('\u{feff}').unwrap_or(&text);
        text.strip_suffix("\r\n").or(text.strip_suffix('\n')).unwrap_or(text).to_owned()
    };
    let request = SecretRequest { value: Secret::new(value) };
    request.check().map(|()| request)
}
