CREATE TABLE TaskBulkItem (
  bulkId bigint NOT NULL,
  taskId varchar(256) COLLATE "C" NOT NULL,
  isChanged boolean NOT NULL DEFAULT FALSE,
  error text,
  CONSTRAINT Taskbell_TaskBulkItem PRIMARY KEY (bulkId, taskId)
);
COMMENT ON TABLE TaskBulkItem IS 'Taskbell: the tasks that a bulk action has changed, will change, or could not';
