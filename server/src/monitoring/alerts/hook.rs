//! Sends alerts by HTTP POST, to a plain webhook or to a chat service's bot.

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use reqwest::header::{CONTENT_TYPE, HeaderValue, RETRY_AFTER};
use serde_json::{Value, json};
use sha2::Sha256;
use url::Url;

use super::render::Body;
use super::service::Reply;
use super::state::SEND_TIMEOUT;
use super::{RenderedMessage, with_timeout};
use crate::config::{Hook, Service};
use crate::outbound::{Secrets, client_for, retry_after};

const MAX_RESPONSE_BYTES: usize = 8192;

/// Returns the message's text, escaped and truncated for `service`.
pub(super) fn text(service: Service, rendered: &RenderedMessage) -> Body {
    let escape = match service {
        Service::Webhook => str::to_owned,
        Service::Slack => escape_for_slack,
        Service::DingTalk | Service::WeCom | Service::Feishu => replace_markup,
    };
    rendered.text(service.max_bytes(), escape)
}

/// Posts `text`. A plain webhook also gets the fields of `rendered`.
pub(super) async fn send(hook: &Hook, text: &str, rendered: Option<&RenderedMessage>) -> Reply {
    let mut header_delay = None;
    let sending = async {
        let (url, body) = request(hook, text, rendered, Timestamp::now())?;
        let mut headers = hook.headers.clone();
        headers
            .entry(CONTENT_TYPE)
            .or_insert(HeaderValue::from_static("application/json; charset=utf-8"));
        let secrets = Secrets::of_hook(&url, &hook.headers);
        let request = client_for(&url)?.post(url).headers(headers).body(body.to_string());
        let mut response = request.send().await.map_err(reqwest::Error::without_url)?;
        let header = response.headers().get(RETRY_AFTER);
        header_delay = header.and_then(|header| retry_after(header, Timestamp::now()));
        let mut answer = Vec::new();
        while hook.service != Service::Webhook
            && answer.len() < MAX_RESPONSE_BYTES
            && let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)?
        {
            answer.extend_from_slice(&chunk);
        }
        Ok(hook.service.parse_reply(
            response.status(),
            String::from_utf8_lossy(&answer).trim(),
            &secrets,
        ))
    };
    let reply = with_timeout(SEND_TIMEOUT, sending).await.unwrap_or_else(|error| Err(error).into());
    Reply { retry_after: header_delay.or(reply.retry_after), ..reply }
}

pub(super) fn request(
    hook: &Hook,
    text: &str,
    rendered: Option<&RenderedMessage>,
    now: Timestamp,
) -> Result<(Url, Value)> {
    let mut url = Url::parse(hook.url.expose())?;
    let secret = hook.secret.as_ref().map(|secret| secret.expose());
    let body = match hook.service {
        Service::Webhook => {
            rendered.map_or_else(|| json!({"text": text}), |rendered| webhook(rendered, text))
        }
        Service::Slack => json!({
            "text": text,
            "mrkdwn": false,
            "unfurl_links": false,
            "unfurl_media": false,
        }),
        Service::DingTalk => {
            if let Some(secret) = secret {
                let millis = now.as_millisecond().to_string();
                let sign = signature(secret, &format!("{millis}\n{secret}"))?;
                url.query_pairs_mut().append_pair("timestamp", &millis).append_pair("sign", &sign);
            }
            json!({"msgtype": "text", "text": {"content": text}})
        }
        Service::WeCom => {
            json!({"msgtype": "text", "text": {"content": text}})
        }
        Service::Feishu => {
            let mut body = json!({"msg_type": "text", "content": {"text": text}});
            if let Some(secret) = secret {
                // Unlike DingTalk, Feishu uses this text as the key, and signs an empty message.
                let seconds = now.as_second().to_string();
                body["sign"] = signature(&format!("{seconds}\n{secret}"), "")?.into();
                body["timestamp"] = seconds.into();
            }
            body
        }
    };
    Ok((url, body))
}

fn webhook(rendered: &RenderedMessage, text: &str) -> Value {
    let alerts = rendered.alerts.iter().map(|(alert, link)| {
        json!({
            "kind": alert.kind,
            "app": alert.app,
            "type": alert.task_type,
            "subject": alert.subject,
            "count": alert.count,
            "tasks": alert.tasks,
            "message": alert.text,
            "url": link,
        })
    });
    json!({
        "status": rendered.status,
        "app": rendered.app,
        "title": rendered.title,
        "text": text,
        "alerts": alerts.collect::<Vec<_>>(),
    })
}

fn signature(key: &str, text: &str) -> Result<String> {
    let mac = Hmac::<Sha256>::new_from_slice(key.as_bytes())?.chain_update(text);
    Ok(STANDARD.encode(mac.finalize().into_bytes()))
}

fn escape_for_slack(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('@', "＠")
}

/// DingTalk, WeCom and Feishu interpret mentions, tags and links even in plain text, and offer no
/// escaping. So this replaces the characters that start them with look-alikes.
fn replace_markup(text: &str) -> String {
    text.replace('<', "＜").replace('>', "＞").replace('@', "＠").replace("](", "] (")
}
