//! A controller whose disk fills up.

use lastrites_tests::{Controller, Fleet, Site, step};

#[test]
fn on_a_full_disk_output_is_dropped_and_marked_and_results_are_still_recorded() {
    let site = Site::new();
    let mount = r#"mkdir disk; mount --no-mtab --types tmpfs --options size=64m tmpfs disk; exec "$@""#;
    let mut controller = Controller::new(&site.host().under(["unshare", "--mount", "sh", "-ec", mount, "sh"]));
    controller.data_dir = site.path("disk/data");
    controller.start();
    let disk = format!("/proc/{}/cwd/disk", controller.process().pid());
    let cli = controller.cli_on(&site.host()).env("LASTRITES_CONFIG", format!("{disk}/data/admin.toml"));
    let fleet = Fleet { site: site.clone(), controller, cli };
    fleet.set("web", "", &[step("stop", "echo before; gate stop; seq 200000"), step("save", "echo saved")]);
    let (agent, _other) = (fleet.join("web-1"), fleet.join("web-2"));
    let mut teardown = fleet.cli.spawn("teardown web-1");
    teardown.wait_for("before");

    site.host()
        .spawn("dd", ["if=/dev/zero", "bs=4k", "count=20000", &format!("of={disk}/filler")])
        .wait()
        .says("No space");
    site.gate("stop").open();

    let mark = "\n[lastrites: output is dropped here, since the controller's disk is full]\n";
    assert_eq!(teardown.wait().exits(0).stdout, format!("before\n{mark}{mark}"));
    assert_eq!(fleet.cli.node(&agent.id)["state"], "torn-down");
    std::fs::remove_file(format!("{disk}/filler")).unwrap();
    fleet.cli.ok("teardown web-2").says("200000").says("saved");
}
