//! From the `tls-*` directives to what rustls needs.

use super::peers::Verifier;
use super::trust::Authorities;
use super::{Settings, credentials, resumption, suites};
use minium_base::config::Config;
use rustls::crypto::CryptoProvider;
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, SupportedProtocolVersion};
use std::path::Path;
use std::sync::Arc;

/// What is wrong, and with which directive.
pub struct Fault {
    pub directive: &'static str,
    pub cause: String,
}

impl Fault {
    fn new(directive: &'static str, cause: impl ToString) -> Self {
        Self { directive, cause: cause.to_string() }
    }

    fn in_file(directive: &'static str, path: &str, cause: &str) -> Self {
        Self::new(directive, format!("cannot use {path}: {cause}"))
    }
}

impl std::fmt::Display for Fault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {}", self.directive, self.cause)
    }
}

/// A directive that names a file, and its value.
type File<'a> = (&'static str, &'a str);

/// Reads the files that `config` names. Sessions made under earlier settings cannot be resumed.
pub fn server_settings(config: &Config) -> Result<Arc<Settings>, Fault> {
    let versions = versions(&config.tls_protocols)?;
    let provider = Arc::new(provider(config, &versions)?);
    let authorities = authorities(config)?;
    let identity = own_identity(config, &authorities, &provider)?;
    let mut settings = Settings::builder_with_provider(Arc::clone(&provider))
        .with_protocol_versions(&versions)
        .map_err(|error| Fault::new("tls-protocols", error))?
        .with_client_cert_verifier(client_verifier(config, authorities, &provider)?)
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
    settings.ignore_client_order = config.tls_prefer_server_ciphers;
    settings.session_storage = if config.tls_session_caching {
        let (size, lifetime) = (config.tls_session_cache_size, config.tls_session_cache_timeout);
        Arc::new(resumption::Cache::new(size, lifetime))
    } else {
        Arc::new(NoServerSessionStorage {})
    };
    Ok(Arc::new(settings))
}

/// For connections to other servers. Without a certificate for that, it shows the server's own.
pub fn client_settings(config: &Config) -> Result<Arc<ClientConfig>, Fault> {
    let versions = versions(&config.tls_protocols)?;
    let provider = Arc::new(provider(config, &versions)?);
    let authorities = authorities(config)?;
    let identity = if config.tls_client_cert_file.is_empty() {
        own_identity(config, &authorities, &provider)?
    } else {
        let certificate = ("tls-client-cert-file", &*config.tls_client_cert_file);
        let key = ("tls-client-key-file", &*config.tls_client_key_file);
        identity(certificate, key, &config.tls_client_key_file_pass, &authorities, &provider)?
    };
    if authorities.is_empty() {
        let cause = "it or tls-ca-cert-dir must be set, to connect to other servers";
        return Err(Fault::new("tls-ca-cert-file", cause));
    }
    let algorithms = provider.signature_verification_algorithms;
    let verifier = Verifier { authorities, algorithms, is_mandatory: true };
    let settings = ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(&versions)
        .map_err(|error| Fault::new("tls-protocols", error))?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
    Ok(Arc::new(settings))
}

/// The versions before 1.2 may be named, and are never offered.
fn versions(names: &str) -> Result<Vec<&'static SupportedProtocolVersion>, Fault> {
    if names.trim().is_empty() {
        return Ok(vec![&TLS13, &TLS12]);
    }
    let mut versions = Vec::new();
    for name in names.split_ascii_whitespace() {
        match &*name.to_ascii_lowercase() {
            "tlsv1.3" => versions.push(&TLS13),
            "tlsv1.2" => versions.push(&TLS12),
            "tlsv1" | "tlsv1.1" => {}
            _ => return Err(Fault::new("tls-protocols", format!("{name} is not a TLS version"))),
        }
    }
    if versions.is_empty() {
        return Err(Fault::new("tls-protocols", "it must name TLSv1.2 or TLSv1.3"));
    }
    Ok(versions)
}

