//! Decides when a channel is notified of an issue, reminded of it, and told that it is resolved.
//!
//! The state is stored as JSON in `TaskMemo`, so the serialized field names must not change.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use taskbell_core::admin::issue::Kind;
use taskbell_core::duration::doubled;
use taskbell_core::time;

use super::alert::Alert;
use super::delivery::{Delivery, Message, Recipients};

/// How long an issue must have lasted, stopped growing or been gone before a message says so.
const SETTLE_TIME: Duration = Duration::from_secs(5);
/// The longest that the message about a growing issue is held back.
const MAX_GROUPING_DELAY: Duration = Duration::from_secs(30);
/// The delay before a second message about the same issue. It doubles with each message.
const MIN_REPEAT_INTERVAL: Duration = Duration::from_secs(300);
const MAX_REPEAT_INTERVAL: Duration = Duration::from_secs(4 * 3600);
/// The minimum time between one app's messages to one channel. A bot also has a rate limit that
/// covers all apps.
const MESSAGE_INTERVAL: Duration = Duration::from_secs(4);
const MIN_RETRY_DELAY: Duration = Duration::from_secs(2);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(60);
/// How long a resolved issue is kept for a channel that could not be reached.
const STALE_AFTER: Duration = Duration::from_secs(86_400);
const MAX_ITEMS: usize = 500;

/// The longest that a receiver may take to answer.
pub(super) const SEND_TIMEOUT: Duration = Duration::from_secs(10);
/// The timeout of a whole SMTP session, in which each recipient may take [`SEND_TIMEOUT`].
pub(super) const MAIL_TIMEOUT: Duration = Duration::from_secs(30);
/// The longest that a message waits for a bot's rate limit. This plus the sending fits in
/// `SEND_LEASE`.
pub(super) const MAX_QUEUE_TIME: Duration = Duration::from_secs(15);
/// After this, a server that took a message is presumed dead, and another sends it.
const SEND_LEASE: Duration = Duration::from_secs(40);

/// The alerts that one channel has been sent, and those that are still to be sent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChannelState {
    items: BTreeMap<String, Item>,
    /// No message is sent before this time.
    quiet_until: Timestamp,
    failed_sends: u32,
    /// The groups of recipients that missed a mail which others received. Each group has its own
    /// state until all alerts are resolved, so that it delays nobody and nobody gets a mail twice.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    deferred: Vec<(Vec<String>, ChannelState)>,
}

/// The state of one alert.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Item {
    alert: Alert,
    /// When the first and the last change that has not been sent were seen.
    #[serde(rename = "news")]
    unsent: Option<(Timestamp, Timestamp)>,
    /// True for an event, and for a condition that has lasted. A brief condition is never sent.
    #[serde(rename = "is_real")]
    is_confirmed: bool,
    gone_since: Option<Timestamp>,
    #[serde(rename = "times_told")]
    times_sent: u32,
    #[serde(rename = "told_at")]
    sent_at: Timestamp,
}

impl Item {
    fn new(alert: Alert, now: Timestamp) -> Self {
        Self {
            alert,
            unsent: Some((now, now)),
            is_confirmed: false,
            gone_since: None,
            times_sent: 0,
            sent_at: Timestamp::UNIX_EPOCH,
        }
    }

    fn observe(&mut self, alert: Alert, now: Timestamp) {
        if alert.has_grown_since(&self.alert) {
            self.unsent = Some((self.unsent.map_or(now, |(first, _)| first), now));
        }
        let has_lasted =
            self.unsent.is_some_and(|(first, _)| time::between(first, now) >= SETTLE_TIME);
        self.is_confirmed |= has_lasted || alert.happened_at.is_some();
        self.gone_since = None;
        if self.unsent.is_some() || alert.kind == Kind::Invalid {
            self.alert = alert;
        }
    }

    /// Moves future times to `now`, so that a backward clock jump does not delay a message by its
    /// size.
    fn clamp_times(&mut self, now: Timestamp) {
        self.unsent = self.unsent.map(|(first, last)| (first.min(now), last.min(now)));
        self.gone_since = self.gone_since.map(|since| since.min(now));
        self.sent_at = self.sent_at.min(now);
    }

    fn gone_for(&self, now: Timestamp) -> Duration {
        self.gone_since.map_or(Duration::ZERO, |since| time::between(since, now))
    }

    /// Returns when the unsent changes are due to be sent.
    fn due_at(&self) -> Option<Timestamp> {
        let (first, last) = self.unsent.filter(|_| self.is_confirmed)?;
        let settled = time::after(last, SETTLE_TIME).min(time::after(first, MAX_GROUPING_DELAY));
        let delay = match (self.times_sent, self.gone_since) {
            (0, _) | (_, Some(_)) => Duration::ZERO,
            (times, None) => doubled(MIN_REPEAT_INTERVAL, times - 1, MAX_REPEAT_INTERVAL),
        };
        Some(settled.max(time::after(self.sent_at, delay)))
    }
}

impl ChannelState {
    pub fn is_empty(&self) -> bool {
        self.items.is_empty() && self.deferred.is_empty()
    }

    pub fn has(&self, alert: &Alert) -> bool {
        self.items.contains_key(&alert.key())
    }

