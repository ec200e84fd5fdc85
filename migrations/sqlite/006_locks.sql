CREATE TABLE TaskLock (
  -- Taskbell: mutexes, when there is no lock service
  mutexId TEXT NOT NULL PRIMARY KEY,
  owner TEXT NOT NULL,
  expiresAt TEXT NOT NULL
);
