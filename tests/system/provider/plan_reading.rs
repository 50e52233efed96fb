//! Under plain Terraform, the provider reads exactly the plan that is being applied, or fails before any teardown.
#![expect(clippy::unwrap_used, reason = "a panic in a helper fails the test")]

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use lastrites_tests::{Fleet, Program, Site, Swarm, Workspace, step, text, until, vm};
use nix::sys::signal::Signal;

use super::diagnostics::Diagnostics;
use super::stack::{
    APPLY, DESTROY, PROGRAMS, Stack, fails, guard, guarded, host, plans_nothing, set_provider, succeeds,
};

const ALL_PROGRAMS: [Program; 3] = [Program::Terraform, Program::OldTerraform, Program::OpenTofu];
const DISABLE_READ_PLAN: &str = "read_plan = false";
const REPLACE_GUARD: &str = "-replace=lastrites_guard.web";
const SECRET: &str = "correct-horse-battery-staple";

/// Any other value of `image` replaces the host. The provider must preserve the quotes and the trailing space.
const IMAGE: &str = "it's \"one\" ";

fn with_image(program: Program, variable: &str) -> Stack {
    let fleet = Fleet::new(&[step("stop", "true")]);
    let workspace = Workspace::with_provider(&fleet, program);
    let host = vm("web").with("triggers_replace = var.image");
    let configuration = format!("variable \"image\" {{ {variable} }}\n{host}{}", guard("node = terraform_data.web.id"));
    workspace.env("TF_VAR_image", IMAGE).apply(configuration);
    Stack { host: workspace.host("web"), fleet, workspace }
}

fn quoted(text: &str) -> String {
    shlex::try_quote(text).unwrap().into_owned()
}

/// The files and directories in which the provider stores plans.
fn plan_files(site: &Site) -> Vec<PathBuf> {
    let entries = |directory| fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path());
    let directories = entries(site.path("tmp")).filter(|path| path.to_string_lossy().contains("lastrites-plan-"));
    directories.flat_map(|directory| entries(directory.clone()).chain([directory])).collect()
}

