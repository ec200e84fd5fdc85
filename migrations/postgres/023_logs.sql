CREATE TABLE TaskLog (
  fencingToken bigint NOT NULL,
  startsAt bigint NOT NULL,
  endsAt bigint NOT NULL,
  takeovers integer NOT NULL,
  isLast boolean NOT NULL,
  writtenAt timestamptz(3) NOT NULL,
  content text NOT NULL,
  CONSTRAINT Taskbell_TaskLog PRIMARY KEY (fencingToken, startsAt)
);
COMMENT ON TABLE TaskLog IS 'Taskbell: the logs that are too long for the history, in chunks';
