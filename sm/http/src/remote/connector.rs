//! TLS for ureq, whose own connector can neither pin a certificate nor say that nothing was sent.

use std::io::{Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection, StreamOwned};
use ureq::Error;
use ureq::unversioned::transport::{
    Buffers, ConnectionDetails, Connector, LazyBuffers, NextTimeout, Transport, TransportAdapter,
};

const BUFFER: usize = 64 << 10;

/// The step after TCP in ureq's chain of connectors. It completes the handshake before any of the request is sent.
#[derive(Debug)]
pub struct TlsConnector {
    /// `None` for plain HTTP.
    pub tls: Option<Arc<ClientConfig>>,
    /// Set when the connection is ready for the request.
    pub is_connected: Arc<AtomicBool>,
}

impl<Tcp: Transport> Connector<Tcp> for TlsConnector {
    type Out = Box<dyn Transport>;

    fn connect(&self, details: &ConnectionDetails, tcp: Option<Tcp>) -> Result<Option<Self::Out>, Error> {
        let mut transport = tcp.ok_or(Error::ConnectionFailed)?.boxed();
        if let Some(config) = &self.tls {
            let host = super::bare_host(details.uri).to_owned();
            let name = ServerName::try_from(host).map_err(|_| Error::Tls("the host's name is not valid"))?;
            let mut connection = ClientConnection::new(config.clone(), name)?;
            let mut socket = TransportAdapter::new(transport, details.current_time.clone());
            socket.set_timeout(details.timeout);
            connection.complete_io(&mut socket)?;
            let stream = StreamOwned::new(connection, socket);
            transport = Box::new(Tls { stream, buffers: LazyBuffers::new(BUFFER, BUFFER) });
        }
        self.is_connected.store(true, Ordering::Relaxed);
        Ok(Some(transport))
    }
}

struct Tls {
    stream: StreamOwned<ClientConnection, TransportAdapter>,
    buffers: LazyBuffers,
}

impl std::fmt::Debug for Tls {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Tls")
    }
}

impl Transport for Tls {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, amount: usize, timeout: NextTimeout) -> Result<(), Error> {
        self.stream.sock.set_timeout(timeout);
        self.stream.write_all(&self.buffers.output()[..amount])?;
        Ok(self.stream.flush()?)
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, Error> {
        self.stream.sock.set_timeout(timeout);
        let received = self.stream.read(self.buffers.input_append_buf())?;
        self.buffers.input_appended(received);
        Ok(received > 0)
    }

    /// No connection is used twice.
    fn is_open(&mut self) -> bool {
        false
    }

    fn is_tls(&self) -> bool {
        true
    }
}
