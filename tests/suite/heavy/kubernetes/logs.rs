//! The endpoint from which the API server gets a node's container logs. It stands in for a kubelet.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use jiff::Timestamp;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

#[derive(Clone, Default)]
struct Log {
    lines: Vec<(Timestamp, String)>,
    has_ended: bool,
}

/// By pod.
type Logs = Mutex<HashMap<String, Log>>;

pub struct LogServer {
    pub port: u16,
    logs: Arc<Logs>,
}

impl LogServer {
    pub fn start(certificates: &Path) -> Self {
        let chain = vec![CertificateDer::from_pem_file(certificates.join("server.pem")).unwrap()];
        let key = PrivateKeyDer::from_pem_file(certificates.join("server.key")).unwrap();
        #[allow(deprecated, reason = "it takes the provider that the cluster has installed")]
        let tls = ServerConfig::builder().with_no_client_auth().with_single_cert(chain, key);
        let tls = Arc::new(tls.unwrap());
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { port: listener.local_addr().unwrap().port(), logs: Arc::default() };
        let logs = Arc::downgrade(&server.logs);
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten().take_while(|_| logs.strong_count() > 0) {
                let stream = StreamOwned::new(ServerConnection::new(tls.clone()).unwrap(), socket);
                let logs = logs.clone();
                std::thread::spawn(move || answer(stream, &logs));
            }
        });
        server
    }

    pub fn write(&self, pod: &str, text: &str) {
        let lines = text.split_inclusive('\n').map(|line| (Timestamp::now(), line.to_owned()));
        self.logs.lock().unwrap().entry(pod.into()).or_default().lines.extend(lines);
    }

    pub fn end(&self, pod: &str) {
        self.logs.lock().unwrap().entry(pod.into()).or_default().has_ended = true;
    }
}

/// Answers `GET /containerLogs/NAMESPACE/POD/CONTAINER`.
fn answer(
    mut stream: StreamOwned<ServerConnection, TcpStream>,
    logs: &Weak<Logs>,
) -> io::Result<()> {
    let head = BufReader::new(&mut stream).lines().map_while(Result::ok);
    let head = Vec::from_iter(head.take_while(|line| !line.is_empty()));
    let Some(target) = head.first().and_then(|line| line.split(' ').nth(1)) else { return Ok(()) };
    let url = url::Url::parse(&format!("https://127.0.0.1{target}")).unwrap();
    let pod = url.path().split('/').nth(3).unwrap();
    let query: HashMap<_, _> = url.query_pairs().into_owned().collect();
    let since = query.get("sinceTime").map(|time| time.parse::<Timestamp>().unwrap());
    stream
        .write_all(b"HTTP/1.1 200 OK\r\ncontent-type: text/plain\r\nconnection: close\r\n\r\n")?;
    let mut sent = 0;
    while let Some(logs) = logs.upgrade() {
        let log = logs.lock().unwrap().get(pod).cloned().unwrap_or_default();
        for (at, line) in log.lines[sent..].iter().filter(|(at, _)| Some(*at) >= since) {
            let prefix = query.contains_key("timestamps").then(|| format!("{at:.9} "));
            stream.write_all((prefix.unwrap_or_default() + line).as_bytes())?;
        }
        sent = log.lines.len();
        if log.has_ended || !query.contains_key("follow") {
            break;
        }
        stream.flush()?;
        std::thread::sleep(Duration::from_millis(100));
    }
    stream.conn.send_close_notify();
    stream.flush()
}
