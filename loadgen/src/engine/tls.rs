//! The flags for TLS, under redis-benchmark's names, and the sessions that they make.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    ClientConfig, ClientConnection, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};

const SYSTEM_BUNDLES: [&str; 3] =
    ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem"];

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Connection")]
pub struct TlsOptions {
    /// Connect with TLS
    #[arg(long)]
    pub tls: bool,

    /// Trust these authorities, in place of the system's
    #[arg(long, value_name = "FILE", requires = "tls")]
    pub cacert: Option<PathBuf>,

    /// The client's certificate
    #[arg(long, value_name = "FILE", requires_all = ["tls", "key"])]
    pub cert: Option<PathBuf>,

    /// The private key of that certificate
    #[arg(long, value_name = "FILE", requires = "cert")]
    pub key: Option<PathBuf>,

    /// The name to ask for, which the server's certificate must have
    #[arg(long, value_name = "HOST", requires = "tls")]
    pub sni: Option<String>,

    /// Accept any certificate
    #[arg(long, requires = "tls")]
    pub insecure: bool,
}

#[derive(Clone)]
pub struct Tls {
    config: Arc<ClientConfig>,
    pub options: TlsOptions,
}

impl Tls {
    pub fn new(options: &TlsOptions) -> Result<Option<Self>> {
        if !options.tls {
            return Ok(None);
        }
        #[expect(
            deprecated,
            reason = "ring has no post-quantum key exchange, but is quick to build"
        )]
        let provider = Arc::new(crypto::ring::default_provider());
        let verifier = Verifier {
            roots: (!options.insecure).then(|| roots(options.cacert.as_deref())).transpose()?,
            pinned: options.cacert.as_deref().map(certificates).transpose()?.unwrap_or_default(),
            // A private authority's certificates often name no host, and Redis's tools take them.
            checks_name: options.cacert.is_none() || options.sni.is_some(),
            algorithms: provider.signature_verification_algorithms,
        };
        let builder = ClientConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match options.cert.as_ref().zip(options.key.as_ref()) {
            Some((chain, path)) => {
                let unusable = || format!("{} has no unencrypted private key", path.display());
                let key = PrivateKeyDer::from_pem_slice(&read(path)?).with_context(unusable)?;
                let key = provider.key_provider.load_private_key(key).with_context(unusable)?;
                let identity = SingleCertAndKey::from(CertifiedKey::new(certificates(chain)?, key));
                builder.with_client_cert_resolver(Arc::new(identity))
            }
            None => builder.with_no_client_auth(),
        };
        // Each connection stands for a client of its own, which would have no session to resume.
        config.resumption = Resumption::disabled();
        Ok(Some(Self { config: Arc::new(config), options: options.clone() }))
    }

    pub fn session(&self, host: &str) -> Result<Box<ClientConnection>> {
        let host = self.options.sni.as_deref().unwrap_or(host);
        let name = ServerName::try_from(host.to_owned()).context("invalid name for TLS")?;
        let mut session = ClientConnection::new(self.config.clone(), name)?;
        session.set_buffer_limit(None);
        Ok(Box::new(session))
    }
}

fn read(path: &Path) -> Result<Vec<u8>> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&read(path)?).collect();
    let all = all.ok().filter(|all| !all.is_empty());
    all.with_context(|| format!("{} does not hold certificates in PEM", path.display()))
}

fn roots(file: Option<&Path>) -> Result<RootCertStore> {
    let file = file.or(SYSTEM_BUNDLES.map(Path::new).into_iter().find(|path| path.exists()));
    let file = file.context("the system has no list of authorities; give --cacert")?;
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates(file)?);
    ensure!(!roots.is_empty(), "{} has no usable certificate", file.display());
    Ok(roots)
}

#[derive(Debug)]
struct Verifier {
    /// With none, nothing is checked.
    roots: Option<RootCertStore>,
    /// A server may show one of these itself, as when its certificate is self-signed.
    pinned: Vec<CertificateDer<'static>>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(roots) = &self.roots {
            let is_pinned = self.pinned.iter().any(|pinned| pinned[..] == leaf[..]);
            let (leaf, all) = (ParsedCertificate::try_from(leaf)?, self.algorithms.all);
            if !is_pinned {
                verify_server_cert_signed_by_trust_anchor(&leaf, roots, intermediates, now, all)?;
            }
            if self.checks_name {
                verify_server_name(&leaf, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self.roots {
            Some(_) => crypto::verify_tls12_signature(message, leaf, signature, &self.algorithms),
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self.roots {
            Some(_) => crypto::verify_tls13_signature(message, leaf, signature, &self.algorithms),
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
