//! rsm's own routes, under `/api/v1`.
//!
//! A route takes an [`Api`] and its input, and turns that into the requests of `sm_api`. Its `utoipa::path` attribute is
//! both its registration and its entry in the OpenAPI document, and its comment is what users read there.

mod cache;
mod call;
mod diagnosis;
mod document;
mod events;
mod exports;
mod input;
mod listings;
mod maintenance;
mod manager;
mod paging;
mod partitions;
mod port_table;
mod readings;
mod sim;
mod stream;

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{Method, StatusCode};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use axum::routing::{any, get};
use axum::{Extension, Router};
use sm_api::{Refusal, TokenRole};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use self::call::{Api, Shared};
use crate::error::Error;
use crate::{Client, Server};

type Reply = Result<Response, Error>;

const PREFIX: &str = "/api/v1";

fn for_viewers() -> OpenApiRouter<Server> {
    OpenApiRouter::new()
        .routes(routes!(manager::whoami))
        .routes(routes!(manager::status))
        .routes(routes!(manager::overview))
        .routes(routes!(manager::managers))
        .routes(routes!(manager::local_port))
        .routes(routes!(listings::findings))
        .routes(routes!(listings::nodes))
        .routes(routes!(listings::links))
        .routes(routes!(listings::servers))
        .routes(routes!(listings::groups))
        .routes(routes!(listings::map))
        .routes(routes!(port_table::ports))
        .routes(routes!(readings::counters))
        .routes(routes!(readings::cables))
        .routes(routes!(readings::top))
        .routes(routes!(readings::job))
        .routes(routes!(readings::attributes))
        .routes(routes!(events::events))
        .routes(routes!(events::history))
        .routes(routes!(stream::event_stream))
        .routes(routes!(diagnosis::doctor, diagnosis::doctor_with_plan))
        .routes(routes!(diagnosis::trace_path))
        .routes(routes!(diagnosis::why))
        .routes(routes!(diagnosis::isolation))
        .routes(routes!(diagnosis::plan))
        .routes(routes!(exports::topology))
        .routes(routes!(exports::dump))
        .routes(routes!(exports::dump_file))
        .routes(routes!(exports::burn_in_pairs))
        .routes(routes!(exports::burn_in_counters))
        .routes(routes!(exports::perf_hosts))
        .routes(routes!(maintenance::drains))
        .routes(routes!(partitions::partitions))
        .routes(routes!(partitions::partition_history))
        .routes(routes!(partitions::diff_partitions))
}

fn for_tenants() -> OpenApiRouter<Server> {
    OpenApiRouter::new()
        .routes(routes!(partitions::add_members))
        .routes(routes!(partitions::remove_members))
        .routes(routes!(partitions::move_members))
        .routes(routes!(partitions::delete_partition))
        .routes(routes!(partitions::set_partition))
        .routes(routes!(partitions::mark_exclusive))
        .routes(routes!(partitions::restore_partitions))
        .routes(routes!(partitions::apply_partitions))
}

fn for_operators() -> OpenApiRouter<Server> {
    OpenApiRouter::new()
        .routes(routes!(maintenance::drain))
        .routes(routes!(maintenance::release))
        .routes(routes!(maintenance::forget))
        .routes(routes!(maintenance::disable))
        .routes(routes!(maintenance::enable))
        .routes(routes!(maintenance::reset))
        .routes(routes!(manager::sweep))
        .routes(routes!(manager::reload))
        .routes(routes!(manager::handover))
        .routes(routes!(manager::tokens))
        .routes(routes!(manager::revoke_token))
        .routes(routes!(exports::capture))
        .routes(routes!(sim::sim_fault))
        .routes(routes!(sim::sim_nodes))
        .routes(routes!(sim::sim_traffic))
}

fn by_role() -> [(TokenRole, OpenApiRouter<Server>); 3] {
    [(TokenRole::Viewer, for_viewers()), (TokenRole::Tenants, for_tenants()), (TokenRole::Operator, for_operators())]
}

pub fn routes() -> Router<Server> {
    let mut routes = Router::new().route("/openapi.json", get(document::serve));
    for (role, group) in by_role() {
        routes = routes.merge(Router::from(group).route_layer(from_fn_with_state(role, check_role)));
    }
    let routes = routes.method_not_allowed_fallback(wrong_method).route("/{*unknown}", any(no_such_route));
    Router::new().nest(PREFIX, routes).layer(Extension(Arc::new(Shared::default())))
}

/// Refuses a token whose role is below the route's `x-role`, before the route parses its input. The manager checks the
/// role of each request again.
async fn check_role(
    State(role): State<TokenRole>,
    Extension(client): Extension<Client>,
    request: Request,
    next: Next,
) -> Reply {
    client.require(role)?;
    Ok(next.run(request).await)
}

async fn wrong_method(method: Method) -> Error {
    let message = format!("this route does not take {method}. GET reads, and POST with a JSON body makes a change");
    Error::new(StatusCode::METHOD_NOT_ALLOWED, Refusal::usage(message))
}

async fn no_such_route() -> Error {
    Error::not_found("there is no such route. /api/v1/openapi.json lists them")
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    /// Requests that need no route, each with the reason.
    const WITHOUT_A_ROUTE: [(&str, &str); 5] = [
        ("Memberships", "only for UFM's routes, and not in rsmctl"),
        ("PortStates", "only for UFM's routes, and not in rsmctl"),
        ("KeyStatus", "only for UFM's routes, and not in rsmctl"),
        ("TokenCreate", "only for the control socket, so that a stolen token cannot make another"),
        ("TokenConfirm", "only for the control socket, since it vouches for tokens that may be revoked"),
    ];

    #[test]
    fn every_request_is_made_by_some_route() {
        let root = Path::new(env!("CARGO_MANIFEST_DIR"));
        let files = std::fs::read_dir(root.join("src/api")).unwrap().map(|entry| entry.unwrap().path());
        let files = files.chain([root.join("../api/src/composed.rs")]);
        let source: String = files.map(|file| std::fs::read_to_string(file).unwrap()).collect();
        let made: Vec<&str> = source
            .split("Request::")
            .skip(1)
            .filter_map(|rest| rest.split(|c: char| !c.is_alphabetic()).next())
            .collect();

        // serde names every variant when it refuses one.
        let refusal = serde_json::from_str::<sm_api::Request>("\"?\"").unwrap_err().to_string();
        let variants: Vec<String> = refusal.split('`').skip(3).step_by(2).map(|name| name.replace('_', "")).collect();
        assert!(variants.len() > 40, "{refusal}");
        for variant in variants {
            let mut known = made.iter().chain(WITHOUT_A_ROUTE.iter().map(|(name, _)| name));
            assert!(known.any(|name| name.eq_ignore_ascii_case(&variant)), "no route makes the request `{variant}`");
        }
    }
}
