CREATE TABLE TaskControl (
  -- Taskbell: holds, drains, limits, rollouts and calendars
  kind TEXT NOT NULL,
  name TEXT NOT NULL,
  value TEXT NOT NULL,
  PRIMARY KEY (kind, name)
);
