//! The certificates that `certificates/make` has written, and a TLS client.

use crate::support::{PATIENCE, Value, encode};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, StreamOwned, SupportedProtocolVersion,
};
use std::fs;
use std::io::{self, BufReader, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::sync::Arc;
use tempfile::TempDir;

/// A directory with `ca.crt`, and with a `.crt` and a `.key` for each that it has signed.
pub struct Authority(TempDir);

impl Authority {
    /// It has a copy of every file in `certificates/`, among them `server` and `client`.
    pub fn new() -> Self {
        let authority = Self(TempDir::new().unwrap());
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/server/security/certificates");
        for entry in fs::read_dir(source).unwrap().map(Result::unwrap) {
            fs::write(authority.0.path().join(entry.file_name()), fs::read(entry.path()).unwrap())
                .unwrap();
        }
        authority
    }

    /// Another of the same name, which has signed only its `client`.
    pub fn stranger() -> Self {
        let authority = Self::new();
        fs::rename(authority.path("stranger-ca.crt"), authority.path("ca.crt")).unwrap();
        authority.replace("client", "stranger");
        authority
    }

    /// Writes another certificate and its key over those of `name`.
    pub fn replace(&self, name: &str, with: &str) {
        for ending in ["key", "crt"] {
            let [from, to] = [with, name].map(|name| self.path(&format!("{name}.{ending}")));
            fs::copy(from, to).unwrap();
        }
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().into()
    }

    pub fn certificate(&self, name: &str) -> CertificateDer<'static> {
        CertificateDer::from_pem_file(self.path(&format!("{name}.crt"))).unwrap()
    }

    /// Settings for a client that trusts this authority, and shows the certificate of `issuer`.
    pub fn client(
        &self,
        version: &'static SupportedProtocolVersion,
        issuer: Option<&Self>,
    ) -> Arc<ClientConfig> {
        let mut roots = RootCertStore::empty();
        roots.add(self.certificate("ca")).unwrap();
        #[expect(deprecated, reason = "it is the provider that the server has")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&[version])
            .unwrap()
            .with_root_certificates(roots);
        Arc::new(match issuer {
            None => builder.with_no_client_auth(),
            Some(issuer) => {
                let key = PrivateKeyDer::from_pem_file(issuer.path("client.key")).unwrap();
                builder.with_client_auth_cert(vec![issuer.certificate("client")], key).unwrap()
            }
        })
    }
}

pub struct TlsClient(pub BufReader<StreamOwned<ClientConnection, TcpStream>>);

impl TlsClient {
    /// The handshake is left to the first request.
    pub fn connect(port: u16, settings: &Arc<ClientConfig>) -> Self {
        let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_nodelay(true).unwrap();
        let session =
            ClientConnection::new(Arc::clone(settings), Ipv4Addr::LOCALHOST.into()).unwrap();
        Self(BufReader::new(StreamOwned::new(session, socket)))
    }

    pub fn session(&mut self) -> &mut ClientConnection {
        &mut self.0.get_mut().conn
    }

    pub fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.get_mut().write_all(bytes)?;
        self.0.get_mut().flush()
    }

    pub fn read(&mut self) -> io::Result<Value> {
        Value::read(&mut self.0)
    }

    pub fn call(&mut self, words: &[&str]) -> io::Result<Value> {
        self.send(&encode(words))?;
        self.read()
    }

    pub fn is_served(&mut self) -> bool {
        self.call(&["PING"]).is_ok_and(|reply| reply.text() == "PONG")
    }
}
