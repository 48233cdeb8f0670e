//! How a client knows that it talks to the manager.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, ring, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use sha2::{Digest, Sha256};

/// Which certificates a client accepts from a server.
pub enum Trust {
    /// The authorities that this machine trusts.
    System,
    /// The certificates in a PEM file: an authority's, or a copy of the server's own.
    File(PathBuf),
    /// The one certificate with this SHA-256, whatever its names and dates.
    Fingerprint([u8; 32]),
    /// For plain HTTP on a loopback address.
    Nothing,
}

#[allow(deprecated, reason = "rustls warns that ring has no post-quantum key exchange, as docs/security.md says")]
pub fn cryptography() -> CryptoProvider {
    ring::default_provider()
}

pub fn fingerprint_of(certificate: &CertificateDer) -> String {
    hex::encode(Sha256::digest(certificate))
}

impl Trust {
    /// It also takes the form that OpenSSL prints, with colons.
    pub fn fingerprint(text: &str) -> Result<Trust, String> {
        let mut hash = [0; 32];
        hex::decode_to_slice(text.trim().replace(':', ""), &mut hash).map_err(
            |_| "a fingerprint has 64 hexadecimal digits, as `rsmctl status` shows it on the manager's host",
        )?;
        Ok(Trust::Fingerprint(hash))
    }

    pub(super) fn client_config(self) -> Result<Arc<ClientConfig>, String> {
        let provider = Arc::new(cryptography());
        let algorithms = provider.signature_verification_algorithms;
        let mut verifier = Verifier { pinned: Vec::new(), authorities: None, algorithms };
        let certificates = match self {
            Trust::Fingerprint(hash) => {
                verifier.pinned.push(hash);
                Vec::new()
            }
            Trust::System => rustls_native_certs::load_native_certs().certs,
            Trust::File(path) => {
                let certificates = read_certificates(&path)?;
                // `openssl req -x509` marks its certificate as an authority's, and webpki takes no such one from a server.
                verifier.pinned.extend(certificates.iter().map(|it| <[u8; 32]>::from(Sha256::digest(it))));
                certificates
            }
            Trust::Nothing => Vec::new(),
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates);
        verifier.authorities = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone()).build().ok();
        let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let builder = builder.map_err(|error| error.to_string())?;
        Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth().into())
    }
}

fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        Err(rustls::pki_types::pem::Error::Io(error)) => Err(format!("{}: {error}", path.display())),
        _ => Err(format!("{} holds no certificate in PEM", path.display())),
    }
}

/// A failure of the connection, with its fix if it is one of TLS.
pub(super) fn explain(error: &io::Error) -> String {
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(Error::InvalidCertificate(CertificateError::ApplicationVerificationFailure)) => {
            "its certificate has another fingerprint".into()
        }
        Some(Error::InvalidCertificate(why)) => {
            // rustls has no words for this kind, which a self-signed certificate from `openssl req -x509` gets.
            let has_words = !matches!(why, CertificateError::Other(_));
            let cause = if has_words { error.to_string() } else { "its certificate is not trusted".into() };
            format!(
                "{cause}. Name its authority with --ca-file, or give --fingerprint what `rsmctl status` shows on its host"
            )
        }
        Some(Error::InvalidMessage(_)) => "it does not speak TLS. On a loopback address, try http://".into(),
        _ => error.to_string(),
    }
}

/// Takes a certificate that is pinned, whatever its names and dates, or else one that an authority vouches for.
#[derive(Debug)]
struct Verifier {
    /// By their SHA-256.
    pinned: Vec<[u8; 32]>,
    authorities: Option<Arc<WebPkiServerVerifier>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.pinned.contains(&Sha256::digest(certificate).into()) {
            return Ok(ServerCertVerified::assertion());
        }
        match &self.authorities {
            Some(authorities) => authorities.verify_server_cert(certificate, chain, name, ocsp, now),
            None if self.pinned.is_empty() => Err(CertificateError::UnknownIssuer.into()),
            None => Err(CertificateError::ApplicationVerificationFailure.into()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
