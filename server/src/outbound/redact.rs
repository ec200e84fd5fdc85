//! Removes a request's secrets from its response, so that they reach neither the history nor the
//! log.

use std::cmp::Reverse;

use reqwest::header::HeaderMap;
use url::Url;

/// A shorter value would also match ordinary words and numbers.
const MIN_SECRET_BYTES: usize = 6;

/// The parts of a request that may be secret. The longest comes first, since one may contain
/// another.
pub struct Secrets(Vec<String>);

impl Secrets {
    pub fn of(url: &Url, headers: &HeaderMap) -> Self {
        Self::with(None, url, headers)
    }

    /// Also treats the last segment of the path as a secret. Chat services put their key there,
    /// whereas a handler's URL ends in an ordinary word.
    pub fn of_hook(url: &Url, headers: &HeaderMap) -> Self {
        Self::with(url.path().rsplit('/').next(), url, headers)
    }

    fn with(key: Option<&str>, url: &Url, headers: &HeaderMap) -> Self {
        let of_url = [Some(url.path()), key, url.query(), Some(url.username()), url.password()];
        let of_headers = (headers.values().filter_map(|value| value.to_str().ok()))
            // A response may repeat just the token of `Bearer token`.
            .flat_map(|value| [Some(value), value.rsplit(' ').next()]);
        let mut secrets: Vec<_> = (of_url.into_iter().chain(of_headers).flatten())
            .map(str::to_owned)
            .chain(url.query_pairs().map(|(_, value)| value.into_owned()))
            .filter(|secret| secret.len() >= MIN_SECRET_BYTES)
            .collect();
        secrets.sort_by_key(|secret| Reverse(secret.len()));
        Self(secrets)
    }

    pub fn redact(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "***"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_end_of_the_path_is_a_secret_only_in_a_hook() {
        let url = "http://127.0.0.1/jobs/report".parse().unwrap();
        let headers = HeaderMap::new();
        assert_eq!(Secrets::of(&url, &headers).redact("report 7"), "report 7");
        assert_eq!(Secrets::of_hook(&url, &headers).redact("report 7"), "*** 7");
    }
}
