CREATE TABLE Task (
  id varchar(256) COLLATE "C" NOT NULL,
  type varchar(256) COLLATE "C" NOT NULL,
  firstTriggerTime timestamptz(3),
  cronString varchar(1000) COLLATE "C",
  dataMap text,
  nextTriggerTime timestamptz(3),
  round integer NOT NULL DEFAULT 0,
  createTime timestamptz(3) NOT NULL DEFAULT date_trunc('milliseconds', statement_timestamp()),
  timeZoneId varchar(64) COLLATE "C" DEFAULT 'GMT',
  mutexId varchar(128) COLLATE "C",
  canaryVersion varchar(20) COLLATE "C",
  contextMap text,
  status integer DEFAULT 0,
  priority integer NOT NULL DEFAULT 2,
  options text,
  groupId varchar(128) COLLATE "C",
  openRound varchar(36) COLLATE "C",
  openRuns integer NOT NULL DEFAULT 0,
  failedRuns integer NOT NULL DEFAULT 0,
  endedRuns integer NOT NULL DEFAULT 0,
  cancelled boolean NOT NULL DEFAULT FALSE,
  debounceUntil timestamptz(3),
  debounceAt timestamptz(3),
  requested boolean NOT NULL DEFAULT FALSE,
  firstSeenAt timestamptz(3),
  lastFailedAt timestamptz(3),
  insertOrder bigint NOT NULL DEFAULT nextval('TaskOrder'),
  declaration varchar(32) COLLATE "C",
  scheduleSeen varchar(33) COLLATE "C",
  schedulePlan varchar(500) COLLATE "C",
  -- One generated column cannot use another, and each statement parses their expressions again. So
  -- the long ones are in functions.
  scheduleKey text COLLATE "C" GENERATED ALWAYS AS (
    taskbell_schedule_key(cronString, timeZoneId, options, firstTriggerTime, scheduleSeen)) STORED,
  lane smallint GENERATED ALWAYS AS (
    taskbell_lane(openRound, status, priority, nextTriggerTime, schedulePlan, scheduleSeen,
      CASE WHEN cronString <> '' OR scheduleSeen IS NOT NULL
      THEN taskbell_schedule_key(cronString, timeZoneId, options, firstTriggerTime, scheduleSeen) END,
      99)) STORED,
  waitingLane smallint GENERATED ALWAYS AS (
    taskbell_lane(openRound, status, priority, nextTriggerTime, schedulePlan, scheduleSeen,
      CASE WHEN cronString <> '' OR scheduleSeen IS NOT NULL
      THEN taskbell_schedule_key(cronString, timeZoneId, options, firstTriggerTime, scheduleSeen) END,
      14)) STORED,
  typeKey text COLLATE "C" GENERATED ALWAYS AS (taskbell_lower(btrim(type, E' \t\r\n\u00A0\u3000'))) STORED,
  -- It is empty instead of NULL, because after IS NULL the planner sorts the index's later columns.
  canaryKey text COLLATE "C" GENERATED ALWAYS AS (
    COALESCE(taskbell_lower(btrim(canaryVersion, E' \t\r\n\u00A0\u3000')), '')) STORED,
  groupKey text COLLATE "C" GENERATED ALWAYS AS (rtrim(COALESCE(groupId, ''))) STORED,
  finishKey timestamptz(3) GENERATED ALWAYS AS (
    taskbell_finish_key(options, status, cronString, nextTriggerTime)) STORED,
  -- Options that name `ordered` and cannot be read count as ordered, so that an invalid task is not
  -- overtaken.
  orderKey text COLLATE "C" GENERATED ALWAYS AS (CASE
    WHEN options IS NULL OR strpos(options, '"ordered"') = 0 OR status = 3 THEN NULL
    WHEN taskbell_json_text(options, 'ordered', 'true') COLLATE "C" !~* '^ *(false|0|) *$'
    THEN taskbell_lower(btrim(mutexId, E' \t\r\n\u00A0\u3000')) END) STORED,
  searchKey text COLLATE "C" GENERATED ALWAYS AS (taskbell_lower(left(
    CASE WHEN cronString <> '' THEN '* ' ELSE '' END || COALESCE(mutexId || ' ', '')
    || COALESCE(groupId || ' ', '') || COALESCE(CASE WHEN strpos(options, 'description') > 0
      THEN taskbell_json_text(options, 'description', NULL) END, ''), 256))) STORED,
  CONSTRAINT "dataMap, contextMap and options must be at most 65535 bytes" CHECK (
    GREATEST(octet_length(dataMap), octet_length(contextMap), octet_length(options)) <= 65535),
  CONSTRAINT "times must be in the years 1 to 9999 in UTC" CHECK (
    LEAST(firstTriggerTime, nextTriggerTime, createTime) >= '0001-01-01 00:00:00+00'
    AND GREATEST(firstTriggerTime, nextTriggerTime, createTime) < '10000-01-01 00:00:00+00'),
  CONSTRAINT Taskbell_Task PRIMARY KEY (id)
) WITH (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 1000,
  vacuum_index_cleanup = on);
-- A query can use an index with `+ 0` in its condition only by repeating that, which is how it names
-- the index. So no plan depends on statistics, which lag behind these tables.
CREATE INDEX IX_Task_line ON Task (lane, typeKey, canaryKey, nextTriggerTime)
  WHERE priority + 0 IS NOT NULL;
CREATE INDEX IX_Task_due ON Task (lane, status, nextTriggerTime, id) WHERE lane + 0 IS NOT NULL;
CREATE INDEX IX_Task_group ON Task (waitingLane, typeKey, canaryKey, groupKey, nextTriggerTime)
  WHERE waitingLane IS NOT NULL;
CREATE INDEX IX_Task_nextTriggerTime ON Task (nextTriggerTime, id) WHERE status + 0 = 3;
CREATE INDEX IX_Task_finish ON Task (finishKey) WHERE finishKey IS NOT NULL;
CREATE INDEX IX_Task_order ON Task (orderKey, insertOrder) WHERE orderKey IS NOT NULL;
CREATE INDEX IX_Task_search ON Task (lastFailedAt) WHERE lastFailedAt IS NOT NULL;
COMMENT ON TABLE Task IS 'Taskbell: a row for each task';
