CREATE TABLE TaskLink (
  -- Taskbell: which tasks run after which
  parentId TEXT COLLATE NOCASE NOT NULL,
  childId TEXT COLLATE NOCASE NOT NULL,
  ordinal INTEGER NOT NULL,
  options TEXT,
  state TEXT NOT NULL,
  succeeded INTEGER NOT NULL DEFAULT 0,
  failed INTEGER NOT NULL DEFAULT 0,
  mended INTEGER NOT NULL DEFAULT 0,
  fresh INTEGER NOT NULL,
  PRIMARY KEY (parentId, childId, ordinal)
);
CREATE INDEX IX_TaskLink_child ON TaskLink (childId);
CREATE INDEX IX_TaskLink_fresh ON TaskLink (fresh);
