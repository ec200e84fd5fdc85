CREATE TABLE TaskSummary (
  -- Taskbell: which attempts each block of the history has, for searches
  firstId INTEGER NOT NULL,
  lastId INTEGER NOT NULL,
  type TEXT NOT NULL,
  worker TEXT,
  outcome TEXT NOT NULL,
  isRetried INTEGER NOT NULL,
  attempts INTEGER NOT NULL,
  firstStartedAt TEXT NOT NULL,
  firstEndedAt TEXT NOT NULL,
  lastEndedAt TEXT NOT NULL,
  PRIMARY KEY (firstId)
);
