//! Trusts a client or another server whose certificate comes from one of our authorities, whatever
//! name it has. Servers find each other by address, and Redis does not check names either.

use super::policy::Role;
use super::trust::{self, Authorities};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, SignatureScheme};
use webpki::RawPublicKeyEntity;

#[derive(Debug)]
pub struct Verifier {
    pub authorities: Authorities,
    pub algorithms: WebPkiSupportedAlgorithms,
    /// Whether a client that shows no certificate is refused.
    pub is_mandatory: bool,
}

/// rustls is given the bare key, since it reads no certificate of version 1.
fn public_key(certificate: &CertificateDer<'_>) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
    Ok(trust::parse(certificate)?.public_key().raw.to_vec().into())
}

/// Both ends check the handshake's signature in the same way.
macro_rules! handshake_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let key = public_key(certificate)?;
            let key =
                RawPublicKeyEntity::try_from(&key).map_err(|_| CertificateError::BadEncoding)?;
            // In TLS 1.2 a scheme does not name its curve, so it stands for several algorithms.
            let schemes = self.algorithms.mapping.iter().filter(|(it, _)| *it == signed.scheme);
            schemes
                .flat_map(|(_, algorithms)| *algorithms)
                .any(|&algorithm| {
                    key.verify_signature(algorithm, message, signed.signature()).is_ok()
                })
                .then(HandshakeSignatureValid::assertion)
                .ok_or(CertificateError::BadSignature.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let key = public_key(certificate)?;
            verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.algorithms.supported_schemes()
        }
    };
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.authorities.verify(certificate, chain, Role::Server, now)?;
        Ok(ServerCertVerified::assertion())
    }

    handshake_signatures!();
}

impl ClientCertVerifier for Verifier {
    fn client_auth_mandatory(&self) -> bool {
        self.is_mandatory
    }

    /// Clients are not told which authorities are trusted, as a whole directory's would not fit.
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.authorities.verify(certificate, chain, Role::Client, now)?;
        Ok(ClientCertVerified::assertion())
    }

    handshake_signatures!();
}
