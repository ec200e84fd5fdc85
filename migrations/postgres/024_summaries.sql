CREATE TABLE TaskSummary (
  firstId bigint NOT NULL,
  lastId bigint NOT NULL,
  type varchar(256) COLLATE "C" NOT NULL,
  worker varchar(280) COLLATE "C",
  outcome varchar(32) COLLATE "C" NOT NULL,
  isRetried boolean NOT NULL,
  attempts integer NOT NULL,
  firstStartedAt timestamptz(3) NOT NULL,
  firstEndedAt timestamptz(3) NOT NULL,
  lastEndedAt timestamptz(3) NOT NULL,
  CONSTRAINT Taskbell_TaskSummary PRIMARY KEY (firstId)
);
COMMENT ON TABLE TaskSummary IS 'Taskbell: which attempts each block of the history has, for searches';
