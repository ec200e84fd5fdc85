//! Sending a message to a channel. The scheduler decides when, by the rules in `core::alert`.

mod hook;
mod letter;
mod mail;
#[cfg(test)]
mod tests;

use anyhow::{Result, anyhow};
use taskbell_core::alert::{Alert, Message, SEND_TIMEOUT};
use taskbell_core::concern::Concern;
use tokio::time::timeout;
use tracing::{info, warn};

pub use self::letter::Letter;
use crate::config::{Channel, Config, Target};
use crate::logging::one_line;

/// Gives what the channel answered. Neither that nor an error holds a secret.
pub async fn send(channel: &Channel, letter: &Letter) -> Result<String> {
    let sending = async {
        match &channel.target {
            Target::Hook(hook) => hook::send(hook, letter).await,
            Target::Mail(mail) => mail::send(mail, letter).await,
        }
    };
    let late = |_| Err(anyhow!("no answer within {SEND_TIMEOUT:?}"));
    timeout(SEND_TIMEOUT, sending).await.unwrap_or_else(late)
}

/// Sends a message, logs how that went, and says whether it was delivered.
pub async fn deliver(config: &Config, name: &str, message: &Message) -> bool {
    let Some(channel) = config.alerts.get(name) else { return false };
    let letter = Letter::of(message, channel.language, config.public_url.as_deref());
    let (app, target) = (letter.app.as_deref(), &channel.target);
    let answer = send(channel, &letter).await;
    match &answer {
        Ok(_) => info!(app, channel = name, status = letter.status, "sent an alert"),
        Err(error) => {
            let error = one_line(error);
            warn!(app, channel = name, error, "cannot send an alert by {target}; will keep trying");
        }
    }
    answer.is_ok()
}

/// Those of the concerns that the channel asks for, in its language.
pub fn for_channel(channel: &Channel, app: Option<&str>, concerns: &[Concern]) -> Vec<Alert> {
    let wanted = concerns.iter().filter(|concern| channel.wants(concern.kind));
    wanted.map(|it| Alert::new(app, it, channel.language.say(&it.sentence))).collect()
}
