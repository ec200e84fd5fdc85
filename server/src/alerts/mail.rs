//! Channels that take mail.

use anyhow::{Result, anyhow};
use lettre::message::header::ContentType;
use lettre::transport::smtp::authentication::Credentials;
use lettre::{AsyncSmtpTransport, AsyncTransport, Message, Tokio1Executor};
use taskbell_backends::trouble::explained;
use uuid::Uuid;

use super::Letter;
use crate::config::{Encryption, Mail};

const BODY_BYTES: usize = 100_000;

type Transport = AsyncSmtpTransport<Tokio1Executor>;

pub(super) async fn send(mail: &Mail, letter: &Letter) -> Result<String> {
    let message = Message::builder()
        .from(mail.from.clone())
        .subject(&letter.title)
        .message_id(Some(format!("<{}@{}>", Uuid::now_v7(), mail.from.email.domain())))
        .header(ContentType::TEXT_PLAIN);
    let message = mail.to.iter().cloned().fold(message, |message, to| message.to(to));
    let message = message.body(letter.text(BODY_BYTES, str::to_owned))?;

    let mut transport = match mail.encryption {
        Encryption::Tls => Transport::relay(&mail.host)?,
        Encryption::StartTls => Transport::starttls_relay(&mail.host)?,
        Encryption::None => Transport::builder_dangerous(&mail.host),
    };
    if let Some((username, password)) = &mail.login {
        transport =
            transport.credentials(Credentials::new(username.clone(), password.expose().into()));
    }
    match transport.port(mail.port).build::<Tokio1Executor>().send(message).await {
        Ok(answer) => Ok(format!("{} {}", answer.code(), answer.first_line().unwrap_or_default())),
        Err(error) => {
            let mut cause = explained(error);
            if cause.contains("STARTTLS is not supported") {
                cause.push_str("; to send unencrypted, set starttls = false");
            }
            Err(anyhow!(cause))
        }
    }
}
