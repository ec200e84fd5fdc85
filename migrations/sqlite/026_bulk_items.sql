CREATE TABLE TaskBulkItem (
  -- Taskbell: the tasks that a bulk action has yet to change, or could not
  bulkId INTEGER NOT NULL,
  taskId TEXT NOT NULL,
  error TEXT,
  PRIMARY KEY (bulkId, taskId)
);
