//! Exports spans by OTLP over HTTP, if the `OTEL_…` variables enable that.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, bail};
use opentelemetry::Key;
use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider, SpanData, SpanExporter};
use tracing::{info, warn};
use url::Url;

const LAST_EXPORT_TIMEOUT: Duration = Duration::from_secs(3);

/// The exporter of spans. Dropping it sends the remaining ones.
pub struct Traces(SdkTracerProvider);

impl Traces {
    pub fn start() -> Result<Option<Self>> {
        if !is_enabled(|name| std::env::var(name).ok())? {
            return Ok(None);
        }
        let exporter = opentelemetry_otlp::SpanExporter::builder().with_http().build()?;
        let exporter = Exporter { inner: exporter, is_failing: AtomicBool::new(false) };
        let provider = SdkTracerProvider::builder().with_resource(resource());
        Ok(Some(Self(provider.with_batch_exporter(exporter).build())))
    }

    pub fn tracer(&self) -> SdkTracer {
        self.0.tracer("taskbell")
    }
}

impl Drop for Traces {
    fn drop(&mut self) {
        let _ = self.0.shutdown_with_timeout(LAST_EXPORT_TIMEOUT);
    }
}

fn is_enabled(variable: impl Fn(&str) -> Option<String>) -> Result<bool> {
    let read = |name: &str| {
        let value = variable(name)?.trim().to_lowercase();
        (!value.is_empty()).then(|| (name.to_owned(), value))
    };
    let otlp = |setting: &str| {
        let general = || read(&format!("OTEL_EXPORTER_OTLP_{setting}"));
        read(&format!("OTEL_EXPORTER_OTLP_TRACES_{setting}")).or_else(general)
    };
    if read("OTEL_SDK_DISABLED").is_some_and(|(_, value)| value == "true") {
        return Ok(false);
    }
    match read("OTEL_TRACES_EXPORTER") {
        None if otlp("ENDPOINT").is_none() => return Ok(false),
        Some((_, value)) if value == "none" => return Ok(false),
        Some((name, value)) if value.split(',').all(|exporter| exporter.trim() != "otlp") => {
            bail!("{name}: only otlp is supported")
        }
        _ => {}
    }
    if let Some((name, _)) = otlp("PROTOCOL").filter(|(_, value)| value != "http/protobuf") {
        bail!("{name}: only http/protobuf is supported, which collectors take on port 4318");
    }
    let is_http = |url: &str| Url::parse(url).is_ok_and(|url| url.scheme().starts_with("http"));
    // Check this here, because the exporter's own error would quote the URL and any password in it.
    let is_uri = |url: &str| url.parse::<axum::http::Uri>().is_ok();
    if let Some((name, _)) = otlp("ENDPOINT").filter(|(_, url)| !is_http(url) || !is_uri(url)) {
        bail!("{name}: expected a URL such as http://collector:4318");
    }
    Ok(true)
}

fn resource() -> Resource {
    let detected = Resource::builder().build();
    match detected.get(&Key::new("service.name")) {
        Some(name) if !name.as_str().starts_with("unknown_service") => detected,
        _ => Resource::builder().with_service_name("taskbell").build(),
    }
}

/// Logs each outage of the collector once.
#[derive(Debug)]
struct Exporter {
    inner: opentelemetry_otlp::SpanExporter,
    is_failing: AtomicBool,
}

impl SpanExporter for Exporter {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let result = self.inner.export(batch).await;
        match (&result, self.is_failing.swap(result.is_err(), Ordering::Relaxed)) {
            (Err(error), false) => {
                warn!(%error, "cannot export traces; check OTEL_EXPORTER_OTLP_ENDPOINT");
            }
            (Ok(()), true) => info!("can export traces again"),
            _ => {}
        }
        result
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.inner.shutdown_with_timeout(timeout)
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.inner.set_resource(resource);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ENDPOINT: (&str, &str) = ("OTEL_EXPORTER_OTLP_ENDPOINT", "http://collector:4318");

    fn enabled(pairs: &[(&str, &str)]) -> Result<bool, String> {
        let find =
            |name: &str| pairs.iter().find(|pair| pair.0 == name).map(|pair| pair.1.to_owned());
        is_enabled(find).map_err(|error| error.to_string())
    }

    #[test]
    fn export_is_off_unless_a_variable_enables_it() {
        assert_eq!(enabled(&[("OTEL_SERVICE_NAME", "shop"), (ENDPOINT.0, " ")]), Ok(false));
        assert_eq!(enabled(&[ENDPOINT, ("OTEL_SDK_DISABLED", "TRUE")]), Ok(false));
        assert_eq!(enabled(&[ENDPOINT, ("OTEL_TRACES_EXPORTER", "none")]), Ok(false));
        assert_eq!(enabled(&[ENDPOINT]), Ok(true));
        assert_eq!(enabled(&[("OTEL_TRACES_EXPORTER", "console, otlp")]), Ok(true));
    }

    #[test]
    fn an_error_names_the_unsupported_variable() {
        for variable in [
            ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"),
            ("OTEL_TRACES_EXPORTER", "zipkin"),
            ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "collector:4318"),
            ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "http://u:hunter2 @collector"),
        ] {
            let error = enabled(&[ENDPOINT, variable]).unwrap_err();
            assert!(error.starts_with(variable.0) && !error.contains("hunter2"), "{error}");
        }
    }
}
