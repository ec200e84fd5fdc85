CREATE TABLE TaskSignal (
  id bigint NOT NULL AUTO_INCREMENT,
  taskId varchar(256) NOT NULL,
  name varchar(128) NOT NULL,
  data mediumtext NULL,
  sentAt datetime(3) NOT NULL DEFAULT (UTC_TIMESTAMP(3)),
  isNew tinyint NOT NULL DEFAULT 1,
  taskCreated decimal(20,6) NULL,
  PRIMARY KEY (id),
  KEY IX_TaskSignal_task (taskId, name, id),
  KEY IX_TaskSignal_new (isNew, id)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin
  COMMENT='Taskbell: the signals that no run has taken yet';
