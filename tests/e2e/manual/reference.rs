//! Generates the reference pages, and fails if the committed ones differ. `INSTA_UPDATE=always` writes them.

use std::fmt::Write;
use std::{env, fs};

use lastrites_tests::{Fleet, project_files, workspace};
use serde_json::Value;

use crate::help::HELP;
use crate::https::Https;

#[track_caller]
fn assert_generated(name: &str, source: &str, text: &str) {
    let path = workspace().join("docs/reference").join(name);
    let page = format!("<!-- Generated from {source}. Do not edit: see CONTRIBUTING.md. -->\n\n{}\n", text.trim());
    if env::var("INSTA_UPDATE").is_ok_and(|mode| mode == "always") {
        fs::write(&path, &page).unwrap();
    }
    let committed = fs::read_to_string(&path).unwrap();
    let difference = page.lines().zip(committed.lines()).find(|(new, old)| new != old);
    assert!(page == committed, "{name} is out of date, so run this test with INSTA_UPDATE=always: {difference:#?}");
}

fn cell(text: &str) -> String {
    text.replace('\n', " ").replace('|', "\\|")
}

#[test]
fn the_command_reference_is_current() {
    let mut page =
        "# Command reference\n\nThis is the `--help` of each command. Results and step output go to stdout, \
        and everything else to stderr. With `--json`, stdout is exactly one document, whose types are in the \
        [API reference](api.md#types). A duration is written like `30s`, `1h30m` or `0`.\n"
            .to_owned();
    for (command, help) in HELP.iter() {
        let help: Vec<_> = help.lines().map(str::trim_end).collect();
        writeln!(page, "\n## {command}\n\n```text\n{}\n```", help.join("\n")).unwrap();
    }
    assert_generated("cli.md", "the programs' help", &page);
}

/// The provider's own test keeps this snapshot equal to its schema.
#[test]
fn the_provider_reference_is_current() {
    let snapshot = project_files("provider", "snap").into_iter().find(|file| file.ends_with("schema.snap")).unwrap();
    let snapshot = fs::read_to_string(snapshot).unwrap();
    let mut page =
        "# Provider reference\n\n[Guard hosts in Terraform](../how-to/terraform.md) has examples.\n".to_owned();
    for block in snapshot.splitn(3, "---\n").last().unwrap().split("\n\n") {
        let lines: Vec<_> = block.lines().map(str::trim).collect();
        let title = lines[0].split(',').next().unwrap();
        writeln!(page, "\n## {title}\n\n{}\n\n| Attribute | Type | Description |\n|---|---|---|", lines[1]).unwrap();
        for attribute in lines[2..].chunks(2) {
            let (name, details) = attribute[0].split_once(": ").unwrap();
            let details = details.replace(' ', ", ").replace("\",\"", " of ").replace(['"', '[', ']'], "");
            writeln!(page, "| `{name}` | {details} | {} |", cell(attribute[1])).unwrap();
        }
    }
    assert_generated("provider.md", "the provider's schema", &page);
}

#[test]
fn the_list_of_resource_types_is_current() {
    let source = project_files("terraform", "toml").into_iter().find(|file| file.ends_with("types.toml")).unwrap();
    let types: Value = toml::from_str(&fs::read_to_string(&source).unwrap()).unwrap();
    let list = |value: &Value| {
        let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        items.iter().filter_map(Value::as_str).map(|item| format!("`{item}`")).collect::<Vec<_>>().join(", ")
    };
    let mut page = "# Resource types\n\nThese are the types that [plan evaluation](plans.md) knows. They were checked \
        against the providers' schemas or source, not on a live cloud.\n\n## Hosts\n\n\
        A type without an instance id is matched by MAC, address or name.\n\n\
        | Type | Instance id | Cloud | An update rebuilds it | An update may stop it |\n|---|---|---|---|---|\n"
        .to_owned();
    for (name, host) in types["hosts"].as_object().unwrap() {
        let cells = ["instance_id", "cloud", "rebuilt_by", "stopped_by"].map(|key| list(&host[key]));
        writeln!(page, "| `{name}` | {} |", cells.join(" | ")).unwrap();
    }
    let groups = types["groups"].as_object().unwrap().keys().map(String::as_str).collect();
    writeln!(
        page,
        "\n## Groups\n\n{}.\n\n## Not hosts\n\nThese have a host's id as their own: {}.",
        list(&groups),
        list(&types["not_hosts"])
    )
    .unwrap();
    assert_generated("resource-types.md", &source.strip_prefix(workspace()).unwrap().to_string_lossy(), &page);
}

