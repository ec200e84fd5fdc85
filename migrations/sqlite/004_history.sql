CREATE TABLE TaskHistory (
  -- Taskbell: a row for each attempt
  id INTEGER PRIMARY KEY AUTOINCREMENT,
  taskId TEXT COLLATE NOCASE NOT NULL,
  type TEXT NOT NULL,
  round INTEGER NOT NULL,
  shard INTEGER NOT NULL,
  attempt INTEGER NOT NULL,
  outcome TEXT NOT NULL,
  error TEXT,
  note TEXT,
  output TEXT,
  result TEXT,
  data TEXT,
  worker TEXT,
  canaryVersion TEXT,
  via TEXT,
  fencingToken INTEGER,
  roundId TEXT,
  origin TEXT,
  step TEXT,
  shards INTEGER NOT NULL DEFAULT 1,
  scheduledAt TEXT,
  startedAt TEXT,
  endedAt TEXT NOT NULL,
  retryAt TEXT
);
CREATE INDEX IX_TaskHistory_task ON TaskHistory (taskId, id);
