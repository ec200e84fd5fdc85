//! Flow control: fair turns, limits and rates, and ordered tasks.

mod limits;
mod order;
mod turns;

use serde_json::{Value, json};
use taskbell_tests::event_log::{Entry, Event};

use crate::support::rig::Rig;

fn gate(name: &str) -> Value {
    json!({"do": [{"gate": name}]})
}

impl Rig {
    fn all_starts(&self) -> Vec<Entry> {
        self.event_log().into_iter().filter(|entry| entry.event == Event::Started).collect()
    }

    /// The tasks' ids, in the order in which their handlers started.
    fn start_order(&self) -> Vec<String> {
        self.all_starts().into_iter().map(|entry| entry.task).collect()
    }
}
