-- A Task table from before Taskbell. Its columns, types and keys are those published in
-- 分布式任务框架设计 (顺坚, 2023, CC BY 4.0).
CREATE TABLE `Task` (
  `id` varchar(256) NOT NULL,
  `type` varchar(256) NOT NULL,
  `firstTriggerTime` datetime NOT NULL,
  `cronString` varchar(50) DEFAULT NULL,
  `dataMap` text,
  `nextTriggerTime` datetime NOT NULL,
  `round` int NOT NULL,
  `createTime` datetime NOT NULL,
  `timeZoneId` varchar(30) DEFAULT 'GMT',
  `mutexId` varchar(128) DEFAULT NULL,
  `canaryVersion` varchar(20) DEFAULT NULL,
  `contextMap` varchar(500) DEFAULT NULL,
  `status` int DEFAULT '0',
  `priority` int NOT NULL DEFAULT '2',
  PRIMARY KEY (`id`),
  KEY `IX_Task_nextTriggerTime` (`nextTriggerTime`,`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
