CREATE TABLE TaskStat (
  -- Taskbell: the history, summed by time and type
  minutes INTEGER NOT NULL,
  startsAt TEXT NOT NULL,
  type TEXT NOT NULL,
  succeeded INTEGER NOT NULL,
  failed INTEGER NOT NULL,
  failedAttempts INTEGER NOT NULL,
  totalMillis INTEGER NOT NULL,
  longestMillis INTEGER NOT NULL,
  lateness TEXT NOT NULL,
  PRIMARY KEY (minutes, startsAt, type)
);
CREATE INDEX IX_TaskStat_type ON TaskStat (type, minutes, startsAt);
