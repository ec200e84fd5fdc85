CREATE TABLE TaskRequest (
  -- Taskbell: extra rounds that operators have asked for
  id INTEGER PRIMARY KEY AUTOINCREMENT,
  taskId TEXT COLLATE NOCASE NOT NULL,
  roundId TEXT,
  request TEXT NOT NULL
);
CREATE INDEX IX_TaskRequest_task ON TaskRequest (taskId, id);
