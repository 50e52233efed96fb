//! One teardown, compared with `ssh` and Terraform's `remote-exec`.

use lastrites_tests::{Program, Workspace};

use crate::measure::{interleaved, time, time_teardown};
use crate::sshd::Sshd;
use crate::table::{Table, times_as_fast, times_as_long};
use crate::{EMPTY_SCRIPT, fleet_with, join};

pub(crate) fn measure(table: &mut Table) {
    let fleet = fleet_with(EMPTY_SCRIPT);
    let (host, agent) = (fleet.site.host(), join(&fleet, "web-1", &fleet.cli.token("--runbook web")));
    let mut sshd = Sshd::start(&fleet.site);
    sshd.open_master("web-1");

    let ssh = |config| time(&host, "ssh", &format!("-F {config} web-1 true"));
    let [ours, default, tuned, master] = interleaved(
        100,
        [&|| time_teardown(&fleet.cli, &agent.id), &|| ssh("default"), &|| ssh("tuned"), &|| ssh("master")],
    );
    table.figure("**One teardown**", ours.show("ms"));
    for (what, peer) in [("`ssh`, cold, with its defaults", default), ("`ssh`, cold, tuned", tuned)] {
        table.figure_with_verdict(what, peer.show("ms"), times_as_fast(ours.median(), peer.median(), 5.0));
    }
    table.figure_with_verdict(
        "`ssh` over a ControlMaster",
        master.show("ms"),
        times_as_long(ours.median(), master.median(), 1.0),
    );

    let workspace = Workspace::new(&fleet, Program::Terraform);
    let configuration = format!(
        r#"resource "terraform_data" "bare" {{}}
        resource "terraform_data" "provisioned" {{
          connection {{
            host        = "{}"
            port        = {}
            private_key = file("../user_key")
            script_path = "{}/script-%RAND%.sh"
          }}
          provisioner "remote-exec" {{
            inline = ["true"]
          }}
        }}"#,
        sshd.address.ip(),
        sshd.address.port(),
        fleet.site.dir().display()
    );
    fleet.site.write(workspace.dir.join("main.tf"), configuration);
    let replace = |name| {
        time(&workspace.cli.host, &workspace.binary, &format!("apply -auto-approve -replace=terraform_data.{name}"))
    };
    let [provisioned, bare] = interleaved(15, [&|| replace("provisioned"), &|| replace("bare")]);
    table.figure("`terraform apply` with a `remote-exec`", provisioned.show("ms"));
    table.figure("The same with none", bare.show("ms"));
}
