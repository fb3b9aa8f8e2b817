//! The subcommands that only ask.

use super::state;
use crate::engine::Client;
use crate::engine::prelude::*;
use crate::engine::server_state::ServerState;
use minium_sentinel::{Fields, Summary};

fn write_fields(Fields(fields): &Fields, reply: &mut Reply) {
    reply.map(fields.len());
    for (name, value) in fields {
        reply.text(name);
        reply.text(value);
    }
}

fn write_each(all: &[Fields], reply: &mut Reply) {
    reply.array(all.len());
    all.iter().for_each(|fields| write_fields(fields, reply));
}

pub fn id(client: &mut Client<'_>, _: &Args<'_>, reply: &mut Reply) -> Outcome {
    reply.text(state(client.host).lock().id());
    Ok(())
}

pub fn role(client: &mut Client<'_>, _: &Args<'_>, reply: &mut Reply) -> Outcome {
    let names = state(client.host).lock().names();
    reply.array(2);
    reply.text("sentinel");
    reply.array(names.len());
    names.iter().for_each(|name| reply.text(name));
    Ok(())
}

pub fn address(client: &mut Client<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    match state(client.host).lock().primary_address(args[2]) {
        Some((host, port)) => reply.bulks(&[host, port.to_string()]),
        None => reply.null_array(),
    }
    Ok(())
}

pub fn primary(client: &mut Client<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    write_fields(
        &state(client.host).lock().describe_primary(args[2]).map_err(Error::Fixed)?,
        reply,
    );
    Ok(())
}

pub fn primaries(client: &mut Client<'_>, _: &Args<'_>, reply: &mut Reply) -> Outcome {
    let sentinel = state(client.host).lock();
    let all = sentinel.names().into_iter().flat_map(|it| sentinel.describe_primary(it.as_bytes()));
    write_each(&Vec::from_iter(all), reply);
    Ok(())
}

pub fn replicas(client: &mut Client<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    write_each(&state(client.host).lock().describe_replicas(args[2]).map_err(Error::Fixed)?, reply);
    Ok(())
}

pub fn sentinels(client: &mut Client<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    write_each(
        &state(client.host).lock().describe_sentinels(args[2]).map_err(Error::Fixed)?,
        reply,
    );
    Ok(())
}

pub fn check_quorum(client: &mut Client<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    reply.simple(&state(client.host).lock().check_quorum(args[2])?);
    Ok(())
}

pub fn info_cache(client: &mut Client<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let sentinel = state(client.host).lock();
    let mut names = sentinel.names();
    names.retain(|name| args.len() == 2 || args.from(2).contains(&name.as_bytes()));
    reply.array(2 * names.len());
    for name in names {
        let servers = sentinel.cached_info(name.as_bytes()).map_err(Error::Fixed)?;
        reply.text(&name);
        reply.array(servers.len());
        for (age, text) in servers {
            reply.array(2);
            reply.integer(age);
            reply.bulk_or_null(text.map(str::as_bytes));
        }
    }
    Ok(())
}

pub fn pending_scripts(client: &mut Client<'_>, _: &Args<'_>, reply: &mut Reply) -> Outcome {
    let sentinel = state(client.host).lock();
    let scripts = sentinel.pending_scripts();
    reply.array(scripts.len());
    for script in scripts {
        let (flag, clock) =
            if script.is_running { ("running", "run-time") } else { ("scheduled", "run-delay") };
        reply.map(5);
        reply.text("argv");
        reply.bulks(script.words);
        let [pid, time, runs] =
            [script.pid.into(), script.time, script.runs.into()].map(|it| it.to_string());
        let fields = ["flags", flag, "pid", &pid, clock, &time, "retry-num", &runs];
        fields.into_iter().for_each(|text| reply.text(text));
    }
    Ok(())
}

/// The lines of INFO's section.
pub fn info_text(server_state: &ServerState) -> String {
    let Some(sentinel) = server_state.sentinel.get().map(|state| state.lock()) else {
        return String::new();
    };
    let own =
        sentinel.describe_self().0.into_iter().map(|(name, value)| format!("{name}:{value}\r\n"));
    let primaries = sentinel.summaries().into_iter().enumerate().map(|(index, summary)| {
        let Summary { name, status, address, replicas, sentinels, .. } = summary;
        format!(
            "master{index}:name={name},status={status},address={address},slaves={replicas},\
             sentinels={sentinels}\r\n"
        )
    });
    own.chain(primaries).collect()
}
