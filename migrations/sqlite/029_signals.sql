CREATE TABLE TaskSignal (
  -- Taskbell: the signals that no run has taken yet
  id INTEGER PRIMARY KEY AUTOINCREMENT,
  taskId TEXT NOT NULL,
  name TEXT COLLATE RTRIM NOT NULL CHECK (length(name) <= 128),
  data TEXT,
  sentAt TEXT NOT NULL DEFAULT (strftime('%Y-%m-%d %H:%M:%f', 'now')),
  isNew INTEGER NOT NULL DEFAULT 1,
  taskCreated INTEGER
);
CREATE INDEX IX_TaskSignal_task ON TaskSignal (taskId, name, id);
CREATE INDEX IX_TaskSignal_new ON TaskSignal (isNew, id);
