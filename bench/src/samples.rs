//! Writes a line `ID DUE STARTED` for each run, with times in microseconds.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use taskbell::{Context, Task, Timestamp};

#[derive(Serialize, Deserialize)]
pub struct Order {
    pub id: u64,
    /// When `save` was called. Lateness counts from here for a task that is scheduled for now.
    pub saved: Option<Timestamp>,
    /// How long the handler takes.
    #[serde(default)]
    pub millis: u64,
}

impl Task for Order {
    const TYPE: &'static str = "order";
}

pub struct Samples(Mutex<BufWriter<File>>);

impl Samples {
    pub fn create(path: &Path) -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self(Mutex::new(BufWriter::new(File::create(path)?)))))
    }

    /// Returns the run's data.
    pub fn record_start(&self, cx: &Context) -> io::Result<Order> {
        let started = Timestamp::now();
        let order: Order = serde_json::from_str(cx.data_json())?;
        self.write(order.id, order.saved.unwrap_or(cx.scheduled_at()), started)?;
        Ok(order)
    }

    pub fn write(&self, id: u64, due: Timestamp, started: Timestamp) -> io::Result<()> {
        let (due, started) = (due.as_microsecond(), started.as_microsecond());
        writeln!(self.0.lock().unwrap(), "{id} {due} {started}")
    }

    pub fn flush(&self) -> io::Result<()> {
        self.0.lock().unwrap().flush()
    }
}
