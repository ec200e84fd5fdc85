//! How an HTTP handler interprets a service's response.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::process::Process;
use crate::services::Engine;
use crate::support::command_worker::worker;
use crate::support::rig::Rig;

const CHUNKED: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";

/// Writes the parts in the task's `reply`, then closes the connection. A number is a pause in
/// milliseconds.
async fn answer(stream: TcpStream) -> std::io::Result<()> {
    let (mut stream, mut head) = (BufReader::new(stream), String::new());
    while stream.read_line(&mut head).await? > 2 {}
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
    let mut body = vec![0; length.unwrap().parse().unwrap()];
    stream.read_exact(&mut body).await?;
    let run: Value = serde_json::from_slice(&body)?;
    for part in run["data"]["reply"].as_array().unwrap() {
        match (part.as_str(), part.as_u64()) {
            (Some("FLOOD"), _) => stream.write_all(&vec![b'x'; 1 << 20]).await?,
            (Some(text), _) => stream.write_all(text.as_bytes()).await?,
            (_, pause) => tokio::time::sleep(Duration::from_millis(pause.unwrap())).await,
        }
    }
    Ok(())
}

async fn service() -> (Rig, [Process; 2]) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(answer(stream));
        }
    });
    let rig = Rig::new(Engine::Sqlite).await;
    let handlers = format!("[handlers.job]\nurl = '{url}'\nmax_attempts = 2\nbackoff = '10ms'");
    let processes = [rig.server().await, worker(&rig, &handlers, &[]).await];
    (rig, processes)
}

async fn until_outcomes(rig: &Rig, id: &str, outcomes: &[&str]) {
    let ended = format!("SELECT status > 2 FROM Task WHERE id = '{id}'");
    rig.until(&ended, &["1"]).await;
    assert_eq!(rig.history(id, "outcome").await, outcomes, "{id}");
}

#[tokio::test]
async fn only_a_complete_response_within_the_timeout_is_a_success() {
    let (rig, _processes) = service().await;
    let long = "HTTP/1.1 200 OK\r\nContent-Length: 1048577\r\n\r\n";
    let cases = [
        ("slow", json!([CHUNKED, "2\r\n1 \r\n", 1500, "1\r\n2\r\n0\r\n\r\n"]), &["succeeded"][..]),
        ("long", json!([long, "FLOOD", "!"]), &["succeeded"]),
        ("closed", json!(["HTTP/1.0 200 OK\r\n\r\ndone"]), &["succeeded"]),
        ("broken", json!([CHUNKED, "2\r\n1 \r\n"]), &["failed"; 2]),
        ("short", json!([long, "FLOOD"]), &["failed"; 2]),
    ];
    for (id, reply, _) in &cases {
        rig.add(id, json!({"reply": reply}), json!({})).await;
    }
    let options = json!({"options": {"timeout": "3s", "max_attempts": 1}});
    rig.add("stalled", json!({"reply": [CHUNKED, "2\r\n1 \r\n", 60_000]}), options).await;

    for (id, _, outcomes) in cases {
        until_outcomes(&rig, id, outcomes).await;
    }
    until_outcomes(&rig, "stalled", &["timed_out"]).await;
    assert_eq!(rig.history("slow", "output").await, ["1 2"]);
    assert_eq!(rig.history("stalled", "output").await, ["1 "]);
    assert!(rig.history("broken", "error").await[0].contains("200 OK, but its reply broke off"));
}

#[tokio::test]
async fn a_status_is_retried_only_if_that_can_help_and_no_sooner_than_it_asks() {
    let (rig, _processes) = service().await;
    let reply = |status: &str, header: &str| {
        let head = format!("HTTP/1.1 {status} X\r\n{header}Connection: close\r\n\r\n");
        json!({"reply": [head]})
    };
    let final_ones =
        ["301", "303", "400", "401", "404", "410", "501"].map(|status| (status, "gave_up"));
    let cases =
        [&final_ones[..], &["408", "409", "429", "502"].map(|status| (status, "failed"))].concat();
    for (status, _) in &cases {
        rig.add(status, reply(status, ""), json!({})).await;
    }
    rig.add("later", reply("500", "Retry-After: 7200\r\n"), json!({})).await;
    for (status, outcome) in cases {
        until_outcomes(&rig, status, &vec![outcome; if outcome == "failed" { 2 } else { 1 }]).await;
    }
    let wait = "SELECT outcome, unixepoch(retryAt) - unixepoch(endedAt) FROM TaskHistory \
                WHERE taskId = 'later' ORDER BY id LIMIT 1";
    rig.until(wait, &["failed|7200"]).await;
}
