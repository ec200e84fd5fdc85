//! Passwords and tokens, and the hashes that the configuration holds in their place.

use anyhow::{Result, anyhow};
use argon2::password_hash::phc::PasswordHash;
use argon2::password_hash::{PasswordHasher, PasswordVerifier};
use argon2::{Algorithm, Argon2, Params};
use sha2::{Digest, Sha256};
use taskbell_core::secret::Secret;

/// Lets a scanner find a token that has leaked.
const TOKEN_PREFIX: &str = "taskbell_";
const TOKEN_HASH_PREFIX: &str = "sha256:";

/// 64 hex digits that nobody can guess.
pub fn random_secret() -> String {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).expect("the system gives random bytes");
    hex::encode(bytes)
}

pub fn new_token() -> String {
    format!("{TOKEN_PREFIX}{}", random_secret())
}

/// A token is too long to guess, so a quick hash is enough.
pub fn hash_token(token: &str) -> String {
    format!("{TOKEN_HASH_PREFIX}{}", hex::encode(Sha256::digest(token)))
}

pub fn hash_password(password: &str) -> Result<String> {
    let hash = Argon2::default().hash_password(password.as_bytes());
    Ok(hash.map_err(|error| anyhow!("cannot hash the password: {error}"))?.to_string())
}

pub fn is_password(password: &str, hash: &Secret) -> bool {
    let verify = |hash| Argon2::default().verify_password(password.as_bytes(), &hash).is_ok();
    PasswordHash::new(hash.expose()).is_ok_and(verify)
}

/// Reads the setting. The error does not quote it, as it may be a password.
pub fn password_hash(text: &str) -> Result<Secret, String> {
    let is_argon2 = |hash: PasswordHash| {
        Algorithm::new(hash.algorithm.as_str()).is_ok()
            && Params::try_from(&hash).is_ok()
            && hash.hash.is_some()
    };
    match PasswordHash::new(text).is_ok_and(is_argon2) {
        true => Ok(text.into()),
        false => Err("is not an argon2 hash, which starts with $argon2id$; \
                      `taskbell access user NAME` makes one"
            .into()),
    }
}

/// Reads the setting. The error does not quote it, as it may be the token.
pub fn token_hash(text: &str) -> Result<Secret, String> {
    let text = text.to_lowercase();
    let digits = text.strip_prefix(TOKEN_HASH_PREFIX).and_then(|digits| hex::decode(digits).ok());
    match digits.is_some_and(|bytes| bytes.len() == 32) {
        true => Ok(text.into()),
        false => Err("is not sha256: and the 64 hex digits of a token's hash; \
                      `taskbell access token NAME` makes both"
            .into()),
    }
}
