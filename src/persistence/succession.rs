//! SHUTDOWN FAILOVER: a cluster's primary has a replica take its place at once, so that its slots
//! are not left unserved for `cluster-node-timeout`.

use crate::engine::Host;
use minium_base::config::Config;
use minium_base::log;
use minium_base::resp::Reply;
use minium_net::dial::Channel;
use std::io::{self, BufRead, BufReader, Write};
use std::time::Duration;

const TIMEOUT: Duration = Duration::from_secs(1);

/// Call it with writes paused. Only a replica that has every write is asked.
pub fn hand_over(host: &dyn Host) {
    let state = host.server_state().replication.state();
    let end = state.backlog.end();
    let successor =
        state.replicas.iter().find(|replica| replica.is_online() && replica.acked >= end);
    let address = successor.map(|replica| (replica.greeting.host.clone(), replica.greeting.port));
    drop(state);
    let Some((name, port)) = address else {
        return log::warning(format_args!(
            "No replica has every write, so none is asked to take over"
        ));
    };
    match ask((&name, port), &host.config()) {
        Ok(()) => log::notice(format_args!("The replica {name}:{port} is taking over")),
        Err(error) => {
            log::warning(format_args!("The replica {name}:{port} will not take over: {error}"))
        }
    }
}

/// As a client, since a replica that is Redis would not obey the stream of writes in this.
fn ask(address: (&str, u16), config: &Config) -> io::Result<()> {
    let mut channel =
        BufReader::new(Channel::open(address, config.tls_replication, config, TIMEOUT)?);
    let mut call = |words: &[&[u8]]| {
        let (mut request, mut reply) = (Reply::new(false), String::new());
        request.bulks(words);
        channel.get_mut().write_all(&request.bytes).and_then(|()| channel.get_mut().flush())?;
        channel.read_line(&mut reply)?;
        // An error's text may quote the password.
        let code = reply.split_whitespace().next().unwrap_or("nothing");
        if code == "+OK" { Ok(()) } else { Err(io::Error::other(format!("it answered {code}"))) }
    };
    if !config.masterauth.is_empty() {
        let user = if config.masteruser.is_empty() { "default" } else { &config.masteruser };
        call(&[b"AUTH", user.as_bytes(), &config.masterauth])?;
    }
    call(&[b"CLUSTER", b"FAILOVER", b"FORCE"])
}
