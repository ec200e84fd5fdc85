//! Which workers a run may go to, and the queue that leads to them.

use std::fmt;

use crate::name::{Name, digest};

const QUEUE_NAME_BYTES: usize = 255;

/// A task type, and the canary version whose workers serve it (none: the stable workers).
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Route {
    pub task_type: Name,
    pub canary: Option<Name>,
}

impl Route {
    pub fn new(task_type: &str, canary: Option<&str>) -> Self {
        Self { task_type: Name::fold(task_type), canary: Name::optional(canary) }
    }

    pub fn stable(&self) -> Self {
        Self { task_type: self.task_type.clone(), canary: None }
    }

    /// The route as one indexable text. Names hold no control characters, so a tab can part them.
    pub fn key(&self) -> String {
        match &self.canary {
            Some(version) => format!("{}\t{version}", self.task_type),
            None => self.task_type.to_string(),
        }
    }

    pub fn from_key(key: &str) -> Self {
        match key.split_once('\t') {
            Some((task_type, version)) => Self::new(task_type, Some(version)),
            None => Self::new(key, None),
        }
    }

    /// `<namespace>.<app>.<type>`, then `@<version>` for a canary.
    ///
    /// A name that is too long, or that holds a character we reserve or RabbitMQ drops, is cut
    /// and ends in `#` and a hash, so no two routes share a queue.
    pub fn queue_name(&self, namespace: &str, app: &str) -> String {
        let task_type = self.task_type.as_str();
        let version = self.canary.as_ref().map_or("", Name::as_str);
        let mut name = format!("{namespace}.{app}.{task_type}");
        if self.canary.is_some() {
            name = format!("{name}@{version}");
        }
        let unfit = |c: char| c == '@' || c == '#' || c.is_control();
        if name.len() <= QUEUE_NAME_BYTES && !task_type.contains(unfit) && !version.contains(unfit)
        {
            return name;
        }
        let hash = digest(&[namespace, app, task_type, version]);
        let mut name = name.replace(char::is_control, "_");
        name.truncate(name.floor_char_boundary(QUEUE_NAME_BYTES - hash.len() - 1));
        format!("{name}#{hash}")
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "type `{}`", self.task_type)?;
        self.canary.iter().try_for_each(|version| write!(f, " at canary version `{version}`"))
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
