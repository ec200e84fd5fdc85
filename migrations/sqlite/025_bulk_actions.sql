CREATE TABLE TaskBulk (
  -- Taskbell: actions on all the tasks that match a filter
  id INTEGER PRIMARY KEY AUTOINCREMENT,
  actor TEXT NOT NULL,
  request TEXT NOT NULL,
  activeKey TEXT,
  state TEXT NOT NULL,
  listedTo TEXT,
  total INTEGER NOT NULL,
  changed INTEGER NOT NULL,
  unchanged INTEGER NOT NULL,
  refused INTEGER NOT NULL,
  createdAt TEXT NOT NULL,
  nextAt TEXT NOT NULL,
  endedAt TEXT,
  stoppedBy TEXT,
  UNIQUE (activeKey)
);
