//! `taskbell alert test`: sends a test message to the alert channels.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Result, bail};
use futures_util::future::join_all;
use taskbell_core::name::Name;

use super::{ConfigFile, print};
use crate::config::Target;
use crate::logging::one_line;
use crate::monitoring::alerts;
use crate::monitoring::alerts::RenderedMessage;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Send a test message, and show what each channel answered
    Test {
        /// The channel to test: the NAME in [alerts.NAME] [default: all of them]
        name: Option<String>,
        #[command(flatten)]
        config: ConfigFile,
    },
}

pub async fn run(Args { command: Command::Test { name, config } }: Args) -> Result<()> {
    let mut channels = config.load()?.alerts;
    if channels.is_empty() {
        bail!("no channel is configured: pass --config a file with [alerts.NAME]");
    }
    if let Some(name) = name {
        let known = channels.keys().cloned().collect::<Vec<_>>().join(", ");
        channels.retain(|known, _| known == Name::fold(&name).as_str());
        if channels.is_empty() {
            bail!("no channel is named {name:?}; the configuration has {known}");
        }
    }
    // Stagger the channels that share a bot, to stay within its rate limit.
    let mut turns = HashMap::<_, Duration>::new();
    let delays = channels.values().map(|channel| {
        let Target::Hook(hook) = &channel.target else { return Duration::ZERO };
        let next = turns.entry(hook.receiver()).or_default();
        std::mem::replace(next, *next + hook.service.min_interval())
    });
    let tests = channels.iter().zip(delays).map(async |((name, channel), delay)| {
        tokio::time::sleep(delay).await;
        let answer = alerts::send(channel, &RenderedMessage::test(name, channel.language)).await;
        let outcome = match &answer {
            Ok(answer) => format!("sent, {answer}"),
            Err(error) => format!("FAILED, {}", one_line(error)),
        };
        print(&format!("{name}: {}: {outcome}", channel.target)).map(|()| answer.is_err())
    });
    let failed = join_all(tests).await.into_iter().collect::<Result<Vec<_>>>()?;
    match failed.iter().filter(|failed| **failed).count() {
        0 => Ok(()),
        count => bail!("{count} of {} channels failed", channels.len()),
    }
}
