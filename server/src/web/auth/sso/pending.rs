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
/// With these limits, the cookies and a session fit the 8 KB that proxies allow for a header.
const MAX_PENDING: usize = 3;
const MAX_BACK_BYTES: usize = 1000;

#[derive(Serialize, Deserialize)]
pub struct PendingSignIn {
    #[serde(flatten)]
    pub authorization: Authorization,
    /// The page to return to.
    pub back: String,
    until: Timestamp,
}

impl PendingSignIn {
    pub fn new(back: &str) -> Self {
        let fits = percent_encode(&serde_json::json!(back).to_string()).len() <= MAX_BACK_BYTES;
        Self {
            authorization: Authorization::random(),
            back: if fits { back.to_owned() } else { String::new() },
            until: Timestamp::now() + LIFETIME.unsigned_abs(),
        }
    }

    /// Also removes the oldest pending sign-ins, if the browser has too many.
    pub fn store(&self, cookies: &mut Cookies) {
        let names = cookies.names().filter(|name| name.starts_with(COOKIE_PREFIX));
        let mut others = Vec::from_iter(names.map(str::to_owned));
        others.sort_by_cached_key(|name| Reverse(Self::read(cookies, name).map(|it| it.until)));
        for name in others.iter().skip(MAX_PENDING - 1) {
            cookies.remove_at(START_PATH, name);
        }
        let name = cookie_name(&self.authorization.state);
        cookies.set_signed_at(START_PATH, &name, serde_json::json!(self).to_string(), LIFETIME);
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

fn cookie_name(state: &str) -> String {
    format!("{COOKIE_PREFIX}{}", &digest(&[state])[..12])
}
