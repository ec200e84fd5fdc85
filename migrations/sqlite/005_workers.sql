CREATE TABLE TaskWorker (
  -- Taskbell: workers and their heartbeats
  id TEXT NOT NULL PRIMARY KEY,
  host TEXT NOT NULL,
  pid INTEGER NOT NULL,
  canaryVersion TEXT,
  types TEXT NOT NULL,
  slots INTEGER NOT NULL,
  running INTEGER NOT NULL,
  stopping INTEGER NOT NULL DEFAULT 0,
  app TEXT,
  lockKind TEXT NOT NULL,
  namespace TEXT NOT NULL,
  startedAt TEXT NOT NULL,
  heartbeatAt TEXT NOT NULL,
  aliveUntil TEXT NOT NULL
);
