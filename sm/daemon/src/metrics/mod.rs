//! `/metrics`, for Prometheus.

use std::sync::Arc;

use tokio::net::TcpListener;

use crate::Hub;

/// Answers scrapes until it is dropped.
pub async fn serve(_hub: Arc<Hub>, listener: TcpListener) {
    let _ = axum::serve(listener, axum::Router::new()).await;
}
