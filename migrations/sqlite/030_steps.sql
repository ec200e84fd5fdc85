CREATE TABLE TaskStep (
  -- Taskbell: the steps, delays and waits that runs have stored
  stepsId INTEGER NOT NULL,
  name TEXT NOT NULL,
  state TEXT NOT NULL,
  kind TEXT NOT NULL,
  taskId TEXT NOT NULL,
  attempt INTEGER NOT NULL,
  fencingToken INTEGER NOT NULL,
  mark INTEGER NOT NULL,
  storedAt TEXT NOT NULL DEFAULT (strftime('%Y-%m-%d %H:%M:%f', 'now')),
  waitMillis INTEGER,
  signalName TEXT,
  value TEXT,
  PRIMARY KEY (stepsId, name, state)
);
