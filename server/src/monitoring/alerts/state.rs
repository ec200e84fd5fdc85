//! When a channel is told of a concern, told again, and told that it has ended.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use taskbell_core::admin::issue::{Issue, Kind};
use taskbell_core::duration::doubled;
use taskbell_core::time;

pub use super::delivery::{Delivery, Message, Recipients};
pub use super::rate_limit::RateLimit;

/// How long a concern must have lasted, stopped growing or been gone, before that is told.
const SETTLES_IN: Duration = Duration::from_secs(5);
/// The longest that one which keeps growing is held back.
const MAX_GATHERING: Duration = Duration::from_secs(30);
/// Before more of the same is told. It doubles each time.
const FIRST_FOLLOW_UP: Duration = Duration::from_secs(300);
const MAX_FOLLOW_UP: Duration = Duration::from_secs(4 * 3600);
/// Of one app to one channel. A bot has a [`RateLimit`] too, for all of them.
const BETWEEN_MESSAGES: Duration = Duration::from_secs(4);
const FIRST_RETRY: Duration = Duration::from_secs(2);
const MAX_RETRY: Duration = Duration::from_secs(60);
/// For how long a concern that has ended is still worth telling a channel that was down.
const STALE_AFTER: Duration = Duration::from_secs(86_400);
const MAX_ITEMS: usize = 500;

/// The longest that a receiver may take to answer.
pub const SEND_TIMEOUT: Duration = Duration::from_secs(10);
/// For a mail's whole conversation, in which each recipient may take [`SEND_TIMEOUT`].
pub const MAIL_TIMEOUT: Duration = Duration::from_secs(30);
/// The longest that a message waits for a bot's turn. With the sending, it fits in the lease.
pub const MAX_QUEUE_TIME: Duration = Duration::from_secs(15);
/// After this, a server that took a message is presumed dead, and another sends it.
const SEND_LEASE: Duration = Duration::from_secs(40);

/// A concern in a channel's language.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Alert {
    pub kind: Kind,
    pub subject: String,
    /// None for a service that all apps use.
    pub app: Option<String>,
    pub task_type: Option<String>,
    pub tasks: Vec<String>,
    pub count: u64,
    pub happened_at: Option<Timestamp>,
    pub text: String,
}

impl Alert {
    pub fn new(app: Option<&str>, issue: &Issue, text: String) -> Self {
        Self {
            kind: issue.kind,
            subject: issue.subject.clone(),
            app: app.map(str::to_owned),
            task_type: issue.task_type.as_ref().map(ToString::to_string),
            tasks: issue.tasks.clone(),
            count: issue.count,
            happened_at: issue.happened_at,
            text,
        }
    }

    fn key(&self) -> String {
        [self.kind.as_str(), self.app.as_deref().unwrap_or_default(), &self.subject].join("\n")
    }

    /// A longer queue is the same trouble, but another failure or invalid row is news.
    fn outgrows(&self, earlier: &Self) -> bool {
        // Fewer rows bring other examples into view, which is no news.
        let has_others =
            self.count == earlier.count && self.tasks.iter().any(|id| !earlier.tasks.contains(id));
        self.happened_at > earlier.happened_at
            || (self.kind == Kind::Invalid && (self.count > earlier.count || has_others))
    }
}

/// What one channel has been told, and has yet to be.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Account {
    items: BTreeMap<String, Item>,
    /// No message goes before this.
    quiet_until: Timestamp,
    failed_sends: u32,
    /// Recipients that missed a mail which others got. Each group is told apart, so that it holds
    /// up nobody and nobody gets a mail twice, until all have heard the end of everything.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    deferred: Vec<(Vec<String>, Account)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Item {
    alert: Alert,
    /// When the first and the last of what is untold were seen.
    news: Option<(Timestamp, Timestamp)>,
    /// It was an event, or has lasted. A state that passes at once is never told.
    is_real: bool,
    gone_since: Option<Timestamp>,
    times_told: u32,
    told_at: Timestamp,
}

impl Item {
    fn new(alert: Alert, now: Timestamp) -> Self {
        let (is_real, gone_since, times_told, told_at) = Default::default();
        Self { alert, news: Some((now, now)), is_real, gone_since, times_told, told_at }
    }

    fn see(&mut self, alert: Alert, now: Timestamp) {
        if alert.outgrows(&self.alert) {
            self.news = Some((self.news.map_or(now, |(first, _)| first), now));
        }
        let has_lasted =
            self.news.is_some_and(|(first, _)| time::between(first, now) >= SETTLES_IN);
        self.is_real |= has_lasted || alert.happened_at.is_some();
        self.gone_since = None;
        if self.news.is_some() || alert.kind == Kind::Invalid {
            self.alert = alert;
        }
    }

    /// A clock that has stepped back must not hold up a message for the length of the step.
    fn clamp_times(&mut self, now: Timestamp) {
        self.news = self.news.map(|(first, last)| (first.min(now), last.min(now)));
        self.gone_since = self.gone_since.map(|since| since.min(now));
        self.told_at = self.told_at.min(now);
    }

    fn gone_for(&self, now: Timestamp) -> Duration {
        self.gone_since.map_or(Duration::ZERO, |since| time::between(since, now))
    }

