//! Which workers a run may go to, and the queue that leads to them.

use std::fmt;

use crate::name::{Name, digest};

const QUEUE_NAME_BYTES: usize = 255;
const OWN_QUEUE_MARK: &str = "#own";

/// The workers that a run may go to: those of one task type and version, or a single worker.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Route {
    pub task_type: Name,
    /// `None` means the stable workers.
    pub canary: Option<Name>,
    /// Just this worker, whatever its version.
    pub worker: Option<String>,
}

/// Identifies a queue: a route and a priority.
pub type QueueKey = (Route, u8);

impl Route {
    pub fn new(task_type: &str, canary: Option<&str>) -> Self {
        Self { task_type: Name::fold(task_type), canary: Name::optional(canary), worker: None }
    }

    pub fn at_version(&self, canary: Option<Name>) -> Self {
        Self { task_type: self.task_type.clone(), canary, worker: None }
    }

    pub fn to_worker(&self, id: &str) -> Self {
        Self { worker: Some(id.to_owned()), ..self.at_version(None) }
    }

    /// The route as one string for an index. Names have no control characters, so tabs can separate
    /// them.
    pub fn key(&self) -> String {
        match (&self.worker, &self.canary) {
            (Some(worker), _) => format!("{}\t\t{worker}", self.task_type),
            (None, Some(version)) => format!("{}\t{version}", self.task_type),
            (None, None) => self.task_type.to_string(),
        }
    }

    pub fn from_key(key: &str) -> Self {
        let mut parts = key.splitn(3, '\t');
        let shared = Self::new(parts.next().unwrap_or(key), parts.next());
        Self { worker: parts.next().map(str::to_owned), ..shared }
    }

    /// `<namespace>.<app>.<type>`, then `@<version>` for a canary or `@<worker>#own` for a worker.
    ///
    /// A name that is too long, or that holds a character we reserve or RabbitMQ drops, is cut
    /// and gets `#` and a hash, so no two routes share a queue.
    pub fn queue_name(&self, namespace: &str, app: &str) -> String {
        let task_type = self.task_type.as_str();
        let who = self.worker.as_deref().or(self.canary.as_ref().map(Name::as_str));
        let mark = if self.worker.is_some() { OWN_QUEUE_MARK } else { "" };
        let name = match who {
            Some(who) => format!("{namespace}.{app}.{task_type}@{who}"),
            None => format!("{namespace}.{app}.{task_type}"),
        };
        let who = who.unwrap_or("");
        let room = QUEUE_NAME_BYTES - mark.len();
        let unfit = |c: char| c == '@' || c == '#' || c.is_control();
        if name.len() <= room && !task_type.contains(unfit) && !who.contains(unfit) {
            return name + mark;
        }
        let hash = digest(&[namespace, app, task_type, who]);
        let mut name = name.replace(char::is_control, "_");
        name.truncate(name.floor_char_boundary(room - hash.len() - 1));
        format!("{name}#{hash}{mark}")
    }
}

/// Whether a queue belongs to a single worker, and so is useless once that worker has gone.
pub fn is_own_queue(name: &str) -> bool {
    name.ends_with(OWN_QUEUE_MARK)
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "type `{}`", self.task_type)?;
        if let Some(version) = &self.canary {
            write!(f, " at canary version `{version}`")?;
        }
        if let Some(worker) = &self.worker {
            write!(f, " on worker {worker}")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn queue(task_type: &str, canary: Option<&str>) -> String {
        Route::new(task_type, canary).queue_name("taskbell", "shop")
    }

    #[test]
    fn a_queue_is_named_for_its_route() {
        assert_eq!(queue(" Order.Expire ", Some("")), "taskbell.shop.order.expire");
        assert_eq!(queue("report", Some("V2")), "taskbell.shop.report@v2");
    }

    #[test]
    fn no_two_routes_share_a_queue() {
        let long = "对".repeat(255);
        let names = [
            queue("a", Some("b")),
            queue("a@b", None),
            queue("a@b", Some("c")),
            queue("a", Some("b@c")),
            queue("a\nb", None),
            queue("a_b", None),
            queue(&format!("{long}账"), None),
            queue(&format!("{long}单"), None),
            queue(&format!("{long}单"), Some("v2")),
        ];
        assert_eq!(names.iter().collect::<HashSet<_>>().len(), names.len());
        assert!(names.iter().all(|name| name.len() <= 255 && !name.contains('\n')));
    }

    #[test]
    fn a_key_gives_its_route_back() {
        for route in [Route::new("a b", None), Route::new("a@b", Some("1.2/x"))] {
            assert_eq!(Route::from_key(&route.key()), route);
        }
    }
}
