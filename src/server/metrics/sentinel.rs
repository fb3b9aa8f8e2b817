//! A sentinel's figures for each primary. Those that redis_exporter also reports have its names.

use super::exposition::Page;
use crate::engine::server_state::ServerState;
use minium_sentinel::Summary;

type Row = (&'static str, fn(&Summary) -> u64, &'static str);

#[rustfmt::skip]
const GAUGES: &[Row] = &[
    ("redis_sentinel_master_slaves", |it| it.replicas as u64, "Known replicas."),
    ("redis_sentinel_master_ok_slaves", |it| it.usable_replicas as u64, "Replicas that answer."),
    ("redis_sentinel_master_sentinels", |it| it.sentinels as u64, "Known sentinels, with this one."),
    ("redis_sentinel_master_ok_sentinels", |it| it.usable_sentinels as u64, "Sentinels that answer, with this one."),
    ("redis_sentinel_master_setting_ckquorum", |it| it.quorum as u64, "The quorum."),
    ("redis_sentinel_master_ckquorum_status", |it| it.can_fail_over.into(), "1 while enough sentinels answer for a failover."),
    ("minium_sentinel_failover_in_progress", |it| it.is_failing_over.into(), "1 while this sentinel stands for a failover or leads one."),
    ("minium_sentinel_config_epoch", |it| it.config_epoch, "The epoch of the last failover."),
];

/// Nothing, unless this is a sentinel.
pub fn render(server_state: &ServerState) -> String {
    let Some(state) = server_state.sentinel.get() else { return String::new() };
    let (summaries, mut page) = (state.lock().summaries(), Page::default());
    fn labels(summary: &Summary) -> [(&str, &str); 2] {
        [("master_name", &summary.name), ("master_address", &summary.address)]
    }
    page.begin("redis_sentinel_master_status", "gauge", "1 unless the primary is down.");
    for summary in &summaries {
        let [name, address] = labels(summary);
        let is_up = u8::from(summary.status == "ok");
        page.sample("", &[name, address, ("master_status", summary.status)], is_up);
    }
    for (metric, figure, help) in GAUGES {
        page.begin(metric, "gauge", help);
        summaries.iter().for_each(|summary| page.sample("", &labels(summary), figure(summary)));
    }
    page.text
}
