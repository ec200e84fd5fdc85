CREATE TABLE TaskBulkItem (
  -- Taskbell: the tasks that a bulk action has changed, will change, or could not
  bulkId INTEGER NOT NULL,
  taskId TEXT NOT NULL,
  isChanged INTEGER NOT NULL DEFAULT 0,
  error TEXT,
  PRIMARY KEY (bulkId, taskId)
);
