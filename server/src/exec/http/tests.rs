//! Tests of HTTP handlers against a local server.

use std::future::pending;

use reqwest::header::HeaderMap;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

use super::*;

const MAX_BODY_BYTES: usize = 1 << 16;
const PAYLOAD: &str = r#"{"taskId":"订单"}"#;

fn endpoint(method: Method, address: std::net::SocketAddr) -> Endpoint {
    crate::cli::choose_tls_provider();
    let url = format!("http://user:hunter2a@{address}/hook/hunter2b?key=hunter2c");
    let mut headers = HeaderMap::new();
    headers.insert("x-key", HeaderValue::from_static("Token hunter2d"));
    Endpoint::new(&HttpConfig { url: url.into(), method, headers, await_signal: None }).unwrap()
}

async fn read_request(listener: &TcpListener) -> (String, TcpStream) {
    let mut stream = BufReader::new(listener.accept().await.unwrap().0);
    let mut request = String::new();
    while !request.ends_with("\r\n\r\n") {
        assert_ne!(stream.read_line(&mut request).await.unwrap(), 0);
    }
    let length = request.lines().find_map(|line| line.strip_prefix("content-length: "));
    let length = length.map_or(0, |length| length.parse().unwrap());
    (&mut stream).take(length).read_to_string(&mut request).await.unwrap();
    (request, stream.into_inner())
}

/// Makes one call to a server that passes the request and the connection to `answer`.
async fn exchange(method: Method, answer: impl AsyncFnOnce(&str, TcpStream)) -> Report {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = endpoint(method, listener.local_addr().unwrap());
    let serve = async {
        let (request, stream) = read_request(&listener).await;
        answer(&request, stream).await;
        tokio::time::sleep(Duration::from_secs(60)).await;
    };
    tokio::select! {
        report = endpoint.call(PAYLOAD.into(), None, MAX_BODY_BYTES, pending::<()>()) => report,
        () = serve => panic!("the call hangs"),
    }
}

async fn respond(stream: &mut TcpStream, head: &str, body: &str) {
    stream.write_all(format!("HTTP/1.1 {head}\r\n\r\n{body}").as_bytes()).await.unwrap();
}

#[tokio::test]
async fn the_request_holds_the_payload_and_the_headers() {
    let report = exchange(Method::PUT, async |request, mut stream| {
        assert!(request.starts_with("PUT /hook/hunter2b?key=hunter2c HTTP/1.1"), "{request}");
        for part in ["content-type: application/json", "x-key: Token hunter2d", "Basic ", PAYLOAD] {
            assert!(request.contains(part), "{request}");
        }
        respond(&mut stream, "201 Created", "synced").await;
    });
    let report = report.await;
    assert_eq!((report.verdict, report.output.as_str()), (Verdict::Done, "synced"));
}

#[tokio::test]
async fn a_get_has_no_body() {
    let report = exchange(Method::GET, async |request, mut stream| {
        assert!(!request.contains("content-"), "{request}");
        respond(&mut stream, "204 No Content", "").await;
    });
    assert_eq!(report.await.verdict, Verdict::Done);
}

#[tokio::test]
async fn the_status_decides_the_verdict() {
    for (head, kind, detail) in [
        ("429 Slow\r\nRetry-After: 120", "Snooze", "120s"),
        ("503 Busy\r\nRetry-After: Fri, 01 Jan 2100 00:00:00 GMT", "Snooze", "86400s"),
        ("503 Busy\r\nRetry-After: soon", "Retry", "503 Service Unavailable"),
        ("429 Slow", "Retry", "429 Too Many Requests"),
        ("500 Oops\r\nRetry-After: 120", "RetryAfter", "500 Internal Server Error\", 120s"),
        ("404 Where", "GiveUp", "404 Not Found"),
        ("413 Large", "GiveUp", "answered 413"),
        ("413 Large\r\nRetry-After: 9", "RetryAfter", "9s"),
        ("422 No", "GiveUp", "answered 422"),
        ("307 Moved\r\nLocation: /other", "GiveUp", "redirects are not followed"),
    ] {
        let answer = async |_: &str, mut stream| respond(&mut stream, head, "").await;
        let verdict = format!("{:?}", exchange(Method::POST, answer).await.verdict);
        assert!(verdict.starts_with(kind) && verdict.contains(detail), "{head}: {verdict}");
    }
}

#[test]
fn retry_after_is_seconds_or_a_date_within_bounds() {
    let now = "2030-01-01T00:00:00Z".parse().unwrap();
    for (text, seconds) in [
        ("30", Some(30)),
        ("0", Some(1)),
        ("1893456000", Some(86_400)),
        ("Tue, 01 Jan 2030 00:02:00 GMT", Some(120)),
        ("Mon, 31 Dec 2029 00:00:00 GMT", Some(1)),
        ("-5", None),
        ("NaN", None),
        ("", None),
    ] {
        let wait = retry_after(&HeaderValue::from_static(text), now);
        assert_eq!(wait, seconds.map(Duration::from_secs), "{text}");
    }
}

#[tokio::test]
async fn a_long_body_keeps_its_start_and_its_end() {
    let report = exchange(Method::POST, async |_, mut stream| {
        respond(&mut stream, "200 OK", "start").await;
        for _ in 0..5000 {
            stream.write_all("订".repeat(1000).as_bytes()).await.unwrap();
        }
        stream.write_all(b"end").await.unwrap();
    });
    let report = report.await;
    assert_eq!(report.verdict, Verdict::Done);
    assert!(report.output.starts_with("start订") && report.output.ends_with("订end"));
    assert!(report.output.len() <= MAX_BODY_BYTES && !report.output.contains('\u{fffd}'));
}

#[tokio::test]
async fn an_error_page_that_stalls_does_not_hold_the_run() {
    let report = exchange(Method::POST, async |_, mut stream| {
        respond(&mut stream, "400 No", "start").await;
        let _ = stream.read_u8().await;
    });
    let report = report.await;
    assert!(matches!(report.verdict, Verdict::GiveUp(_)) && report.output == "start", "{report:?}");
}

#[tokio::test]
async fn a_cancel_ends_a_call_that_has_no_answer() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = endpoint(Method::POST, listener.local_addr().unwrap());
    let report = endpoint.call(PAYLOAD.into(), None, MAX_BODY_BYTES, read_request(&listener)).await;
    assert_eq!(report.verdict, Verdict::Cancelled);
}

#[tokio::test]
async fn no_secret_is_reported() {
    let echo = exchange(Method::POST, async |request, mut stream| {
        respond(&mut stream, "401 No", &format!("{request} bad token hunter2d")).await;
    });
    let echoed = format!("{:?}", echo.await);
    assert!(echoed.contains("bad token ***") && !echoed.contains("Basic"), "{echoed}");

    // Bind without listening, so that connections are refused and no other process gets the port.
    let closed = TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let endpoint = endpoint(Method::POST, closed.local_addr().unwrap());
    let refused =
        format!("{:?}", endpoint.call(PAYLOAD.into(), None, MAX_BODY_BYTES, pending::<()>()).await);
    assert!(refused.contains("POST http://127.0.0.1:") && refused.contains("refused"), "{refused}");
    assert!(!echoed.contains("hunter2") && !refused.contains("hunter2"), "{echoed} {refused}");
}
