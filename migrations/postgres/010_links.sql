CREATE TABLE TaskLink (
  parentId varchar(256) COLLATE "C" NOT NULL,
  childId varchar(256) COLLATE "C" NOT NULL,
  ordinal integer NOT NULL,
  options text,
  state varchar(16) COLLATE "C" NOT NULL,
  succeeded boolean NOT NULL DEFAULT FALSE,
  failed boolean NOT NULL DEFAULT FALSE,
  mended boolean NOT NULL DEFAULT FALSE,
  fresh smallint NOT NULL,
  news text,
  linkedAt timestamptz(3),
  parentRound integer,
  parentScheduledAt timestamptz(3),
  CONSTRAINT Taskbell_TaskLink PRIMARY KEY (parentId, childId, ordinal)
);
CREATE INDEX IX_TaskLink_child ON TaskLink (childId);
CREATE INDEX IX_TaskLink_fresh ON TaskLink (fresh);
COMMENT ON TABLE TaskLink IS 'Taskbell: which tasks run after which';
