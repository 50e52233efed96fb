//! Writes the schemas as the Markdown pages that the Terraform and OpenTofu registries show.

use std::path::Path;
use std::{fs, io};

use super::messages::{Attribute, Schema, SchemaResponse};

pub(super) fn write(schemas: SchemaResponse, directory: &Path) -> io::Result<()> {
    let SchemaResponse { provider, resources, data_sources, .. } = schemas;
    let mut pages = Vec::from_iter(provider.map(|schema| ("index.md".to_owned(), page("lastrites Provider", schema))));
    for (folder, noun, schemas) in [("resources", "Resource", resources), ("data-sources", "Data Source", data_sources)]
    {
        fs::create_dir_all(directory.join(folder))?;
        for (name, schema) in schemas {
            let file = format!("{folder}/{}.md", name.trim_start_matches("lastrites_"));
            pages.push((file, page(&format!("{name} ({noun})"), schema)));
        }
    }
    pages.into_iter().try_for_each(|(file, text)| fs::write(directory.join(file), text))
}

fn page(title: &str, schema: Schema) -> String {
    let block = schema.block.unwrap_or_default();
    let mut text = format!("---\npage_title: \"{title}\"\n---\n\n# {title}\n\n{}\n\n## Schema\n", block.description);
    for heading in ["Required", "Optional", "Read-Only"] {
        let items: String = block.attributes.iter().filter(|it| section(it) == heading).map(item).collect();
        if !items.is_empty() {
            text += &format!("\n### {heading}\n\n{items}");
        }
    }
    text
}

fn section(attribute: &Attribute) -> &'static str {
    match attribute {
        Attribute { required: true, .. } => "Required",
        Attribute { optional: true, .. } => "Optional",
        _ => "Read-Only",
    }
}

fn item(Attribute { name, type_json, description, sensitive, .. }: &Attribute) -> String {
    let kind = type_json.replace(',', " of ").replace(['"', '[', ']'], "");
    format!("- `{name}` ({kind}{}) {description}\n", if *sensitive { ", sensitive" } else { "" })
}
