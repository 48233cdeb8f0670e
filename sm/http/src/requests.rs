//! The two routes that are no view of a resource: the one for `rsmctl --server`, and the one for Prometheus.

use std::convert::Infallible;

use axum::body::{Body, Bytes};
use axum::extract::RawQuery;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Json, Router};
use futures_util::stream;
use serde_json::value::RawValue;
use sm_api::Request;

use crate::error::Error;
use crate::remote::REQUESTS_PATH;
use crate::{Client, Server};

pub fn routes() -> Router<Server> {
    Router::new().route(REQUESTS_PATH, post(request)).route("/metrics", get(metrics))
}

async fn request(client: Client, body: Bytes) -> Result<Json<Box<RawValue>>, Error> {
    Ok(Json(client.ask_json(Request::from_json(&body)?).await?))
}

async fn metrics(client: Client, RawQuery(query): RawQuery) -> Result<impl IntoResponse, Error> {
    let pieces = client.server.scraper.scrape(&query.unwrap_or_default()).await?;
    let body = Body::from_stream(stream::iter(pieces.map(Ok::<_, Infallible>)));
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], body))
}
