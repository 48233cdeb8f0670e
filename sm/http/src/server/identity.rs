//! What the server shows of itself: its URL and its certificate.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use axum::http::Uri;
use parking_lot::Mutex;
use rsm_text::Diagnostic;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use sm_api::HttpStatus;
use sm_config::{Config, Http};
use sm_daemon::{Endpoint, HttpServer};

use super::certificates;
use crate::remote::{bare_host, fingerprint_of};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    Http,
    Https,
}

/// The part of an [`Identity`] that a reload can change.
#[derive(Debug, Default)]
struct Current {
    url: String,
    /// While there is none, no handshake succeeds.
    certificate: Option<Arc<CertifiedKey>>,
    fingerprint: Option<String>,
    is_generated: bool,
    trouble: Option<String>,
}

/// The server's URL and certificate. rustls asks it for the certificate at each handshake, and the daemon calls it
/// through [`HttpServer`] for its status and at each reload.
///
/// A certificate that cannot be used never keeps the manager from starting. It is reported until a reload fixes it.
#[derive(Debug)]
pub struct Identity {
    pub scheme: Scheme,
    /// The kernel's boot ID.
    pub machine: String,
    address: SocketAddr,
    /// The settings at the start, which chose the address and the scheme.
    first_settings: Http,
    folder: Option<PathBuf>,
    current: Mutex<Current>,
}

fn kernel_value(name: &str) -> String {
    std::fs::read_to_string(format!("/proc/sys/kernel/{name}")).unwrap_or_default().trim().into()
}

fn names_a_certificate(settings: &Http) -> bool {
    settings.certificate.is_some() || settings.key.is_some()
}

impl Identity {
    pub fn new(settings: Http, address: SocketAddr, folder: Option<PathBuf>) -> Identity {
        let is_plain = address.ip().is_loopback() && !names_a_certificate(&settings);
        let identity = Identity {
            scheme: if is_plain { Scheme::Http } else { Scheme::Https },
            machine: kernel_value("random/boot_id"),
            address,
            first_settings: settings,
            folder,
            current: Mutex::default(),
        };
        if let Some(trouble) = identity.load(&identity.first_settings) {
            tracing::error!("{trouble}");
        }
        identity
    }

    fn url(&self, settings: &Http) -> String {
        match (self.scheme, &settings.url) {
            (_, Some(url)) => url.clone(),
            (Scheme::Http, None) => format!("http://{}", self.address),
            (Scheme::Https, None) if self.address.ip().is_unspecified() => {
                format!("https://{}:{}", kernel_value("hostname"), self.address.port())
            }
            (Scheme::Https, None) => format!("https://{}", self.address),
        }
    }

    /// Puts the settings in force, and says what is wrong with them.
    fn load(&self, settings: &Http) -> Option<String> {
        let url = self.url(settings);
        self.current.lock().url = url.clone();
        if self.scheme == Scheme::Http {
            return None;
        }
        let loaded = match certificates::configured(settings).transpose() {
            Some(configured) => configured,
            // One that could not be saved must not change at each reload.
            None if self.current.lock().is_generated && self.folder.is_none() => {
                self.current.lock().trouble = None;
                return None;
            }
            None => certificates::generated(self.folder.as_deref(), names(&url)),
        };
        let mut current = self.current.lock();
        match loaded {
            Ok(certificate) => {
                current.fingerprint = certificate.cert.first().map(fingerprint_of);
                current.certificate = Some(certificate.into());
                current.is_generated = !names_a_certificate(settings);
                current.trouble = None;
            }
            Err(cause) => {
                let outcome = match current.certificate {
                    Some(_) => "The earlier one stays in use",
                    None => "No client can connect",
                };
                current.trouble = Some(format!("cannot use the certificate: {cause}. {outcome}"));
            }
        }
        current.trouble.clone()
    }
}

/// The host names and addresses that a generated certificate is for.
fn names(url: &str) -> Vec<String> {
    let uri: Uri = url.parse().unwrap_or_default();
    let host = bare_host(&uri);
    let mut names = Vec::new();
    for name in [host, &kernel_value("hostname"), "localhost", "127.0.0.1", "::1"].map(String::from) {
        if !name.is_empty() && name.is_ascii() && !names.contains(&name) {
            names.push(name);
        }
    }
    names
}

impl HttpServer for Identity {
    fn endpoint(&self) -> Endpoint {
        let current = self.current.lock();
        let http = HttpStatus { url: current.url.clone(), fingerprint: current.fingerprint.clone() };
        Endpoint { http, machine: self.machine.clone() }
    }

    fn trouble(&self) -> Option<String> {
        self.current.lock().trouble.clone()
    }

    fn reload(&self, config: &Config) -> Vec<Diagnostic> {
        let mut warnings = Vec::from_iter(self.load(&config.http));
        if config.http.address != self.first_settings.address {
            warnings.push(format!("HTTP stays on {} until rsm is restarted", self.address));
        }
        if self.scheme == Scheme::Http && names_a_certificate(&config.http) {
            warnings.push("the server speaks plain HTTP until rsm is restarted".into());
        }
        for warning in &warnings {
            tracing::warn!("{warning}");
        }
        warnings.into_iter().map(Diagnostic::warning).collect()
    }
}

impl ResolvesServerCert for Identity {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        self.current.lock().certificate.clone()
    }
}
