//! The JSON log format: one flat object on each line.

use std::fmt;

use jiff::Timestamp;
use serde_json::{Map, Value};
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::fmt::format::{JsonFields, Writer};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormattedFields};
use tracing_subscriber::registry::LookupSpan;

/// Merges span fields with event fields. The JSON format of `tracing_subscriber` nests span fields,
/// so users would have to search for `task` in two places.
pub(super) struct Flat;

#[derive(Default)]
struct Fields(Map<String, Value>);

impl<S: Subscriber + for<'a> LookupSpan<'a>> FormatEvent<S, JsonFields> for Flat {
    fn format_event(
        &self,
        context: &FmtContext<'_, S, JsonFields>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let mut fields = Fields::default();
        for span in context.event_scope().into_iter().flat_map(|scope| scope.from_root()) {
            if let Some(json) = span.extensions().get::<FormattedFields<JsonFields>>() {
                fields.0.extend(serde_json::from_str::<Map<_, _>>(json).unwrap_or_default());
            }
        }
        fields.0.retain(|name, _| !name.starts_with("otel."));
        event.record(&mut fields);
        writeln!(writer, "{}", fields.line(*event.metadata().level()))
    }
}

pub(super) fn error_line(message: String) -> String {
    Fields(Map::from_iter([("message".into(), message.into())])).line(Level::ERROR)
}

impl Fields {
    fn line(mut self, level: Level) -> String {
        self.0.insert("time".into(), format!("{:.3}", Timestamp::now()).into());
        self.0.insert("level".into(), level.as_str().to_lowercase().into());
        Value::from(self.0).to_string()
    }

    fn set(&mut self, field: &Field, value: impl Into<Value>) {
        self.0.insert(field.name().into(), value.into());
    }
}

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.set(field, format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.set(field, value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.set(field, value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.set(field, value);
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.set(field, value);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.set(field, value);
    }
}
