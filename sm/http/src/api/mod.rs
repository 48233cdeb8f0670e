//! rsm's own routes, under `/api/v1`.

use axum::routing::get;
use axum::{Json, Router};
use serde_json::value::RawValue;
use sm_api::Request;

use crate::error::Error;
use crate::{Client, Server};

pub fn routes() -> Router<Server> {
    Router::new().route("/api/v1/status", get(status))
}

async fn status(client: Client) -> Result<Json<Box<RawValue>>, Error> {
    Ok(Json(client.ask_json(Request::Status).await?))
}
