//! Sends alerts by mail. One mail goes to all the recipients that the SMTP server accepts.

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
use taskbell_backends::connect::describe_error;
use tokio::time::timeout;
use uuid::Uuid;

use super::delivery::Recipients;
use super::render::Body;
use super::state::{MAIL_TIMEOUT, SEND_TIMEOUT};
use super::{RenderedMessage, with_timeout};
use crate::config::{Encryption, Mail};

const MAX_BODY_BYTES: usize = 100_000;
const QUIT_TIMEOUT: Duration = Duration::from_secs(1);
/// The SMTP reply code of a server that is closing the connection.
const CLOSING: u16 = 421;
/// The reply code that older servers use for a mail with too many recipients.
const TOO_MANY_RECIPIENTS: u16 = 552;

/// The result of a mail that at least one recipient accepted.
#[derive(Default)]
pub(super) struct Receipt {
    pub summary: String,
    /// How many of the message's alerts fit.
    pub alerts: usize,
    pub rejections: Vec<Rejection>,
}

pub(super) struct Rejection {
    pub address: String,
    pub cause: String,
    pub is_temporary: bool,
}

pub(super) fn describe(rejections: &[Rejection]) -> String {
    let rejections =
        rejections.iter().map(|Rejection { address, cause, .. }| format!("{address}: {cause}"));
    rejections.collect::<Vec<_>>().join("; ")
}

pub(super) async fn send(
    mail: &Mail,
    rendered: &RenderedMessage,
    recipients: &Recipients,
) -> Result<Receipt> {
    let Body { text: body, alerts } = rendered.text(MAX_BODY_BYTES, str::to_owned);
    let to: Vec<_> =
        mail.to.iter().filter(|mailbox| recipients.include(mailbox.email.as_ref())).collect();
    if to.is_empty() {
        return Ok(Receipt { alerts, ..Receipt::default() });
    }
    let mut rejections = Vec::new();
    let sending = async {
        let mut connection = loop {
            if let Some(connection) = begin(mail, &to, &mut rejections).await? {
                break connection;
            }
        };
        let message = compose(mail, &rendered.title, body, &rejections)?;
        connection.command(Data).await?;
        Ok((connection.message(&message).await?, connection))
    };
    let (answer, connection) = with_timeout(MAIL_TIMEOUT, sending)
        .await
        .map_err(|error| anyhow!(describe_error(error.as_ref())))?;
    quit(connection).await;
    let summary = format!("{} {}", answer.code(), answer.first_line().unwrap_or_default());
    Ok(Receipt { summary, alerts, rejections })
}

/// Connects, and sends `MAIL FROM` and a `RCPT TO` for each recipient not yet rejected. Returns
/// `None` if the connection was lost over one recipient, so that the others need a new one.
async fn begin(
    mail: &Mail,
    to: &[&Mailbox],
    rejections: &mut Vec<Rejection>,
) -> Result<Option<AsyncSmtpConnection>> {
    let mut connection = connect(mail).await?;
    let has = |extension| connection.server_info().supports_feature(extension);
    let supports_utf8 = has(Extension::SmtpUtfEight) && has(Extension::EightBitMime);
    let mut parameters = Vec::new();
    if supports_utf8 && !mail.to.iter().chain([&mail.from]).all(is_ascii) {
        parameters =
            vec![MailParameter::SmtpUtfEight, MailParameter::Body(MailBodyParameter::EightBitMime)];
    }
    connection.command(MailFrom::new(Some(mail.from.email.clone()), parameters)).await?;

    let mut is_open = true;
    for recipient in to {
        if !is_open || is_rejected(recipient, rejections) {
            continue;
        }
        let (cause, is_temporary) = if supports_utf8 || is_ascii(recipient) {
            let command = connection.command(Rcpt::new(recipient.email.clone(), Vec::new()));
            let answer: Result<Response> =
                with_timeout(SEND_TIMEOUT, async { Ok(command.await?) }).await;
            let Err(error) = answer else { continue };
            let code = error.downcast_ref::<lettre::transport::smtp::Error>();
            let code = code.and_then(|error| error.status()).map(u16::from);
            is_open = code.is_some_and(|code| code != CLOSING);
            (error.to_string(), code.is_none_or(|code| code < 500 || code == TOO_MANY_RECIPIENTS))
        } else {
            ("the server takes only ASCII addresses".into(), false)
        };
        rejections.push(Rejection { address: recipient.email.to_string(), cause, is_temporary });
        // Some servers hang up after rejecting a recipient.
        is_open = is_open && timeout(SEND_TIMEOUT, connection.test_connected()).await == Ok(true);
    }
    if rejections.len() == to.len() {
        quit(connection).await;
        bail!("{}", describe(rejections));
    }
    Ok(is_open.then_some(connection))
}

async fn connect(mail: &Mail) -> Result<AsyncSmtpConnection> {
    let name = ClientId::Domain(mail.ehlo_name.clone());
    let tls = || TlsParameters::new(mail.host.clone());
    let implicit_tls = (mail.encryption == Encryption::Tls).then(tls).transpose()?;
    let server = (mail.host.as_str(), mail.port);
    let mut connection =
        AsyncSmtpConnection::connect_tokio1(server, Some(SEND_TIMEOUT), &name, implicit_tls, None)
            .await?;
    if mail.encryption == Encryption::StartTls {
        if !connection.can_starttls() {
            bail!(
                "STARTTLS is not supported on this server; to send unencrypted, set starttls = false"
            );
        }
        connection.starttls(tls()?, &name).await?;
    }
    if let Some((username, password)) = &mail.login {
        let login = Credentials::new(username.clone(), password.expose().into());
        connection.auth(DEFAULT_MECHANISMS, &login).await?;
    }
    Ok(connection)
}

fn compose(mail: &Mail, title: &str, body: String, rejections: &[Rejection]) -> Result<Vec<u8>> {
    let message = Message::builder()
        .from(mail.from.clone())
        .subject(title)
        .message_id(Some(format!("<{}@{}>", Uuid::now_v7(), mail.from.email.domain())))
        .header(ContentType::TEXT_PLAIN);
    let to = mail.to.iter().filter(|mailbox| !is_rejected(mailbox, rejections));
    Ok(to.cloned().fold(message, |message, to| message.to(to)).body(body)?.formatted())
}

/// Closes the connection. The mail's outcome is already known, so errors are ignored.
async fn quit(mut connection: AsyncSmtpConnection) {
    _ = timeout(QUIT_TIMEOUT, connection.abort()).await;
}

fn is_rejected(mailbox: &Mailbox, rejections: &[Rejection]) -> bool {
    rejections.iter().any(|rejection| rejection.address == AsRef::<str>::as_ref(&mailbox.email))
}

fn is_ascii(mailbox: &Mailbox) -> bool {
    AsRef::<str>::as_ref(&mailbox.email).is_ascii()
}
