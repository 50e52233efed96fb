//! The hosts to adopt: words that are safe to hand to `ssh`, and files of them.

use std::fs::File;
use std::io;
use std::net::Ipv6Addr;
use std::path::Path;
use std::str::FromStr;

use lastrites_model::api::Problem;
use lastrites_model::{printable, read_text};

use crate::words::{self, NAMED_AT_MOST};

const FILE_LIMIT_MIB: usize = 4;
const WORD_LIMIT: usize = 320;

/// `[USER@]HOST` or `ssh://[USER@]HOST[:PORT]`. No part of it can pass for an option, or mean
/// anything to the shell that a `ProxyCommand` pastes it into.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Host(String);

impl Host {
    pub(super) fn as_str(&self) -> &str {
        &self.0
    }

    pub(super) fn has_port(&self) -> bool {
        let after_colon = self.0.strip_prefix("ssh://").and_then(|login| login.rsplit_once(':'));
        after_colon.is_some_and(|(_, port)| port.parse::<u16>().is_ok())
    }
}

impl FromStr for Host {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        if word.trim().is_empty() {
            return Err("it is empty: is a shell variable unset?".to_owned());
        }
        let url = word.strip_prefix("ssh://");
        let login = url.unwrap_or(word);
        let (user, place) = login.rsplit_once('@').map_or((None, login), |(user, place)| (Some(user), place));
        let with_port = place.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
        let host_fits = match (url, with_port) {
            (None, _) if is_ipv6(place) => true,
            (None, Some((host, _))) if is_name(host, "") && user.is_none_or(|user| is_name(user, "@+")) => {
                return Err(format!("ssh takes no port there: write ssh://{word}, or use -p"));
            }
            (None, _) => is_name(place, ""),
            (Some(_), _) => {
                let host = with_port.map_or(place, |(host, _)| host);
                is_name(host, "") || host.strip_prefix('[').and_then(|ip| ip.strip_suffix(']')).is_some_and(is_ipv6)
            }
        };
        if host_fits && user.is_none_or(|user| is_name(user, "@+")) && word.len() <= WORD_LIMIT {
            Ok(Self(word.to_owned()))
        } else if word.contains(|c: char| c.is_whitespace() || ",;".contains(c)) {
            Err("expected one [USER@]HOST, with no space, comma or semicolon".to_owned())
        } else {
            Err("expected [USER@]HOST, of letters, digits, dots, _ and -, and with no - first".to_owned())
        }
    }
}

fn is_name(text: &str, also: &str) -> bool {
    let fits = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c) || also.contains(c);
    !text.starts_with('-') && text.chars().all(fits) && text.contains(|c: char| c.is_ascii_alphanumeric())
}

fn is_ipv6(text: &str) -> bool {
    let (address, zone) = text.split_once('%').map_or((text, None), |(address, zone)| (address, Some(zone)));
    address.parse::<Ipv6Addr>().is_ok() && zone.is_none_or(|zone| is_name(zone, ""))
}

/// `-` is stdin. There is at least one.
pub(super) fn read(path: &Path) -> Result<Vec<Host>, Problem> {
    let is_stdin = path == Path::new("-");
    let name = if is_stdin { "stdin".into() } else { path.to_string_lossy() };
    let unreadable = |why: String| Problem::invalid(format!("cannot read hosts from {name}: {why}"));
    let text = match is_stdin {
        true => read_text(io::stdin(), FILE_LIMIT_MIB),
        false => File::open(path).and_then(|file| read_text(file, FILE_LIMIT_MIB)),
    };
    let text = text.map_err(|error| unreadable(error.to_string()))?;

    let (mut hosts, mut mistakes) = (Vec::new(), Vec::new());
    for (number, line) in (1..).zip(text.split(['\n', '\r'])) {
        // Files that were joined with `cat` have a byte order mark in the middle.
        let word = without_comment(line.trim_start_matches('\u{feff}')).trim();
        match word.parse() {
            Ok(host) => hosts.push(host),
            Err(_) if word.is_empty() => {}
            Err(why) => {
                let word: String = word.chars().take(80).collect();
                mistakes.push(format!("{name}, line {number}: \"{}\" is no host: {why}", printable(&word)));
            }
        }
    }
    let more = mistakes.split_off(mistakes.len().min(NAMED_AT_MOST)).len();
    mistakes.extend((more > 0).then(|| format!("and {}", words::count(more, "more line"))));
    if hosts.is_empty() && mistakes.is_empty() {
        mistakes.push(format!("{name} names no host"));
    }
    if mistakes.is_empty() {
        return Ok(hosts);
    }
    Err(Problem::invalid(mistakes.join("\n"))
        .hint("Write one [USER@]HOST a line. A word that starts with # begins a comment."))
}

/// A # within a word stays, so that `web#2` is a mistake, and not `web`.
fn without_comment(line: &str) -> &str {
    let mut before_each = line.match_indices('#').map(|(at, _)| &line[..at]);
    before_each.find(|before| before.is_empty() || before.ends_with(char::is_whitespace)).unwrap_or(line)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_ssh_takes_for_a_destination_is_a_host() {
        let words = "web-1 core@10.0.0.7 me@corp.example@web_1. 2001:db8::7 root@fe80::1%eth0 ssh://me@web:2222 \
                     ssh://[::1]:22 ssh://[::1]";
        for word in words.split(' ') {
            assert_eq!(word.parse::<Host>().map(|host| host.0), Ok(word.to_owned()));
        }
    }

    #[test]
    fn nothing_that_ssh_or_a_shell_would_act_on_is_a_host() {
        let words = "-v|-l@web|me@-v|ssh://-v|ssh://%2dv@web|$HOST|web;|a b|web*|@web|me@|web:22|web:|...|web\n|";
        for word in words.split('|') {
            assert!(word.parse::<Host>().is_err(), "{word:?}");
        }
    }
}
