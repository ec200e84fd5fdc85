//! Parses each distinct expression once: many rows share one, and each is read at every round.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use super::CronError;
use super::pattern::Pattern;

/// A pattern takes about 6 kB, mostly croner's table of years.
const CAPACITY: usize = 4096;

static MEMO: LazyLock<Mutex<Memo>> = LazyLock::new(|| Mutex::new(Memo::new(CAPACITY)));

pub(super) fn pattern(expression: &str) -> Result<Arc<Pattern>, CronError> {
    let memo = || MEMO.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(known) = memo().patterns.get(expression) {
        return Ok(known.clone());
    }
    let parsed = Arc::new(Pattern::parse(expression)?);
    memo().keep(parsed.clone());
    Ok(parsed)
}

struct Memo {
    patterns: HashMap<String, Arc<Pattern>>,
    capacity: usize,
}

impl Memo {
    fn new(capacity: usize) -> Memo {
        Memo { patterns: HashMap::new(), capacity }
    }

    fn keep(&mut self, pattern: Arc<Pattern>) {
        if self.patterns.len() >= self.capacity {
            // Rows come round in a cycle, so dropping the oldest would drop the next one needed.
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
        // Other tests share the memo and may evict an entry, but not every time.
        let read = || pattern("7 7 7 7 7 ?").unwrap();
        assert!((0..3).any(|_| Arc::ptr_eq(&read(), &read())));
    }

    #[test]
    fn a_full_memo_makes_room() {
        let mut memo = Memo::new(8);
        for expression in (0..60).map(|minute| format!("{minute} * * * *")) {
            memo.keep(Arc::new(Pattern::parse(&expression).unwrap()));
            assert!(memo.patterns.contains_key(&expression));
            assert!(memo.patterns.len() <= 8);
        }
    }
}