const API_INTRODUCTION: &str = "# API reference

The API is JSON over HTTPS on the controller's port. Send the key as `Authorization: Bearer KEY`. \
`/v1/openapi.json` serves the OpenAPI document. A query parameter or field that a route does not know is refused. \
Lists come in pages of 500, as `{items, next}`: pass `next` as `after` until it is null. \
An error has an [ErrorBody](#errorbody). Responses may [gain fields and values](../compatibility.md).

## Routes
";

#[test]
fn the_api_reference_is_current() {
    let document: Value =
        serde_json::from_str(&Https::new(&Fleet::new(&[]).controller).get("/v1/openapi.json").body).unwrap();
    let mut page = API_INTRODUCTION.to_owned();
    for (path, methods) in document["paths"].as_object().unwrap() {
        for (method, route) in methods.as_object().unwrap() {
            write_route(&mut page, &format!("{} {path}", method.to_uppercase()), route);
        }
    }
    page += "\n## Types\n";
    for (name, schema) in document["components"]["schemas"].as_object().unwrap() {
        if !name.starts_with("Page_") {
            writeln!(page, "\n### {name}\n\n{}", [description(schema), outline(schema)].join("\n\n").trim()).unwrap();
        }
    }
    assert_generated("api.md", "the OpenAPI document", &page);
}

fn write_route(page: &mut String, title: &str, route: &Value) {
    let text = format!("{} {}", route["summary"].as_str().expect(title), description(route));
    writeln!(page, "\n### {title}\n\n{}\n", cell(text.trim())).unwrap();
    writeln!(page, "- Role: {}", route["x-least-role"].as_str().unwrap_or("no key needed")).unwrap();
    for parameter in route["parameters"].as_array().into_iter().flatten().filter(|it| it["in"] == "query") {
        writeln!(page, "- Query `{}`: {}", parameter["name"].as_str().unwrap(), cell(&description(parameter))).unwrap();
    }
    for (label, body) in [("Request", &route["requestBody"]), ("Response", &route["responses"]["200"])] {
        for content in
            body["content"].as_object().into_iter().flat_map(|it| it.values()).filter(|it| it["schema"].is_object())
        {
            writeln!(page, "- {label}: {}", type_name(&content["schema"])).unwrap();
        }
    }
}

fn variants(schema: &Value) -> &[Value] {
    schema["oneOf"].as_array().or(schema["allOf"].as_array()).map_or(&[], Vec::as_slice)
}

/// An optional field has its description on the variant that is not null.
fn description(schema: &Value) -> String {
    let optional = variants(schema).iter().filter(|_| variants(schema).iter().any(|it| it["type"] == "null"));
    [schema].into_iter().chain(optional).find_map(|it| it["description"].as_str()).unwrap_or_default().to_owned()
}

/// The fields of an object as a table, or else the type in words.
fn outline(schema: &Value) -> String {
    if !variants(schema).is_empty() {
        let separator = if schema["oneOf"].is_array() { "\n\nOr:\n\n" } else { "\n\nWith:\n\n" };
        return variants(schema).iter().map(outline).collect::<Vec<_>>().join(separator);
    }
    let Some(fields) = schema["properties"].as_object() else { return format!("Type: {}.", type_name(schema)) };
    let row = |(name, field): (&String, &Value)| {
        format!("\n| `{name}` | {} | {} |", type_name(field), cell(&description(field)))
    };
    format!("| Field | Type | Description |\n|---|---|---|{}", fields.iter().map(row).collect::<String>())
}

fn type_name(schema: &Value) -> String {
    let any_of = |names: Vec<String>| names.join(" or ");
    if let Some(name) = schema["$ref"].as_str().and_then(|path| path.rsplit('/').next()) {
        let (page, name) = name.strip_prefix("Page_").map_or(("", name), |item| ("page of ", item));
        return format!("{page}[{name}](#{})", name.to_lowercase());
    }
    if let Some(values) = schema["enum"].as_array() {
        return any_of(values.iter().map(|value| format!("`{}`", value.as_str().unwrap())).collect());
    }
    match &schema["type"] {
        Value::Array(names) => any_of(names.iter().map(|name| name.as_str().unwrap().to_owned()).collect()),
        Value::String(name) if name == "array" => format!("array of {}", type_name(&schema["items"])),
        Value::String(name) => name.clone(),
        _ => any_of(variants(schema).iter().map(type_name).collect()),
    }
}
