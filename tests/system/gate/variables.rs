//! A variable that a saved plan lacks, or that `show` needs, never makes an apply fail after its teardowns.

use lastrites_tests::{Fleet, Program, Workspace, step, vm};

use super::stack::{PROGRAMS, Stack};

const EPHEMERAL: &str =
    "variable \"password\" {\nephemeral = true\ndefault = \"none\"\n}\nvariable \"plain\" { default = 1 }\n";

fn with_variables(program: Program, variables: &str) -> Stack {
    Stack::on(program, Fleet::new(&[step("stop", "")]), &format!("{variables}{}", vm("web")))
}

#[test]
fn an_ephemeral_variable_with_a_default_is_given_to_the_apply_however_it_was_set() {
    // This resource fails the apply if the variable has its default value.
    let checked = "resource \"terraform_data\" \"user\" {\nprovisioner \"local-exec\" {\ncommand = \"test ${var.password} = other\"\n}\n}\n";
    for program in [Program::Terraform, Program::OldTerraform, Program::OpenTofu] {
        for (flags, inherited) in
            [("-var password=other -var plain=2", ""), ("-var-file=p.tfvars", ""), ("", "-var password=other")]
        {
            let stack = with_variables(program, EPHEMERAL);
            stack.workspace.configure(format!("{EPHEMERAL}{checked}"));
            stack.workspace.write("p.tfvars", "password = \"other\"\nplain = 2\n");
            stack.workspace.env("TF_CLI_ARGS_apply", inherited).gate(&format!("apply --yes -- {flags}")).exits(0);
            stack.assert_destroyed_after(&["stop"]);
        }
    }
}

#[test]
fn a_saved_plan_whose_ephemeral_variable_is_not_given_again_tears_nothing_down() {
    for program in PROGRAMS {
        let stack = with_variables(program, "");
        stack.workspace.write("variables.tf", "variable \"password\" { ephemeral = true }\nvariable \"plain\" {}\n");
        stack.workspace.ok("plan -destroy -var password=other -var plain=1 -out=saved");
        stack.workspace.gate("apply saved --yes").exits(2).says("password");
        stack.workspace.gate("apply saved --yes -- -var-file=missing.tfvars").exits(2).says("missing.tfvars");
        stack.assert_untouched();
        stack.workspace.gate("apply saved --yes -- -var password=other -var plain=2").exits(0);
        stack.assert_destroyed_after(&["stop"]);
    }
}

#[test]
fn planning_options_in_the_environment_apply_as_they_do_for_plain_terraform() {
    let stack = with_variables(Program::Terraform, &vm("db").to_string());
    let db = stack.workspace.host("db");
    let shell = stack.workspace.env("TF_CLI_ARGS_destroy", "-target terraform_data.web -auto-approve");
    shell.gate("destroy").exits(2);
    shell.env("TF_CLI_ARGS_apply", "-target=terraform_data.db").gate("destroy --yes").exits(0);
    stack.assert_destroyed_after(&["stop"]);
    assert!(db.ran().is_empty());
}

#[test]
fn a_variable_that_names_a_modules_source_reaches_every_command() {
    for (program, declared) in [(Program::Terraform, "const = true"), (Program::OpenTofu, "")] {
        for line in ["destroy --yes -- -var-file=blue.tfvars", "apply saved --yes"] {
            let fleet = Fleet::new(&[step("stop", "")]);
            let workspace = Workspace::new(&fleet, program);
            workspace.write("blue/main.tf", "");
            workspace.write("blue.tfvars", "sides = { app = \"blue\", odd = \"$${no} \\\"x\\\"\" }\n");
            let variable = format!("variable \"sides\" {{\ntype = map(string)\n{declared}\n}}\n");
            workspace
                .configure(format!("{variable}module \"app\" {{ source = \"./${{var.sides.app}}\" }}\n{}", vm("web")));
            for command in ["get", "apply -auto-approve", "plan -destroy -out=saved"] {
                workspace.ok(&format!("{command} -var-file=blue.tfvars"));
            }
            let web = workspace.host("web");
            workspace.gate("check saved").exits(1).says(&web.id);
            workspace.gate(line).exits(0);
            assert_eq!(web.ran(), ["stop"]);
        }
    }
}