#[test]
fn every_way_of_giving_a_variable_reaches_the_plan_in_terraforms_own_order() {
    for program in ALL_PROGRAMS {
        let Stack { workspace, host, fleet: _fleet } = with_image(program, r#"default = "other""#);
        let (same, other) = (format!("-var {}", quoted(&format!("image={IMAGE}"))), "-var image=other");
        workspace.write("same.tfvars", format!("image = {IMAGE:?}"));
        let cases = [
            (workspace.clone(), same.as_str()),
            (workspace.clone(), "-var-file same.tfvars -refresh=false -parallelism=2"),
            (workspace.env("TF_VAR_image", IMAGE).env("TF_CLI_ARGS_plan", other), ""),
            (workspace.env("TF_CLI_ARGS_apply", &same).env("TF_CLI_ARGS_destroy", other), ""),
            (workspace.env("TF_CLI_ARGS_apply", other).env("TF_CLI_ARGS", &same), ""),
            (workspace.env("TF_CLI_ARGS", other), &same),
        ];
        for (shell, flags) in cases {
            succeeds(&shell, &format!("{APPLY} {REPLACE_GUARD} {flags}")).says("1 destroyed");
            assert!(host.ran().is_empty(), "{program:?} {flags}");
        }
        succeeds(&workspace.env("TF_CLI_ARGS_plan", &same), APPLY).says("2 destroyed");
        assert_eq!(host.ran(), ["stop"]);
    }
}

#[test]
fn chdir_state_workspace_and_exclude_apply_to_the_providers_plan() {
    for (program, before, flags) in [
        (Program::Terraform, "", "-state=other.tfstate"),
        (Program::OpenTofu, "workspace new other", ""),
        (Program::OpenTofu, "", "-exclude=terraform_data.spare"),
    ] {
        let fleet = Fleet::new(&[step("stop", "true")]);
        let workspace = Workspace::with_provider(&fleet, program);
        workspace.configure(guarded("") + "resource \"terraform_data\" \"spare\" { input = path.cwd }\n");
        workspace.ok(if before.is_empty() { "validate" } else { before });
        let above = workspace.under(&["sh", "-c", r#"cd ..; exec "$@""#, "sh"]);
        let run =
            |line| succeeds(&above, &format!("-chdir={} {line} {flags}", workspace.dir.file_name().unwrap().display()));
        run(APPLY.to_owned());
        let host = workspace.host("web");
        run(format!("{APPLY} {REPLACE_GUARD}"));
        assert!(host.ran().is_empty());
        run(DESTROY.to_owned());
        assert_eq!(host.ran(), ["stop"]);
    }
}

#[test]
fn a_saved_plan_is_read_with_the_variable_that_names_a_modules_source() {
    for (program, declared) in [(Program::Terraform, "const = true"), (Program::OpenTofu, "")] {
        let fleet = Fleet::new(&[step("stop", "echo $LASTRITES_REASON >$SITE/reason")]);
        let workspace = Workspace::with_provider(&fleet, program);
        workspace.write("blue/main.tf", "");
        let module = format!("variable \"side\" {{ {declared} }}\nmodule \"app\" {{ source = \"./${{var.side}}\" }}\n");
        workspace.configure(guarded("") + &module);
        workspace.ok("get -var side=blue");
        workspace.ok(&format!("{APPLY} -var side=blue"));
        let host = workspace.host("web");
        for (replaced, ran) in [(REPLACE_GUARD, ""), ("-replace=terraform_data.web", "replace\n")] {
            workspace.ok(&format!("plan -var side=blue {replaced} -out=saved"));
            workspace.ok("apply saved");
            assert_eq!(fleet.site.read("reason"), ran);
        }
        assert_eq!(host.ran(), ["stop"]);
    }
}

#[test]
fn a_variable_typed_at_a_prompt_fails_the_destroy_until_read_plan_is_disabled() {
    for program in PROGRAMS {
        let stack = with_image(program, "");
        let typing = stack.workspace.under(&["sh", "-c", r#"echo any | "$@""#, "sh"]);
        let state = stack.workspace.read("terraform.tfstate");
        fails(&typing, DESTROY).says(DISABLE_READ_PLAN).says("No value for required variable");
        assert!(stack.host.ran().is_empty());
        assert_eq!(stack.workspace.read("terraform.tfstate"), state);

        succeeds(&typing.env("LASTRITES_READ_PLAN", "false"), DESTROY);
        assert_eq!(stack.host.ran(), ["stop"]);
    }
}

#[test]
fn a_piped_var_file_fails_the_removal_of_a_guard_until_tear_down_nodes_names_its_node() {
    let stack = with_image(Program::Terraform, "");
    stack.workspace.configure("variable \"image\" {}\n");
    let piped = stack.workspace.under(&["bash", "-c", r#""$@" -var-file=<(echo 'image = "x"')"#, "bash"]);
    fails(&piped, APPLY).says(DISABLE_READ_PLAN);
    assert!(stack.host.ran().is_empty());
    set_provider(&stack.workspace, &format!("tear_down_nodes = [\"{}\"]", stack.host.id));
    succeeds(&piped, APPLY);
    assert_eq!(stack.host.ran(), ["stop"]);
}

#[test]
fn a_file_that_is_changed_or_removed_after_terraform_has_read_it_stops_the_apply() {
    for is_removed in [false, true] {
        let mut stack = with_image(Program::Terraform, r#"default = "other""#);
        let file = stack.workspace.write("image.auto.tfvars", format!("image = {IMAGE:?}"));
        // Terraform refreshes the guard before it plans, so a stopped controller pauses it between the two.
        stack.fleet.controller.process().signal(Signal::SIGSTOP);
        let mut apply = stack.workspace.spawn(&format!("{APPLY} {REPLACE_GUARD}"));
        apply.wait_for("lastrites_guard.web: Refreshing");
        // Without this variable, a second plan would replace the host.
        if is_removed { fs::remove_file(file) } else { fs::write(file, "") }.unwrap();
        stack.fleet.controller.process().signal(Signal::SIGCONT);
        apply.wait().exits(1).says(DISABLE_READ_PLAN);
        assert!(stack.host.ran().is_empty());
    }
}

#[test]
fn a_file_that_the_shell_wrote_before_it_executed_terraform_does_not_count_as_changed() {
    let stack = Stack::new();
    succeeds(&stack.workspace.under(&["sh", "-c", r#"sleep 0.3; echo >>main.tf; exec "$@""#, "sh"]), DESTROY);
    assert_eq!(stack.host.ran(), ["stop"]);
}

#[test]
fn a_plan_that_does_not_destroy_the_guard_spares_nothing_and_tears_nothing_down() {
    let stack = Stack::new();
    // The plan file exists only when the provider runs Terraform again, so only that second plan keeps the guard.
    let source = r#"length(fileset("${path.module}/../tmp", "lastrites-plan-*/plan")) > 0"#;
    let counted = guard(&format!("count = {source} ? 1 : 0\nnode = terraform_data.web.id"));
    stack.workspace.configure(host() + &counted);
    // No other error about an unreadable plan suggests the guard's own id.
    let skip = format!("skip_nodes = [{:?}]", text(&stack.workspace.attributes("lastrites_guard.web")["id"]));
    fails(&stack.workspace, APPLY).has_error(&[DISABLE_READ_PLAN, &skip]);
    assert!(stack.host.ran().is_empty());
    assert!(stack.workspace.resources().iter().any(|address| address.starts_with("lastrites_guard.web")));
}

#[test]
fn the_plan_is_kept_private_and_is_removed_however_terraform_ends() {
    for outcome in ["applied", "declined", "killed"] {
        let secret = format!("variable \"password\" {{\ndefault = {SECRET:?}\nsensitive = true\n}}\n");
        let stack = Stack::on(Program::Terraform, &[step("stop", "true")], &(guarded("") + &secret));
        let site = &stack.fleet.site;
        stack.workspace.write("answer", "");
        let script = r#"umask 0; mkfifo typed; { until [ -s answer ]; do sleep 0.02; done; cat answer; } >typed & exec "$@" <typed"#;
        let mut destroy = stack.workspace.under(&["sh", "-c", script, "sh"]).spawn("destroy");
        destroy.wait_for("Enter a value");
        assert!(plan_files(site).iter().any(|path| fs::read_to_string(path).is_ok_and(|text| text.contains(SECRET))));
        for path in plan_files(site) {
            assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
        }
        if outcome == "killed" {
            destroy.signal(Signal::SIGKILL);
        }
        // An edit during Terraform's prompt does not change the plan.
        stack.workspace.configure("");
        stack.workspace.write("answer", if outcome == "applied" { "yes\n" } else { "no\n" });
        destroy.wait().never_says(SECRET);
        assert_eq!(stack.host.ran().len(), usize::from(outcome == "applied"));
        until("the plan is removed", || plan_files(site).is_empty());
    }
}

#[test]
fn destroying_only_a_guard_warns_and_reports_whether_the_host_is_left_unguarded() {
    let stack = Stack::new();
    let (node, unguarded) = (stack.host.id.as_str(), "no guard");
    succeeds(&stack.workspace, &format!("{APPLY} {REPLACE_GUARD}")).has_warning(&[node]).has_no_warning(unguarded);
    let renamed = guarded("").replace("\"lastrites_guard\" \"web\"", "\"lastrites_guard\" \"other\"");
    stack.workspace.apply(renamed).has_warning(&[node]).has_no_warning(unguarded);
    stack.workspace.apply(host()).has_warning(&[node, unguarded]);
    assert!(stack.host.ran().is_empty());
}

#[test]
fn a_host_that_moves_while_its_guard_is_renamed_is_spared() {
    let stack = Stack::new();
    let moved = "moved {\nfrom = terraform_data.web\nto = terraform_data.front\n}\n";
    let guard = guard("node = terraform_data.front.id").replace("\"web\"", "\"front\"");
    stack.workspace.apply(format!("{}{moved}{guard}", vm("front")));
    assert!(stack.host.ran().is_empty());
    plans_nothing(&stack.workspace);
}

#[test]
fn create_before_destroy_on_the_host_alone_stops_with_the_line_to_add() {
    const LINE: &str = "lifecycle { create_before_destroy = true }";
    const REPLACE: &str = "-replace=terraform_data.web";
    for program in PROGRAMS {
        let with =
            |line: &str| format!("{}{}", vm("web").with(LINE), guard(&format!("node = terraform_data.web.id\n{line}")));
        let stack = Stack::on(program, &[step("stop", "true")], &with(""));
        let workspace = &stack.workspace;
        fails(workspace, &format!("{APPLY} {REPLACE}")).says(LINE);
        workspace.gate(&format!("apply --yes -- {REPLACE}")).exits(2).says(LINE);
        succeeds(workspace, &format!("plan {REPLACE} -out=saved")).says(LINE);
        workspace.gate("check saved").exits(1);
        fails(workspace, "apply saved").says(LINE);
        assert!(stack.host.ran().is_empty());

        workspace.configure(with(LINE));
        succeeds(workspace, &format!("{APPLY} {REPLACE}"));
        assert_eq!(stack.host.ran(), ["stop"]);
    }
}

#[test]
fn an_apply_that_removes_200_guards_under_two_provider_blocks_plans_once_more() {
    const SIZE: usize = 200;
    let fleet = Fleet::new(&[step("stop", "true")]);
    let swarm = Swarm::start(&fleet.cli.token("--runbook web"), SIZE);
    until("all have joined", || swarm.has_linked(1));
    let workspace = Workspace::with_provider(&fleet, Program::Terraform);
    let half = |name: &str, first: usize| {
        format!(
            "provider \"lastrites\" {{\nalias = \"{name}\"\nwait = \"{first}s\"\n}}\n\
             resource \"terraform_data\" \"{name}\" {{ count = {count} }}\n\
             resource \"lastrites_guard\" \"{name}\" {{\ncount = {count}\nprovider = lastrites.{name}\n\
             node = \"swarm-${{{first} + count.index}}\"\nhost_resource_id = terraform_data.{name}[count.index].id\n}}\n",
            count = SIZE / 2
        )
    };
    workspace.apply(half("a", 0) + &half("b", SIZE / 2));

    let traced =
        workspace.under(&["strace", "--follow-forks", "--seccomp-bpf", "--trace=execve", "--output=../started"]);
    succeeds(&traced, DESTROY).says("400 destroyed");
    assert!(swarm.has_run(1));
    let started = fleet.site.read("started");
    assert_eq!(["\"plan\"", "\"show\""].map(|verb| started.lines().filter(|line| line.contains(verb)).count()), [1, 1]);
}

#[test]
fn terraform_test_creates_no_guard_that_it_could_not_destroy() {
    let fleet = Fleet::new(&[step("stop", "true")]);
    let workspace = Workspace::with_provider(&fleet, Program::Terraform);
    workspace.configure(guarded(""));
    workspace.write("main.tftest.hcl", "run \"all\" {}\n");
    fails(&workspace, "test").says("LASTRITES_READ_PLAN=false").never_says("cleaned up manually");
    succeeds(&workspace.env("LASTRITES_READ_PLAN", "false"), "test");
    assert_eq!(workspace.hosts().iter().map(|host| host.ran().len()).collect::<Vec<_>>(), [0, 1]);
}
