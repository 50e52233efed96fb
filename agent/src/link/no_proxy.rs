//! Matches addresses against `NO_PROXY`, which lists those that are reached without the proxy.

use std::net::IpAddr;

use lastrites_protocol::Address;

/// `list` contains `*`, domains, IP addresses and CIDR ranges, separated by commas or spaces. A domain matches itself
/// and its subdomains. An entry with a port matches only that port.
pub(super) fn exempts(list: &str, address: &Address) -> bool {
    let host = address.host().trim_end_matches('.').to_ascii_lowercase();
    let mut entries = list.split([',', ' ', '\t']).filter(|entry| !entry.is_empty());
    entries.any(|entry| {
        let (pattern, port) = split_port(entry);
        port.is_none_or(|port| port == address.port()) && matches_host(&pattern.to_ascii_lowercase(), &host)
    })
}

fn split_port(entry: &str) -> (&str, Option<u16>) {
    let (pattern, port) = entry
        .rsplit_once(':')
        // The last group of an IPv6 address without brackets is not a port.
        .filter(|(pattern, _)| !pattern.contains(':') || pattern.ends_with(']'))
        .and_then(|(pattern, port)| Some((pattern, Some(port.parse().ok()?))))
        .unwrap_or((entry, None));
    (pattern.trim_matches(['[', ']']), port)
}

fn matches_host(pattern: &str, host: &str) -> bool {
    if pattern == "*" {
        return true;
    }
    if let Ok(ip) = host.parse::<IpAddr>() {
        return pattern.parse() == Ok(ip) || pattern.parse().is_ok_and(|range: ipnet::IpNet| range.contains(&ip));
    }
    let domain = pattern.trim_start_matches('*').trim_matches('.');
    host.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(cases: &[(&str, &str, bool)]) {
        for (list, address, expected) in cases {
            assert_eq!(exempts(list, &address.parse().unwrap()), *expected, "{list} {address}");
        }
    }

    #[test]
    fn a_domain_matches_itself_and_its_subdomains() {
        check(&[
            ("example.com", "example.com:1", true),
            (".example.com", "example.com:1", true),
            ("*.Example.com", "a.b.EXAMPLE.com.:1", true),
            ("other.test, example.com", "a.example.com:1", true),
            ("example.com", "badexample.com:1", false),
            ("", "example.com:1", false),
            (" , .", "example.com:1", false),
            ("*", "example.com:1", true),
        ]);
    }

    #[test]
    fn ip_addresses_match_exactly_or_by_range() {
        check(&[
            ("192.0.2.1", "192.0.2.1:1", true),
            ("2.1", "192.0.2.1:1", false),
            ("192.0.2.0/25", "192.0.2.127:1", true),
            ("192.0.2.0/25", "192.0.2.128:1", false),
            ("192.0.2.1/33", "192.0.2.1:1", false),
            ("0.0.0.0/0", "[::1]:1", false),
            ("::1", "[::1]:7422", true),
            ("[0::1]", "[::1]:7422", true),
            ("2001:db8::/32", "[2001:db8:1::5]:1", true),
        ]);
    }

    #[test]
    fn an_entry_with_a_port_matches_only_that_port() {
        check(&[
            ("example.com:7422", "example.com:7422", true),
            ("example.com:443", "example.com:7422", false),
            ("[::1]:7422", "[::1]:7422", true),
            ("[::1]:443", "[::1]:7422", false),
        ]);
    }
}
