//! Collects the `--help` text of every command.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use lastrites_tests::{Site, agent_binary, cli_binary};

/// The help of each command that is not hidden, keyed by its full name, such as `lastrites node list`.
pub(crate) static HELP: LazyLock<BTreeMap<String, String>> = LazyLock::new(|| {
    let (host, mut all) = (Site::new().host(), BTreeMap::new());
    let mut pending = vec!["lastrites".to_owned(), "lastrites-agent".to_owned()];
    while let Some(command) = pending.pop() {
        let program = if command.starts_with("lastrites-agent") { agent_binary() } else { cli_binary() };
        let help = host.spawn(program, command.split(' ').skip(1).chain(["--help"])).wait().exits(0).stdout;
        let listed =
            help.split_once("Commands:\n").map_or("", |(_, rest)| rest).lines().take_while(|it| !it.is_empty());
        let names = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
        pending.extend(names.filter(|name| !["", "help"].contains(name)).map(|name| format!("{command} {name}")));
        all.insert(command, help);
    }
    all
});
