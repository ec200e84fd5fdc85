CREATE TABLE TaskMigration (
  -- Taskbell: the migrations applied
  version INTEGER NOT NULL PRIMARY KEY,
  name TEXT NOT NULL,
  appliedAt TEXT NOT NULL
);
