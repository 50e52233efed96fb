//! The OpenAPI document, generated from the routes.

use std::sync::LazyLock;

use lastrites_model::api::ErrorBody;
use serde_json::{Value, json};
use utoipa::OpenApi;

use crate::service::access::Action;

#[derive(OpenApi)]
#[openapi(
    info(title = "lastrites", description = "Runs a host's teardown before the host is destroyed.", version = "1"),
    components(schemas(ErrorBody))
)]
struct Base;

/// Which inputs a route declares, apart from the namespace.
pub(super) struct Inputs {
    pub(super) query: bool,
    pub(super) body: bool,
}

pub(super) fn inputs(method: &str, route: &str) -> Inputs {
    static PATHS: LazyLock<Value> = LazyLock::new(|| document()["paths"].take());
    let operation = &PATHS[route][if method == "HEAD" { "get".to_owned() } else { method.to_lowercase() }];
    let query = operation["parameters"].as_array().into_iter().flatten().any(|parameter| parameter["in"] == "query");
    Inputs { query, body: operation["requestBody"].is_object() }
}

pub(super) fn document() -> Value {
    let mut api = Base::openapi();
    api.merge(super::keyed_routes().into_openapi());
    let mut open = super::open_routes().into_openapi();
    let open_paths = std::mem::take(&mut open.paths.paths);
    api.merge(open);
    let mut document = json!(api);
    // Add what `auth` does for every route that needs a key.
    let error = json!({
        "description": "The request was refused and nothing has changed, or the controller failed.",
        "content": { "application/json": { "schema": { "$ref": "#/components/schemas/ErrorBody" } } },
    });
    let paths = document["paths"].as_object_mut().into_iter().flatten();
    let operations =
        paths.flat_map(|(route, item)| item.as_object_mut().into_iter().flatten().map(move |it| (route, it)));
    for (route, (method, operation)) in operations {
        operation["x-least-role"] = json!(super::actions::of(&method.to_uppercase(), route).map(Action::least_role));
        let own = operation["parameters"].as_array().into_iter().flatten().cloned();
        operation["parameters"] = own.chain([json!({ "$ref": "#/components/parameters/namespace" })]).collect();
        operation["security"] = json!([{ "api_key": [] }]);
        operation["responses"]["default"] = error.clone();
    }
    document["components"]["parameters"]["namespace"] = json!({
        "name": "namespace",
        "in": "query",
        "description": "The namespace of the request. Default: the one that the API key belongs to.",
        "required": false,
        "schema": { "type": "string" },
    });
    document["components"]["securitySchemes"] = json!({ "api_key": { "type": "http", "scheme": "bearer" } });
    for (path, item) in open_paths {
        document["paths"][path] = json!(item);
    }
    document
}

#[cfg(test)]
mod tests {
    #[test]
    fn enum_values_are_spelled_as_in_json() {
        let document = super::document();
        let schemas = document["components"]["schemas"].as_object().unwrap().values();
        let values: Vec<_> = schemas.filter_map(|schema| schema["enum"].as_array()).flatten().collect();
        assert!(values.contains(&&"torn-down".into()) && values.contains(&&"controller".into()));
        assert!(values.iter().all(|value| !value.to_string().contains(char::is_uppercase)), "{values:?}");
    }

    #[test]
    fn the_document_changes_only_on_purpose() {
        insta::assert_snapshot!("openapi", serde_json::to_string_pretty(&super::document()).unwrap());
    }
}
