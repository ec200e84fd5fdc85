CREATE TABLE TaskAudit (
  id bigint NOT NULL AUTO_INCREMENT PRIMARY KEY,
  at datetime(3) NOT NULL,
  actor varchar(128) NOT NULL,
  action varchar(32) NOT NULL,
  taskId varchar(256) COLLATE utf8mb4_general_ci NULL,
  detail text NOT NULL,
  KEY IX_TaskAudit_task (taskId, id)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin
  COMMENT='Taskbell: who changed what, and when';
