//! What can go wrong with a provider, as text that is safe to show and to log.

use std::error::Error;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use taskbell_backends::connect::describe_error;
use taskbell_core::limits::truncate;
use url::form_urlencoded::byte_serialize;

use super::Sso;

const MAX_CAUSE_CHARS: usize = 400;

#[derive(Clone, Debug, thiserror::Error)]
pub enum ProviderError {
    /// The provider did not answer, or not as a provider does.
    #[error("{0}")]
    Unavailable(String),
    #[error("the provider does not accept sso.client_id and sso.client_secret: {0}")]
    ClientRefused(String),
    #[error("the provider answered {0}")]
    Refused(String),
    /// No known key has signed the ID token.
    #[error("the ID token is not valid: {0}")]
    BadSignature(String),
    #[error("the ID token is not valid: {0}")]
    BadToken(String),
    #[error("the provider sent no claim {0:?}, which sso.name_claim names")]
    NoName(String),
}

impl ProviderError {
    /// An OAuth error in the provider's redirect.
    pub fn refusal(sso: &Sso, code: &str, description: Option<&str>) -> Self {
        let text = description.map_or(code.to_owned(), |more| format!("{code} ({more})"));
        Self::Refused(clean(sso, &text))
    }

    /// An OAuth error from the token endpoint.
    pub(super) fn token_refusal(sso: &Sso, code: &str, description: Option<&str>) -> Self {
        match (code, Self::refusal(sso, code, description)) {
            // Keycloak answers a wrong secret with `unauthorized_client`.
            ("invalid_client" | "unauthorized_client", Self::Refused(text)) => {
                Self::ClientRefused(text)
            }
            (_, other) => other,
        }
    }

    pub(super) fn unavailable(sso: &Sso, what: &str, error: &(dyn Error + 'static)) -> Self {
        Self::Unavailable(format!("cannot get {what}: {}", describe(sso, error)))
    }
}

/// Joins an error's causes.
pub(super) fn describe(sso: &Sso, error: &(dyn Error + 'static)) -> String {
    let mut text = error.to_string();
    let mut source = error.source();
    while let Some(cause) = source {
        source = cause.source();
        let more = if source.is_some() { cause.to_string() } else { describe_error(cause) };
        if !text.contains(&more) {
            text = format!("{text}: {more}");
        }
    }
    clean(sso, &text)
}

/// Makes one short line of a provider's text. An error may quote the request, so the secret is removed
/// in each form in which it is sent.
pub(super) fn clean(sso: &Sso, text: &str) -> String {
    let encode = |text: &str| String::from_iter(byte_serialize(text.as_bytes()));
    let secret = sso.client_secret.expose();
    let basic = STANDARD.encode(format!("{}:{}", encode(&sso.client_id), encode(secret)));
    let forms = [basic, encode(secret), secret.to_owned()];
    let text = forms.iter().fold(text.to_owned(), |text, form| text.replace(form, "***"));
    truncate(&text, MAX_CAUSE_CHARS).replace(char::is_control, " ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_that_quotes_the_secret_is_shown_without_it() {
        let basic = STANDARD.encode("taskbell:hunter2%2B%2F%3D");
        let quote = format!("hunter2+/=\nhunter2%2B%2F%3D {basic}");
        let error = ProviderError::token_refusal(&Sso::sample([]), "invalid_client", Some(&quote));
        let expected = "sso.client_secret: invalid_client (*** *** ***)";
        assert!(error.to_string().ends_with(expected), "{error}");
    }
}
