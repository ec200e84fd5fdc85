//! Extractors that check the caller's role in the app that a request's path names.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;

use crate::access::{Caller, Role};
use crate::admin::{Admin, ApiError, AppHandle, Result};
use crate::web::http::extract::{is_read_only, parameter};

/// Extracts the `{app}` of the path. Anything but a GET or HEAD needs the operator role, so a
/// viewer's change is rejected before its body is read.
impl<S: Send + Sync> FromRequestParts<S> for AppHandle {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let name = parameter(parts, "app").await?;
        let admin = parts.extensions.get::<Admin>().ok_or(ApiError::Unauthenticated)?;
        let caller = parts.extensions.get::<Caller>().ok_or(ApiError::Unauthenticated)?;
        let app = admin.app(caller, &name)?;
        app.require(if is_read_only(&parts.method) { Role::Viewer } else { Role::Operator })?;
        Ok(app)
    }
}

/// Extracts the `{app}` of the path, and requires the admin role in it.
pub struct AsAdmin(pub AppHandle);

impl<S: Send + Sync> FromRequestParts<S> for AsAdmin {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let app = AppHandle::from_request_parts(parts, state).await?;
        app.require(Role::Admin)?;
        Ok(Self(app))
    }
}
