CREATE TABLE TaskAudit (
  -- Taskbell: who changed what, and when
  id INTEGER PRIMARY KEY AUTOINCREMENT,
  at TEXT NOT NULL,
  actor TEXT NOT NULL,
  action TEXT NOT NULL,
  taskId TEXT COLLATE NOCASE,
  detail TEXT NOT NULL
);
CREATE INDEX IX_TaskAudit_task ON TaskAudit (taskId, id);
