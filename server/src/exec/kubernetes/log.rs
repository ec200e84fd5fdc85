//! Copies a container's log into the attempt's log.

use std::pin::pin;
use std::time::Duration;

use futures_util::AsyncBufReadExt;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use kube::Api;
use kube::api::LogParams;
use taskbell::Context;
use taskbell::remote::{ContextExt, DetachExt};
use taskbell_core::duration::next_backoff;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::cluster::{describe, request, status_code};
use super::namespace::NOT_FOUND;
use super::state::PodFacts;
use crate::exec::tail::Tail;

const MIN_RETRY_DELAY: Duration = Duration::from_secs(1);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(15);
/// How long an open stream gets to end by itself, once the container has stopped.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a result then waits for the rest of the log.
const END_TIMEOUT: Duration = Duration::from_secs(10);
const END_TRIES: u32 = 3;
const MAX_TIMESTAMP_BYTES: usize = 40;

pub struct Log<'a> {
    cx: &'a Context,
    pods: &'a Api<Pod>,
    position: Position,
    tail: Tail,
}

/// How much of a log has been read. A log can be resumed only from a whole second.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Position {
    /// The latest second that a line has had.
    second: Option<i64>,
    /// The length of the text so far with that second.
    bytes: usize,
}

/// Removes the timestamps from one response, and the text that an earlier one had.
#[derive(Default)]
struct Response {
    to_skip: usize,
    timestamp: Vec<u8>,
    /// Set after a line's timestamp, to its second. That is `None` for a line from the node itself.
    line: Option<Option<i64>>,
}

impl<'a> Log<'a> {
    pub fn new(cx: &'a Context, pods: &'a Api<Pod>) -> Self {
        Self { cx, pods, position: Position::default(), tail: Tail::new() }
    }

    /// Follows the log until `stopped`, across broken connections.
    pub async fn follow(&mut self, pod: &PodFacts, stopped: &CancellationToken) {
        let mut delay = Duration::ZERO;
        while !stopped.is_cancelled() {
            let began = Instant::now();
            let mut reading = pin!(self.read(pod, true));
            if stopped.run_until_cancelled(&mut reading).await.is_none() {
                let _ = timeout(DRAIN_TIMEOUT, reading).await;
            }
            let last = if began.elapsed() > MAX_RETRY_DELAY { Duration::ZERO } else { delay };
            delay = next_backoff(last, MIN_RETRY_DELAY, MAX_RETRY_DELAY);
            stopped.run_until_cancelled(sleep(delay)).await;
        }
    }

    /// Reads the rest of the log of a container that has stopped.
    pub async fn finish(&mut self, pod: &PodFacts) {
        let reading = async {
            for _ in 1..END_TRIES {
                match self.read(pod, false).await {
                    Err(error) if status_code(&error) != Some(NOT_FOUND) => {}
                    _ => return Ok(()),
                }
                sleep(MIN_RETRY_DELAY).await;
            }
            self.read(pod, false).await.map_err(|error| describe(&error))
        };
        let read = timeout(END_TIMEOUT, reading).await;
        if let Err(cause) = read.unwrap_or_else(|_| Err("it took too long".into())) {
            self.note(&format!("the end of the log could not be read: {cause}"));
        }
    }

    /// Adds a line of the worker's own.
    pub fn note(&self, text: &str) {
        let is_mid_line = !self.tail.text().is_empty() && !self.tail.text().ends_with('\n');
        self.cx.write_log(&format!("{}({text})\n", if is_mid_line { "\n" } else { "" }));
    }

    /// The end of what the container has written.
    pub fn text(&self) -> &str {
        self.tail.text()
    }

