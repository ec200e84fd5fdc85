CREATE TABLE TaskSetting (
  -- Taskbell: what every process must agree on
  name TEXT NOT NULL PRIMARY KEY,
  value TEXT NOT NULL
);
