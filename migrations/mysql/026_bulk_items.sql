CREATE TABLE TaskBulkItem (
  bulkId bigint NOT NULL,
  taskId varchar(256) NOT NULL,
  isChanged tinyint NOT NULL DEFAULT 0,
  error text NULL,
  PRIMARY KEY (bulkId, taskId)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin
  COMMENT='Taskbell: the tasks that a bulk action has changed, will change, or could not';
