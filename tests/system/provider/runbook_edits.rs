//! An apply that edits a runbook and destroys a host runs either the edited runbook or nothing.

use lastrites_tests::{Finished, Fleet, Program, Workspace, runbook, step, vm};

use super::stack::{APPLY, PROGRAMS, guard, plans_nothing};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mode {
    Plain,
    Saved,
    Gate,
    GateWithNoGuard,
}

const MODES: [Mode; 4] = [Mode::Plain, Mode::Saved, Mode::Gate, Mode::GateWithNoGuard];

impl Mode {
    fn configure(self, workspace: &Workspace, name: &str, text: &str, image: u8) {
        let host = vm("web").token("lastrites_token.web.token").with(&format!("triggers_replace = {image}"));
        let guard = if self == Self::GateWithNoGuard { String::new() } else { guard("node = terraform_data.web.id") };
        workspace.configure(format!(
            "resource \"lastrites_runbook\" \"web\" {{\nname = \"{name}\"\ntoml = {text}\n}}\n\
             resource \"lastrites_token\" \"web\" {{ runbook = lastrites_runbook.web.name }}\n{host}{guard}"
        ));
    }

    fn apply(self, workspace: &Workspace) -> Finished {
        match self {
            Self::Plain => workspace.run(APPLY),
            Self::Saved => {
                workspace.ok("plan -out=saved");
                workspace.run("apply saved")
            }
            Self::Gate | Self::GateWithNoGuard => workspace.gate("apply --yes"),
        }
    }
}

fn applied(program: Program, mode: Mode) -> (Fleet, Workspace) {
    let fleet = Fleet::new(&[]);
    let workspace = Workspace::with_provider(&fleet, program);
    for name in ["old", "new"] {
        workspace.write(&format!("{name}.toml"), runbook(&fleet.site, "", &[step(name, "true")]));
    }
    mode.configure(&workspace, "app", r#"file("old.toml")"#, 1);
    workspace.ok(APPLY);
    (fleet, workspace)
}

#[test]
fn the_old_host_gets_the_new_text_even_if_the_runbook_is_renamed_too() {
    for (mode, (program, name)) in
        MODES.into_iter().flat_map(|mode| PROGRAMS.into_iter().zip(["app", "other"]).map(move |it| (mode, it)))
    {
        let (_fleet, workspace) = applied(program, mode);
        let old = workspace.host("web");
        mode.configure(&workspace, name, r#"file("new.toml")"#, 2);
        mode.apply(&workspace).exits(0);
        assert_eq!(old.ran(), ["new"], "{mode:?}");
        plans_nothing(&workspace);
    }
}

#[test]
fn a_text_that_is_unknown_until_the_apply_stops_it_before_any_teardown() {
    for mode in MODES {
        let (_fleet, workspace) = applied(Program::Terraform, mode);
        let old = workspace.host("web");
        workspace.write("text.tf", "resource \"terraform_data\" \"text\" { input = file(\"new.toml\") }\n");
        mode.configure(&workspace, "app", "terraform_data.text.output", 2);
        let code = if matches!(mode, Mode::Plain | Mode::Saved) { 1 } else { 2 };
        mode.apply(&workspace).exits(code).says("-target=lastrites_runbook.web");
        assert!(old.ran().is_empty());

        workspace.ok(&format!("{APPLY} -target=lastrites_runbook.web"));
        mode.apply(&workspace).exits(0);
        assert_eq!(old.ran(), ["new"], "{mode:?}");
    }
}
