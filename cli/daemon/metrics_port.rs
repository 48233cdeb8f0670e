//! Opening the port of `--metrics`. At boot its address may not exist yet: one on IPoIB needs this very manager.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use rsm_text::Diagnostic;
use tokio::net::TcpListener;
use tokio::time::sleep;

const RETRY_INTERVAL: Duration = Duration::from_secs(1);

pub enum MetricsPort {
    Open(TcpListener),
    /// No interface has the address yet.
    Pending(SocketAddr),
}

impl MetricsPort {
    /// An address that is missing is a warning. Any other failure is an error, since waiting would not fix it.
    pub async fn open(address: SocketAddr) -> Result<MetricsPort, Diagnostic> {
        match TcpListener::bind(address).await {
            Ok(listener) => Ok(MetricsPort::Open(listener)),
            Err(error) if error.kind() == io::ErrorKind::AddrNotAvailable => {
                tracing::warn!("no interface has the address {} yet; metrics are served once one does", address.ip());
                Ok(MetricsPort::Pending(address))
            }
            Err(error) => Err(Diagnostic::error(format!("cannot serve metrics on {address}: {error}"))
                .help("name another address with --metrics")),
        }
    }

    /// Waits for the address if need be. The fabric is being managed by then, so no failure ends the process.
    pub async fn listener(self) -> TcpListener {
        let address = match self {
            MetricsPort::Open(listener) => return listener,
            MetricsPort::Pending(address) => address,
        };
        let mut reported = io::ErrorKind::AddrNotAvailable;
        loop {
            sleep(RETRY_INTERVAL).await;
            match TcpListener::bind(address).await {
                Ok(listener) => {
                    tracing::info!("serving metrics on {address}");
                    return listener;
                }
                Err(error) if error.kind() != reported => {
                    tracing::warn!("cannot serve metrics on {address}: {error}; rsm keeps trying");
                    reported = error.kind();
                }
                Err(_) => {}
            }
        }
    }
}
