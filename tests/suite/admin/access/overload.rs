//! Unauthenticated clients that are many, slow or idle must not overload a process.

use std::process::Command;
use std::time::Duration;

use futures_util::future::join_all;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::until_status;
use crate::process::{Process, binary};
use crate::proxy::Proxy;
use crate::services::Engine;
use crate::support::api::{Api, token, token_section};
use crate::support::console_client::ConsoleClient;
use crate::support::gateway_client::{GatewayClient, TOKEN, Transport};
use crate::support::rig::Rig;
use crate::support::web::origin_of;

const OPEN_FILES: usize = 1024;
/// Shorter than any of the server's timeouts.
const AT_ONCE: Duration = Duration::from_secs(8);
const UPGRADE: &str = "GET /gateway/v1/socket HTTP/1.1\r\nHost: a\r\nConnection: upgrade\r\n\
    Upgrade: websocket\r\nSec-WebSocket-Version: 13\r\n\
    Sec-WebSocket-Key: MDEyMzQ1Njc4OWFiY2RlZg==\r\n\r\n";

fn post(path: &str, sent_bytes: usize) -> String {
    let body = "x".repeat(sent_bytes);
    format!("POST {path} HTTP/1.1\r\nHost: a\r\nContent-Length: 1000000\r\n\r\n{body}")
}

/// What a client sends before it goes idle, and how the server's response starts.
fn stalls() -> [(String, &'static str); 7] {
    [
        (String::new(), ""),
        ("GET /healthz HTTP/1.1\r\nHost:".into(), ""),
        ("GET /healthz HTTP/1.1\r\nHost: a\r\n\r\n".into(), "HTTP/1.1 200"),
        (post("/login", 100), "HTTP/1.1 408"),
        (post("/gateway/v1/messages", 100), "HTTP/1.1 503"),
        (post("/xxl-job/shop/api/callback", 100), "HTTP/1.1 200"),
        (UPGRADE.into(), "HTTP/1.1 101"),
    ]
}

fn with_few_files(args: &[&str]) -> Process {
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!(r#"ulimit -n {OPEN_FILES} && exec "$0" "$@""#)]);
    shell.arg(binary("taskbell")).args(args);
    Process::spawn(args[0], shell)
}

async fn client(origin: &str, sent: &str) -> TcpStream {
    let connecting = timeout(AT_ONCE, TcpStream::connect(origin.trim_start_matches("http://")));
    let mut stream = connecting.await.expect("the server accepts").unwrap();
    // The server may already have closed the connection.
    let _ = stream.write_all(sent.as_bytes()).await;
    stream
}

/// Opens more connections than the process's limit on open files.
async fn flood(origin: &str, sent: &[String]) -> Vec<TcpStream> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, soft.max(hard.min(8192)), hard).unwrap();
    let mut clients = Vec::new();
    for sent in sent.iter().cycle().take(OPEN_FILES + 100) {
        clients.push(client(origin, sent).await);
    }
    clients
}

async fn until_closed(stream: &mut TcpStream, within: Duration) -> String {
    let mut received = Vec::new();
    // A connection reset counts as closed too.
    let _ = timeout(within, stream.read_to_end(&mut received))
        .await
        .expect("the server closes the connection");
    String::from_utf8_lossy(&received).into_owned()
}

async fn assert_healthy(process: &Process) {
    let api = Api::of(process).await;
    assert_eq!(timeout(AT_ONCE, api.get("/healthz")).await.expect("/healthz answers").status, 200);
}

