//! The authorities' certificates, and which chains lead to them.
//!
//! As for OpenSSL, only a self-signed certificate ends a chain. The others in the file may complete
//! one, ours or a peer's. rustls's own validator is made for the web: it never looks at a root's dates
//! or constraints, and refuses version 1 and self-signed leaves.

use super::policy::{Policy, Role};
use hashbrown::{HashMap, HashSet};
use rustls::CertificateError;
use rustls::pki_types::{CertificateDer, UnixTime};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use x509_validator::oid_registry::{OID_PKCS1_SHA1WITHRSA, OID_SHA1_WITH_RSA};
use x509_validator::store::CertificateStore;
use x509_validator::{
    AlgorithmIdentifier, Certificate, CertificateExt, CryptoError, SignatureVerifier,
    SubjectPublicKeyInfo, Validator,
};

/// A peer can send certificates that sign each other along more paths than could ever be tried.
const MAX_SIGNATURE_CHECKS: usize = 100;

#[derive(Debug, Default)]
pub struct Authorities {
    by_subject: HashMap<Vec<u8>, Vec<CertificateDer<'static>>>,
}

pub fn parse<'a>(der: &'a CertificateDer<'_>) -> Result<Certificate<'a>, CertificateError> {
    Certificate::parse(der).map_err(|_| CertificateError::BadEncoding)
}

impl Authorities {
    pub fn add(&mut self, certificates: Vec<CertificateDer<'static>>) {
        for der in certificates {
            if let Ok(subject) = parse(&der).map(|certificate| certificate.subject_key()) {
                self.by_subject.entry(subject).or_default().push(der);
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.by_subject.is_empty()
    }

    fn named(&self, subject: &[u8]) -> impl Iterator<Item = Certificate<'_>> + use<'_> {
        self.by_subject.get(subject).into_iter().flatten().flat_map(parse)
    }

    /// Whether a peer that sent `leaf` and `others` may act in `role`.
    pub fn verify(
        &self,
        leaf: &CertificateDer<'_>,
        others: &[CertificateDer<'_>],
        role: Role,
        now: UnixTime,
    ) -> Result<(), CertificateError> {
        let leaf = parse(leaf)?;
        let others = others.iter().map(parse).collect::<Result<Vec<_>, _>>()?;
        // A system's whole bundle is too much to parse for each handshake.
        let mut wanted: Vec<_> = others.iter().chain([&leaf]).map(|it| it.issuer_key()).collect();
        let (mut roots, mut intermediates) = (CertificateStore::new(), CertificateStore::new());
        let mut seen = HashSet::new();
        while let Some(name) = wanted.pop() {
            for authority in self.named(&name).take_while(|_| !seen.contains(&name)) {
                wanted.push(authority.issuer_key());
                if is_self_signed(&authority) { &mut roots } else { &mut intermediates }
                    .append(authority);
            }
            seen.insert(name);
        }
        others.into_iter().for_each(|other| intermediates.append(other));

        let (policy, signatures) = (Policy { role, now }, Signatures::default());
        let validator = Validator::with_policy_and_backend(roots, policy, &signatures);
        let Err(failures) = validator.validate(&leaf, &intermediates) else { return Ok(()) };
        Err(failures.first().map_or(CertificateError::UnknownIssuer, |failure| {
            let fault = policy.check(&failure.chain).err();
            fault.unwrap_or(CertificateError::UnhandledCriticalExtension)
        }))
    }

    /// The intermediates that lead from `leaf` towards a root, for us to send with it.
    pub fn intermediates_of(&self, leaf: &CertificateDer<'_>) -> Vec<CertificateDer<'static>> {
        let (mut chain, signatures) = (Vec::<CertificateDer<'_>>::new(), Signatures::default());
        let mut next = parse(leaf).ok();
        while let Some(child) = next.filter(|child| !is_self_signed(child)) {
            next = self
                .named(child.issuer().as_raw())
                .filter(|issuer| !chain.iter().any(|sent| **sent == *issuer.as_raw()))
                .filter(|issuer| signatures.has_signed(issuer, &child))
                .max_by_key(|issuer| (issuer.validity().is_valid(), issuer.validity().not_after))
                .filter(|issuer| !is_self_signed(issuer));
            chain.extend(next.as_ref().map(|issuer| issuer.as_raw().to_vec().into()));
        }
        chain
    }
}

/// A root's own signature proves nothing, and may be of a kind that is no longer read.
fn is_self_signed(certificate: &Certificate<'_>) -> bool {
    let keys = certificate.subject_key_identifier().zip(certificate.authority_key_identifier());
    certificate.subject().as_raw() == certificate.issuer().as_raw()
        && keys.is_none_or(|(own, signer)| own == signer)
}

/// Checks a bounded number of signatures, and none made with SHA-1.
#[derive(Debug, Default)]
struct Signatures {
    checked: AtomicUsize,
}

impl Signatures {
    fn has_signed(&self, issuer: &Certificate<'_>, child: &Certificate<'_>) -> bool {
        let (message, signature) = (child.tbs_certificate.as_ref(), child.signature_value.as_ref());
        self.verify_signature(&child.signature_algorithm, issuer.public_key(), message, signature)
            .is_ok()
    }
}

impl SignatureVerifier for Signatures {
    fn verify_signature(
        &self,
        algorithm: &AlgorithmIdentifier<'_>,
        key: &SubjectPublicKeyInfo<'_>,
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), CryptoError> {
        if self.checked.fetch_add(1, Relaxed) >= MAX_SIGNATURE_CHECKS
            || [OID_PKCS1_SHA1WITHRSA, OID_SHA1_WITH_RSA].contains(&algorithm.algorithm)
        {
            return Err(CryptoError::VerificationFailed);
        }
        x509_validator::ring::DEFAULT_PROVIDER.verify_signature(algorithm, key, message, signature)
    }
}
