//! Keeps a request's secrets out of the history when the response repeats them.

use std::cmp::Reverse;

use reqwest::header::HeaderMap;
use url::Url;

/// Anything shorter would match ordinary words and numbers.
const MIN_SECRET: usize = 6;

/// Longest first, since one may hold another.
pub struct Secrets(Vec<String>);

impl Secrets {
    pub fn of(url: &Url, headers: &HeaderMap) -> Self {
        Self::with(None, url, headers)
    }

    /// Chat services put their key at the end of the path, where a handler has an ordinary word.
    pub fn of_hook(url: &Url, headers: &HeaderMap) -> Self {
        Self::with(url.path().rsplit('/').next(), url, headers)
    }

    fn with(key: Option<&str>, url: &Url, headers: &HeaderMap) -> Self {
        let of_url = [Some(url.path()), key, url.query(), Some(url.username()), url.password()];
        let of_headers = (headers.values().filter_map(|value| value.to_str().ok()))
            // The token of `Bearer token` may come back alone.
            .flat_map(|value| [Some(value), value.rsplit(' ').next()]);
        let mut secrets: Vec<_> = (of_url.into_iter().chain(of_headers).flatten())
            .map(str::to_owned)
            .chain(url.query_pairs().map(|(_, value)| value.into_owned()))
            .filter(|secret| secret.len() >= MIN_SECRET)
            .collect();
        secrets.sort_by_key(|secret| Reverse(secret.len()));
        Self(secrets)
    }

    pub fn hide_in(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "***"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_end_of_the_path_is_a_secret_only_in_a_hook() {
        let (url, headers) = ("http://127.0.0.1/jobs/report".parse().unwrap(), HeaderMap::new());
        assert_eq!(Secrets::of(&url, &headers).hide_in("report 7"), "report 7");
        assert_eq!(Secrets::of_hook(&url, &headers).hide_in("report 7"), "*** 7");
    }
}