    /// Whether a message may be due in a few seconds, with no further change.
    pub fn has_pending_message(&self) -> bool {
        self.items.values().any(|item| item.times_sent == 0 || item.gone_since.is_some())
            || self.deferred.iter().any(|(_, state)| state.has_pending_message())
    }

    /// Drops the alerts that the channel no longer subscribes to, without sending a recovery.
    pub fn retain(&mut self, is_wanted: impl Fn(&Alert) -> bool) {
        self.items.retain(|_, item| is_wanted(&item.alert));
        for (_, state) in &mut self.deferred {
            state.items.retain(|_, item| is_wanted(&item.alert));
        }
    }

    /// Updates the state from all current alerts. A tracked alert that is missing counts as gone.
    pub fn observe(&mut self, alerts: Vec<Alert>, now: Timestamp) {
        if self.items.is_empty() {
            self.deferred.retain(|(_, state)| !state.is_empty());
        }
        for (_, state) in &mut self.deferred {
            state.observe(alerts.clone(), now);
        }
        self.quiet_until = self.quiet_until.min(time::after(now, MAX_RETRY_DELAY));
        for item in self.items.values_mut() {
            item.gone_since.get_or_insert(now);
            item.clamp_times(now);
        }
        for alert in alerts {
            if self.items.len() < MAX_ITEMS || self.has(&alert) {
                let new = || Item::new(alert.clone(), now);
                self.items.entry(alert.key()).or_insert_with(new).observe(alert, now);
            }
        }
        self.items.retain(|_, item| {
            item.gone_for(now) < if item.is_confirmed { STALE_AFTER } else { SETTLE_TIME }
        });
    }

    /// Returns the message that is due, if any. The caller must send it and then call
    /// [`Self::record_delivery`].
    pub fn take_due(&mut self, now: Timestamp) -> Option<Message> {
        let others = self.deferred.iter().flat_map(|(group, _)| group.clone()).collect();
        self.take_due_for(Recipients::AllBut(others), now).or_else(|| {
            let mut groups = self.deferred.iter_mut();
            groups
                .find_map(|(group, state)| state.take_due_for(Recipients::Only(group.clone()), now))
        })
    }

    fn take_due_for(&mut self, recipients: Recipients, now: Timestamp) -> Option<Message> {
        let message_of = |is_due: &dyn Fn(&Item) -> bool, is_recovery| {
            let due = self.items.values().filter(|item| is_due(item));
            let mut alerts: Vec<_> = due.map(|item| item.alert.clone()).collect();
            alerts.sort_by_key(|alert| alert.kind);
            (!alerts.is_empty() && now >= self.quiet_until).then(|| Message {
                is_recovery,
                alerts,
                recipients: recipients.clone(),
            })
        };
        let message = message_of(&|item| item.due_at().is_some_and(|due| due <= now), false)
            .or_else(|| {
                message_of(&|item| item.unsent.is_none() && item.gone_for(now) >= SETTLE_TIME, true)
            })?;
        self.quiet_until = time::after(now, SEND_LEASE);
        Some(message)
    }

    pub fn record_delivery(&mut self, message: &Message, delivery: &Delivery, now: Timestamp) {
        let missed = match delivery {
            Delivery::Sent { deferred, .. } => deferred.as_slice(),
            _ => &[],
        };
        let state = match &message.recipients {
            Recipients::AllBut(_) => &mut *self,
            Recipients::Only(group) => {
                let found = self.deferred.iter_mut().find(|(addresses, _)| addresses == group);
                let Some((group, state)) = found else { return };
                group.retain(|address| !missed.contains(address));
                state
            }
        };
        let missed_state =
            (!missed.is_empty()).then(|| Self { deferred: Vec::new(), ..state.clone() });
        state.record(message, delivery, now);
        if let Some(mut missed_state) = missed_state {
            missed_state.record(message, &Delivery::Failed, now);
            self.deferred.push((missed.to_vec(), missed_state));
        }
    }

    fn record(&mut self, message: &Message, delivery: &Delivery, now: Timestamp) {
        let mut sent_alerts = 0;
        let delay = match delivery {
            Delivery::Sent { alerts, .. } => {
                sent_alerts = *alerts;
                self.failed_sends = 0;
                MESSAGE_INTERVAL
            }
            Delivery::Failed => {
                let delay = doubled(MIN_RETRY_DELAY, self.failed_sends, MAX_RETRY_DELAY);
                self.failed_sends = self.failed_sends.saturating_add(1);
                delay
            }
            // Check the rate limit again soon, since the channel may get another receiver.
            Delivery::Postponed(wait) => MAX_RETRY_DELAY.min(*wait),
        };
        self.quiet_until = time::after(now, delay);
        for alert in message.alerts.iter().take(sent_alerts) {
            let Some(item) = self.items.get_mut(&alert.key()) else { continue };
            if !message.is_recovery {
                item.unsent.take_if(|_| !item.alert.has_grown_since(alert));
                item.times_sent += 1;
                item.sent_at = now;
            } else if item.unsent.is_some() {
                item.times_sent = 0;
            } else {
                // If the issue has come back meanwhile, the next check adds it again.
                self.items.remove(&alert.key());
            }
        }
    }
}

#[cfg(test)]
mod tests;
