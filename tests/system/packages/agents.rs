//! The static agents work, and the build rejects an invalid agent.

use lastrites_tests::{Fleet, Host, Site, agent_binary, step};

use super::dist::{bash, dist};

/// Lets the kernel run aarch64 programs, so that the agent can start itself as a supervisor. Since Linux 6.7, each user
/// namespace has its own binfmt_misc. On an older kernel, the mount fails.
const EMULATE: &str = "
mount --no-mtab --types binfmt_misc none /proc/sys/fs/binfmt_misc
cat /usr/lib/binfmt.d/qemu-aarch64.conf >/proc/sys/fs/binfmt_misc/register
exec \"$@\"";

/// Returns the teardown's output, which is the path of the supervisor's executable.
fn tear_down(arch: &str, host: impl FnOnce(Host) -> Host) -> String {
    let binary = dist().join(format!("lastrites-agent-{arch}"));
    let fleet = Fleet::new(&[step("stop", "readlink /proc/$PPID/exe")]);
    let host = host(fleet.site.host()).env("LASTRITES_TOKEN", fleet.cli.token("--runbook web"));
    let _agent = host.spawn(binary, ["run", "--state-dir=state", "--name=web-1", "--instance-id=i-1"]);
    fleet.cli.ok("node wait i-1");
    fleet.cli.ok("teardown i-1").stdout
}

#[test]
fn the_x86_64_agent_joins_and_runs_a_step() {
    assert!(tear_down("x86_64", |host| host).contains("/lastrites-agent-x86_64"));
}

#[test]
fn the_aarch64_agent_joins_and_runs_a_step_under_emulation() {
    let wrapper = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-ec", EMULATE, "sh"];
    assert!(tear_down("aarch64", |host| host.under(wrapper)).contains("/qemu-aarch64"));
}

#[test]
fn the_x86_64_agent_is_at_most_5_mb_and_starts_in_an_empty_root() {
    let size = dist().join("lastrites-agent-x86_64").metadata().unwrap().len();
    assert!(size <= 5_000_000, "it has {size} bytes");
    let script = r#"mkdir root; cp "$DIST/lastrites-agent-x86_64" root/agent; chroot root /agent --version"#;
    bash(&Site::new(), script).exits(0).says("lastrites-agent");
}

#[test]
fn an_agent_that_is_dynamic_too_big_or_for_another_machine_fails_the_build() {
    let cases = [
        (agent_binary(), "", "static"),
        (dist().join("lastrites-agent-x86_64"), "truncate --size 5000001 given/*", "5000001"),
        (dist().join("lastrites-agent-aarch64"), "", "for x86_64"),
    ];
    for (binary, corrupt, why) in cases {
        let site = Site::new();
        site.write("given/lastrites-agent-x86_64", std::fs::read(binary).unwrap());
        let build = r#""$WORKSPACE/packaging/build" --arch x86_64 --binaries given --out out agents"#;
        bash(&site, &format!("{corrupt}\n{build}")).exits(1).says(why);
        assert_eq!(site.path("out").read_dir().unwrap().count(), 0);
    }
}
