//! The authorization code flow with one provider.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use openidconnect::core::{
    CoreAuthenticationFlow, CoreClient, CoreClientAuthMethod, CoreGenderClaim, CoreJsonWebKeySet,
    CoreProviderMetadata, CoreTokenResponse,
};
use openidconnect::http::Request;
use openidconnect::{
    AdditionalClaims, AuthType, AuthorizationCode, ClaimsVerificationError, ClientId, ClientSecret,
    CsrfToken, EndpointMaybeSet, EndpointNotSet, EndpointSet, Nonce, OAuth2TokenResponse,
    PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, RequestTokenError, Scope, SubjectIdentifier,
    TokenResponse, UserInfoClaims,
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use url::Url;

use super::error::{clean, describe};
use super::http::{Http, require_secure};
use super::{ClientAuth, Identity, ProviderError, Sso};
use crate::access::credentials::random_secret;

pub const DISCOVERY_PATH: &str = "/.well-known/openid-configuration";

type Result<T> = std::result::Result<T, ProviderError>;

type Client = CoreClient<
    EndpointSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointMaybeSet,
    EndpointMaybeSet,
>;

/// The random values that tie a provider's answer to one request.
#[derive(Serialize, Deserialize)]
pub struct Authorization {
    pub state: String,
    nonce: String,
    verifier: String,
}

impl Authorization {
    pub fn random() -> Self {
        Self { state: random_secret(), nonce: random_secret(), verifier: random_secret() }
    }

    fn verifier(&self) -> PkceCodeVerifier {
        PkceCodeVerifier::new(self.verifier.clone())
    }
}

#[derive(Debug, Serialize, Deserialize)]
struct OtherClaims {
    #[serde(flatten)]
    claims: Map<String, Value>,
}

impl AdditionalClaims for OtherClaims {}

/// A provider's endpoints and keys, as they were when it was discovered.
pub struct Provider {
    sso: Sso,
    http: Http,
    client: Client,
    pub keys: usize,
}

impl Provider {
    pub async fn discover(sso: &Sso) -> Result<Self> {
        let (http, metadata) = fetch_metadata(sso).await?;
        let send = |request| http.clone().send(request);
        let keys = CoreJsonWebKeySet::fetch_async(metadata.jwks_uri(), &send).await;
        let keys =
            keys.map_err(|it| ProviderError::unavailable(sso, "the provider's keys", &it))?;
        let redirect_url = RedirectUrl::new(sso.redirect_url.clone())
            .map_err(|error| ProviderError::unavailable(sso, "the redirect URI", &error))?;
        let auth_type = auth_type(sso, &metadata);
        let count = keys.keys().len();
        let client = CoreClient::from_provider_metadata(
            metadata.set_jwks(keys),
            ClientId::new(sso.client_id.clone()),
            Some(ClientSecret::new(sso.client_secret.expose().to_owned())),
        );
        let client = client.set_redirect_uri(redirect_url).set_auth_type(auth_type);
        Ok(Self { sso: sso.clone(), http, client, keys: count })
    }

    /// The address at which the person signs in.
    pub fn authorization_url(&self, authorization: &Authorization) -> Url {
        let state = CsrfToken::new(authorization.state.clone());
        let nonce = Nonce::new(authorization.nonce.clone());
        let challenge = PkceCodeChallenge::from_code_verifier_sha256(&authorization.verifier());
        let request = self.client.authorize_url(
            CoreAuthenticationFlow::AuthorizationCode,
            || state,
            || nonce,
        );
        let scopes = self.sso.scopes.iter().cloned().map(Scope::new);
        request.add_scopes(scopes).set_pkce_challenge(challenge).url().0
    }

    /// Exchanges a code for tokens, which are not yet verified.
    pub async fn exchange(
        &self,
        code: &str,
        authorization: &Authorization,
    ) -> Result<CoreTokenResponse> {
        let sso = &self.sso;
        let request = self.client.exchange_code(AuthorizationCode::new(code.to_owned()));
        let request = request.map_err(|it| ProviderError::unavailable(sso, "a token", &it))?;
        let send = |request| self.http.clone().send(request);
        let answer = request.set_pkce_verifier(authorization.verifier()).request_async(&send).await;
        answer.map_err(|error| match error {
            RequestTokenError::ServerResponse(refusal) => {
                let description = refusal.error_description().map(String::as_str);
                ProviderError::token_refusal(sso, refusal.error().as_ref(), description)
            }
            other => ProviderError::unavailable(sso, "a token", &other),
        })
    }

    /// Verifies the ID token, and asks the userinfo endpoint for the claims that it lacks.
    pub async fn identify(
        &self,
        tokens: &CoreTokenResponse,
        authorization: &Authorization,
    ) -> Result<Identity> {
        let (subject, claims) = self.verify(tokens, authorization)?;
        let mut sources = vec![claims];
        if !Identity::is_complete(&self.sso, &sources[0]) {
            sources.extend(self.user_info(tokens, subject).await?);
        }
        Identity::of(&self.sso, &sources)
    }

    fn verify(
        &self,
        tokens: &CoreTokenResponse,
        authorization: &Authorization,
    ) -> Result<(SubjectIdentifier, Value)> {
        let bad_token = |cause: &str| ProviderError::BadToken(cause.to_owned());
        let token = tokens.id_token().ok_or_else(|| bad_token("the provider sent none"))?;
        let verifier = self.client.id_token_verifier().set_other_audience_verifier_fn(|_| true);
        let verified = token.claims(&verifier, &Nonce::new(authorization.nonce.clone()));
        let verified = verified.map_err(|error| match error {
            ClaimsVerificationError::SignatureVerification(_) => {
                ProviderError::BadSignature(describe(&self.sso, &error))
            }
            _ => ProviderError::BadToken(describe(&self.sso, &error)),
        })?;
        // A token may have more audiences, if it says that it was issued to this client.
        let is_ours = match verified.authorized_party() {
            Some(party) => **party == self.sso.client_id,
            None => verified.audiences().len() == 1,
        };
        if !is_ours {
            return Err(bad_token("it is for other audiences, and its azp is not sso.client_id"));
        }
        // The library keeps only the standard claims.
        let payload = token.to_string().split('.').nth(1).map(|part| URL_SAFE_NO_PAD.decode(part));
        let claims = payload.and_then(|bytes| serde_json::from_slice(&bytes.ok()?).ok());
        Ok((verified.subject().clone(), claims.ok_or_else(|| bad_token("it is not JSON"))?))
    }

    /// Returns `None` if the provider has no such endpoint.
    async fn user_info(
        &self,
        tokens: &CoreTokenResponse,
        subject: SubjectIdentifier,
    ) -> Result<Option<Value>> {
        let Ok(request) = self.client.user_info(tokens.access_token().clone(), Some(subject))
        else {
            return Ok(None);
        };
        let send = |request| self.http.clone().send(request);
        let claims: UserInfoClaims<OtherClaims, CoreGenderClaim> =
            (request.request_async(&send).await)
                .map_err(|error| ProviderError::unavailable(&self.sso, "the userinfo", &error))?;
        Ok(serde_json::to_value(claims).ok())
    }
}

/// The library's own discovery would refuse an issuer that differs only in a trailing `/`.
async fn fetch_metadata(sso: &Sso) -> Result<(Http, CoreProviderMetadata)> {
    const WHAT: &str = "the discovery document of sso.issuer";
    let failed =
        |error: &(dyn std::error::Error + 'static)| ProviderError::unavailable(sso, WHAT, error);
    let url = Url::parse(&format!("{}{DISCOVERY_PATH}", sso.issuer)).map_err(|it| failed(&it))?;
    let http = Http::new(&url).map_err(|it| failed(&it))?;
    let request = Request::get(url.as_str()).header("accept", "application/json").body(Vec::new());
    let request = request.map_err(|it| failed(&it))?;
    let response = http.clone().send(request).await.map_err(|it| failed(&it))?;
    if !response.status().is_success() {
        let cause = format!("cannot get {WHAT}: {url} answered {}", response.status());
        return Err(ProviderError::Unavailable(cause));
    }
    let metadata: CoreProviderMetadata =
        serde_json::from_slice(response.body()).map_err(|it| failed(&it))?;
    if metadata.issuer().url().as_str().trim_end_matches('/') != sso.issuer {
        let own = clean(sso, metadata.issuer());
        let cause = format!("sso.issuer is {}, but the provider calls itself {own}", sso.issuer);
        return Err(ProviderError::Unavailable(cause));
    }
    require_secure(metadata.authorization_endpoint().url()).map_err(|it| failed(&it))?;
    Ok((http, metadata))
}

fn auth_type(sso: &Sso, metadata: &CoreProviderMetadata) -> AuthType {
    let methods = metadata.token_endpoint_auth_methods_supported();
    let lacks_basic =
        methods.is_some_and(|it| !it.contains(&CoreClientAuthMethod::ClientSecretBasic));
    match sso.client_auth {
        Some(ClientAuth::Post) => AuthType::RequestBody,
        None if lacks_basic => AuthType::RequestBody,
        Some(ClientAuth::Basic) | None => AuthType::BasicAuth,
    }
}