#[tokio::test]
async fn too_many_connections_do_not_block_probes_reloads_reconnects_or_workers() {
    let mut rig = Rig::mysql().await.with_accounts();
    rig.lease = "10m";
    rig.app_settings = format!("gateway_token = '{TOKEN}'");
    let database = Proxy::to(&rig.db.url).await;
    let configure = |more: &str| {
        let text = std::fs::read_to_string(rig.configure(more)).unwrap();
        rig.file("proxied.toml", text.replace(&rig.db.url, &database.url))
    };
    let server = with_few_files(&["server", "--config", &configure("")]);
    let origin = origin_of(&server).await;
    let mut workers = Vec::new();
    for transport in [Transport::Socket, Transport::Polling] {
        let name = format!("{transport:?}");
        let reg = json!({"types": [{"type": name}]});
        workers.push((GatewayClient::working(&server, transport, reg).await.0, name));
    }
    let call = format!(
        "GET /api/v1/apps HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {}\r\n",
        token("admin")
    );
    let mut program = client(&origin, &format!("{call}\r\n")).await;
    program.read_u8().await.unwrap();

    let _mixed = flood(&origin, &stalls().map(|(sent, _)| sent)).await;
    assert_healthy(&server).await;
    let _sockets = flood(&origin, &[UPGRADE.into()]).await;
    assert_healthy(&server).await;

    program.write_all(format!("{call}Connection: close\r\n\r\n").as_bytes()).await.unwrap();
    assert!(until_closed(&mut program, AT_ONCE).await.contains("HTTP/1.1 200"));
    let api = Api::of(&server).await;
    assert!(ConsoleClient::signed_in(&api, "admin").await.is_signed_in().await);
    configure(&token_section("new", "role = 'admin'"));
    database.cut();
    database.restore();
    until_status(&api.acting_as("new"), "tasks", 200).await;
    for (worker, name) in &mut workers {
        rig.add(name, json!({}), json!({"type": name})).await;
        let run = worker.next("run").await;
        worker.end(&run, "succeeded").await;
    }
    assert!(!server.log().contains("Too many open files"));
}

#[tokio::test]
async fn too_many_metrics_connections_do_not_block_a_workers_commands() {
    let rig = Rig::new(Engine::Sqlite).await;
    let _server = rig.server().await;
    let config = rig.configure("[handlers.job]\ncommand = 'true'");
    let listen = "--metrics-listen=127.0.0.1:0";
    let worker = with_few_files(&["worker", "--config", &config, "--app", "shop", listen]);
    worker.wait_for_log("worker has started").await;
    let _idle = flood(&origin_of(&worker).await, &[String::new()]).await;
    assert_healthy(&worker).await;
    rig.add("t", json!({}), json!({})).await;
    rig.until("SELECT outcome FROM TaskHistory", &["succeeded"]).await;
}

#[tokio::test]
async fn a_client_without_an_account_gets_little_time_and_memory() {
    let rig = Rig::new(Engine::Sqlite).await.with_accounts();
    let (_server, api) = rig.api().await;
    let origin = &api.origin;
    for (sent, status) in [
        (post("/login", 17 << 10), 413),
        (post("/gateway/v1/messages", 17 << 10), 413),
        (format!("GET / HTTP/1.1\r\nCookie: {}", "x".repeat(65 << 10)), 431),
    ] {
        let received = until_closed(&mut client(origin, &sent).await, AT_ONCE).await;
        assert!(received.starts_with(&format!("HTTP/1.1 {status}")), "{received}");
    }
    let mut socket = client(origin, UPGRADE).await;
    socket.read_u8().await.unwrap();
    // The start of a masked text frame of 1 MiB.
    socket.write_all(&[0x81, 0xff, 0, 0, 0, 0, 0, 0x10, 0, 0, 1, 2, 3, 4]).await.unwrap();
    assert!(until_closed(&mut socket, AT_ONCE).await.contains("too_large"));

    let stalled = stalls().map(|(sent, response)| async move {
        let received = until_closed(&mut client(origin, &sent).await, 4 * AT_ONCE).await;
        assert!(received.starts_with(response), "{sent}: {received}");
    });
    let trickling = async {
        let mut stream = client(origin, "GET / HTTP/1.1\r\nCookie: ").await;
        while stream.write_all(b"x").await.is_ok() {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    };
    let never_reading = async {
        let requests = "GET /assets/console.css HTTP/1.1\r\nHost: a\r\n\r\n".repeat(100);
        let mut stream = client(origin, "").await;
        while stream.write_all(requests.as_bytes()).await.is_ok() {}
    };
    let all = async { tokio::join!(join_all(stalled), trickling, never_reading) };
    timeout(4 * AT_ONCE, all).await.expect("the server closes all connections");
}
