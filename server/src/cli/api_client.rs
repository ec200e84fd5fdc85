//! The command line's API client. It calls a server, or the same HTTP routes in this process.

mod connection;
mod transport;

use anyhow::Result;
use axum::http::Method;
use serde::Serialize;
use serde::de::DeserializeOwned;
use taskbell_core::time::zone;

pub use self::connection::ConnectionArgs;
use self::transport::Transport;
use super::exit::{Exit, Failure, invalid};
use super::terminal;
use crate::admin::MAX_PAGE_SIZE;
use crate::escape::escape_json;
use crate::paths::percent_encode;
use crate::web::api::CHANGED_HEADER;
use crate::web::api::dto::{AppView, BulkResult, List, Paged, RawJson};

/// A client for one app's API. Paths are relative to `/apps/{app}/`.
pub struct ApiClient {
    transport: Transport,
    app: String,
    pub wants_json: bool,
    /// The zone of the times that the user types.
    pub time_zone: Option<String>,
}

/// The flags that select which part of a list to show.
#[derive(clap::Args)]
pub struct PageArgs {
    /// The maximum number of rows to show
    #[arg(long, short = 'n', value_name = "N", default_value_t = 50)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    /// Show every row
    #[arg(long, conflicts_with = "limit")]
    all: bool,
    /// Continue from the `next` cursor that --json printed
    #[arg(long, value_name = "NEXT")]
    cursor: Option<String>,
}

impl ConnectionArgs {
    pub async fn with_client(
        &self,
        work: impl AsyncFnOnce(&ApiClient) -> Result<()>,
    ) -> Result<()> {
        let time_zone = self.zone_name();
        if let Some(name) = &time_zone {
            terminal::use_zone(zone::parse(name).map_err(invalid("--time-zone"))?);
        }
        let transport = self.transport()?;
        let app = match self.app() {
            Some(app) => app,
            None => only_app(&transport).await?,
        };
        let client = ApiClient { transport, app, wants_json: self.json, time_zone };
        let done = work(&client).await;
        client.transport.flush().await;
        done
    }
}

async fn only_app(transport: &Transport) -> Result<String> {
    let apps: List<AppView> = read(&transport.send(Method::GET, "/apps", Vec::new()).await?)?;
    let names: Vec<_> = apps.items.into_iter().map(|app| app.name).collect();
    Err(match &names[..] {
        [only] => return Ok(only.clone()),
        [] => Exit::NotFound.because("the server has no app in which this token has a role"),
        _ => Exit::Invalid.because(format!("choose an app with --app: {}", names.join(", "))),
    })?
}

pub fn read<T: DeserializeOwned>(json: &str) -> Result<T, Failure> {
    serde_json::from_str(json).map_err(|error| {
        Exit::Other.because(format!("the response is not from Taskbell's API: {error}"))
    })
}

fn json(body: &impl Serialize) -> Result<Vec<u8>, Failure> {
    serde_json::to_vec(body).map_err(|error| Exit::Invalid.because(error))
}

impl ApiClient {
    /// Otherwise this process uses the database itself.
    pub fn has_server(&self) -> bool {
        matches!(self.transport, Transport::Server { .. })
    }

    pub async fn get(&self, path: &str) -> Result<String, Failure> {
        self.transport.send(Method::GET, &self.app_path(path), Vec::new()).await
    }

    pub async fn read<T: DeserializeOwned>(&self, path: &str) -> Result<T, Failure> {
        read(&self.get(path).await?)
    }

    pub async fn send(
        &self,
        method: Method,
        path: &str,
        body: &impl Serialize,
    ) -> Result<String, Failure> {
        self.transport.send(method, &self.app_path(path), json(body)?).await
    }

    /// Sends a request, and returns whether it changed anything.
    pub async fn send_change(
        &self,
        method: Method,
        path: &str,
        body: &impl Serialize,
    ) -> Result<bool, Failure> {
        let (headers, _) = self.transport.call(method, &self.app_path(path), json(body)?).await?;
        Ok(headers.get(CHANGED_HEADER).is_none_or(|value| value != "false"))
    }

    fn app_path(&self, path: &str) -> String {
        format!("/apps/{}/{path}", percent_encode(&self.app))
    }

