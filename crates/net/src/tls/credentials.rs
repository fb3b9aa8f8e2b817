//! Certificates and keys, from PEM files.

use super::trust;
use minium_base::file;
use pkcs8::{EncryptedPrivateKeyInfoRef, SecretDocument};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};
use std::path::Path;

type Cause = String;

const ENCRYPTED_KEY: [&str; 2] =
    ["-----BEGIN ENCRYPTED PRIVATE KEY-----", "-----END ENCRYPTED PRIVATE KEY-----"];

/// The file's lines, less the indentation that pasting adds.
fn read_pem(path: &Path) -> Result<String, Cause> {
    let content = file::read_text(path).map_err(|error| error.to_string())?;
    let text = String::from_utf8_lossy(&content);
    let lines = text.split(['\r', '\n']).map(str::trim).filter(|line| !line.is_empty());
    Ok(lines.flat_map(|line| [line, "\n"]).collect())
}

pub fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Cause> {
    let all = CertificateDer::pem_slice_iter(read_pem(path)?.as_bytes()).collect::<Result<_, _>>();
    let all: Vec<_> = all.map_err(|_| "a PEM section is damaged or cut short")?;
    if all.is_empty() {
        return Err("it holds no PEM certificate".into());
    }
    for certificate in &all {
        trust::parse(certificate).map_err(|_| "a certificate is damaged")?;
    }
    Ok(all)
}

/// Every certificate in a directory, which may hold other files too.
pub fn certificates_in(directory: &Path) -> Result<Vec<CertificateDer<'static>>, Cause> {
    // As for OpenSSL, a file is trusted only under a name that `openssl rehash` gives it.
    let is_hashed = |name: &str| {
        name.split_once('.').is_some_and(|(hash, index)| {
            hash.len() == 8 && u32::from_str_radix(hash, 16).is_ok() && index.parse::<u32>().is_ok()
        })
    };
    let mut all = Vec::new();
    for entry in std::fs::read_dir(directory).map_err(|error| error.to_string())? {
        let entry = entry.map_err(|error| error.to_string())?;
        if let Some(name) = entry.file_name().to_str().filter(|name| is_hashed(name)) {
            all.extend(certificates(&entry.path()).map_err(|cause| format!("{name}: {cause}"))?);
        }
    }
    if all.is_empty() {
        return Err(
            "it holds no certificate under a hashed name: run 'openssl rehash' on it".into()
        );
    }
    Ok(all)
}

/// No cause quotes the file, whose content is secret.
pub fn private_key(path: &Path, passphrase: &[u8]) -> Result<PrivateKeyDer<'static>, Cause> {
    let pem = read_pem(path)?;
    if pem.contains("Proc-Type: 4,ENCRYPTED") {
        return Err(
            "it is encrypted in the format before PKCS #8: convert it with 'openssl pkcs8 -topk8'"
                .into(),
        );
    }
    let [begin, end] = ENCRYPTED_KEY;
    match pem.find(begin).zip(pem.find(end)).and_then(|(from, to)| pem.get(from..to + end.len())) {
        Some(_) if passphrase.is_empty() => {
            Err("it is encrypted, and tls-key-file-pass is not set".into())
        }
        Some(section) => decrypt(section, passphrase),
        None => PrivateKeyDer::from_pem_slice(pem.as_bytes())
            .map_err(|_| "it holds no whole PEM private key".into()),
    }
}

fn decrypt(pem: &str, passphrase: &[u8]) -> Result<PrivateKeyDer<'static>, Cause> {
    let (_, document) = SecretDocument::from_pem(pem).map_err(|_| "the key is damaged")?;
    let encrypted = EncryptedPrivateKeyInfoRef::try_from(document.as_bytes());
    let key = encrypted.and_then(|encrypted| encrypted.decrypt(passphrase)).map_err(
        |_| "tls-key-file-pass is wrong, or the key's cipher is not AES with PBKDF2-SHA2 or scrypt",
    )?;
    Ok(PrivatePkcs8KeyDer::from(key.as_bytes().to_vec()).into())
}
