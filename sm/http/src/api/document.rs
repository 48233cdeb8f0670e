//! The OpenAPI document: what utoipa makes of the routes, and what they all have in common.

use std::sync::OnceLock;

use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use serde_json::{Value, json};
use sm_api::TokenRole;
use utoipa::OpenApi;

use super::input::{Nothing, Params, Time};
use super::paging::{Cursor, Limit};
use super::{PREFIX, by_role};

const INTRODUCTION: &str = "\
The management plane of rsm, an InfiniBand subnet manager. Replies have the fields that `rsmctl --json` prints.

A *node* is a switch or an adapter, and a *server* has one or more adapters. Name a node by its description, its host \
name, its GUID or its LID, and a port as `NODE/PORT`, such as `leaf01/7`. A *host list* is written as `gpu[01-16]`. A \
*partition* is a set of ports that may talk to each other. A *drained* cable stays up, and routes keep off it.

GET reads, and POST with a JSON body makes a change. A parameter or a field that is not listed is refused. Each \
operation's `x-role` is the least role that may call it: `viewer`, `tenants` or `operator`.

Names come from the devices, and any host can choose its own. Text that is marked *untrusted* must be escaped.";

/// The schemas that only parameters and the stream refer to, which utoipa does not collect by itself.
#[derive(OpenApi)]
#[openapi(components(schemas(
    Cursor,
    Limit,
    Time,
    sm_api::Attribute,
    sm_api::DumpFile,
    sm_api::Refusal,
    sm_api::Revisions,
    super::port_table::Show,
    super::port_table::Column,
    super::port_table::Order,
)))]
struct Common;

/// Each status but 200, with the name of its entry among the components.
const ERRORS: [(&str, &str, &str); 10] = [
    ("400", "BadInput", "A parameter or a field is wrong, and the message names it. Nothing was done."),
    ("401", "NoToken", "There is no token, or it is not one in force."),
    ("403", "Forbidden", "The token's role is too low, or the request came from another site's page."),
    ("404", "UnknownName", "A name in the request is that of no node, port, server or partition."),
    ("408", "TooSlow", "The body came too slowly."),
    ("409", "Refused", "The request was understood, and the answer is no. The message says why."),
    ("413", "TooLarge", "The body is over the limit for the token's role."),
    ("415", "WrongMediaType", "The body does not have the Content-Type that the route takes."),
    ("429", "TooMany", "There were too many failed logins, or too many requests at once."),
    (
        "503",
        "Unavailable",
        "With the kind `busy`, nothing was done, and the request may be made again. With `unreachable`, the fabric or \
         the master could not be reached, and a change may or may not have been made.",
    ),
];

pub async fn serve(_: Params<Nothing>) -> impl IntoResponse {
    static TEXT: OnceLock<String> = OnceLock::new();
    ([(CONTENT_TYPE, "application/json")], TEXT.get_or_init(|| document().to_string()).as_str())
}

fn document() -> Value {
    let mut described = Common::openapi();
    let mut paths = json!({});
    for (role, group) in by_role() {
        let group = group.into_openapi();
        for (path, item) in &group.paths.paths {
            let mut item = json!(item);
            for (method, operation) in item.as_object_mut().into_iter().flatten() {
                complete(operation, method, role);
            }
            paths[format!("{PREFIX}{path}")] = item;
        }
        described.merge(group);
    }
    paths[format!("{PREFIX}/openapi.json")] = json!({ "get": {
        "tags": ["manager"],
        "operationId": "openapi",
        "summary": "This document.",
        "x-role": "none",
        "security": [],
        "responses": {
            "200": { "description": "The document.", "content": { "application/json": { "schema": { "type": "object" } } } },
            "400": { "$ref": "#/components/responses/BadInput" },
        },
    }});

    let mut components = json!(described.components);
    // utoipa takes no bounds on a type of its own.
    components["schemas"]["Limit"]["minimum"] = json!(Limit::RANGE.start());
    components["schemas"]["Limit"]["maximum"] = json!(Limit::RANGE.end());
    let refusal = json!({ "application/json": { "schema": { "$ref": "#/components/schemas/Refusal" } } });
    for (_, name, description) in ERRORS {
        components["responses"][name] = json!({ "description": description, "content": refusal });
    }
    components["securitySchemes"]["token"] = json!({
        "type": "http",
        "scheme": "bearer",
        "description": "The secret that `rsmctl token create NAME --role ROLE` prints on the master's host.",
    });
    let mut document = json!({
        "openapi": "3.1.0",
        "info": { "title": "rsm", "version": env!("CARGO_PKG_VERSION"), "description": INTRODUCTION },
        "security": [{ "token": [] }],
        "paths": paths,
        "components": components,
    });
    translate(&mut document);
    document
}

/// Adds the least role and the possible errors to an operation.
fn complete(operation: &mut Value, method: &str, role: TokenRole) {
    let role = json!(role);
    let own = operation["description"].as_str().unwrap_or_default();
    let description = format!("{own}\n\nLeast role: `{}`.", role.as_str().unwrap_or_default());
    operation["x-role"] = role;
    operation["description"] = json!(description.trim_start());
    let has_input = method == "post" || operation.get("parameters").is_some();
    for (status, name, _) in ERRORS {
        let is_possible = match status {
            "404" => has_input,
            "408" | "413" | "415" => method == "post",
            _ => true,
        };
        if is_possible {
            operation["responses"][status] = json!({ "$ref": format!("#/components/responses/{name}") });
        }
    }
}

/// The descriptions are the comments of Rust's types. This puts their few Rust words into those of JSON.
fn translate(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            for (name, field) in fields {
                match field {
                    Value::String(text) if name == "description" => {
                        *text = text
                            .replace("`None`", "`null`")
                            .replace("[`crate::", "[`")
                            .replace("[`", "`")
                            .replace("`]", "`");
                    }
                    _ => translate(field),
                }
            }
        }
        Value::Array(items) => {
            for item in items {
                translate(item);
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_reference_leads_somewhere_and_every_operation_is_described() {
        let document = document();
        let text = document.to_string();
        for rest in text.split("\"$ref\":\"#").skip(1) {
            let pointer = rest.split('"').next().unwrap();
            assert!(document.pointer(pointer).is_some(), "{pointer}");
        }
        for (path, item) in document["paths"].as_object().unwrap() {
            for operation in item.as_object().unwrap().values() {
                assert!(operation["summary"].is_string() && operation["x-role"].is_string(), "{path}");
            }
        }
    }
}
