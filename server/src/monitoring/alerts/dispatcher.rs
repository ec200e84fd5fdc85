//! Sends all of a server's alerts. Each chat bot has a queue, and the messages that wait in it for
//! the bot's rate limit are joined into one.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use taskbell_backends::store::Store;
use taskbell_core::duration;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use super::delivery::{Delivery, Message};
use super::rate_limiter::RateLimiter;
use super::state::MAX_QUEUE_TIME;
use super::{RenderedMessage, hook, mail};
use crate::config::{Config, Hook, Service, Target};
use crate::logging::one_line;

const SEPARATOR: &str = "\n\n";

#[derive(Clone, Default)]
pub struct Dispatcher(Arc<Shared>);

#[derive(Default)]
struct Shared {
    limiter: RateLimiter,
    /// By receiver. A bot has an entry for as long as a Tokio task is draining its queue.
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
    /// Lets the rate limiter use this app's database for as long as the caller keeps `store`.
    pub fn add_database(&self, app: &str, store: &Arc<Store>) {
        self.0.limiter.add_database(app, store);
    }

    /// Sends a message to the channel `name`, and logs the result.
    pub async fn deliver(&self, config: &Config, name: &str, message: &Message) -> Delivery {
        let Some(channel) = config.alerts.get(name) else { return Delivery::Failed };
        let rendered = RenderedMessage::of(message, channel.language, config.public_url.as_deref());
        let app = rendered.app.as_deref();
        let target = &channel.target;
        let mut alerts = message.alerts.len();
        let mut deferred = Vec::new();
        let outcome = match target {
            Target::Hook(hook) if hook.service == Service::Webhook => {
                let text = hook::text(hook.service, &rendered).text;
                match self.0.limiter.acquire(&hook.receiver(), Duration::ZERO).await {
                    Ok(()) => self.0.post(hook, &text, Some(&rendered)).await,
                    Err(wait) => Outcome::Postponed(wait),
                }
            }
            Target::Hook(hook) => {
                let body = hook::text(hook.service, &rendered);
                alerts = body.alerts;
                self.enqueue(hook, body.text).await.unwrap_or(Outcome::Postponed(Duration::ZERO))
            }
            Target::Mail(mail) => match mail::send(mail, &rendered, &message.recipients).await {
                Ok(receipt) => {
                    alerts = receipt.alerts;
                    for mail::Rejection { address, cause: error, is_temporary } in
                        receipt.rejections
                    {
                        let next = if is_temporary { "; will keep trying" } else { "" };
                        warn!(
                            app,
                            channel = name,
                            error,
                            "cannot mail an alert to {address}{next}"
                        );
                        if is_temporary {
                            deferred.push(address);
                        }
                    }
                    Outcome::Sent
                }
                Err(error) => Outcome::Failed(one_line(&error)),
            },
        };
        match outcome {
            Outcome::Sent => {
                info!(app, channel = name, status = rendered.status, "sent an alert");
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
        while self.postpone_late(&bot, wait) {
            sleep(wait).await;
            wait = self.limiter.acquire(&bot, interval).await.err().unwrap_or_default();
            if wait.is_zero()
                && let Some((text, joined)) = self.next_message(&bot)
            {
                let outcome = self.post(&joined[0].hook, &text, None).await;
                for queued in joined {
                    let _ = queued.outcome.send(outcome.clone());
                }
            }
        }
    }

    /// Postpones the messages whose deadline is less than `wait` away. Returns whether any remain.
    fn postpone_late(&self, bot: &str, wait: Duration) -> bool {
        let mut queues = self.queues.lock().unwrap();
        let send_at = Instant::now() + wait;
        let Some(queue) = queues.get_mut(bot) else { return false };
        queue.retain(|queued| !queued.outcome.is_closed());
        while let Some(late) = queue.pop_front_if(|queued| queued.deadline < send_at) {
            _ = late.outcome.send(Outcome::Postponed(wait));
        }
        let has_any = !queue.is_empty();
        if !has_any {
            queues.remove(bot);
        }
        has_any
    }

    /// Joins the first message with all others that fit. A message that is signed with another
    /// secret is sent separately, so that a wrong secret breaks only its own channel.
    fn next_message(&self, bot: &str) -> Option<(String, Vec<Queued>)> {
        let mut queues = self.queues.lock().unwrap();
        let queue = queues.get_mut(bot)?;
        let first = queue.pop_front()?;
        let mut text = first.text.clone();
        let mut joined = vec![first];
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

    async fn post(&self, hook: &Hook, text: &str, rendered: Option<&RenderedMessage>) -> Outcome {
        let reply = hook::send(hook, text, rendered).await;
        let Err(error) = reply.summary else { return Outcome::Sent };
        let mut error = one_line(&error);
        if let Some(pause) = reply.retry_after {
            self.limiter.pause(&hook.receiver(), pause).await;
            error += &format!(", so it gets nothing for {}", duration::roughly(pause));
        }
        Outcome::Failed(error)
    }
}
