CREATE TABLE TaskRun (
  -- Taskbell: the runs of open rounds
  taskId TEXT COLLATE NOCASE NOT NULL,
  shard INTEGER NOT NULL,
  shards INTEGER NOT NULL,
  roundId TEXT NOT NULL,
  round INTEGER NOT NULL,
  scheduledAt TEXT NOT NULL,
  type TEXT NOT NULL,
  canaryVersion TEXT,
  fellBack INTEGER NOT NULL DEFAULT 0,
  mutexId TEXT,
  priority INTEGER NOT NULL,
  state TEXT NOT NULL,
  line TEXT NOT NULL,
  place INTEGER NOT NULL,
  wakeAt TEXT NOT NULL,
  attempt INTEGER NOT NULL DEFAULT 0,
  failures INTEGER NOT NULL DEFAULT 0,
  lostLeases INTEGER NOT NULL DEFAULT 0,
  token INTEGER,
  worker TEXT,
  via TEXT,
  startedAt TEXT,
  PRIMARY KEY (taskId, shard)
);
CREATE INDEX IX_TaskRun_line ON TaskRun (state, line, place, wakeAt);
