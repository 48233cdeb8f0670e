//! Work that is too long for the server's two workers.

use sm_api::Refusal;

use crate::error::Error;

/// Runs work that grows with the fabric on another thread, where it holds up no other client.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T, Error> + Send + 'static) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(Refusal::unreachable)?
}
