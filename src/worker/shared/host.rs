//! What `Shared` does for commands.

use super::{Shared, wake};
use crate::acl::Users;
use crate::engine::server_state::ServerState;
use crate::engine::{Busy, Command, Host, Task, blocking, command_timer};
use crate::pubsub::Subscriptions;
use crate::worker::mailbox::{Delivery, ExclusiveJob, Message};
use minium_base::UnixMs;
use minium_base::config::Config;
use minium_base::memory::Account;
use minium_base::resp::{Cost, Progress};
use minium_keyspace::waiters::{ClientHandle, Waiter};
use minium_keyspace::watch::Watch;
use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

impl Host for Shared {
    fn server_state(&self) -> &ServerState {
        &self.server_state
    }

    fn subscriptions(&self) -> &Subscriptions {
        &self.subscriptions
    }

    fn config(&self) -> Arc<Config> {
        Shared::config(self)
    }

    fn forget_watch(&self, owner: ClientHandle, watch: Arc<Watch>) {
        self.post(0, Message::ForgetWatch(owner, watch));
    }

    fn run_everywhere(&self, task: Task) {
        self.post(0, Message::ExclusiveJob(ExclusiveJob::Task(task)));
    }

    fn set_busy(&self, busy: Busy, has_begun: bool) {
        self.server_state.restrictions.count_busy(busy, has_begun);
        self.ring_all();
    }

    fn users(&self) -> &Users {
        &self.front_end.users
    }

    fn spread_new_rules(&self) {
        self.post_to_all(|| Message::NewRules);
    }

    fn now(&self) -> UnixMs {
        self.clock.read().unix()
    }

    fn reconfigure(&self, config: Config) -> Result<(), String> {
        self.replace_config(config)
    }

    fn refresh_workers(&self) {
        self.config_version.fetch_add(1, SeqCst);
        self.ring_all();
    }

    fn disconnect(&self, owner: ClientHandle) {
        self.server_state.clients.lock().unwrap().remove(&owner.id);
        self.subscriptions.part_with(owner.id);
        match &mut self.server_state.replication.state().link {
            link if link.connection.as_ref().is_some_and(|(_, id)| *id == owner.id) => link.cut(),
            _ => self.post(0, Message::Disconnect(owner)),
        }
    }

    fn tell_served(&self, owner: ClientHandle) {
        self.post(0, Message::Deliver(Delivery::Served(owner)));
    }

    fn late_reply_listener(
        &self,
        owner: ClientHandle,
        command: &'static (dyn Any + Send + Sync),
        words: &[&[u8]],
    ) -> Box<dyn Fn(Progress) + Send + Sync> {
        let shared = self.this.upgrade().expect("it is in use");
        let command: &Command = command.downcast_ref().expect("it is given its table entry");
        let words = Vec::from_iter(words.iter().map(|word| word.to_vec()));
        Box::new(move |progress| match progress {
            Progress::Grew => shared.post(0, Message::ReplyGrew(owner)),
            Progress::Ended(Cost { nanos, reply_bytes }) => {
                let (words, state) =
                    (Vec::from_iter(words.iter().map(Vec::as_slice)), &shared.server_state);
                command_timer::record_late(command, nanos, &words, (state, owner.id));
                if reply_bytes >= Shared::config(&shared).large_reply() {
                    state.log_large_reply(&words, reply_bytes, owner.id);
                }
            }
        })
    }

    fn end_sharded_channels(&self, ended: Vec<(ClientHandle, Vec<u8>)>) {
        ended
            .into_iter()
            .for_each(|(owner, frame)| self.post(0, Message::Unsubscribed(owner, frame)));
    }

    fn wake_bus(&self) {
        wake(self.bus_waker);
    }

    fn start_migration(&self, waiter: &Arc<Waiter>) {
        self.migrator.send(Arc::clone(waiter)).expect("it never ends");
    }

    fn end_wait_once_freed(&self, waiter: &Arc<Waiter>) {
        let (shared, waiter) = (self.this.upgrade().expect("it is in use"), Arc::clone(waiter));
        self.server_state.keyspace.reclaimer.after_backlog(move || {
            let _account = Account::Clients.enter();
            if let Some(claim) = waiter.claim() {
                let reply = blocking::give_up(&waiter, None, &*shared);
                claim.serve(reply, &shared.server_state.keyspace.blocked);
                shared.tell_served(waiter.owner);
            }
        });
    }

    fn shut_down(&self) {
        self.is_stopping.store(true, SeqCst);
        self.ring_all();
        self.wake_main();
    }
}
