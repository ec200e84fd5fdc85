//! Shares sign-outs between servers. The apps' databases are all that servers have in common, so a
//! sign-out is written to every one of them, and counts if any of them has it.

mod list;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use jiff::Timestamp;
use taskbell_backends::backoff::Backoff;
use taskbell_backends::store::Store;
use tokio::time::{sleep, timeout};

use self::list::SignOuts;
use super::{Admin, ApiError, Caller, Result};

/// How long a request waits for a read or write that goes to every app's database. Those that take
/// longer continue in the background.
const ALL_APPS_TIMEOUT: Duration = Duration::from_secs(2);
/// How often all databases are read. An app's own database lacks a sign-out if it was down at the
/// time, or if the app was added later.
const READ_ALL_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
struct CacheEntry {
    sign_outs: SignOuts,
    all_read_at: Option<Instant>,
}

/// The sign-outs that this server knows of, by user.
#[derive(Clone, Default)]
pub(super) struct SignOutCache(Arc<Mutex<HashMap<String, CacheEntry>>>);

impl SignOutCache {
    fn with<T>(&self, user: &str, work: impl FnOnce(&mut CacheEntry) -> T) -> T {
        work(self.0.lock().unwrap().entry(user.to_owned()).or_default())
    }

    fn add(&self, user: &str, more: &SignOuts) {
        self.with(user, |entry| entry.sign_outs.merge(more, Timestamp::now()));
    }
}

impl Admin {
    /// Records a sign-out in every app's database. A failed write is retried until the session
    /// would have expired.
    pub async fn sign_out(&self, user: &str, session: String, expires: Timestamp) {
        let ended = SignOuts::of(session, expires);
        self.sign_outs.add(user, &ended);
        self.for_each_app(|admin, app| {
            let (user, ended) = (user.to_owned(), ended.clone());
            async move {
                let mut backoff = Backoff::new(&app, "record a sign-out");
                while Timestamp::now() < expires && admin.config().apps.contains_key(&app) {
                    match backoff.check(admin.write_sign_outs(&app, &user, &ended).await) {
                        Ok(()) => return,
                        Err(pause) => sleep(pause).await,
                    }
                }
            }
        })
        .await;
    }

    /// Checks whether a session has signed out on any server.
    ///
    /// `app` is the app that the request is for. Returns an error if its database cannot be read
    /// and no other database has the sign-out.
    pub async fn has_signed_out(
        &self,
        caller: &Caller,
        session: &str,
        expires: Timestamp,
        app: Option<&str>,
    ) -> Result<bool> {
        let user = &caller.actor;
        let is_cached =
            || self.sign_outs.with(user, |entry| entry.sign_outs.contains(session, expires));
        if is_cached() {
            return Ok(true);
        }
        let app = app.and_then(|app| self.app(caller, app).ok());
        let app_read = match &app {
            Some(app) => self.read_sign_outs(&app.name, user).await,
            None => Ok(()),
        };
        let all_read_at = self.sign_outs.with(user, |entry| entry.all_read_at);
        if app.is_none() || all_read_at.is_none_or(|at| at.elapsed() > READ_ALL_INTERVAL) {
            self.for_each_app(|admin, app| {
                let user = user.clone();
                async move {
                    // Only the database of the request's own app has to be reachable.
                    let _ = admin.read_sign_outs(&app, &user).await;
                }
            })
            .await;
            self.sign_outs.with(user, |entry| entry.all_read_at = Some(Instant::now()));
        }
        if is_cached() { Ok(true) } else { app_read.map(|()| false) }
    }

    async fn for_each_app<F>(&self, work: impl Fn(Self, String) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let start = |app: &String| tokio::spawn(work(self.clone(), app.clone()));
        let started: Vec<_> = self.config().apps.keys().map(start).collect();
        let _ = timeout(ALL_APPS_TIMEOUT, join_all(started)).await;
    }

    async fn read_sign_outs(&self, app: &str, user: &str) -> Result<()> {
        let stored = self.store_of(app).await?.admin().sign_outs(user).await?;
        self.sign_outs.add(user, &stored);
        Ok(())
    }

    async fn write_sign_outs(&self, app: &str, user: &str, ended: &SignOuts) -> Result<()> {
        let is_written = self
            .store_of(app)
            .await?
            .admin()
            .add_sign_outs(user, |stored: &mut SignOuts, now| stored.merge(ended, now))
            .await?;
        if !is_written {
            let cause = "another server is recording a sign-out for this user";
            return Err(ApiError::Unavailable(cause.into()));
        }
        Ok(())
    }

    async fn store_of(&self, app: &str) -> Result<Store> {
        let config = self.config();
        let app = config.apps.get(app).ok_or_else(|| ApiError::NoSuchApp(app.to_owned()))?;
        Ok(self.stores.open(app, config.lease).await?)
    }
}
