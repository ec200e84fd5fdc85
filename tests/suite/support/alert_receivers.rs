//! Local mock services that receive alerts: webhooks, chat bots and a mail server.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::Router;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::IntoResponse;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::Value;

use crate::services::eventually;
use crate::support::certificates::{EC, LOOPBACK, certificate};
use crate::support::web;

pub const RETRY_AFTER: Duration = Duration::from_secs(9);

#[derive(Clone, Debug)]
pub struct Post {
    pub at: Instant,
    pub uri: Uri,
    pub headers: HeaderMap,
    pub body: Value,
}

/// Records POST requests. `/hanging` never answers, `/flaky` fails twice, and `/refusing` reports
/// an error with status 200. `/busy…` answers its first request with a 429 and [`RETRY_AFTER`].
pub struct Webhooks {
    pub url: String,
    posts: Arc<Mutex<HashMap<String, Vec<Post>>>>,
}

impl Webhooks {
    pub async fn start() -> Self {
        let posts = Arc::<Mutex<HashMap<_, Vec<_>>>>::default();
        let received = posts.clone();
        let take = async move |uri: Uri, headers: HeaderMap, body: String| {
            let name = uri.path()[1..].to_owned();
            let count = {
                let mut received = received.lock().unwrap();
                let posts = received.entry(name.clone()).or_default();
                posts.push(Post { at: Instant::now(), uri, headers, body: body.parse().unwrap() });
                posts.len()
            };
            if name.starts_with("busy") && count == 1 {
                let header = [("retry-after", RETRY_AFTER.as_secs())];
                return (StatusCode::TOO_MANY_REQUESTS, header).into_response();
            }
            let answer = match name.as_str() {
                "hanging" => std::future::pending().await,
                "flaky" if count <= 2 => (StatusCode::BAD_GATEWAY, ""),
                "refusing" => (StatusCode::OK, r#"{"errcode":310000,"errmsg":"sign not match"}"#),
                "dingtalk" | "wecom" => (StatusCode::OK, r#"{"errcode":0,"errmsg":"ok"}"#),
                "feishu" => (StatusCode::OK, r#"{"code":0,"msg":"success","data":{}}"#),
                "workflow" => (StatusCode::OK, r#"{"ok":true}"#),
                "not-ok" => (StatusCode::OK, r#"{"ok":false}"#),
                "empty" => (StatusCode::OK, ""),
                "object" => (StatusCode::OK, "{}"),
                "word" => (StatusCode::OK, "blocked"),
                _ => (StatusCode::OK, "ok"),
            };
            answer.into_response()
        };
        Self { url: web::serve(Router::new().fallback(take)).await, posts }
    }

    /// Returns the settings of a channel that posts to `/name`.
    pub fn channel(&self, name: &str, service: &str, more: &str) -> String {
        format!(
            "[alerts.{name}]\ntype = '{service}'\nurl = '{}/{name}?key=hunter2'\n{more}\n",
            self.url
        )
    }

    pub fn posts(&self, name: &str) -> Vec<Post> {
        self.posts.lock().unwrap().get(name).cloned().unwrap_or_default()
    }

    /// Returns a webhook's alerts so far, sorted, each as `status kind subject count`.
    pub fn alerts(&self, name: &str) -> Vec<String> {
        let mut alerts = Vec::new();
        for Post { body, .. } in self.posts(name) {
            for it in body["alerts"].as_array().unwrap() {
                let words = [&body["status"], &it["kind"], &it["subject"], &it["count"]];
                alerts.push(words.map(Value::to_string).join(" ").replace('"', ""));
            }
        }
        alerts.sort();
        alerts
    }

    pub async fn until_alerts(&self, name: &str, count: usize) -> Vec<String> {
        let has_them = async || Some(self.alerts(name)).filter(|alerts| alerts.len() >= count);
        eventually(&format!("{name} has {count} alerts"), has_them).await
    }
}

const DELIVERED: &str = "(delivered) ";

trait Stream: Read + Write {}
impl<T: Read + Write> Stream for T {}

/// A mail server that records each line it receives, prefixed with `tls ` if it was encrypted. It
/// always refuses the recipients `gone`, `hangs-up` and `closing`, and refuses `greylisted` once.
pub struct Smtp {
    pub port: u16,
    lines: Arc<Mutex<Vec<String>>>,
}

impl Smtp {
    /// With `tls`, it offers STARTTLS, or uses TLS from the start if `from_start` is set.
    pub fn start(tls: Option<Arc<ServerConfig>>, from_start: bool) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let smtp = Self { port: listener.local_addr().unwrap().port(), lines: Arc::default() };
        let lines = smtp.lines.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                converse(Box::new(stream), tls.clone(), from_start, &lines);
            }
        });
        smtp
    }

    pub fn lines(&self) -> Vec<String> {
        self.lines.lock().unwrap().clone()
    }

    /// Returns the local part of each recipient of each accepted mail, in order.
    pub fn delivered(&self) -> Vec<String> {
        self.lines()
            .iter()
            .filter_map(|line| line.strip_prefix(DELIVERED))
            .map(Into::into)
            .collect()
    }
}

fn converse(
    mut stream: Box<dyn Stream>,
    tls: Option<Arc<ServerConfig>>,
    mut is_secure: bool,
    lines: &Mutex<Vec<String>>,
) -> Option<()> {
    let secured = |stream| -> Option<Box<dyn Stream>> {
        Some(Box::new(StreamOwned::new(ServerConnection::new(tls.clone()?).ok()?, stream)))
    };
    if is_secure {
        stream = secured(stream)?;
    }
    stream.write_all(b"220 ready\r\n").ok()?;
    let (mut in_data, mut accepted) = (false, Vec::new());
    loop {
        let (mut line, mut byte) = (Vec::new(), [0]);
        while !line.ends_with(b"\r\n") {
            stream.read_exact(&mut byte).ok()?;
            line.extend(byte);
        }
        let line = String::from_utf8_lossy(line.trim_ascii_end());
        lines.lock().unwrap().push(format!("{}{line}", if is_secure { "tls " } else { "" }));
        let recipient = line.strip_prefix("RCPT TO:<").and_then(|rest| rest.split('@').next());
        let is_new = || lines.lock().unwrap().iter().filter(|seen| **seen == line).count() == 1;
        let answer = match line.split(' ').next()? {
            "." => {
                lines.lock().unwrap().append(&mut accepted);
                "250 queued"
            }
            _ if in_data => continue,
            "EHLO" if tls.is_some() && !is_secure => "250-hello\r\n250 STARTTLS",
            "EHLO" => "250-hello\r\n250 AUTH PLAIN",
            "RCPT" => match recipient? {
                "gone" | "hangs-up" => "550 no such user",
                "closing" => "421 closing",
                "greylisted" if is_new() => "451 try again later",
                name => {
                    accepted.push(format!("{DELIVERED}{name}"));
                    "250 ok"
                }
            },
            "STARTTLS" => "220 go ahead",
            "AUTH" => "235 welcome",
            "DATA" => "354 go ahead",
            "QUIT" => "221 bye",
            _ => "250 ok",
        };
        stream.write_all(format!("{answer}\r\n").as_bytes()).ok()?;
        if matches!(recipient, Some("hangs-up" | "closing")) {
            return None;
        }
        in_data = line == "DATA";
        if line == "STARTTLS" {
            (stream, is_secure) = (secured(stream)?, true);
        }
    }
}

/// Writes a self-signed `cert.pem` for 127.0.0.1, and returns a server configuration that uses it.
pub fn certified(folder: &Path) -> Arc<ServerConfig> {
    certificate(folder, "cert", EC, LOOPBACK);
    web::install_tls_provider();
    let certificate = CertificateDer::from_pem_file(folder.join("cert.pem")).unwrap();
    let key = PrivateKeyDer::from_pem_file(folder.join("cert.key")).unwrap();
    #[allow(deprecated, reason = "it takes the installed provider")]
    let builder = ServerConfig::builder().with_no_client_auth();
    Arc::new(builder.with_single_cert(vec![certificate], key).unwrap())
}
