//! 100 real agents, compared with tools that run one command on many hosts.

use crate::measure::{interleaved, time, time_cli};
use crate::sshd::Sshd;
use crate::table::{Table, times_as_fast};
use crate::{EMPTY_SCRIPT, fleet_with, join};

const HOSTS: usize = 100;

pub(crate) fn measure(table: &mut Table) {
    let fleet = fleet_with(EMPTY_SCRIPT);
    let (host, token) = (fleet.site.host().env("LC_ALL", "C.UTF-8"), fleet.cli.token("--runbook web --label role=web"));
    let names: Vec<_> = (1..=HOSTS).map(|number| format!("web-{number}")).collect();
    let agents: Vec<_> = names.iter().map(|name| join(&fleet, name, &token)).collect();
    let mut sshd = Sshd::start(&fleet.site);
    names.iter().for_each(|name| sshd.open_master(name));
    fleet.site.write("hosts", names.join("\n"));

    let ours = || {
        let taken = time_cli(&fleet.cli, "teardown --selector role=web --yes");
        agents.iter().for_each(|agent| drop(fleet.cli.ok(&format!("node revive {}", agent.id))));
        taken
    };
    let clush = |config| time(&host, "/usr/bin/clush", &format!("-S -n -f {HOSTS} -o-F{config} --hostfile hosts true"));
    let pssh = |config| time(&host, "/usr/bin/parallel-ssh", &format!("-p {HOSTS} -X -F{config} -h hosts true"));
    let ansible = |config| {
        let host = host.env("ANSIBLE_SSH_ARGS", format!("-F {config}")).env("ANSIBLE_SSH_USETTY", "false");
        time(&host, "/usr/bin/ansible", &format!("all -i hosts -f {HOSTS} -m raw -a true"))
    };
    let [ours, peers @ ..] = interleaved(
        5,
        [
            &ours,
            &|| clush("tuned"),
            &|| pssh("tuned"),
            &|| ansible("tuned"),
            &|| clush("master"),
            &|| pssh("master"),
            &|| ansible("master"),
        ],
    );
    table.figure("**100 real agents, by selector**", ours.show("ms"));
    let tools = ["`clush`", "`parallel-ssh`", "`ansible -m raw`"];
    let what = ["cold, tuned", "over ControlMasters"].iter().flat_map(|how| tools.map(|tool| format!("{tool}, {how}")));
    for (what, peer) in what.zip(peers) {
        table.figure_with_verdict(&what, peer.show("ms"), times_as_fast(ours.median(), peer.median(), 5.0));
    }
}
