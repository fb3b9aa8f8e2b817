//! `proc-title-template`: text with variables in braces. `{{` stands for `{`.

use super::syntax::Cause;

pub enum Variable {
    Title,
    ListenAddress,
    ServerMode,
    ConfigFile,
    Port,
    TlsPort,
    UnixSocket,
}

impl Variable {
    fn named(name: &str) -> Option<Self> {
        Some(match name {
            "title" => Self::Title,
            "listen-addr" => Self::ListenAddress,
            "server-mode" => Self::ServerMode,
            "config-file" => Self::ConfigFile,
            "port" => Self::Port,
            "tls-port" => Self::TlsPort,
            "unixsocket" => Self::UnixSocket,
            _ => return None,
        })
    }
}

pub fn expand(mut template: &str, value_of: impl Fn(Variable) -> String) -> Option<String> {
    let mut title = String::new();
    while let Some((text, rest)) = template.split_once('{') {
        let (value, rest) = match rest.strip_prefix('{') {
            Some(rest) => ("{".into(), rest),
            None => {
                let (name, rest) = rest.split_once('}')?;
                (value_of(Variable::named(name)?), rest)
            }
        };
        title.extend([text, &value]);
        template = rest;
    }
    Some((title + template).trim_matches(' ').into())
}

pub fn title_template(template: &str) -> Result<(), Cause> {
    match expand(template, |_| String::new()) {
        Some(_) if !template.trim_matches(' ').is_empty() => Ok(()),
        _ => Err("template format is invalid or contains unknown variables".into()),
    }
}
