//! Opening the port of `--metrics` or `--http`. At boot its address may not exist yet: one on IPoIB needs this very
//! manager.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use rsm_text::Diagnostic;
use tokio::net::TcpListener;
use tokio::time::sleep;

const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// What a port is for, as messages name it.
#[derive(Clone, Copy)]
pub struct Purpose {
    what: &'static str,
    flag: &'static str,
}

pub const METRICS: Purpose = Purpose { what: "metrics", flag: "--metrics" };
pub const HTTP: Purpose = Purpose { what: "the API and the console", flag: "--http" };

pub struct TcpPort {
    /// With the port that the kernel chose, if it was asked to.
    pub address: SocketAddr,
    /// `None` while no interface has the address.
    listener: Option<TcpListener>,
    purpose: Purpose,
}

impl TcpPort {
    /// An address that is missing is a warning. Any other failure is an error, since waiting would not fix it.
    pub async fn open(address: SocketAddr, purpose: Purpose) -> Result<TcpPort, Diagnostic> {
        let Purpose { what, flag } = purpose;
        match TcpListener::bind(address).await {
            Ok(listener) => {
                Ok(TcpPort { address: listener.local_addr().unwrap_or(address), listener: Some(listener), purpose })
            }
            Err(error) if error.kind() == io::ErrorKind::AddrNotAvailable => {
                tracing::warn!("no interface has the address {} yet; {what} are served once one does", address.ip());
                Ok(TcpPort { address, listener: None, purpose })
            }
            Err(error) => Err(Diagnostic::error(format!("cannot serve {what} on {address}: {error}"))
                .help(format!("name another address with {flag}"))),
        }
    }

    /// Waits for the address if need be. The fabric is being managed by then, so no failure ends the process.
    pub async fn listener(self) -> TcpListener {
        let TcpPort { address, listener, purpose: Purpose { what, .. } } = self;
        if let Some(listener) = listener {
            return listener;
        }
        let mut reported = io::ErrorKind::AddrNotAvailable;
        loop {
            sleep(RETRY_INTERVAL).await;
            match TcpListener::bind(address).await {
                Ok(listener) => {
                    tracing::info!("serving {what} on {address}");
                    return listener;
                }
                Err(error) if error.kind() != reported => {
                    tracing::warn!("cannot serve {what} on {address}: {error}; rsm keeps trying");
                    reported = error.kind();
                }
                Err(_) => {}
            }
        }
    }
}
