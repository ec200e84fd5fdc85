//! Builds the OpenAPI document from the endpoints' attributes, and adds what they have in common.

use axum::http::Method;
use axum::{Extension, Json};
use utoipa::PartialSchema;
use utoipa::openapi::path::{Operation, ParameterBuilder, ParameterIn};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{
    Content, InfoBuilder, OpenApi, Ref, RefOr, Required, ResponseBuilder, SecurityRequirement,
    Server,
};

use super::PREFIX;
use super::dto::Problem;
use crate::admin::Admin;

const ERROR_DESCRIPTION: &str = "An error: 400 malformed request, 401 no valid token, 403 insufficient role, \
    404 no such app or task, 409 id taken or changed since it was read, 413 body over 1 MiB, \
    422 invalid value, 503 the app's database is unavailable";

/// Get this OpenAPI document
#[utoipa::path(get, path = "/openapi.json", responses((status = OK, body = Object)))]
pub async fn openapi(admin: Extension<Admin>) -> Json<OpenApi> {
    let mut document = super::documented_router().into_openapi();
    document.info = InfoBuilder::new().title("Taskbell").version(env!("CARGO_PKG_VERSION")).build();
    document.servers = Some(vec![Server::new(format!("{}{PREFIX}", admin.config().prefix()))]);
    document.security = Some(vec![SecurityRequirement::new("token", [""; 0])]);
    let components = document.components.get_or_insert_default();
    components
        .add_security_scheme("token", SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
    components.schemas.insert("Problem".into(), Problem::schema());
    for (_, path, operation) in operations(&mut document) {
        add_common_parts(path, operation);
    }
    Json(document)
}

pub fn operations(document: &mut OpenApi) -> impl Iterator<Item = (Method, &str, &mut Operation)> {
    document.paths.paths.iter_mut().flat_map(|(path, item)| {
        let methods = [
            (Method::GET, &mut item.get),
            (Method::POST, &mut item.post),
            (Method::PUT, &mut item.put),
            (Method::PATCH, &mut item.patch),
            (Method::DELETE, &mut item.delete),
        ];
        methods
            .into_iter()
            .filter_map(|(method, operation)| Some((method, path.as_str(), operation.as_mut()?)))
    })
}

/// Adds the path parameters, a 204 response if no other is declared, and the error response.
fn add_common_parts(path: &str, operation: &mut Operation) {
    let names = path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
    let parameters = names.map(|name| {
        let parameter = ParameterBuilder::new().name(name).parameter_in(ParameterIn::Path);
        parameter.required(Required::True).schema(Some(String::schema())).build().into()
    });
    operation.parameters.get_or_insert_default().splice(..0, parameters);

    let responses = &mut operation.responses.responses;
    if responses.is_empty() {
        responses.insert("204".into(), ResponseBuilder::new().into());
    }
    for response in responses.values_mut() {
        if let RefOr::T(response) = response {
            *response = ResponseBuilder::from(response.clone()).description("Done").build();
        }
    }
    let problem = Content::new(Some(Ref::from_schema_name("Problem")));
    let error =
        ResponseBuilder::new().description(ERROR_DESCRIPTION).content("application/json", problem);
    responses.insert("default".into(), error.into());
}
