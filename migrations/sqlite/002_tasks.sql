CREATE TABLE Task (
  -- Taskbell: a row for each task. The checks refuse what MySQL's column types would.
  id TEXT COLLATE NOCASE NOT NULL PRIMARY KEY CHECK (length(id) <= 256)
    CONSTRAINT "id must be text" CHECK (typeof(id) = 'text'),
  type TEXT COLLATE NOCASE NOT NULL CHECK (length(type) <= 256)
    CONSTRAINT "type must be text" CHECK (typeof(type) = 'text'),
  firstTriggerTime TEXT,
  cronString TEXT CHECK (length(cronString) <= 1000),
  dataMap TEXT CONSTRAINT "dataMap must be at most 65535 bytes"
    CHECK (length(CAST(dataMap AS BLOB)) <= 65535),
  nextTriggerTime TEXT,
  round INTEGER NOT NULL DEFAULT 0 CONSTRAINT "round must be a 32-bit integer"
    CHECK (round = CAST(round AS INTEGER) AND round BETWEEN -2147483648 AND 2147483647),
  createTime TEXT NOT NULL DEFAULT (strftime('%Y-%m-%d %H:%M:%fZ', 'now')),
  timeZoneId TEXT DEFAULT 'GMT' CHECK (length(timeZoneId) <= 64),
  mutexId TEXT COLLATE NOCASE CHECK (length(mutexId) <= 128),
  canaryVersion TEXT COLLATE NOCASE CHECK (length(canaryVersion) <= 20)
    CONSTRAINT "canaryVersion must be text" CHECK (typeof(canaryVersion) <> 'blob'),
  contextMap TEXT CONSTRAINT "contextMap must be at most 65535 bytes"
    CHECK (length(CAST(contextMap AS BLOB)) <= 65535),
  status INTEGER DEFAULT 0 CONSTRAINT "status must be a 32-bit integer"
    CHECK (status = CAST(status AS INTEGER) AND status BETWEEN -2147483648 AND 2147483647),
  priority INTEGER NOT NULL DEFAULT 2 CONSTRAINT "priority must be a 32-bit integer"
    CHECK (priority = CAST(priority AS INTEGER) AND priority BETWEEN -2147483648 AND 2147483647),
  options TEXT CONSTRAINT "options must be at most 65535 bytes"
    CHECK (length(CAST(options AS BLOB)) <= 65535),
  openRound TEXT,
  openRuns INTEGER NOT NULL DEFAULT 0,
  failedRuns INTEGER NOT NULL DEFAULT 0,
  endedRuns INTEGER NOT NULL DEFAULT 0,
  cancelled INTEGER NOT NULL DEFAULT 0,
  requested INTEGER NOT NULL DEFAULT 0,
  declaration TEXT,
  lane INTEGER AS (CASE
    WHEN openRound IS NOT NULL THEN 20
    WHEN status = 3 THEN NULL
    WHEN status BETWEEN 2 AND 5 THEN 40 + status
    WHEN status NOT BETWEEN 0 AND 1 THEN 30
    ELSE min(max(priority, 0), 4) + 10 * (nextTriggerTime IS NULL)
  END) STORED
);
CREATE INDEX IX_Task_nextTriggerTime ON Task (nextTriggerTime, id);
CREATE INDEX IX_Task_lane ON Task (lane, type, canaryVersion, nextTriggerTime);

-- Times are compared as text, so each must have one spelling. A modifier makes SQLite work the
-- date out, where it would otherwise repeat 30 February. A time that names its zone is moved to
-- the columns' zone.
CREATE TRIGGER Task_times_updated
AFTER UPDATE OF firstTriggerTime, nextTriggerTime, createTime ON Task
WHEN NEW.firstTriggerTime IS NOT strftime('%Y-%m-%d %H:%M:%f', NEW.firstTriggerTime, '+0 days')
  OR NEW.nextTriggerTime IS NOT strftime('%Y-%m-%d %H:%M:%f', NEW.nextTriggerTime, '+0 days')
  OR NEW.createTime IS NOT strftime('%Y-%m-%d %H:%M:%f', NEW.createTime, '+0 days')
BEGIN
  UPDATE Task SET
    firstTriggerTime = CASE WHEN firstTriggerTime IS NOT NULL THEN coalesce(
      strftime('%Y-%m-%d %H:%M:%f', firstTriggerTime, CASE
        WHEN substr(firstTriggerTime, 1, 10) IS NOT date(substr(firstTriggerTime, 1, 10), '+0 days')
          THEN NULL
        WHEN substr(firstTriggerTime, 11) GLOB '*[Zz+-]*'
          THEN (SELECT value FROM TaskSetting WHERE name = 'column_time_zone')
        ELSE '+0 days' END),
      RAISE(ABORT, 'Task.firstTriggerTime must be a time such as 2030-01-31 08:00:00')) END,
    nextTriggerTime = CASE WHEN nextTriggerTime IS NOT NULL THEN coalesce(
      strftime('%Y-%m-%d %H:%M:%f', nextTriggerTime, CASE
        WHEN substr(nextTriggerTime, 1, 10) IS NOT date(substr(nextTriggerTime, 1, 10), '+0 days')
          THEN NULL
        WHEN substr(nextTriggerTime, 11) GLOB '*[Zz+-]*'
          THEN (SELECT value FROM TaskSetting WHERE name = 'column_time_zone')
        ELSE '+0 days' END),
      RAISE(ABORT, 'Task.nextTriggerTime must be a time such as 2030-01-31 08:00:00')) END,
    createTime = CASE WHEN createTime IS NOT NULL THEN coalesce(
      strftime('%Y-%m-%d %H:%M:%f', createTime, CASE
        WHEN substr(createTime, 1, 10) IS NOT date(substr(createTime, 1, 10), '+0 days')
          THEN NULL
        WHEN substr(createTime, 11) GLOB '*[Zz+-]*'
          THEN (SELECT value FROM TaskSetting WHERE name = 'column_time_zone')
        ELSE '+0 days' END),
      RAISE(ABORT, 'Task.createTime must be a time such as 2030-01-31 08:00:00')) END
  WHERE id = NEW.id;
END;

-- Hands a new row to the trigger above.
CREATE TRIGGER Task_times_inserted AFTER INSERT ON Task
BEGIN
  UPDATE Task SET createTime = createTime WHERE id = NEW.id;
END;
