//! What a chain of good signatures must also meet: the validator's rules for dates, constraints and
//! purposes, and those of OpenSSL's that it leaves to its user.

use rustls::pki_types::UnixTime;
use rustls::{CertificateError, OtherError};
use std::sync::Arc;
use x509_validator::der_parser::oid;
use x509_validator::extensions::{KeyUsage, NSCertType};
use x509_validator::unverified_chain::UnverifiedCertificateChain as Chain;
use x509_validator::{
    BasicConstraintsPolicy, Certificate, EkuPolicy, ExpiryPolicy, NameConstraintsPolicy, Oid,
    ParsedExtension, PolicyEvaluationResult, PolicyFailureReason, ValidationPolicy, VersionPolicy,
    X509Version,
};

/// The extensions that may be marked critical. As in Redis, no certificate policy is required, and
/// no list of revocations is read.
const UNDERSTOOD: [Oid<'static>; 11] = [
    oid!(2.5.29.15),             // keyUsage
    oid!(2.5.29.17),             // subjectAltName
    oid!(2.5.29.19),             // basicConstraints
    oid!(2.5.29.30),             // nameConstraints
    oid!(2.5.29.31),             // cRLDistributionPoints
    oid!(2.5.29.32),             // certificatePolicies
    oid!(2.5.29.33),             // policyMappings
    oid!(2.5.29.36),             // policyConstraints
    oid!(2.5.29.37),             // extKeyUsage
    oid!(2.5.29.54),             // inhibitAnyPolicy
    oid!(2.16.840.1.113730.1.1), // nsCertType
];

/// The peer's end of the connection.
#[derive(Clone, Copy)]
pub enum Role {
    Client,
    Server,
}

#[derive(Clone, Copy)]
pub struct Policy {
    pub role: Role,
    pub now: UnixTime,
}

impl ValidationPolicy for Policy {
    fn verifying_critical_extensions(&self) -> Vec<Oid<'static>> {
        UNDERSTOOD.into()
    }

    fn chain_meets_policy_requirements(&self, chain: &Chain<'_>) -> PolicyEvaluationResult {
        self.check(chain).map_err(|fault| PolicyFailureReason::new(fault.to_string()))
    }
}

impl Policy {
    /// The validator's own reasons quote whole certificates, so each rule is given a short one.
    pub fn check(self, chain: &Chain<'_>) -> Result<(), CertificateError> {
        let now = self.now.as_secs() as i64;
        if !meets(chain, ExpiryPolicy::new(now)) {
            let is_early = chain.iter().any(|it| now < it.validity().not_before.timestamp());
            return Err(if is_early {
                CertificateError::NotValidYet
            } else {
                CertificateError::Expired
            });
        }
        if !meets(chain, VersionPolicy) || chain.iter().any(|it| it.key_usage().is_err()) {
            return Err(CertificateError::BadEncoding);
        }
        if !signers_are_authorities(chain) {
            return Err(other("a signer is not an authority, or its path length is exceeded"));
        }
        if chain.len() > 1 && !meets(chain, NameConstraintsPolicy) {
            return Err(other("an authority's name constraints are not met"));
        }
        let purpose = match self.role {
            Role::Client => EkuPolicy::client_auth(),
            Role::Server => EkuPolicy::server_auth(),
        };
        if !meets(chain, purpose) || !self.suits(chain.leaf()) {
            return Err(CertificateError::InvalidPurpose);
        }
        Ok(())
    }

    fn suits(self, leaf: &Certificate<'_>) -> bool {
        let is_server = matches!(self.role, Role::Server);
        key_usage(leaf).is_none_or(|usage| {
            usage.digital_signature()
                || usage.key_agreement()
                || is_server && usage.key_encipherment()
        }) && netscape_type(leaf)
            .is_none_or(|kind| if is_server { kind.ssl_server() } else { kind.ssl_client() })
    }
}

fn meets(chain: &Chain<'_>, policy: impl ValidationPolicy) -> bool {
    policy.chain_meets_policy_requirements(chain).is_ok()
}

fn other(reason: &'static str) -> CertificateError {
    CertificateError::Other(OtherError(Arc::from(Box::from(reason))))
}

/// Only a root may lack basic constraints, if it is of version 1 or has another mark of an authority.
fn signers_are_authorities(chain: &Chain<'_>) -> bool {
    let is_unconstrained = |it: &Certificate<'_>| matches!(it.basic_constraints(), Ok(None));
    let is_old_root = |it: &Certificate<'_>| {
        is_unconstrained(it)
            && (it.version() == X509Version::V1
                || key_usage(it).is_some()
                || netscape_type(it).is_some_and(|kind| kind.ssl_ca()))
    };
    let mut constrained: Vec<_> = chain.iter().cloned().collect();
    constrained.pop_if(|root| is_old_root(root));
    chain.iter().skip(1).all(|signer| key_usage(signer).is_none_or(|usage| usage.key_cert_sign()))
        // The validator would let any certificate of version 1 sign, a client's too.
        && !constrained.iter().skip(1).any(is_unconstrained)
        && (constrained.len() < 2 || meets(&Chain::new(constrained), BasicConstraintsPolicy))
}

fn key_usage(certificate: &Certificate<'_>) -> Option<KeyUsage> {
    Some(*certificate.key_usage().ok()??.value)
}

fn netscape_type(certificate: &Certificate<'_>) -> Option<NSCertType> {
    certificate.iter_extensions().find_map(|extension| match extension.parsed_extension() {
        ParsedExtension::NSCertType(kind) => Some(*kind),
        _ => None,
    })
}
