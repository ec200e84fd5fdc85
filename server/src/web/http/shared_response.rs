//! One copy of a large public response, however many clients are slow to read it.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use axum::body::{Body, Bytes, to_bytes};
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::response::Parts;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use axum::routing::MethodRouter;
use tokio::sync::Mutex;

use super::extract::is_reading;

/// With the time that a client has to read it, this bounds the copies.
const MAX_AGE: Duration = Duration::from_secs(5);
/// A smaller response is made anew for each request, unless the last one is still being sent.
const LARGE_BYTES: usize = 128 << 10;
/// A large one is reused for this many times as long as it took to make, to bound its share of CPU.
const REUSE_FACTOR: u32 = 9;

struct Made {
    parts: Parts,
    body: Bytes,
}

/// Tells by its reference count whether a response is still being sent.
struct Sending(Arc<Made>);

impl AsRef<[u8]> for Sending {
    fn as_ref(&self) -> &[u8] {
        &self.0.body
    }
}

type Last = Arc<Mutex<Option<(Weak<Made>, Instant)>>>;

/// For a route whose response is the same for every client.
pub fn shared<S: Clone + Send + Sync + 'static>(route: MethodRouter<S>) -> MethodRouter<S> {
    route.layer(from_fn_with_state(Last::default(), respond))
}

async fn respond(
    State(last): State<Last>,
    request: Request,
    next: Next,
) -> Result<Response, StatusCode> {
    if !is_reading(request.method()) {
        return Ok(next.run(request).await);
    }
    let mut last = last.lock().await;
    let recent = last.as_ref().filter(|(_, at)| at.elapsed() < MAX_AGE);
    let made = match recent.and_then(|(made, _)| made.upgrade()) {
        Some(made) => made,
        None => {
            let started = Instant::now();
            // A GET, since the response to a HEAD would have no body for the next client.
            let (parts, body) = next.run(Request::default()).await.into_parts();
            let body = to_bytes(body, usize::MAX).await;
            let body = body.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
            let made = Arc::new(Made { parts, body });
            *last = Some((Arc::downgrade(&made), Instant::now()));
            if made.body.len() > LARGE_BYTES {
                tokio::spawn(keep(made.clone(), MAX_AGE.min(started.elapsed() * REUSE_FACTOR)));
            }
            made
        }
    };
    let parts = made.parts.clone();
    Ok(Response::from_parts(parts, Body::from(Bytes::from_owner(Sending(made)))))
}

async fn keep(_made: Arc<Made>, time: Duration) {
    tokio::time::sleep(time).await;
}