    /// Cancelling the future loses no text.
    async fn read(&mut self, pod: &PodFacts, follow: bool) -> kube::Result<()> {
        let parameters = LogParams {
            container: Some(pod.container.clone()),
            follow,
            timestamps: true,
            since_time: self.position.second.and_then(|it| Timestamp::from_second(it).ok()),
            ..LogParams::default()
        };
        let mut stream = pin!(request(self.pods.log_stream(&pod.name, &parameters)).await?);
        let mut response = Response { to_skip: self.position.bytes, ..Response::default() };
        loop {
            let bytes = stream.fill_buf().await.map_err(kube::Error::ReadEvents)?;
            let (count, is_first) = (bytes.len(), self.tail.text().is_empty());
            if count == 0 {
                return Ok(());
            }
            let text = response.text_of(bytes, &mut self.position);
            stream.consume_unpin(count);
            // What an earlier worker has stored is kept until there is something to replace it.
            if is_first && !text.is_empty() {
                self.cx.restart_log();
            }
            if !text.is_empty() {
                self.tail.push(&text, |text| self.cx.write_log(text));
            }
        }
    }
}

impl Response {
    fn text_of(&mut self, bytes: &[u8], position: &mut Position) -> Vec<u8> {
        let mut text = Vec::new();
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            let rest = self.after_timestamp(piece);
            if let Some(second) = self.line.flatten() {
                if Some(second) > position.second {
                    (*position, self.to_skip) = (Position { second: Some(second), bytes: 0 }, 0);
                }
                // The two output streams can be slightly out of order. An older line is in no
                // later response, so it is not counted.
                let is_counted = Some(second) == position.second;
                let skipped = if is_counted { self.to_skip.min(rest.len()) } else { 0 };
                self.to_skip -= skipped;
                position.bytes += if is_counted { rest.len() - skipped } else { 0 };
                text.extend(&rest[skipped..]);
            }
            if piece.ends_with(b"\n") {
                self.line = None;
                self.timestamp.clear();
            }
        }
        text
    }

    fn after_timestamp<'a>(&mut self, piece: &'a [u8]) -> &'a [u8] {
        if self.line.is_some() {
            return piece;
        }
        let end = piece.iter().position(|byte| *byte == b' ');
        self.timestamp.extend(&piece[..end.unwrap_or(piece.len())]);
        if end.is_some() || self.timestamp.len() > MAX_TIMESTAMP_BYTES {
            let at = String::from_utf8_lossy(&self.timestamp).parse::<Timestamp>();
            self.line = Some(at.ok().map(Timestamp::as_second));
        }
        end.map_or(&[], |end| &piece[end + 1..])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LINES: [(i64, &str); 6] =
        [(1, "a b\n"), (2, "订单\n"), (1, "late\n"), (2, "\n"), (2, "订单\n"), (3, "no end")];

    fn response_since(second: Option<i64>) -> Vec<u8> {
        let lines = LINES.iter().filter(|(at, _)| Some(*at) >= second);
        String::from_iter(lines.map(|(at, text)| format!("1970-01-01T00:00:0{at}.5Z {text}")))
            .into()
    }

    #[test]
    fn a_log_that_breaks_anywhere_is_resumed_without_a_repeat() {
        let whole = String::from_iter(LINES.map(|(_, text)| text));
        for cut in 0..=response_since(None).len() {
            let (mut position, mut first) = (Position::default(), Response::default());
            let bytes = &response_since(None)[..cut];
            let mut text =
                Vec::from_iter(bytes.chunks(7).flat_map(|it| first.text_of(it, &mut position)));
            let mut second = Response { to_skip: position.bytes, ..Response::default() };
            text.extend(second.text_of(&response_since(position.second), &mut position));
            let text = String::from_utf8(text).unwrap();
            // Kubernetes cannot resume at a line that is older than the one before it.
            let without_late = |end| whole.replace("late\n", &"late"[..end]);
            assert!(text == whole || (0..=4).any(|end| text == without_late(end)), "{cut}: {text}");
        }
    }

    #[test]
    fn an_error_from_the_node_is_not_the_containers_output() {
        let error = b"unable to retrieve container logs for containerd://1\n";
        assert_eq!(Response::default().text_of(error, &mut Position::default()), b"");
    }
}
