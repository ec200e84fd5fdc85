//! Channels that take mail. One mail goes to all recipients that the server accepts.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use lettre::Message;
use lettre::message::Mailbox;
use lettre::message::header::ContentType;
use lettre::transport::smtp::authentication::{Credentials, DEFAULT_MECHANISMS};
use lettre::transport::smtp::client::{AsyncSmtpConnection, TlsParameters};
use lettre::transport::smtp::commands::{Data, Mail as MailFrom, Rcpt};
use lettre::transport::smtp::extension::{ClientId, Extension, MailBodyParameter, MailParameter};
use lettre::transport::smtp::response::Response;
use taskbell_backends::backoff::explained;
use tokio::time::timeout;
use uuid::Uuid;

use super::state::{MAIL_TIMEOUT, Recipients, SEND_TIMEOUT};
use super::{Letter, within};
use crate::config::{Encryption, Mail};

const BODY_BYTES: usize = 100_000;
const QUIT_TIMEOUT: Duration = Duration::from_secs(1);
/// The server is closing the connection.
const CLOSING: u16 = 421;
/// Older servers answer so when a mail has too many recipients.
const TOO_MANY: u16 = 552;

/// Of a mail that at least one recipient got.
#[derive(Default)]
pub(super) struct Receipt {
    pub said: String,
    /// How many of the letter's it had room for.
    pub alerts: usize,
    pub refusals: Vec<Refusal>,
}

pub(super) struct Refusal {
    pub address: String,
    pub cause: String,
    pub is_temporary: bool,
}

pub(super) fn listed(refusals: &[Refusal]) -> String {
    let refusals = refusals.iter().map(|it| format!("{}: {}", it.address, it.cause));
    refusals.collect::<Vec<_>>().join("; ")
}

pub(super) async fn send(mail: &Mail, letter: &Letter, recipients: &Recipients) -> Result<Receipt> {
    let (body, alerts) = letter.text(BODY_BYTES, str::to_owned);
    let to: Vec<_> = mail.to.iter().filter(|it| recipients.include(it.email.as_ref())).collect();
    if to.is_empty() {
        return Ok(Receipt { alerts, ..Receipt::default() });
    }
    let mut refusals = Vec::new();
    let sending = async {
        let mut connection = loop {
            if let Some(connection) = begin(mail, &to, &mut refusals).await? {
                break connection;
            }
        };
        let message = compose(mail, &letter.title, body, &refusals)?;
        connection.command(Data).await?;
        Ok((connection.message(&message).await?, connection))
    };
    let (answer, connection) = within(MAIL_TIMEOUT, sending).await.map_err(|error| {
        let mut cause = explained(error);
        if cause.contains("STARTTLS is not supported") {
            cause.push_str("; to send unencrypted, set starttls = false");
        }
        anyhow!(cause)
    })?;
    quit(connection).await;
    let said = format!("{} {}", answer.code(), answer.first_line().unwrap_or_default());
    Ok(Receipt { said, alerts, refusals })
}

/// Connects, and names the sender and each recipient that has not been refused yet. None if a
/// recipient cost the connection, and the others need a new one.
async fn begin(
    mail: &Mail,
    to: &[&Mailbox],
    refusals: &mut Vec<Refusal>,
) -> Result<Option<AsyncSmtpConnection>> {
    let mut connection = connect(mail).await?;
    let has = |extension| connection.server_info().supports_feature(extension);
    let takes_utf8 = has(Extension::SmtpUtfEight) && has(Extension::EightBitMime);
    let mut parameters = Vec::new();
    if takes_utf8 && !mail.to.iter().chain([&mail.from]).all(is_ascii) {
        parameters =
            vec![MailParameter::SmtpUtfEight, MailParameter::Body(MailBodyParameter::EightBitMime)];
    }
    connection.command(MailFrom::new(Some(mail.from.email.clone()), parameters)).await?;

    let mut is_open = true;
    for recipient in to {
        if !is_open || is_refused(recipient, refusals) {
            continue;
        }
        let (cause, is_temporary) = if takes_utf8 || is_ascii(recipient) {
            let naming = connection.command(Rcpt::new(recipient.email.clone(), Vec::new()));
            let answer: Result<Response> = within(SEND_TIMEOUT, async { Ok(naming.await?) }).await;
            let Err(error) = answer else { continue };
            let code = error.downcast_ref::<lettre::transport::smtp::Error>();
            let code = code.and_then(|error| error.status()).map(u16::from);
            is_open = code.is_some_and(|code| code != CLOSING);
            (error.to_string(), code.is_none_or(|code| code < 500 || code == TOO_MANY))
        } else {
            ("the server takes only ASCII addresses".into(), false)
        };
        refusals.push(Refusal { address: recipient.email.to_string(), cause, is_temporary });
        // Some servers hang up after a refusal.
        is_open = is_open && timeout(SEND_TIMEOUT, connection.test_connected()).await == Ok(true);
    }
    if refusals.len() == to.len() {
        quit(connection).await;
        bail!("{}", listed(refusals));
    }
    Ok(is_open.then_some(connection))
}

async fn connect(mail: &Mail) -> Result<AsyncSmtpConnection> {
    let name = ClientId::Domain(mail.ehlo_name.clone());
    let tls = || TlsParameters::new(mail.host.clone());
    let from_start = (mail.encryption == Encryption::Tls).then(tls).transpose()?;
    let server = (mail.host.as_str(), mail.port);
    let mut connection =
        AsyncSmtpConnection::connect_tokio1(server, Some(SEND_TIMEOUT), &name, from_start, None)
            .await?;
    if mail.encryption == Encryption::StartTls {
        connection.starttls(tls()?, &name).await?;
    }
    if let Some((username, password)) = &mail.login {
        let login = Credentials::new(username.clone(), password.expose().into());
        connection.auth(DEFAULT_MECHANISMS, &login).await?;
    }
    Ok(connection)
}

fn compose(mail: &Mail, title: &str, body: String, refusals: &[Refusal]) -> Result<Vec<u8>> {
    let message = Message::builder()
        .from(mail.from.clone())
        .subject(title)
        .message_id(Some(format!("<{}@{}>", Uuid::now_v7(), mail.from.email.domain())))
        .header(ContentType::TEXT_PLAIN);
    let to = mail.to.iter().filter(|it| !is_refused(it, refusals));
    Ok(to.cloned().fold(message, |message, to| message.to(to)).body(body)?.formatted())
}

/// The mail's fate is settled, whatever the server makes of this.
async fn quit(mut connection: AsyncSmtpConnection) {
    _ = timeout(QUIT_TIMEOUT, connection.abort()).await;
}

fn is_refused(mailbox: &Mailbox, refusals: &[Refusal]) -> bool {
    refusals.iter().any(|it| it.address == AsRef::<str>::as_ref(&mailbox.email))
}

fn is_ascii(mailbox: &Mailbox) -> bool {
    AsRef::<str>::as_ref(&mailbox.email).is_ascii()
}
