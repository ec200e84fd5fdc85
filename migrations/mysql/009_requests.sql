CREATE TABLE TaskRequest (
  id bigint NOT NULL AUTO_INCREMENT PRIMARY KEY,
  taskId varchar(256) COLLATE utf8mb4_general_ci NOT NULL,
  roundId char(36) NULL,
  request mediumtext NOT NULL,
  KEY IX_TaskRequest_task (taskId, id)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin
  COMMENT='Taskbell: extra rounds that operators have asked for';
