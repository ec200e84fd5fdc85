//! Parsers for single values. Each error gives only the cause, and `Section` adds the setting's
//! name.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use taskbell_backends::broker::{self, BrokerUrlError};
use taskbell_backends::lock::{self, LockError};
use taskbell_core::duration;
use taskbell_core::secret::Secret;
use taskbell_migrations::{Error, Target};

/// Host names are not looked up, because loading must not wait on the network.
pub fn address(text: &str) -> Result<SocketAddr, String> {
    let local_port = text.to_lowercase().strip_prefix("localhost:").map(str::parse::<u16>);
    match local_port {
        Some(Ok(port)) => Ok((Ipv4Addr::LOCALHOST, port).into()),
        _ => text.parse().map_err(|_| {
            format!("{text:?} is not an IP address and a port, such as \"127.0.0.1:8420\"")
        }),
    }
}

pub fn at_least(min: Duration) -> impl Fn(&str) -> Result<Duration, String> {
    move |text| match duration::parse(text)? {
        long_enough if long_enough >= min => Ok(long_enough),
        _ => Err(format!("{text:?} is too short; the minimum is {}", duration::format(min))),
    }
}

pub fn between(min: Duration, max: Duration) -> impl Fn(&str) -> Result<Duration, String> {
    move |text| match at_least(min)(text)? {
        short_enough if short_enough <= max => Ok(short_enough),
        _ => Err(format!("{text:?} is too long; the maximum is {}", duration::format(max))),
    }
}

pub fn count(max: u32) -> impl Fn(&str) -> Result<u32, String> {
    move |text| match text.parse() {
        Ok(count) if (1..=max).contains(&count) => Ok(count),
        _ => Err(format!("{text:?} is not a whole number from 1 to {max}")),
    }
}

pub fn flag(text: &str) -> Result<bool, String> {
    text.to_lowercase().parse().map_err(|_| format!("{text:?} is not true or false"))
}

pub fn database_url(text: &str) -> Result<Secret, String> {
    match Target::parse(text) {
        Ok(_) => Ok(text.into()),
        Err(Error::Url(cause)) => Err(cause),
        Err(other) => Err(other.to_string()),
    }
}

pub fn broker_url(text: &str) -> Result<Secret, String> {
    let url = Secret::from(text);
    broker::check_url(&url).map_err(BrokerUrlError::into_cause)?;
    Ok(url)
}

pub fn lock_url(text: &str) -> Result<Secret, String> {
    let url = Secret::from(text);
    lock::check_url(&url).map_err(LockError::into_cause)?;
    Ok(url)
}
