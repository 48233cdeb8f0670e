//! Reading the site's certificate, and making one for a site that has none.

use std::fs::DirBuilder;
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, KeyPair};
use rsm_text::{Access, Diagnostic, Replace, Source, Synced, replace_file};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use sm_config::Http;

const CERTIFICATE_FILE: &str = "http-certificate.pem";
const KEY_FILE: &str = "http-key.pem";
const FILE_LIMIT: u64 = 1 << 20;

/// The parsers' own messages are left out, since they may quote a key.
fn parse(chain: &Source, key: &Source) -> Result<CertifiedKey, String> {
    let certificates: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(chain.text.as_bytes()).collect();
    let certificates = certificates.unwrap_or_default();
    if certificates.is_empty() {
        return Err(format!("{} holds no certificate in PEM", chain.name));
    }
    let private = PrivateKeyDer::from_pem_slice(key.text.as_bytes())
        .map_err(|_| format!("{} holds no private key in PEM, or one that has a passphrase", key.name))?;
    CertifiedKey::from_der(certificates, private, &crate::remote::cryptography()).map_err(|error| match error {
        rustls::Error::InconsistentKeys(_) => {
            format!("the key in {} is not that of the first certificate in {}", key.name, chain.name)
        }
        rustls::Error::InvalidCertificate(_) => {
            format!("the certificate in {} is damaged, or not X.509 v3", chain.name)
        }
        _ => format!("the key in {} is not RSA of 2048 bits or more, P-256, P-384 or Ed25519", key.name),
    })
}

fn read(chain: &Path, key: &Path) -> Result<CertifiedKey, String> {
    let read = |path| Source::read(path, FILE_LIMIT).map_err(|error| error.to_string());
    parse(&read(chain)?, &read(key)?)
}

/// Reads the certificate that the configuration names. `None` if it names none.
pub fn configured(settings: &Http) -> Result<Option<CertifiedKey>, String> {
    match (&settings.certificate, &settings.key) {
        (None, None) => Ok(None),
        (None, Some(_)) => Err("[http] has a key_file and no certificate_file".into()),
        (Some(chain), key) => read(chain, key.as_ref().unwrap_or(chain)).map(Some),
    }
}

/// Checks that the configured certificate can be used, for `rsm --check`.
pub fn check_certificate(settings: &Http) -> Result<(), Diagnostic> {
    configured(settings).map(drop).map_err(|cause| Diagnostic::error(format!("cannot use the certificate: {cause}")))
}

/// The certificate and its key, in PEM.
fn generate(names: Vec<String>) -> Result<[Source; 2], rcgen::Error> {
    let subject = format!("rsm on {}", names.first().map_or("", String::as_str));
    let mut parameters = CertificateParams::new(names)?;
    parameters.distinguished_name.push(DnType::CommonName, subject);
    parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    let key = KeyPair::generate()?;
    let certificate = parameters.self_signed(&key)?;
    Ok([Source::new(CERTIFICATE_FILE, &certificate.pem()), Source::new(KEY_FILE, &key.serialize_pem())])
}

fn save(folder: &Path, file: &Source, access: Access) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let how = Replace { temporary_name: None, access, sync: Synced::ContentsAndName };
    replace_file(&folder.join(&file.name), how, |out| out.write_all(file.text.as_bytes()))
}

/// The certificate in `folder`, or else a new one for these names and addresses, which is then kept there.
pub fn generated(folder: Option<&Path>, names: Vec<String>) -> Result<CertifiedKey, String> {
    if let Some(folder) = folder
        && folder.join(CERTIFICATE_FILE).exists()
    {
        let kept = read(&folder.join(CERTIFICATE_FILE), &folder.join(KEY_FILE));
        return kept.map_err(|cause| format!("{cause}. Remove {CERTIFICATE_FILE}, and rsm makes a new one"));
    }
    let [certificate, key] = generate(names).map_err(|error| format!("cannot make a certificate: {error}"))?;
    // The key goes first, so that there is never a certificate without it.
    if let Some(folder) = folder
        && let Err(error) = save(folder, &key, Access::Private).and_then(|()| save(folder, &certificate, Access::Umask))
    {
        tracing::warn!("cannot save the certificate in {}: {error}. The next start makes another", folder.display());
    }
    parse(&certificate, &key)
}
