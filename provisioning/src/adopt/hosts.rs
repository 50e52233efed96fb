//! Parses the hosts to adopt into values that are safe to pass to `ssh`, and reads files that list them.

use std::fs::File;
use std::io;
use std::net::Ipv6Addr;
use std::path::Path;
use std::str::FromStr;

use lastrites_client::LIST_LIMIT;
use lastrites_model::api::Problem;
use lastrites_model::{printable, read_text};
use serde::Serialize;

const FILE_LIMIT_MIB: usize = 4;
const MAX_HOST_LENGTH: usize = 320;

/// `[USER@]HOST` or `ssh://[USER@]HOST[:PORT]`. No part can be mistaken for an option, or has a special meaning
/// to the shell that runs a `ProxyCommand`.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize)]
pub struct Host(String);

impl Host {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub(super) fn has_port(&self) -> bool {
        let after_colon = self.0.strip_prefix("ssh://").and_then(|login| login.rsplit_once(':'));
        after_colon.is_some_and(|(_, port)| port.parse::<u16>().is_ok())
    }
}

impl FromStr for Host {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().is_empty() {
            return Err("it is empty: is a shell variable unset?".to_owned());
        }
        let url = text.strip_prefix("ssh://");
        let login = url.unwrap_or(text);
        let (user, address) = login.rsplit_once('@').map_or((None, login), |(user, address)| (Some(user), address));
        let with_port = address.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
        let is_valid_host = match (url, with_port) {
            (None, _) if is_ipv6(address) => true,
            (None, Some((host, _))) if is_name(host, "") && user.is_none_or(|user| is_name(user, "@+")) => {
                return Err(format!("ssh accepts a port only in a URL: write ssh://{text}, or use -p"));
            }
            (None, _) => is_name(address, ""),
            (Some(_), _) => {
                let host = with_port.map_or(address, |(host, _)| host);
                is_name(host, "") || host.strip_prefix('[').and_then(|ip| ip.strip_suffix(']')).is_some_and(is_ipv6)
            }
        };
        if is_valid_host && user.is_none_or(|user| is_name(user, "@+")) && text.len() <= MAX_HOST_LENGTH {
            Ok(Self(text.to_owned()))
        } else if text.contains(|c: char| c.is_whitespace() || ",;".contains(c)) {
            Err("expected one [USER@]HOST, with no space, comma or semicolon".to_owned())
        } else {
            Err("expected [USER@]HOST, made of letters, digits, dots, _ and -, and not starting with -".to_owned())
        }
    }
}

fn is_name(text: &str, extra_chars: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c) || extra_chars.contains(c);
    !text.starts_with('-') && text.chars().all(is_allowed) && text.contains(|c: char| c.is_ascii_alphanumeric())
}

fn is_ipv6(text: &str) -> bool {
    let (address, zone) = text.split_once('%').map_or((text, None), |(address, zone)| (address, Some(zone)));
    address.parse::<Ipv6Addr>().is_ok() && zone.is_none_or(|zone| is_name(zone, ""))
}

/// Reads one host from each line. `-` means stdin. Fails if the file lists no host.
pub fn read_hosts_file(path: &Path) -> Result<Vec<Host>, Problem> {
    let is_stdin = path == Path::new("-");
    let name = if is_stdin { "stdin".into() } else { path.to_string_lossy() };
    let unreadable = |why: String| {
        Problem::invalid(format!("cannot read hosts from {name}: {why}"))
            .hint("Give --hosts-file a text file with one host on each line.")
    };
    let text = match is_stdin {
        true => read_text(io::stdin(), FILE_LIMIT_MIB),
        false => File::open(path).and_then(|file| read_text(file, FILE_LIMIT_MIB)),
    };
    let text = text.map_err(|error| unreadable(error.to_string()))?;

    let (mut hosts, mut errors) = (Vec::new(), Vec::new());
    for (number, line) in (1..).zip(text.split(['\n', '\r'])) {
        // Files that were concatenated with `cat` can have a byte order mark in the middle.
        let entry = without_comment(line.trim_start_matches('\u{feff}')).trim();
        match entry.parse() {
            Ok(host) => hosts.push(host),
            Err(_) if entry.is_empty() => {}
            Err(why) => {
                let entry: String = entry.chars().take(80).collect();
                errors.push(format!("{name}, line {number}: \"{}\" is not a host: {why}", printable(&entry)));
            }
        }
    }
    let more = errors.split_off(errors.len().min(LIST_LIMIT)).len();
    errors.extend((more > 0).then(|| format!("and {more} more line{}", if more == 1 { "" } else { "s" })));
    if hosts.is_empty() && errors.is_empty() {
        errors.push(format!("{name} names no host"));
    }
    if errors.is_empty() {
        return Ok(hosts);
    }
    Err(Problem::invalid(errors.join("\n"))
        .hint("Write one [USER@]HOST on each line. A word that starts with # starts a comment."))
}

/// A `#` inside a word does not start a comment, so that `web#2` is an error instead of the host `web`.
fn without_comment(line: &str) -> &str {
    let mut before_each = line.match_indices('#').map(|(at, _)| &line[..at]);
    before_each.find(|before| before.is_empty() || before.ends_with(char::is_whitespace)).unwrap_or(line)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_ssh_destination_is_accepted() {
        let inputs = "web-1 core@10.0.0.7 me@corp.example@web_1. 2001:db8::7 root@fe80::1%eth0 ssh://me@web:2222 \
                     ssh://[::1]:22 ssh://[::1]";
        for text in inputs.split(' ') {
            assert_eq!(text.parse::<Host>().map(|host| host.0), Ok(text.to_owned()));
        }
    }

    #[test]
    fn text_that_ssh_or_a_shell_would_interpret_is_refused() {
        let inputs = "-v|-l@web|me@-v|ssh://-v|ssh://%2dv@web|$HOST|web;|a b|web*|@web|me@|web:22|web:|...|web\n|";
        for text in inputs.split('|') {
            assert!(text.parse::<Host>().is_err(), "{text:?}");
        }
    }
}