    /// Prints the API's JSON if `--json` was given, and otherwise calls `print_text`.
    pub fn show<T: DeserializeOwned>(
        &self,
        json: &str,
        print_text: impl FnOnce(&T) -> Result<()>,
    ) -> Result<T> {
        let value = read(json)?;
        match self.wants_json {
            true => super::print(&escape_json(json))?,
            false => print_text(&value)?,
        }
        Ok(value)
    }

    /// Fetches as many pages as `paging` asks for, and prints them as one list.
    pub async fn show_list<Item: DeserializeOwned>(
        &self,
        path: &str,
        query: &impl Serialize,
        paging: &PageArgs,
        print_text: impl FnOnce(&[Item]) -> Result<()>,
    ) -> Result<()> {
        let max_rows = if paging.all { usize::MAX } else { paging.limit as usize };
        let query = serde_html_form::to_string(query)?;
        let mut list = Paged::<RawJson> {
            items: Vec::new(),
            next: paging.cursor.clone(),
            previous: None,
            total: 0,
            is_total_exact: true,
        };
        let progress = terminal::progress(0);
        loop {
            let limit = MAX_PAGE_SIZE.min(max_rows - list.items.len());
            let cursor = percent_encode(list.next.as_deref().unwrap_or_default());
            let page: Paged<_> =
                self.read(&format!("{path}?limit={limit}&cursor={cursor}&{query}")).await?;
            if list.items.is_empty() {
                (list.previous, list.total, list.is_total_exact) =
                    (page.previous, page.total, page.is_total_exact);
            }
            list.items.extend(page.items);
            list.next = page.next;
            if list.next.is_none() || list.items.len() >= max_rows {
                break;
            }
            progress.set_length(list.total.max(list.items.len() as u64));
            progress.set_position(list.items.len() as u64);
        }
        drop(progress);
        let shown = self.show(&serde_json::to_string(&list)?, |list: &Paged<Item>| {
            print_text(&list.items)?;
            if list.next.is_some() {
                let over = if list.is_total_exact { "" } else { "over " };
                terminal::note(&format!(
                    "{} of {over}{} shown; raise --limit, or pass --all",
                    list.items.len(),
                    list.total
                ));
            }
            Ok(())
        });
        shown.map(drop)
    }

    /// Sends one change, and prints `done` for its subject if it changed anything.
    pub async fn change(
        &self,
        subject: &str,
        done: &str,
        method: Method,
        path: &str,
        body: &impl Serialize,
    ) -> Result<()> {
        let change = async |_: &str| self.send_change(method.clone(), path, body).await;
        self.change_each(&[subject.to_owned()], done, change).await
    }

    /// Applies `change` to each id separately, and prints `done` for each one that changed. The
    /// first failure decides the exit code.
    pub async fn change_each(
        &self,
        ids: &[String],
        done: &str,
        change: impl AsyncFn(&str) -> Result<bool, Failure>,
    ) -> Result<()> {
        let mut results = Vec::new();
        let mut exit = None;
        let mut left = ids.iter().enumerate().filter(|(at, id)| !ids[..*at].contains(id));
        let progress = terminal::progress(ids.len() as u64);
        for (index, id) in left.by_ref() {
            if index > 0 {
                progress.set_position(index as u64);
            }
            let failure = match change(id).await {
                Err(failure) => failure,
                Ok(changed) => {
                    results.push(BulkResult { id: id.clone(), status: 204, changed, error: None });
                    if !self.wants_json {
                        let line = format!("{id}: {}", if changed { done } else { "unchanged" });
                        progress.suspend(|| terminal::line(&line))?;
                    }
                    continue;
                }
            };
            progress.suspend(|| terminal::eprint_line(&format!("error: {id}: {failure}")));
            exit.get_or_insert(failure.exit);
            let status = failure.status.map_or(0, |status| status.as_u16());
            results.push(BulkResult {
                id: id.clone(),
                status,
                changed: false,
                error: Some(failure.problem),
            });
            // The remaining requests would fail in the same way.
            if matches!(failure.exit, Exit::Refused | Exit::Unreachable) {
                break;
            }
        }
        drop(progress);
        if let untried @ 1.. = left.count() {
            terminal::note(&format!("{untried} more not tried"));
        }
        if self.wants_json {
            terminal::json(&List { items: results })?;
        }
        exit.map_or(Ok(()), |exit| Err(exit.into()))
    }
}
