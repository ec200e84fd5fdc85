//! Passwords and API tokens, and the hashes that the configuration stores instead of them.

use anyhow::{Result, anyhow};
use argon2::password_hash::PasswordHasher;
use argon2::password_hash::phc::{Output, PasswordHash};
use argon2::{Algorithm, Argon2, Block, Params, Version};
use sha2::{Digest, Sha256};
use taskbell_core::secret::Secret;

/// Lets a secret scanner recognize a leaked API token.
const TOKEN_PREFIX: &str = "taskbell_";
const TOKEN_HASH_PREFIX: &str = "sha256:";

/// Returns 32 secure random bytes as 64 hex digits.
pub fn random_secret() -> String {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).expect("the operating system provides random bytes");
    hex::encode(bytes)
}

pub fn new_token() -> String {
    format!("{TOKEN_PREFIX}{}", random_secret())
}

/// An API token is too long to guess, so a fast hash is enough.
pub fn hash_token(token: &str) -> String {
    format!("{TOKEN_HASH_PREFIX}{}", hex::encode(Sha256::digest(token)))
}

pub fn hash_password(password: &str) -> Result<String> {
    let hash = Argon2::default().hash_password(password.as_bytes());
    Ok(hash.map_err(|error| anyhow!("cannot hash the password: {error}"))?.to_string())
}

/// Verifies passwords, and reuses the 19 MB that a check needs. If each check freed it, the
/// allocator would keep that much for every thread that has run one.
#[derive(Default)]
pub struct PasswordVerifier(Vec<Block>);

impl PasswordVerifier {
    pub fn matches(&mut self, password: &str, hash: &Secret) -> bool {
        self.verify(password, hash).unwrap_or(false)
    }

    fn verify(&mut self, password: &str, hash: &Secret) -> Option<bool> {
        let hash = PasswordHash::new(hash.expose()).ok()?;
        let algorithm = Algorithm::new(hash.algorithm.as_str()).ok()?;
        let version = hash.version.map_or(Ok(Version::default()), Version::try_from).ok()?;
        let params = Params::try_from(&hash).ok()?;
        let salt = hash.salt?;
        let expected = hash.hash?;
        let memory = &mut self.0;
        memory.try_reserve_exact(params.block_count().saturating_sub(memory.len())).ok()?;
        memory.resize(params.block_count(), Block::default());
        let mut output = vec![0; expected.len()];
        Argon2::new(algorithm, version, params)
            .hash_password_into_with_memory(password.as_bytes(), &salt, &mut output, memory)
            .ok()?;
        // `Output` compares in constant time.
        Some(Output::new(&output).ok()? == expected)
    }
}

/// Parses the `password_hash` setting. The error does not quote the value, which may be a password.
pub fn parse_password_hash(text: &str) -> Result<Secret, String> {
    let is_argon2 = |hash: PasswordHash| {
        Algorithm::new(hash.algorithm.as_str()).is_ok()
            && Params::try_from(&hash).is_ok()
            && hash.hash.is_some()
    };
    if !PasswordHash::new(text).is_ok_and(is_argon2) {
        return Err("is not an argon2 hash, which starts with $argon2id$; \
                    `taskbell access user NAME` makes one"
            .into());
    }
    Ok(text.into())
}

/// Parses an API token's `hash` setting. The error does not quote the value, which may be the
/// token.
pub fn parse_token_hash(text: &str) -> Result<Secret, String> {
    let text = text.to_lowercase();
    let digits = text.strip_prefix(TOKEN_HASH_PREFIX).and_then(|digits| hex::decode(digits).ok());
    if digits.is_none_or(|bytes| bytes.len() != 32) {
        return Err("is not sha256: and the 64 hex digits of a token's hash; \
                    `taskbell access token NAME` makes both"
            .into());
    }
    Ok(text.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hashes_with_other_parameters_are_verified_in_the_same_memory() {
        let mut verifier = PasswordVerifier::default();
        for (algorithm, version, kilobytes, length) in [
            (Algorithm::Argon2id, Version::V0x13, 64, 32),
            (Algorithm::Argon2i, Version::V0x10, 32, 16),
            (Algorithm::Argon2d, Version::V0x13, 128, 64),
        ] {
            let params = Params::new(kilobytes, 2, 2, Some(length)).unwrap();
            let hash = Argon2::new(algorithm, version, params).hash_password(b"right").unwrap();
            let hash = hash.to_string().into();
            assert!(verifier.matches("right", &hash) && !verifier.matches("wrong", &hash));
        }
    }
}
