//! `proc-title-template`: text with variables in braces. `{{` stands for `{`.

use super::Config;
use super::syntax::Cause;

impl Config {
    /// The title of a server that was run as `program`.
    pub fn process_title(&self, program: &str) -> String {
        let title = expand(&self.proc_title_template, program, self).unwrap_or_default();
        title.replace(char::is_control, " ")
    }

    fn title_variable(&self, name: &str, program: &str) -> Option<String> {
        Some(match name {
            "title" => program.into(),
            "listen-addr" => match [self.port, self.tls_port].into_iter().find(|&port| port != 0) {
                Some(port) => format!("{}:{port}", self.bind.first().map_or("*", String::as_str)),
                None => format!("unixsocket:{}", self.unixsocket),
            },
            "server-mode" => if self.cluster_enabled { "[cluster]" } else { "" }.into(),
            "config-file" => self.file.as_ref().map_or("-".into(), |it| it.display().to_string()),
            "port" => self.port.to_string(),
            "tls-port" => self.tls_port.to_string(),
            "unixsocket" => self.unixsocket.clone(),
            _ => return None,
        })
    }
}

fn expand(mut template: &str, program: &str, config: &Config) -> Option<String> {
    let mut title = String::new();
    while let Some((text, rest)) = template.split_once('{') {
        let (value, rest) = match rest.strip_prefix('{') {
            Some(rest) => ("{".into(), rest),
            None => {
                let (name, rest) = rest.split_once('}')?;
                (config.title_variable(name, program)?, rest)
            }
        };
        title.extend([text, &value]);
        template = rest;
    }
    Some((title + template).trim_matches(' ').into())
}

pub fn title_template(template: &str) -> Result<(), Cause> {
    match expand(template, "minium", &Config::blank()) {
        Some(_) if !template.trim_matches(' ').is_empty() => Ok(()),
        _ => Err("template format is invalid or contains unknown variables".into()),
    }
}