    /// From when its news is to be told.
    fn due_at(&self) -> Option<Timestamp> {
        let (first, last) = self.news.filter(|_| self.is_real)?;
        let gathered = time::after(last, SETTLES_IN).min(time::after(first, MAX_GATHERING));
        let pause = match (self.times_told, self.gone_since) {
            (0, _) | (_, Some(_)) => Duration::ZERO,
            (times, None) => doubled(FIRST_FOLLOW_UP, times - 1, MAX_FOLLOW_UP),
        };
        Some(gathered.max(time::after(self.told_at, pause)))
    }
}

impl Account {
    pub fn is_empty(&self) -> bool {
        self.items.is_empty() && self.deferred.is_empty()
    }

    pub fn has(&self, alert: &Alert) -> bool {
        self.items.contains_key(&alert.key())
    }

    /// Whether a message may be due in a few seconds, with no further change.
    pub fn is_unsettled(&self) -> bool {
        self.items.values().any(|item| item.times_told == 0 || item.gone_since.is_some())
            || self.deferred.iter().any(|(_, account)| account.is_unsettled())
    }

    /// Forgets, with no notice, what the channel no longer asks for.
    pub fn keep_only(&mut self, is_wanted: impl Fn(&Alert) -> bool) {
        self.items.retain(|_, item| is_wanted(&item.alert));
        for (_, account) in &mut self.deferred {
            account.items.retain(|_, item| is_wanted(&item.alert));
        }
    }

    /// Takes all that holds now.
    pub fn observe(&mut self, alerts: Vec<Alert>, now: Timestamp) {
        if self.items.is_empty() {
            self.deferred.retain(|(_, account)| !account.is_empty());
        }
        self.deferred.iter_mut().for_each(|(_, account)| account.observe(alerts.clone(), now));
        self.quiet_until = self.quiet_until.min(time::after(now, MAX_RETRY));
        for item in self.items.values_mut() {
            item.gone_since.get_or_insert(now);
            item.clamp_times(now);
        }
        for alert in alerts {
            if self.items.len() < MAX_ITEMS || self.has(&alert) {
                let new = || Item::new(alert.clone(), now);
                self.items.entry(alert.key()).or_insert_with(new).see(alert, now);
            }
        }
        self.items.retain(|_, item| {
            item.gone_for(now) < if item.is_real { STALE_AFTER } else { SETTLES_IN }
        });
    }

    /// The message that is due, if any. The caller sends it, and reports to [`Self::sent`].
    pub fn take(&mut self, now: Timestamp) -> Option<Message> {
        let others = self.deferred.iter().flat_map(|(group, _)| group.clone()).collect();
        self.take_for(Recipients::AllBut(others), now).or_else(|| {
            let mut groups = self.deferred.iter_mut();
            groups.find_map(|(group, it)| it.take_for(Recipients::Only(group.clone()), now))
        })
    }

    fn take_for(&mut self, recipients: Recipients, now: Timestamp) -> Option<Message> {
        let those = |is_due: &dyn Fn(&Item) -> bool, is_recovery| {
            let due = self.items.values().filter(|item| is_due(item));
            let mut alerts: Vec<_> = due.map(|item| item.alert.clone()).collect();
            alerts.sort_by_key(|alert| alert.kind);
            (!alerts.is_empty() && now >= self.quiet_until).then(|| Message {
                is_recovery,
                alerts,
                recipients: recipients.clone(),
            })
        };
        let message = those(&|item| item.due_at().is_some_and(|due| due <= now), false)
            .or_else(|| those(&|it| it.news.is_none() && it.gone_for(now) >= SETTLES_IN, true))?;
        self.quiet_until = time::after(now, SEND_LEASE);
        Some(message)
    }

    pub fn sent(&mut self, message: &Message, delivery: &Delivery, now: Timestamp) {
        let missed = match delivery {
            Delivery::Sent { deferred, .. } => deferred.as_slice(),
            _ => &[],
        };
        let account = match &message.recipients {
            Recipients::AllBut(_) => &mut *self,
            Recipients::Only(group) => {
                let found = self.deferred.iter_mut().find(|(it, _)| it == group);
                let Some((group, account)) = found else { return };
                group.retain(|address| !missed.contains(address));
                account
            }
        };
        let behind = (!missed.is_empty()).then(|| Self { deferred: Vec::new(), ..account.clone() });
        account.record(message, delivery, now);
        if let Some(mut behind) = behind {
            behind.record(message, &Delivery::Failed, now);
            self.deferred.push((missed.to_vec(), behind));
        }
    }

    fn record(&mut self, message: &Message, delivery: &Delivery, now: Timestamp) {
        let (pause, failed_sends, told) = match delivery {
            Delivery::Sent { alerts, .. } => (BETWEEN_MESSAGES, 0, *alerts),
            Delivery::Failed => {
                let pause = doubled(FIRST_RETRY, self.failed_sends, MAX_RETRY);
                (pause, self.failed_sends.saturating_add(1), 0)
            }
            // The rate limit is asked again, since the channel may be given another receiver.
            Delivery::Postponed(wait) => (MAX_RETRY.min(*wait), self.failed_sends, 0),
        };
        (self.quiet_until, self.failed_sends) = (time::after(now, pause), failed_sends);
        for alert in message.alerts.iter().take(told) {
            let Some(item) = self.items.get_mut(&alert.key()) else { continue };
            if !message.is_recovery {
                item.news.take_if(|_| !item.alert.outgrows(alert));
                (item.times_told, item.told_at) = (item.times_told + 1, now);
            } else if item.news.is_some() {
                item.times_told = 0;
            } else {
                // If it has come back meanwhile, the next look finds it anew.
                self.items.remove(&alert.key());
            }
        }
    }
}

#[cfg(test)]
mod tests;
