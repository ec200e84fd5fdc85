//! Shares one copy of a large public response among all clients, however many of them are slow to
//! read it.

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

use super::extract::is_read_only;

/// A response is shared for at most this long. Together with the time that a client has to read it,
/// this bounds the number of copies in memory.
const MAX_AGE: Duration = Duration::from_secs(5);
/// A response of up to this size is built again for each request, unless the previous one is still
/// being sent.
const MAX_SMALL_BYTES: usize = 128 << 10;
/// A larger response is reused for this many times as long as it took to build, which bounds its
/// share of the CPU.
const REUSE_FACTOR: u32 = 9;

struct CachedResponse {
    parts: Parts,
    body: Bytes,
}

/// A body that keeps its response alive, so that the reference count shows whether the response is
/// still being sent.
struct SharedBody(Arc<CachedResponse>);

impl AsRef<[u8]> for SharedBody {
    fn as_ref(&self) -> &[u8] {
        &self.0.body
    }
}

/// The latest response, and when it was built.
type Latest = Arc<Mutex<Option<(Weak<CachedResponse>, Instant)>>>;

/// Wraps a route whose response is the same for every client.
pub fn share_response<S: Clone + Send + Sync + 'static>(route: MethodRouter<S>) -> MethodRouter<S> {
    route.layer(from_fn_with_state(Latest::default(), respond))
}

async fn respond(
    State(latest): State<Latest>,
    request: Request,
    next: Next,
) -> Result<Response, StatusCode> {
    if !is_read_only(request.method()) {
        return Ok(next.run(request).await);
    }
    let mut latest = latest.lock().await;
    let recent = latest.as_ref().filter(|(_, at)| at.elapsed() < MAX_AGE);
    let cached = match recent.and_then(|(cached, _)| cached.upgrade()) {
        Some(cached) => cached,
        None => {
            let started = Instant::now();
            // Always use a GET, because the response to a HEAD would have no body for the next
            // client.
            let (parts, body) = next.run(Request::default()).await.into_parts();
            let body = to_bytes(body, usize::MAX).await;
            let body = body.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
            let cached = Arc::new(CachedResponse { parts, body });
            *latest = Some((Arc::downgrade(&cached), Instant::now()));
            if cached.body.len() > MAX_SMALL_BYTES {
                tokio::spawn(keep_alive(
                    cached.clone(),
                    MAX_AGE.min(started.elapsed() * REUSE_FACTOR),
                ));
            }
            cached
        }
    };
    let parts = cached.parts.clone();
    Ok(Response::from_parts(parts, Body::from(Bytes::from_owner(SharedBody(cached)))))
}

async fn keep_alive(_cached: Arc<CachedResponse>, time: Duration) {
    tokio::time::sleep(time).await;
}
