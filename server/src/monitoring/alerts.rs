//! Sending a message to a channel. The scheduler decides when, by the rules in `core::alert`.

mod delivery;
mod dispatcher;
mod hook;
mod mail;
mod message;
mod rate_limit;
mod rate_limits;
mod service;
pub(crate) mod state;
#[cfg(test)]
mod tests;

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use taskbell_core::admin::issue::Issue;
use tokio::time::timeout;

pub use self::dispatcher::Dispatcher;
pub use self::message::Letter;
use self::state::{Alert, Recipients};
use crate::config::{Channel, Target};

/// Sends at once, and gives what the channel answered. Neither that nor an error holds a secret.
pub async fn send(channel: &Channel, letter: &Letter) -> Result<String> {
    match &channel.target {
        Target::Hook(hook) => {
            hook::send(hook, &hook::text(hook.service, letter).0, Some(letter)).await.said
        }
        Target::Mail(mail) => {
            let receipt = mail::send(mail, letter, &Recipients::ALL).await?;
            if !receipt.refusals.is_empty() {
                bail!("sent to all but {}", mail::listed(&receipt.refusals));
            }
            Ok(receipt.said)
        }
    }
}

async fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(limit, work).await.unwrap_or_else(|_| Err(anyhow!("no answer within {limit:?}")))
}

/// Those of the concerns that the channel asks for, in its language.
pub fn for_channel(channel: &Channel, app: Option<&str>, issues: &[Issue]) -> Vec<Alert> {
    let wanted = issues.iter().filter(|issue| channel.wants(issue.kind));
    wanted.map(|it| Alert::new(app, it, channel.language.say(&it.sentence))).collect()
}
