//! Offers requests and replies to COMMANDLOG. Callers first rule out what is plainly small.

use super::server_state::ServerState;
use super::{ClientInfo, secrets};
use minium_base::config::Config;

/// The bytes of a count and its line, such as `$12\r\n`.
fn header_len(count: usize) -> usize {
    count.checked_ilog10().unwrap_or(0) as usize + 4
}

impl ServerState {
    #[cold]
    pub fn offer_request(&self, config: &Config, words: &[&[u8]], client: &ClientInfo) {
        let each = words.iter().map(|word| header_len(word.len()) + word.len() + 2);
        let bytes = header_len(words.len()) + each.sum::<usize>();
        if bytes >= config.large_request() {
            self.large_requests.add(secrets::concealed(words), bytes as u64, Some(client));
        }
    }

    #[cold]
    pub fn log_large_reply(&self, words: &[&[u8]], bytes: usize, client: u64) {
        let client = self.clients.lock().unwrap().get(&client).cloned();
        self.large_replies.add(secrets::concealed(words), bytes as u64, client.as_deref());
    }
}
