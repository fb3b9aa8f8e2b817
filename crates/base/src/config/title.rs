//! The process's title, as the settings make it.

use super::Config;
use super::title_template::{Variable, expand};

impl Config {
    /// The title of a server that was run as `program`.
    pub fn process_title(&self, program: &str) -> String {
        let value_of = |variable| self.title_variable(variable, program);
        expand(&self.proc_title_template, value_of)
            .unwrap_or_default()
            .replace(char::is_control, " ")
    }

    fn title_variable(&self, variable: Variable, program: &str) -> String {
        match variable {
            Variable::Title => program.into(),
            Variable::ListenAddress => match [self.port, self.tls_port]
                .into_iter()
                .find(|&port| port != 0)
            {
                Some(port) => format!("{}:{port}", self.bind.first().map_or("*", String::as_str)),
                None => format!("unixsocket:{}", self.unixsocket),
            },
            Variable::ServerMode if self.is_sentinel() => "[sentinel]".into(),
            Variable::ServerMode => if self.cluster_enabled { "[cluster]" } else { "" }.into(),
            Variable::ConfigFile => {
                self.file.as_ref().map_or("-".into(), |it| it.display().to_string())
            }
            Variable::Port => self.port.to_string(),
            Variable::TlsPort => self.tls_port.to_string(),
            Variable::UnixSocket => self.unixsocket.clone(),
        }
    }
}
