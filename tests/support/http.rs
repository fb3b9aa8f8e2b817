//! Requests to an HTTP server that a test has started on a loopback port.

use super::Client;
use std::net::{Ipv4Addr, SocketAddr};

/// The whole response, headers included, or nothing if the port is not open.
pub fn http_request(port: u16, request: &str) -> String {
    let Ok(mut client) = Client::connect(SocketAddr::from((Ipv4Addr::LOCALHOST, port))) else {
        return String::new();
    };
    client.send_raw(request);
    String::from_utf8(client.read_until_closed()).expect("a response in UTF-8")
}

pub fn http_get(port: u16, path: &str) -> String {
    http_request(port, &format!("GET {path} HTTP/1.0\r\n\r\n"))
}
