//! The names in a client's certificate, by which `tls-auth-clients-user` finds its user.

use super::{Session, trust};
use x509_validator::extensions::GeneralName;

/// `field` is `CN` or `URI`. The handshake has verified the certificate.
pub fn client_names(session: &Session, field: &str) -> Vec<Vec<u8>> {
    let leaf = session.peer_certificates().and_then(<[_]>::first);
    let Some(certificate) = leaf.and_then(|leaf| trust::parse(leaf).ok()) else {
        return Vec::new();
    };
    if field == "CN" {
        let name = certificate.subject().iter_common_name().next();
        return Vec::from_iter(name.and_then(|name| name.as_str().ok()).map(Vec::from));
    }
    let alternatives = certificate.subject_alternative_name().ok().flatten();
    let uri = |name: &GeneralName<'_>| match name {
        GeneralName::URI(uri) => Some(Vec::from(*uri)),
        _ => None,
    };
    alternatives.iter().flat_map(|it| &it.value.general_names).filter_map(uri).collect()
}
