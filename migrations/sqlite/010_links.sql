CREATE TABLE TaskLink (
  -- Taskbell: which tasks run after which
  parentId TEXT COLLATE NOCASE NOT NULL,
  childId TEXT COLLATE NOCASE NOT NULL,
  ordinal INTEGER NOT NULL,
  met INTEGER NOT NULL,
  fresh INTEGER NOT NULL,
  PRIMARY KEY (parentId, childId, ordinal)
);
CREATE INDEX IX_TaskLink_child ON TaskLink (childId);
CREATE INDEX IX_TaskLink_fresh ON TaskLink (fresh);