fn provider(
    config: &Config,
    versions: &[&SupportedProtocolVersion],
) -> Result<CryptoProvider, Fault> {
    let mut cipher_suites = Vec::new();
    for (version, directive, chosen) in [
        (&TLS13, "tls-ciphersuites", suites::for_tls13(&config.tls_ciphersuites)),
        (&TLS12, "tls-ciphers", suites::for_tls12(&config.tls_ciphers)),
    ] {
        if chosen.is_empty() && versions.contains(&version) {
            let cause =
                "it leaves none of minium's suites, which use ECDHE with AES-GCM or ChaCha20";
            return Err(Fault::new(directive, cause));
        }
        cipher_suites.extend(chosen);
    }
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but is quick to build")]
    let ring = rustls::crypto::ring::default_provider();
    Ok(CryptoProvider { cipher_suites, ..ring })
}

fn load<T>(
    directive: &'static str,
    path: &str,
    read: impl FnOnce(&Path) -> Result<T, String>,
) -> Result<T, Fault> {
    if path.is_empty() {
        return Err(Fault::new(directive, "it is not set, and TLS needs it"));
    }
    read(Path::new(path)).map_err(|cause| Fault::in_file(directive, path, &cause))
}

fn own_identity(
    config: &Config,
    authorities: &Authorities,
    provider: &CryptoProvider,
) -> Result<CertifiedKey, Fault> {
    let (certificate, key) =
        (("tls-cert-file", &*config.tls_cert_file), ("tls-key-file", &*config.tls_key_file));
    identity(certificate, key, &config.tls_key_file_pass, authorities, provider)
}

fn identity(
    certificate: File<'_>,
    key: File<'_>,
    passphrase: &[u8],
    authorities: &Authorities,
    provider: &CryptoProvider,
) -> Result<CertifiedKey, Fault> {
    let mut chain = load(certificate.0, certificate.1, credentials::certificates)?;
    if let [leaf] = &chain[..] {
        chain.extend(authorities.intermediates_of(leaf));
    }
    let key = load(key.0, key.1, |path| {
        let key = credentials::private_key(path, passphrase)?;
        let key = provider.key_provider.load_private_key(key).map_err(
            |_| "the key is damaged, or is not RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519",
        )?;
        // rustls would compare them too, but not in the version 1 certificates that OpenSSL makes.
        match key.public_key().and_then(|public| memchr::memmem::find(&chain[0], &public)) {
            Some(_) => Ok(key),
            None => Err(format!("it is not the key of the first certificate in {}", certificate.1)),
        }
    })?;
    Ok(CertifiedKey::new(chain, key))
}

fn authorities(config: &Config) -> Result<Authorities, Fault> {
    let mut authorities = Authorities::default();
    let (file, dir) = (&config.tls_ca_cert_file, &config.tls_ca_cert_dir);
    if !file.is_empty() {
        authorities.add(load("tls-ca-cert-file", file, credentials::certificates)?);
    }
    if !dir.is_empty() {
        authorities.add(load("tls-ca-cert-dir", dir, credentials::certificates_in)?);
    }
    Ok(authorities)
}

fn client_verifier(
    config: &Config,
    authorities: Authorities,
    provider: &CryptoProvider,
) -> Result<Arc<dyn ClientCertVerifier>, Fault> {
    if config.tls_auth_clients == "no" {
        return Ok(WebPkiClientVerifier::no_client_auth());
    }
    if authorities.is_empty() {
        let cause = "it or tls-ca-cert-dir must be set, unless tls-auth-clients is no";
        return Err(Fault::new("tls-ca-cert-file", cause));
    }
    let algorithms = provider.signature_verification_algorithms;
    let is_mandatory = config.tls_auth_clients != "optional";
    Ok(Arc::new(Verifier { authorities, algorithms, is_mandatory }))
}
