//! Starting the HTTP server, and the link that opens a simulation's console.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;

use sm_api::{Request, TokenCreated, TokenRole};
use sm_config::HttpAddress;
use sm_daemon::Daemon;
use sm_daemon::control::Simulation;
use sm_http::Service;
use tokio::task::JoinSet;

use super::failure::Failure;
use super::tcp_port::{HTTP, TcpPort};

const SIMULATION_PORT: u16 = 9380;

/// The usual port, or a free one beside another simulation. With no loopback address there is no console.
async fn simulation_port() -> Option<TcpPort> {
    let open = |port| TcpPort::open(SocketAddr::from((Ipv4Addr::LOCALHOST, port)), HTTP);
    if let Ok(port) = open(SIMULATION_PORT).await {
        return Some(port);
    }
    open(0).await.inspect_err(|error| tracing::warn!("{}", error.brief())).ok()
}

/// Adds the server to `servers`, if there is to be one. `folder` keeps a generated certificate.
pub async fn start(
    daemon: &Daemon,
    folder: Option<PathBuf>,
    simulation: Option<Arc<dyn Simulation>>,
    servers: &mut JoinSet<()>,
) -> Result<(), Failure> {
    let port = match daemon.config().http.address {
        HttpAddress::At(address) => Some(TcpPort::open(address, HTTP).await?),
        HttpAddress::Unset if simulation.is_some() => simulation_port().await,
        HttpAddress::Unset | HttpAddress::Off => None,
    };
    let Some(port) = port else { return Ok(()) };
    let service = Service::new(daemon, port.address, folder, simulation)
        .map_err(|error| Failure::refused(format!("cannot start threads: {error}")))?;
    if let Some(http) = daemon.http_status() {
        tracing::info!("the API and the console are at {}", http.url);
    }
    servers.spawn(async move { service.serve(port.listener().await).await });
    Ok(())
}

/// Makes a token for this run. A browser does not send what follows `#`, so the secret reaches no log on the way.
pub async fn console_link(daemon: &Daemon) -> Option<String> {
    let url = daemon.http_status()?.url;
    let reply = daemon.answer(Request::TokenCreate { name: "simulation".into(), role: TokenRole::Operator }).await;
    let created: TokenCreated = serde_json::from_str(reply.ok()?.get()).ok()?;
    Some(format!("{url}/#token={}", created.token))
}
