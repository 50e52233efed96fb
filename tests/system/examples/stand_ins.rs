//! Turns an example into a configuration that needs no cloud.
//!
//! `aws_instance.web` becomes `terraform_data.aws_instance_web`. Its arguments become triggers, so it keeps its
//! dependencies. The lastrites blocks are not changed.

use lastrites_tests::vm;

const CLOUD_PREFIXES: [&str; 3] = ["aws_", "digitalocean_", "hcloud_"];
/// Each host type, and cloud-init's name for its cloud.
const HOSTS: [(&str, &str); 3] =
    [("aws_instance", "aws"), ("digitalocean_droplet", "digitalocean"), ("hcloud_server", "hetzner")];

/// Requires `example` to be formatted with `terraform fmt`.
pub(crate) fn without_cloud(example: &str) -> String {
    let mut lines = example.lines().filter(|line| !line.trim_start().starts_with('#') && !line.is_empty());
    let (mut configuration, mut renames) = (String::new(), Vec::new());
    while let Some(head) = lines.next() {
        let body: Vec<_> =
            if head.ends_with('{') { lines.by_ref().take_while(|line| *line != "}").collect() } else { Vec::new() };
        let words: Vec<_> = head.split(' ').map(|word| word.trim_matches('"')).collect();
        configuration += &match words[..] {
            ["terraform", ..] | ["provider", _, "{}"] => String::new(),
            // A variable with no default can have any value.
            ["variable", name, _] if !body.iter().any(|line| line.starts_with("  default ")) => {
                format!("variable \"{name}\" {{ default = \"any\" }}\n")
            }
            ["module", ..] => format!("{head}\n  source = \"./module\"\n  user_data = {}\n}}\n", user_data(&body)),
            ["resource", kind, name, _] if CLOUD_PREFIXES.iter().any(|prefix| kind.starts_with(prefix)) => {
                renames.push((format!("{kind}.{name}"), format!("terraform_data.{kind}_{name}")));
                resource(kind, name, &body)
            }
            _ => format!("{head}\n{}\n}}\n", body.join("\n")),
        };
    }
    renames.iter().fold(configuration, |text, (from, to)| text.replace(from, to))
}

/// A module with a host, and an address that depends on it.
pub(super) fn module() -> String {
    without_cloud(
        r#"variable "user_data" {
}
resource "aws_instance" "this" {
  user_data = var.user_data
}
resource "aws_eip" "this" {
  instance = aws_instance.this.id
}
output "id" {
  value = aws_instance.this.id
}"#,
    )
}

fn resource(kind: &str, name: &str, body: &[&str]) -> String {
    let has_line = |text: &str| body.iter().any(|line| line.trim() == text);
    let ignores_user_data = has_line("ignore_changes = [user_data]");
    let arguments = body.iter().copied().take_while(|line| *line != "  lifecycle {");
    let arguments: Vec<_> = arguments.filter(|line| !(ignores_user_data && line.starts_with("  user_data "))).collect();
    let items = format!(
        "triggers_replace = {{\n{}\n}}\nlifecycle {{ create_before_destroy = {} }}",
        arguments.join("\n"),
        has_line("create_before_destroy = true")
    );
    let label = format!("{kind}_{name}");
    match HOSTS.iter().find(|(host, _)| *host == kind) {
        // The user data script needs systemd, so only its join token is used. The `vm` suite runs the script.
        Some((_, cloud)) => {
            let token = format!(r#"regex("lrt1_\\S+", {})"#, user_data(body));
            vm(&label).named("web").cloud(cloud).token(&token).with(&items).to_string()
        }
        None => format!("resource \"terraform_data\" \"{label}\" {{\n{items}\n}}\n"),
    }
}

fn user_data<'a>(body: &[&'a str]) -> &'a str {
    let value = body.iter().find_map(|line| line.strip_prefix("  user_data ")?.split_once("= "));
    value.expect("a host has user data").1
}
