//! Certificates made by `openssl`, and a TLS client.

use crate::support::{PATIENCE, Value, encode};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, StreamOwned, SupportedProtocolVersion,
};
use std::io::{self, BufReader, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::process::Command;
use std::sync::Arc;
use tempfile::TempDir;

pub const P256: &str = "ec -pkeyopt ec_paramgen_curve:P-256";

/// A directory with `ca`, `server` and `client`, each a `.crt` and a `.key`.
pub struct Authority(TempDir);

impl Authority {
    pub fn new() -> Self {
        let authority = Self(TempDir::new().unwrap());
        std::fs::write(authority.path("leaf.ext"), "subjectAltName=IP:127.0.0.1\n").unwrap();
        authority.openssl(&format!(
            "req -x509 -newkey {P256} -nodes -subj /CN=ca -keyout ca.key -out ca.crt"
        ));
        ["server", "client"].into_iter().for_each(|name| authority.issue(name, P256));
        authority
    }

    pub fn issue(&self, name: &str, kind: &str) {
        self.openssl(&format!(
            "req -newkey {kind} -nodes -subj /CN={name} -keyout {name}.key -out {name}.csr"
        ));
        let signer = "-CA ca.crt -CAkey ca.key -CAcreateserial -extfile leaf.ext";
        self.openssl(&format!("x509 -req -in {name}.csr {signer} -out {name}.crt"));
    }

    #[track_caller]
    pub fn openssl(&self, arguments: &str) {
        let output =
            Command::new("openssl").args(arguments.split(' ')).current_dir(&self.0).output();
        let output = output.expect("openssl should be on PATH");
        assert!(
            output.status.success(),
            "{arguments}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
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
