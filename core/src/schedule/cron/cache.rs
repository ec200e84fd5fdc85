//! Parses each distinct expression once: many rows share one, and each is read at every round.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use super::CronError;
use super::pattern::Pattern;

/// A pattern takes about 6 kB, mostly croner's table of years.
const CAPACITY: usize = 4096;

static CACHE: LazyLock<Mutex<Cache>> = LazyLock::new(|| Mutex::new(Cache::new(CAPACITY)));

pub(super) fn pattern(expression: &str) -> Result<Arc<Pattern>, CronError> {
    let cache = || CACHE.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(known) = cache().patterns.get(expression) {
        return Ok(known.clone());
    }
    let parsed = Arc::new(Pattern::parse(expression)?);
    cache().keep(parsed.clone());
    Ok(parsed)
}

struct Cache {
    patterns: HashMap<String, Arc<Pattern>>,
    capacity: usize,
}

impl Cache {
    fn new(capacity: usize) -> Cache {
        Cache { patterns: HashMap::new(), capacity }
    }

    fn keep(&mut self, pattern: Arc<Pattern>) {
        if self.patterns.len() >= self.capacity {
            // Evict an arbitrary quarter. Rows are read cyclically, so the oldest entry is the next
            // one needed.
            let mut position = 0;
            self.patterns.retain(|_, _| {
                position += 1;
                position % 4 != 0
            });
        }
        self.patterns.insert(pattern.expression.clone(), pattern);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_expression_is_parsed_once() {
        // Other tests share the cache and may evict an entry, but not every time.
        let read = || pattern("7 7 7 7 7 ?").unwrap();
        assert!((0..3).any(|_| Arc::ptr_eq(&read(), &read())));
    }

    #[test]
    fn a_full_cache_makes_room() {
        let mut cache = Cache::new(8);
        for expression in (0..60).map(|minute| format!("{minute} * * * *")) {
            cache.keep(Arc::new(Pattern::parse(&expression).unwrap()));
            assert!(cache.patterns.contains_key(&expression));
            assert!(cache.patterns.len() <= 8);
        }
    }
}
