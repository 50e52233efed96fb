//! Plans and states contain secrets. The gate must not print them, send them to the controller, or leave them on disk.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use lastrites_tests::{Fleet, step, vm};

use super::stack::{PROGRAMS, Stack, assert_no_temporary_file, guard, temporary_files};

const SECRET: &str = "correct-horse-battery-staple";

#[test]
fn a_sensitive_value_is_never_exposed_and_temporary_files_are_private() {
    let variable = format!("variable \"password\" {{\n  default = {SECRET:?}\n  sensitive = true\n}}\n");
    let [web, db] = ["web", "db"].map(|label| vm(label).with("triggers_replace = var.password"));
    for program in PROGRAMS {
        let fleet = Fleet::new(&[step("stop", "gate $LASTRITES_NODE_NAME")]);
        let stack = Stack::on(program, fleet, &format!("{variable}{web}{db}{}", guard("")));
        let (site, workspace) =
            (&stack.fleet.site, stack.workspace.under(&["sh", "-c", r#"umask 0; exec "$@""#, "sh"]));
        workspace.host("db");
        workspace.ok("plan -destroy -out=saved.plan");
        workspace.write("saved.json", workspace.ok("show -json saved.plan").says(SECRET).stdout);

        for (line, code) in [("check saved.plan", 1), ("check saved.json --json", 1), ("destroy --dry-run --json", 0)] {
            workspace.gate(line).exits(code).never_says(SECRET);
        }

        let mut destroy = workspace.spawn_gate("destroy --yes");
        // The gate tears down `db` first. Then the guard tears down `web`.
        for host in ["db", "web"] {
            site.gate(host).wait();
            let files: Vec<_> = temporary_files(site).into_iter().filter(|path| path.is_file()).collect();
            assert!(!files.is_empty(), "the plan is not in TMPDIR");
            for file in files {
                assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600, "{file:?}");
            }
            site.gate(host).open();
        }
        destroy.wait().exits(0).never_says(SECRET);
        assert_no_temporary_file(site);

        let data_dir = stack.fleet.controller.data_dir.to_str().unwrap();
        site.host().spawn("grep", ["--recursive", "--quiet", SECRET, data_dir]).wait().exits(1);
    }
}
