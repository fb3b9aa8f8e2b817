//! `cluster-slot-stats-enabled`: what is measured for each slot, besides its keys.

use super::syntax::{Cause, SomeOf, Syntax};

#[derive(Clone, Copy, Default)]
pub struct SlotMetrics {
    pub cpu: bool,
    pub network: bool,
    pub memory: bool,
}

pub struct MetricNames;

impl Syntax<SlotMetrics> for MetricNames {
    const IS_LIST: bool = true;

    fn read(&self, words: &[&[u8]], value: &mut SlotMetrics) -> Result<(), Cause> {
        let mut names = Vec::new();
        SomeOf("no yes cpu net mem").read(words, &mut names)?;
        let has = |name| names.contains(&name) || names.contains(&"yes");
        *value = SlotMetrics { cpu: has("cpu"), network: has("net"), memory: has("mem") };
        Ok(())
    }

    fn show(&self, value: &SlotMetrics) -> Vec<u8> {
        let all = [(value.cpu, "cpu"), (value.network, "net"), (value.memory, "mem")];
        match &Vec::from_iter(all.iter().filter(|it| it.0).map(|it| it.1))[..] {
            [] => "no".into(),
            [_, _, _] => "yes".into(),
            names => names.join(" ").into(),
        }
    }
}
