//! The command line's way to the API: a server, or the same routes in this process.

mod choice;
mod transport;

use anyhow::Result;
use axum::http::Method;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::choice::Choice;
use self::transport::Transport;
use super::exit::{Exit, Failure};
use super::screen;
use crate::admin::LARGEST_PAGE;
use crate::web::api::CHANGED_HEADER;
use crate::web::api::dto::{AppView, BulkResult, List, Paged, Verbatim};
use crate::web::paths::escaped;

/// The API of one app. Paths start below `/apps/{app}/`.
pub struct Link {
    transport: Transport,
    app: String,
    wants_json: bool,
}

/// How much of a list to show.
#[derive(clap::Args)]
pub struct Extent {
    /// The most rows to show
    #[arg(long, short = 'n', value_name = "N", default_value_t = 50)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    /// Show every row
    #[arg(long, conflicts_with = "limit")]
    all: bool,
    /// Go on from the `next` that --json printed
    #[arg(long, value_name = "NEXT")]
    cursor: Option<String>,
}

impl Choice {
    pub async fn with_link(&self, work: impl AsyncFnOnce(&Link) -> Result<()>) -> Result<()> {
        let transport = self.transport()?;
        let app = match self.app() {
            Some(app) => app,
            None => only_app(&transport).await?,
        };
        let link = Link { transport, app, wants_json: self.json };
        let done = work(&link).await;
        link.transport.flush().await;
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
        Exit::Other.because(format!("the answer is not that of Taskbell's API: {error}"))
    })
}

fn json(body: &impl Serialize) -> Result<Vec<u8>, Failure> {
    serde_json::to_vec(body).map_err(|error| Exit::Invalid.because(error))
}

impl Link {
    pub async fn get(&self, path: &str) -> Result<String, Failure> {
        self.transport.send(Method::GET, &self.below_app(path), Vec::new()).await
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
        self.transport.send(method, &self.below_app(path), json(body)?).await
    }

    /// Says whether it changed anything.
    pub async fn operate(
        &self,
        method: Method,
        path: &str,
        body: &impl Serialize,
    ) -> Result<bool, Failure> {
        let (headers, _) = self.transport.call(method, &self.below_app(path), json(body)?).await?;
        Ok(headers.get(CHANGED_HEADER).is_none_or(|it| it != "false"))
    }

    fn below_app(&self, path: &str) -> String {
        format!("/apps/{}/{path}", escaped(&self.app))
    }

    /// Prints the API's own JSON if that was asked for, and else as `for_people` does.
    pub fn show<T: DeserializeOwned>(
        &self,
        json: &str,
        for_people: impl FnOnce(&T) -> Result<()>,
    ) -> Result<T> {
        let value = read(json)?;
        match self.wants_json {
            true => super::print(&screen::plain_json(json))?,
            false => for_people(&value)?,
        }
        Ok(value)
    }

    /// Joins pages until `extent` is met.
    pub async fn show_list<Item: DeserializeOwned>(
        &self,
        path: &str,
        query: &impl Serialize,
        extent: &Extent,
        for_people: impl FnOnce(&[Item]) -> Result<()>,
    ) -> Result<()> {
        let most = if extent.all { usize::MAX } else { extent.limit as usize };
        let query = serde_html_form::to_string(query)?;
        let mut list = Paged::<Verbatim> { items: Vec::new(), next: extent.cursor.clone() };
        loop {
            let limit = LARGEST_PAGE.min(most - list.items.len());
            let cursor = escaped(list.next.as_deref().unwrap_or_default());
            let page: Paged<_> =
                self.read(&format!("{path}?limit={limit}&cursor={cursor}&{query}")).await?;
            list.items.extend(page.items);
            list.next = page.next;
            if list.next.is_none() || list.items.len() >= most {
                break;
            }
        }
        let shown = self.show(&serde_json::to_string(&list)?, |list: &Paged<Item>| {
            for_people(&list.items)?;
            if list.next.is_some() {
                screen::aside("note: there may be more; raise --limit, or pass --all");
            }
            Ok(())
        });
        shown.map(drop)
    }

    /// Changes each by itself, and exits as the first that failed. `done` is what to say of one.
    pub async fn change_each(
        &self,
        ids: &[String],
        done: &str,
        change: impl AsyncFn(&str) -> Result<bool, Failure>,
    ) -> Result<()> {
        let (mut results, mut exit) = (Vec::new(), None);
        let mut left = ids.iter().enumerate().filter(|(at, id)| !ids[..*at].contains(id));
        for (_, id) in left.by_ref() {
            let failure = match change(id).await {
                Err(failure) => failure,
                Ok(changed) => {
                    results.push(BulkResult { id: id.clone(), status: 204, changed, error: None });
                    if !self.wants_json {
                        screen::line(&format!(
                            "{id}: {}",
                            if changed { done } else { "unchanged" }
                        ))?;
                    }
                    continue;
                }
            };
            screen::aside(&format!("error: {id}: {failure}"));
            exit.get_or_insert(failure.exit);
            let status = failure.status.map_or(0, |status| status.as_u16());
            results.push(BulkResult {
                id: id.clone(),
                status,
                changed: false,
                error: Some(failure.problem),
            });
            // The others would fare no better.
            if matches!(failure.exit, Exit::Refused | Exit::Unreachable) {
                break;
            }
        }
        if let untried @ 1.. = left.count() {
            screen::aside(&format!("note: {untried} more not tried"));
        }
        if self.wants_json {
            screen::json(&List { items: results })?;
        }
        exit.map_or(Ok(()), |exit| Err(exit.into()))
    }
}
