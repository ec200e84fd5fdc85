CREATE TABLE TaskStat (
  minutes integer NOT NULL,
  startsAt timestamptz(3) NOT NULL,
  type varchar(256) COLLATE "C" NOT NULL,
  succeeded bigint NOT NULL,
  failed bigint NOT NULL,
  failedAttempts bigint NOT NULL,
  totalMillis bigint NOT NULL,
  longestMillis bigint NOT NULL,
  lateness text NOT NULL,
  CONSTRAINT Taskbell_TaskStat PRIMARY KEY (minutes, startsAt, type)
);
CREATE INDEX IX_TaskStat_type ON TaskStat (type, minutes, startsAt);
COMMENT ON TABLE TaskStat IS 'Taskbell: the history, summed by time and type';
