CREATE TABLE TaskLog (
  -- Taskbell: the logs that are too long for the history, in chunks
  fencingToken INTEGER NOT NULL,
  startsAt INTEGER NOT NULL,
  endsAt INTEGER NOT NULL,
  takeovers INTEGER NOT NULL,
  isLast INTEGER NOT NULL,
  writtenAt TEXT NOT NULL,
  content TEXT NOT NULL,
  PRIMARY KEY (fencingToken, startsAt)
);
