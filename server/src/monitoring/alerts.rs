//! Alert channels. `state` decides when a channel is notified, `render` writes the text, and
//! `dispatcher` sends it through `hook` or `mail`, within the receiver's rate limit.

mod alert;
mod delivery;
mod dispatcher;
mod hook;
mod mail;
mod rate_limit;
mod rate_limiter;
mod render;
mod service;
mod state;
#[cfg(test)]
mod tests;

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use taskbell_core::admin::issue::Issue;
use tokio::time::timeout;

pub(super) use self::alert::Alert;
pub(super) use self::delivery::Message;
use self::delivery::Recipients;
pub use self::dispatcher::Dispatcher;
pub use self::render::RenderedMessage;
pub(super) use self::state::ChannelState;
use crate::config::{Channel, Target};

/// Sends immediately, ignoring rate limits, and returns the channel's response. Neither the
/// response nor an error contains a secret.
pub async fn send(channel: &Channel, rendered: &RenderedMessage) -> Result<String> {
    match &channel.target {
        Target::Hook(hook) => {
            hook::send(hook, &hook::text(hook.service, rendered).text, Some(rendered)).await.summary
        }
        Target::Mail(mail) => {
            let receipt = mail::send(mail, rendered, &Recipients::ALL).await?;
            if !receipt.rejections.is_empty() {
                bail!("sent to all but {}", mail::describe(&receipt.rejections));
            }
            Ok(receipt.summary)
        }
    }
}

async fn with_timeout<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(limit, work).await.unwrap_or_else(|_| Err(anyhow!("no answer within {limit:?}")))
}

/// Returns an alert, in the channel's language, for each issue that the channel subscribes to.
pub(super) fn for_channel(channel: &Channel, app: Option<&str>, issues: &[Issue]) -> Vec<Alert> {
    let wanted = issues.iter().filter(|issue| channel.wants(issue.kind));
    wanted.map(|issue| Alert::new(app, issue, channel.language.say(&issue.sentence))).collect()
}
