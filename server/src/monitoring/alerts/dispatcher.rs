//! All of a server's messages go out through here. Each chat bot has a queue, and the messages that
//! wait in it for the bot's next turn are joined into one.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use taskbell_backends::store::Store;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use super::rate_limits::RateLimits;
use super::state::{Delivery, MAX_QUEUE_TIME, Message};
use super::{Letter, hook, mail};
use crate::config::{Config, Hook, Service, Target};
use crate::logging::one_line;

const SEPARATOR: &str = "\n\n";

#[derive(Clone, Default)]
pub struct Dispatcher(Arc<Shared>);

#[derive(Default)]
struct Shared {
    limits: RateLimits,
    /// By receiver. A bot is in here for as long as a task works through its queue.
    queues: Mutex<HashMap<String, VecDeque<Queued>>>,
}

struct Queued {
    hook: Hook,
    text: String,
    deadline: Instant,
    outcome: oneshot::Sender<Outcome>,
}

#[derive(Clone)]
enum Outcome {
    Sent,
    Failed(String),
    Postponed(Duration),
}

impl Dispatcher {
    /// Offers an app's database for the rate limits, for as long as the caller keeps `store`.
    pub fn add_database(&self, app: &str, store: &Arc<Store>) {
        self.0.limits.add_database(app, store);
    }

    /// Sends a message to the channel `name`, and logs how that went.
    pub async fn deliver(&self, config: &Config, name: &str, message: &Message) -> Delivery {
        let Some(channel) = config.alerts.get(name) else { return Delivery::Failed };
        let letter = Letter::of(message, channel.language, config.public_url.as_deref());
        let (app, target) = (letter.app.as_deref(), &channel.target);
        let (mut alerts, mut deferred) = (message.alerts.len(), Vec::new());
        let outcome = match target {
            Target::Hook(hook) if hook.service == Service::Webhook => {
                let text = hook::text(hook.service, &letter).0;
                match self.0.limits.acquire(&hook.receiver(), Duration::ZERO).await {
                    Ok(()) => self.0.post(hook, &text, Some(&letter)).await,
                    Err(wait) => Outcome::Postponed(wait),
                }
            }
            Target::Hook(hook) => {
                let text;
                (text, alerts) = hook::text(hook.service, &letter);
                self.enqueue(hook, text).await.unwrap_or(Outcome::Postponed(Duration::ZERO))
            }
            Target::Mail(mail) => match mail::send(mail, &letter, &message.recipients).await {
                Ok(receipt) => {
                    alerts = receipt.alerts;
                    for mail::Refusal { address, cause: error, is_temporary } in receipt.refusals {
                        let next = if is_temporary { "; will keep trying" } else { "" };
                        warn!(
                            app,
                            channel = name,
                            error,
                            "cannot mail an alert to {address}{next}"
                        );
                        deferred.extend(is_temporary.then_some(address));
                    }
                    Outcome::Sent
                }
                Err(error) => Outcome::Failed(one_line(&error)),
            },
        };
        match outcome {
            Outcome::Sent => {
                info!(app, channel = name, status = letter.status, "sent an alert");
                Delivery::Sent { alerts, deferred }
            }
            Outcome::Failed(error) => {
                warn!(
                    app,
                    channel = name,
                    error,
                    "cannot send an alert by {target}; will keep trying"
                );
                Delivery::Failed
            }
            Outcome::Postponed(wait) => Delivery::Postponed(wait),
        }
    }

    fn enqueue(&self, hook: &Hook, text: String) -> oneshot::Receiver<Outcome> {
        let (outcome, answer) = oneshot::channel();
        let mut queues = self.0.queues.lock().unwrap();
        let queue = queues.entry(hook.receiver()).or_insert_with_key(|bot| {
            tokio::spawn(self.0.clone().drain(bot.clone(), hook.service.min_interval()));
            VecDeque::new()
        });
        let deadline = Instant::now() + MAX_QUEUE_TIME;
        queue.push_back(Queued { hook: hook.clone(), text, deadline, outcome });
        answer
    }
}

impl Shared {
    async fn drain(self: Arc<Self>, bot: String, interval: Duration) {
        let mut wait = Duration::ZERO;
        while self.keep_waiting(&bot, wait) {
            sleep(wait).await;
            wait = self.limits.acquire(&bot, interval).await.err().unwrap_or_default();
            if wait.is_zero()
                && let Some((text, joined)) = self.next_message(&bot)
            {
                let outcome = self.post(&joined[0].hook, &text, None).await;
                joined.into_iter().for_each(|queued| _ = queued.outcome.send(outcome.clone()));
            }
        }
    }

    /// Hands back the messages that cannot wait so long, and says whether any is left.
    fn keep_waiting(&self, bot: &str, wait: Duration) -> bool {
        let (mut queues, turn) = (self.queues.lock().unwrap(), Instant::now() + wait);
        let Some(queue) = queues.get_mut(bot) else { return false };
        queue.retain(|queued| !queued.outcome.is_closed());
        while let Some(late) = queue.pop_front_if(|queued| queued.deadline < turn) {
            _ = late.outcome.send(Outcome::Postponed(wait));
        }
        let has_any = !queue.is_empty();
        if !has_any {
            queues.remove(bot);
        }
        has_any
    }

    /// The first message, and all others that fit with it. One that is signed with another secret
    /// goes apart, so that a wrong secret stops only its own channel.
    fn next_message(&self, bot: &str) -> Option<(String, Vec<Queued>)> {
        let mut queues = self.queues.lock().unwrap();
        let queue = queues.get_mut(bot)?;
        let first = queue.pop_front()?;
        let (mut text, mut joined) = (first.text.clone(), vec![first]);
        for next in std::mem::take(queue) {
            let hook = &joined[0].hook;
            let fits = text.len() + SEPARATOR.len() + next.text.len() <= hook.service.max_bytes();
            if fits && (hook.service, &hook.secret) == (next.hook.service, &next.hook.secret) {
                text.extend([SEPARATOR, &next.text]);
                joined.push(next);
            } else {
                queue.push_back(next);
            }
        }
        Some((text, joined))
    }

    async fn post(&self, hook: &Hook, text: &str, letter: Option<&Letter>) -> Outcome {
        let reply = hook::send(hook, text, letter).await;
        let Err(error) = reply.said else { return Outcome::Sent };
        let mut error = one_line(&error);
        if let Some(pause) = reply.retry_after {
            self.limits.pause(&hook.receiver(), pause).await;
            error +=
                &format!(", so it gets nothing for {}", taskbell_core::duration::roughly(pause));
        }
        Outcome::Failed(error)
    }
}
