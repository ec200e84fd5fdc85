//! A sign-in for which the browser is at the provider. Each has a signed cookie of its own, so any
//! server can finish it, and two tabs do not overwrite each other's.

use std::cmp::Reverse;

use cookie::time::Duration;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use taskbell_core::name::digest;

use crate::access::sso::{Authorization, START_PATH};
use crate::paths::percent_encode;
use crate::web::auth::cookies::Cookies;

const COOKIE_PREFIX: &str = "taskbell_sso_";
const LIFETIME: Duration = Duration::minutes(15);
/// With a session, the cookies must fit the 8 KB that proxies allow for one header of a request.
const MAX_TOTAL_BYTES: usize = 4000;
/// With a session, the redirect back must fit the 4 KB that nginx allows for a response's headers.
const MAX_BACK_BYTES: usize = 700;

#[derive(Serialize, Deserialize)]
pub struct PendingSignIn {
    #[serde(flatten)]
    pub authorization: Authorization,
    /// The page to return to.
    pub back: String,
    until: Timestamp,
}

impl PendingSignIn {
    /// An address that is too long loses its query.
    pub fn new(back: &str) -> Self {
        let fits = |back: &&str| back.len() <= MAX_BACK_BYTES;
        let back = Some(back).filter(fits).or(back.split('?').next().filter(fits));
        Self {
            authorization: Authorization::random(),
            back: back.unwrap_or_default().to_owned(),
            until: Timestamp::now() + LIFETIME.unsigned_abs(),
        }
    }

    /// Also removes the oldest pending sign-ins, if the browser has too many.
    pub fn store(&self, cookies: &mut Cookies) {
        let names = cookies.names().filter(|name| name.starts_with(COOKIE_PREFIX));
        let mut others = Vec::from_iter(names.map(str::to_owned));
        others.sort_by_cached_key(|name| Reverse(Self::read(cookies, name).map(|it| it.until)));
        let name = cookie_name(&self.authorization.state);
        cookies.set_signed_at(START_PATH, &name, serde_json::json!(self).to_string(), LIFETIME);
        let mut total = size(cookies, &name);
        for other in &others {
            total += size(cookies, other);
            if total > MAX_TOTAL_BYTES {
                cookies.remove_at(START_PATH, other);
            }
        }
    }

    /// Removes and returns the sign-in that this browser has started with `state`.
    pub fn take(cookies: &mut Cookies, state: &str) -> Option<Self> {
        let name = cookie_name(state);
        let pending = Self::read(cookies, &name);
        cookies.remove_at(START_PATH, &name);
        // The signature does not cover the cookie's name.
        pending.filter(|it| it.authorization.state == state && Timestamp::now() < it.until)
    }

    fn read(cookies: &Cookies, name: &str) -> Option<Self> {
        serde_json::from_str(&cookies.signed(name)?).ok()
    }
}

fn size(cookies: &Cookies, name: &str) -> usize {
    name.len() + percent_encode(cookies.plain(name).unwrap_or_default()).len()
}

fn cookie_name(state: &str) -> String {
    format!("{COOKIE_PREFIX}{}", &digest(&[state])[..12])
}
