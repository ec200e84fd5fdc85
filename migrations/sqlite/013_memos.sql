CREATE TABLE TaskMemo (
  -- Taskbell: what servers have counted, and which alerts they have sent
  name TEXT NOT NULL PRIMARY KEY,
  version INTEGER NOT NULL,
  value TEXT NOT NULL
);
