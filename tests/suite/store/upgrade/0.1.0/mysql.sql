/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!50503 SET character_set_client = utf8mb4 */;
CREATE TABLE `Effect` (
  `task` char(32) COLLATE utf8mb4_bin DEFAULT NULL,
  `round` int DEFAULT NULL,
  `shard` int DEFAULT NULL,
  `attempt` int DEFAULT NULL
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
/*!40101 SET character_set_client = @saved_cs_client */;
INSERT INTO `Effect` VALUES ('running',0,0,1);
INSERT INTO `Effect` VALUES ('sharded',0,0,1);
INSERT INTO `Effect` VALUES ('sharded',0,1,1);
INSERT INTO `Effect` VALUES ('running',0,0,1);
INSERT INTO `Effect` VALUES ('done',0,0,1);
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!50503 SET character_set_client = utf8mb4 */;
CREATE TABLE `Task` (
  `id` varchar(256) COLLATE utf8mb4_general_ci NOT NULL,
  `type` varchar(256) COLLATE utf8mb4_general_ci NOT NULL,
  `firstTriggerTime` datetime(3) DEFAULT NULL,
  `cronString` varchar(1000) COLLATE utf8mb4_general_ci DEFAULT NULL,
  `dataMap` text COLLATE utf8mb4_general_ci,
  `nextTriggerTime` datetime(3) DEFAULT NULL,
  `round` int NOT NULL DEFAULT '0',
  `createTime` datetime NOT NULL DEFAULT CURRENT_TIMESTAMP,
  `timeZoneId` varchar(64) COLLATE utf8mb4_general_ci DEFAULT 'GMT',
  `mutexId` varchar(128) COLLATE utf8mb4_general_ci DEFAULT NULL,
  `canaryVersion` varchar(20) COLLATE utf8mb4_general_ci DEFAULT NULL,
  `contextMap` text COLLATE utf8mb4_general_ci,
  `status` int DEFAULT '0',
  `priority` int NOT NULL DEFAULT '2',
  `options` text COLLATE utf8mb4_general_ci,
  `openRound` varchar(36) COLLATE utf8mb4_general_ci DEFAULT NULL /*!80023 INVISIBLE */,
  `openRuns` int NOT NULL DEFAULT '0' /*!80023 INVISIBLE */,
  `failedRuns` int NOT NULL DEFAULT '0' /*!80023 INVISIBLE */,
  `endedRuns` int NOT NULL DEFAULT '0' /*!80023 INVISIBLE */,
  `cancelled` tinyint NOT NULL DEFAULT '0' /*!80023 INVISIBLE */,
  `requested` tinyint NOT NULL DEFAULT '0' /*!80023 INVISIBLE */,
  `declaration` char(32) COLLATE utf8mb4_general_ci DEFAULT NULL /*!80023 INVISIBLE */,
  `lane` tinyint GENERATED ALWAYS AS ((case when (`openRound` is not null) then 20 when (`status` = 3) then NULL when (`status` between 2 and 5) then (40 + `status`) when (`status` not between 0 and 1) then 30 else (least(greatest(`priority`,0),4) + if((`nextTriggerTime` is null),10,0)) end)) STORED /*!80023 INVISIBLE */,
  PRIMARY KEY (`id`),
  KEY `IX_Task_nextTriggerTime` (`nextTriggerTime`,`id`),
  KEY `IX_Task_lane` (`lane`,`type`,`canaryVersion`,`nextTriggerTime`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
/*!40101 SET character_set_client = @saved_cs_client */;
INSERT INTO `Task` (`id`, `type`, `firstTriggerTime`, `cronString`, `dataMap`, `nextTriggerTime`, `round`, `createTime`, `timeZoneId`, `mutexId`, `canaryVersion`, `contextMap`, `status`, `priority`, `options`, `openRound`, `openRuns`, `failedRuns`, `endedRuns`, `cancelled`, `requested`, `declaration`) VALUES ('canary','job',NULL,NULL,'{\"do\": [\"effect\"]}','2022-12-27 00:17:19.112',0,'2022-12-27 00:17:18','GMT',NULL,'v2',NULL,1,2,NULL,'01a2b4db-e31b-759d-a76f-216e9483673a',1,0,0,0,0,NULL);
INSERT INTO `Task` (`id`, `type`, `firstTriggerTime`, `cronString`, `dataMap`, `nextTriggerTime`, `round`, `createTime`, `timeZoneId`, `mutexId`, `canaryVersion`, `contextMap`, `status`, `priority`, `options`, `openRound`, `openRuns`, `failedRuns`, `endedRuns`, `cancelled`, `requested`, `declaration`) VALUES ('child','job',NULL,NULL,'{\"do\": [\"effect\"]}','9999-12-31 00:00:00.000',0,'2022-12-27 00:17:18','GMT',NULL,NULL,NULL,0,2,'{\"after\": [\"retrying\", \"done\"]}',NULL,0,0,0,0,0,NULL);
INSERT INTO `Task` (`id`, `type`, `firstTriggerTime`, `cronString`, `dataMap`, `nextTriggerTime`, `round`, `createTime`, `timeZoneId`, `mutexId`, `canaryVersion`, `contextMap`, `status`, `priority`, `options`, `openRound`, `openRuns`, `failedRuns`, `endedRuns`, `cancelled`, `requested`, `declaration`) VALUES ('cron','job',NULL,'0 0 0 1 1 ? 2020,2090','{\"do\": [{\"gate\": \"go\"}, \"effect\"]}','2019-12-31 16:00:00.000',0,'2022-12-27 00:17:18','Asia/Shanghai',NULL,NULL,NULL,1,2,NULL,'01a2b4db-e30c-7391-a604-03cf4c054b3f',1,0,0,0,0,NULL);
INSERT INTO `Task` (`id`, `type`, `firstTriggerTime`, `cronString`, `dataMap`, `nextTriggerTime`, `round`, `createTime`, `timeZoneId`, `mutexId`, `canaryVersion`, `contextMap`, `status`, `priority`, `options`, `openRound`, `openRuns`, `failedRuns`, `endedRuns`, `cancelled`, `requested`, `declaration`) VALUES ('done','job',NULL,NULL,'{\"do\": [{\"log\": \"结算完成 🔔\"}, \"effect\"]}','2022-12-27 00:17:19.112',1,'2022-12-27 00:17:18','GMT',NULL,NULL,NULL,3,2,NULL,NULL,0,0,0,0,0,NULL);
INSERT INTO `Task` (`id`, `type`, `firstTriggerTime`, `cronString`, `dataMap`, `nextTriggerTime`, `round`, `createTime`, `timeZoneId`, `mutexId`, `canaryVersion`, `contextMap`, `status`, `priority`, `options`, `openRound`, `openRuns`, `failedRuns`, `endedRuns`, `cancelled`, `requested`, `declaration`) VALUES ('failed','job',NULL,NULL,'{\"do\": [{\"give_up\": \"no such account\"}]}','2022-12-27 00:17:19.112',1,'2022-12-27 00:17:18','GMT',NULL,NULL,NULL,4,2,NULL,NULL,0,0,0,0,0,NULL);
INSERT INTO `Task` (`id`, `type`, `firstTriggerTime`, `cronString`, `dataMap`, `nextTriggerTime`, `round`, `createTime`, `timeZoneId`, `mutexId`, `canaryVersion`, `contextMap`, `status`, `priority`, `options`, `openRound`, `openRuns`, `failedRuns`, `endedRuns`, `cancelled`, `requested`, `declaration`) VALUES ('future','job','2099-01-01 00:00:00.000','0 0 3 * * ?',NULL,'2099-01-01 19:00:00.000',0,'2022-12-27 00:17:18','Asia/Shanghai',NULL,NULL,NULL,0,2,'{\"calendar\": \"bank\"}',NULL,0,0,0,0,0,NULL);
INSERT INTO `Task` (`id`, `type`, `firstTriggerTime`, `cronString`, `dataMap`, `nextTriggerTime`, `round`, `createTime`, `timeZoneId`, `mutexId`, `canaryVersion`, `contextMap`, `status`, `priority`, `options`, `openRound`, `openRuns`, `failedRuns`, `endedRuns`, `cancelled`, `requested`, `declaration`) VALUES ('held','frozen',NULL,NULL,'{\"do\": [\"effect\"]}','2022-12-27 00:17:19.112',0,'2022-12-27 00:17:18','GMT',NULL,NULL,NULL,1,2,NULL,'01a2b4db-e310-7021-98c1-34b6d7b060b8',1,0,0,0,0,NULL);
INSERT INTO `Task` (`id`, `type`, `firstTriggerTime`, `cronString`, `dataMap`, `nextTriggerTime`, `round`, `createTime`, `timeZoneId`, `mutexId`, `canaryVersion`, `contextMap`, `status`, `priority`, `options`, `openRound`, `openRuns`, `failedRuns`, `endedRuns`, `cancelled`, `requested`, `declaration`) VALUES ('invalid','job',NULL,NULL,NULL,NULL,0,'2022-12-27 00:17:18','GMT',NULL,NULL,NULL,5,2,'{\"shards\": 0}',NULL,0,0,0,0,0,NULL);
INSERT INTO `Task` (`id`, `type`, `firstTriggerTime`, `cronString`, `dataMap`, `nextTriggerTime`, `round`, `createTime`, `timeZoneId`, `mutexId`, `canaryVersion`, `contextMap`, `status`, `priority`, `options`, `openRound`, `openRuns`, `failedRuns`, `endedRuns`, `cancelled`, `requested`, `declaration`) VALUES ('limited-1','narrow',NULL,NULL,'{\"do\": [{\"gate\": \"go\"}, \"effect\"]}','2022-12-27 00:17:19.112',0,'2022-12-27 00:17:18','GMT',NULL,NULL,NULL,1,2,NULL,'01a2b4db-e31b-759d-a76f-216fe1584ed6',1,0,0,0,0,NULL);
INSERT INTO `Task` (`id`, `type`, `firstTriggerTime`, `cronString`, `dataMap`, `nextTriggerTime`, `round`, `createTime`, `timeZoneId`, `mutexId`, `canaryVersion`, `contextMap`, `status`, `priority`, `options`, `openRound`, `openRuns`, `failedRuns`, `endedRuns`, `cancelled`, `requested`, `declaration`) VALUES ('limited-2','narrow',NULL,NULL,'{\"do\": [{\"gate\": \"go\"}, \"effect\"]}','2022-12-27 00:17:19.112',0,'2022-12-27 00:17:18','GMT',NULL,NULL,NULL,1,2,NULL,'01a2b4db-e31b-759d-a76f-21704b624c9c',1,0,0,0,0,NULL);
INSERT INTO `Task` (`id`, `type`, `firstTriggerTime`, `cronString`, `dataMap`, `nextTriggerTime`, `round`, `createTime`, `timeZoneId`, `mutexId`, `canaryVersion`, `contextMap`, `status`, `priority`, `options`, `openRound`, `openRuns`, `failedRuns`, `endedRuns`, `cancelled`, `requested`, `declaration`) VALUES ('locked-1','job',NULL,NULL,'{\"do\": [{\"gate\": \"go\"}, \"effect\"]}','2022-12-27 00:17:19.112',0,'2022-12-27 00:17:18','GMT','ledger',NULL,NULL,1,2,NULL,'01a2b4db-e319-740f-9f80-5d7464eef921',1,0,0,0,0,NULL);
INSERT INTO `Task` (`id`, `type`, `firstTriggerTime`, `cronString`, `dataMap`, `nextTriggerTime`, `round`, `createTime`, `timeZoneId`, `mutexId`, `canaryVersion`, `contextMap`, `status`, `priority`, `options`, `openRound`, `openRuns`, `failedRuns`, `endedRuns`, `cancelled`, `requested`, `declaration`) VALUES ('locked-2','job',NULL,NULL,'{\"do\": [{\"gate\": \"go\"}, \"effect\"]}','2022-12-27 00:17:19.112',0,'2022-12-27 00:17:18','GMT','ledger',NULL,NULL,1,2,NULL,'01a2b4db-e319-740f-9f80-5d752acdff1a',1,0,0,0,0,NULL);
INSERT INTO `Task` (`id`, `type`, `firstTriggerTime`, `cronString`, `dataMap`, `nextTriggerTime`, `round`, `createTime`, `timeZoneId`, `mutexId`, `canaryVersion`, `contextMap`, `status`, `priority`, `options`, `openRound`, `openRuns`, `failedRuns`, `endedRuns`, `cancelled`, `requested`, `declaration`) VALUES ('paused','job',NULL,NULL,'{\"do\": [\"effect\"]}',NULL,0,'2022-12-27 00:17:18','GMT',NULL,NULL,NULL,2,2,NULL,NULL,0,0,0,0,0,NULL);
INSERT INTO `Task` (`id`, `type`, `firstTriggerTime`, `cronString`, `dataMap`, `nextTriggerTime`, `round`, `createTime`, `timeZoneId`, `mutexId`, `canaryVersion`, `contextMap`, `status`, `priority`, `options`, `openRound`, `openRuns`, `failedRuns`, `endedRuns`, `cancelled`, `requested`, `declaration`) VALUES ('queued','unserved',NULL,NULL,'{\"do\": [\"effect\"]}','2022-12-27 00:17:19.112',0,'2022-12-27 00:17:18','GMT',NULL,NULL,NULL,1,2,NULL,'01a2b4db-e31c-74ce-9a78-28f12f6b7fe6',1,0,0,0,0,NULL);
INSERT INTO `Task` (`id`, `type`, `firstTriggerTime`, `cronString`, `dataMap`, `nextTriggerTime`, `round`, `createTime`, `timeZoneId`, `mutexId`, `canaryVersion`, `contextMap`, `status`, `priority`, `options`, `openRound`, `openRuns`, `failedRuns`, `endedRuns`, `cancelled`, `requested`, `declaration`) VALUES ('retrying','job',NULL,NULL,'{\"attempts\": [[{\"fail\": \"busy\"}]], \"do\": [\"effect\"]}','2022-12-27 00:17:19.112',0,'2022-12-27 00:17:18','GMT',NULL,NULL,NULL,1,2,'{\"backoff\": \"60s\"}','01a2b4db-e319-740f-9f80-5d763d227c26',1,0,0,0,0,NULL);
INSERT INTO `Task` (`id`, `type`, `firstTriggerTime`, `cronString`, `dataMap`, `nextTriggerTime`, `round`, `createTime`, `timeZoneId`, `mutexId`, `canaryVersion`, `contextMap`, `status`, `priority`, `options`, `openRound`, `openRuns`, `failedRuns`, `endedRuns`, `cancelled`, `requested`, `declaration`) VALUES ('running','job',NULL,NULL,'{\"do\": [{\"count_to\": 2}, {\"gate\": \"go\"}, {\"count_to\": 3}]}','2022-12-27 00:17:19.112',0,'2022-12-27 00:17:18','GMT',NULL,NULL,NULL,1,2,NULL,'01a2b4db-e319-740f-9f80-5d77b6143adf',1,0,0,0,1,NULL);
INSERT INTO `Task` (`id`, `type`, `firstTriggerTime`, `cronString`, `dataMap`, `nextTriggerTime`, `round`, `createTime`, `timeZoneId`, `mutexId`, `canaryVersion`, `contextMap`, `status`, `priority`, `options`, `openRound`, `openRuns`, `failedRuns`, `endedRuns`, `cancelled`, `requested`, `declaration`) VALUES ('sharded','job',NULL,'@every 1h','{\"shards\": [{\"do\": [\"effect\"]}, {\"do\": [\"effect\"]}], \"do\": [{\"gate\": \"go\"}, \"effect\"]}','2022-12-27 00:17:19.112',0,'2022-12-27 00:17:18','GMT',NULL,NULL,NULL,1,2,'{\"shards\": 4, \"max_rounds\": 1}','01a2b4db-e319-740f-9f80-5d78b31e399b',2,0,2,0,0,NULL);
INSERT INTO `Task` (`id`, `type`, `firstTriggerTime`, `cronString`, `dataMap`, `nextTriggerTime`, `round`, `createTime`, `timeZoneId`, `mutexId`, `canaryVersion`, `contextMap`, `status`, `priority`, `options`, `openRound`, `openRuns`, `failedRuns`, `endedRuns`, `cancelled`, `requested`, `declaration`) VALUES ('unseen','job',NULL,NULL,NULL,NULL,0,'2022-12-27 00:17:20','GMT',NULL,NULL,NULL,0,2,NULL,NULL,0,0,0,0,0,NULL);
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!50503 SET character_set_client = utf8mb4 */;
CREATE TABLE `TaskAudit` (
  `id` bigint NOT NULL AUTO_INCREMENT,
  `at` datetime(3) NOT NULL,
  `actor` varchar(128) COLLATE utf8mb4_bin NOT NULL,
  `action` varchar(32) COLLATE utf8mb4_bin NOT NULL,
  `taskId` varchar(256) CHARACTER SET utf8mb4 COLLATE utf8mb4_general_ci DEFAULT NULL,
  `detail` text COLLATE utf8mb4_bin NOT NULL,
  PRIMARY KEY (`id`),
  KEY `IX_TaskAudit_task` (`taskId`,`id`)
) ENGINE=InnoDB AUTO_INCREMENT=6 DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin COMMENT='Taskbell: who changed what, and when';
/*!40101 SET character_set_client = @saved_cs_client */;
INSERT INTO `TaskAudit` VALUES (1,'2022-12-27 00:17:18.450','token:release','set_calendar',NULL,'{\"calendar\":{\"days_off\":[\"2099-01-01\"],\"weekend\":[6,7],\"working_days\":[]},\"name\":\"bank\"}');
INSERT INTO `TaskAudit` VALUES (2,'2022-12-27 00:17:18.478','token:release','set_limit',NULL,'{\"runs\":1,\"task_type\":\"narrow\"}');
INSERT INTO `TaskAudit` VALUES (3,'2022-12-27 00:17:18.501','token:release','roll_out',NULL,'{\"rollout\":{\"canary\":{\"attempts\":0,\"failures\":0},\"counted_to\":0,\"max_failure_rate\":null,\"min_attempts\":20,\"percent\":10,\"rolled_back\":null,\"stable\":{\"attempts\":0,\"failures\":0},\"task_type\":\"mail\",\"version\":\"v2\"}}');
INSERT INTO `TaskAudit` VALUES (4,'2022-12-27 00:17:19.376','token:release','hold',NULL,'{\"task_type\":\"frozen\"}');
INSERT INTO `TaskAudit` VALUES (5,'2022-12-27 00:17:20.793','token:release','run_now','running','{\"data\":null,\"task\":\"running\"}');
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!50503 SET character_set_client = utf8mb4 */;
CREATE TABLE `TaskControl` (
  `kind` varchar(32) COLLATE utf8mb4_bin NOT NULL,
  `name` varchar(280) COLLATE utf8mb4_bin NOT NULL,
  `value` mediumtext COLLATE utf8mb4_bin NOT NULL,
  PRIMARY KEY (`kind`,`name`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin COMMENT='Taskbell: holds, drains, limits, rollouts and calendars';
/*!40101 SET character_set_client = @saved_cs_client */;
INSERT INTO `TaskControl` VALUES ('calendar','bank','{\"days_off\":[\"2099-01-01\"],\"weekend\":[6,7],\"working_days\":[]}');
INSERT INTO `TaskControl` VALUES ('hold','frozen','{\"kind\":\"hold\",\"task_type\":\"frozen\"}');
INSERT INTO `TaskControl` VALUES ('limit','narrow','{\"kind\":\"limit\",\"runs\":1,\"task_type\":\"narrow\"}');
INSERT INTO `TaskControl` VALUES ('rollout','mail','{\"canary\":{\"attempts\":0,\"failures\":0},\"counted_to\":6,\"kind\":\"rollout\",\"max_failure_rate\":null,\"min_attempts\":20,\"percent\":10,\"rolled_back\":null,\"stable\":{\"attempts\":0,\"failures\":0},\"task_type\":\"mail\",\"version\":\"v2\"}');
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!50503 SET character_set_client = utf8mb4 */;
CREATE TABLE `TaskExecutor` (
  `address` varchar(255) COLLATE utf8mb4_bin NOT NULL,
  `name` varchar(256) COLLATE utf8mb4_bin NOT NULL,
  `registeredUntil` datetime(3) NOT NULL,
  `server` varchar(64) COLLATE utf8mb4_bin DEFAULT NULL,
  `heldUntil` datetime(3) NOT NULL,
  PRIMARY KEY (`address`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin COMMENT='Taskbell: XXL-JOB executors, and the server that stands in for each';
/*!40101 SET character_set_client = @saved_cs_client */;
INSERT INTO `TaskExecutor` VALUES ('http://127.0.0.1:31513/','billing','2022-12-27 00:18:50.718','af4a444691e36fb33ef234493f503f7fe98192303d9a450b10e24bf4d15fe678','2022-12-27 00:17:24.723');
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!50503 SET character_set_client = utf8mb4 */;
CREATE TABLE `TaskHistory` (
  `id` bigint NOT NULL AUTO_INCREMENT,
  `taskId` varchar(256) CHARACTER SET utf8mb4 COLLATE utf8mb4_general_ci NOT NULL,
  `type` varchar(256) COLLATE utf8mb4_bin NOT NULL,
  `round` int NOT NULL,
  `shard` int NOT NULL,
  `attempt` int NOT NULL,
  `outcome` varchar(32) COLLATE utf8mb4_bin NOT NULL,
  `error` text COLLATE utf8mb4_bin,
  `note` text COLLATE utf8mb4_bin,
  `output` text COLLATE utf8mb4_bin,
  `result` text COLLATE utf8mb4_bin,
  `data` text COLLATE utf8mb4_bin,
  `worker` varchar(280) COLLATE utf8mb4_bin DEFAULT NULL,
  `canaryVersion` varchar(20) COLLATE utf8mb4_bin DEFAULT NULL,
  `via` varchar(16) COLLATE utf8mb4_bin DEFAULT NULL,
  `fencingToken` bigint DEFAULT NULL,
  `roundId` char(36) COLLATE utf8mb4_bin DEFAULT NULL,
  `origin` varchar(16) COLLATE utf8mb4_bin DEFAULT NULL,
  `step` varchar(16) COLLATE utf8mb4_bin DEFAULT NULL,
  `shards` int NOT NULL DEFAULT '1',
  `scheduledAt` datetime(3) DEFAULT NULL,
  `startedAt` datetime(3) DEFAULT NULL,
  `endedAt` datetime(3) NOT NULL,
  `retryAt` datetime(3) DEFAULT NULL,
  PRIMARY KEY (`id`),
  KEY `IX_TaskHistory_task` (`taskId`,`id`)
) ENGINE=InnoDB AUTO_INCREMENT=7 DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin COMMENT='Taskbell: a row for each attempt';
/*!40101 SET character_set_client = @saved_cs_client */;
INSERT INTO `TaskHistory` VALUES (1,'invalid','job',0,0,0,'invalid','options: shards: 0 is not a whole number from 1 to 10000, or \"broadcast\"',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,NULL,NULL,'2022-12-27 00:17:19.112',NULL);
INSERT INTO `TaskHistory` VALUES (2,'failed','job',0,0,1,'gave_up','no such account',NULL,NULL,NULL,'{\"do\": [{\"give_up\": \"no such account\"}]}','vm-31226-afc563',NULL,'sweep',1004,'01a2b4db-e317-71b1-b9e6-4ee35ddfcc76','schedule',NULL,1,'2022-12-27 00:17:19.112','2022-12-27 00:17:19.165','2022-12-27 00:17:19.216',NULL);
INSERT INTO `TaskHistory` VALUES (3,'retrying','job',0,0,1,'failed','busy',NULL,NULL,NULL,'{\"attempts\": [[{\"fail\": \"busy\"}]], \"do\": [\"effect\"]}','vm-31226-afc563',NULL,'sweep',1007,'01a2b4db-e319-740f-9f80-5d763d227c26','schedule',NULL,1,'2022-12-27 00:17:19.112','2022-12-27 00:17:19.165','2022-12-27 00:17:19.216','2022-12-27 00:18:25.964');
INSERT INTO `TaskHistory` VALUES (4,'sharded','job',0,0,1,'succeeded',NULL,NULL,NULL,NULL,'{\"shards\": [{\"do\": [\"effect\"]}, {\"do\": [\"effect\"]}], \"do\": [{\"gate\": \"go\"}, \"effect\"]}','vm-31226-afc563',NULL,'sweep',3000,'01a2b4db-e319-740f-9f80-5d78b31e399b','schedule',NULL,4,'2022-12-27 00:17:19.112','2022-12-27 00:17:19.268','2022-12-27 00:17:19.304',NULL);
INSERT INTO `TaskHistory` VALUES (5,'sharded','job',0,1,1,'succeeded',NULL,NULL,NULL,NULL,'{\"shards\": [{\"do\": [\"effect\"]}, {\"do\": [\"effect\"]}], \"do\": [{\"gate\": \"go\"}, \"effect\"]}','vm-31226-afc563',NULL,'sweep',3001,'01a2b4db-e319-740f-9f80-5d78b31e399b','schedule',NULL,4,'2022-12-27 00:17:19.112','2022-12-27 00:17:19.268','2022-12-27 00:17:19.353',NULL);
INSERT INTO `TaskHistory` VALUES (6,'done','job',0,0,1,'succeeded',NULL,NULL,'2022-12-27T00:17:19.166Z 结算完成 🔔\n',NULL,'{\"do\": [{\"log\": \"结算完成 🔔\"}, \"effect\"]}','vm-31226-afc563',NULL,'sweep',1002,'01a2b4db-e317-71b1-b9e6-4ee25f3d1545','schedule',NULL,1,'2022-12-27 00:17:19.112','2022-12-27 00:17:19.165','2022-12-27 00:17:19.361',NULL);
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!50503 SET character_set_client = utf8mb4 */;
CREATE TABLE `TaskLink` (
  `parentId` varchar(256) CHARACTER SET utf8mb4 COLLATE utf8mb4_general_ci NOT NULL,
  `childId` varchar(256) CHARACTER SET utf8mb4 COLLATE utf8mb4_general_ci NOT NULL,
  `ordinal` int NOT NULL,
  `options` text COLLATE utf8mb4_bin,
  `state` varchar(16) COLLATE utf8mb4_bin NOT NULL,
  `succeeded` tinyint NOT NULL DEFAULT '0',
  `failed` tinyint NOT NULL DEFAULT '0',
  `mended` tinyint NOT NULL DEFAULT '0',
  `fresh` tinyint NOT NULL,
  PRIMARY KEY (`parentId`,`childId`,`ordinal`),
  KEY `IX_TaskLink_child` (`childId`),
  KEY `IX_TaskLink_fresh` (`fresh`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin COMMENT='Taskbell: which tasks run after which';
/*!40101 SET character_set_client = @saved_cs_client */;
INSERT INTO `TaskLink` VALUES ('done','child',1,NULL,'met',0,0,0,0);
INSERT INTO `TaskLink` VALUES ('retrying','child',0,'{\"after\": [\"retrying\", \"done\"]}','unmet',0,0,0,0);
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!50503 SET character_set_client = utf8mb4 */;
CREATE TABLE `TaskLock` (
  `mutexId` varchar(128) COLLATE utf8mb4_bin NOT NULL,
  `owner` varchar(64) COLLATE utf8mb4_bin NOT NULL,
  `expiresAt` datetime(3) NOT NULL,
  PRIMARY KEY (`mutexId`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin COMMENT='Taskbell: mutexes, when there is no lock service';
/*!40101 SET character_set_client = @saved_cs_client */;
INSERT INTO `TaskLock` VALUES ('ledger','01a2b4db-e351-76c8-bf1f-df52206050f3','2022-12-27 00:17:30.150');
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!50503 SET character_set_client = utf8mb4 */;
CREATE TABLE `TaskMemo` (
  `name` varchar(128) COLLATE utf8mb4_bin NOT NULL,
  `version` bigint NOT NULL,
  `value` mediumtext COLLATE utf8mb4_bin NOT NULL,
  PRIMARY KEY (`name`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin COMMENT='Taskbell: what servers have counted, and which alerts they have sent';
/*!40101 SET character_set_client = @saved_cs_client */;
INSERT INTO `TaskMemo` VALUES ('failures',1,'{\"job\":[{\"error\":\"no such account\",\"has_others\":false,\"noticed_at\":\"2022-12-27T00:17:20.117Z\",\"part\":[null,0],\"round_id\":\"01a2b4db-e317-71b1-b9e6-4ee35ddfcc76\",\"rounds\":1,\"shown_until\":\"2022-12-27T01:17:19.216Z\",\"task_id\":\"failed\"}]}');
INSERT INTO `TaskMemo` VALUES ('history',1,'{\"gaps\":[],\"last\":6,\"latest\":\"2022-12-27T00:17:20.117Z\"}');
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!50503 SET character_set_client = utf8mb4 */;
CREATE TABLE `TaskMigration` (
  `version` int NOT NULL,
  `name` varchar(64) COLLATE utf8mb4_bin NOT NULL,
  `appliedAt` datetime(3) NOT NULL,
  PRIMARY KEY (`version`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin COMMENT='Taskbell: the migrations applied';
/*!40101 SET character_set_client = @saved_cs_client */;
INSERT INTO `TaskMigration` VALUES (1,'001_settings','2022-12-27 00:17:17.519');
INSERT INTO `TaskMigration` VALUES (2,'002_tasks','2022-12-27 00:17:17.539');
INSERT INTO `TaskMigration` VALUES (3,'003_runs','2022-12-27 00:17:17.557');
INSERT INTO `TaskMigration` VALUES (4,'004_history','2022-12-27 00:17:17.572');
INSERT INTO `TaskMigration` VALUES (5,'005_workers','2022-12-27 00:17:17.585');
INSERT INTO `TaskMigration` VALUES (6,'006_locks','2022-12-27 00:17:17.595');
INSERT INTO `TaskMigration` VALUES (7,'007_tokens','2022-12-27 00:17:17.606');
INSERT INTO `TaskMigration` VALUES (8,'008_controls','2022-12-27 00:17:17.617');
INSERT INTO `TaskMigration` VALUES (9,'009_requests','2022-12-27 00:17:17.631');
INSERT INTO `TaskMigration` VALUES (10,'010_links','2022-12-27 00:17:17.646');
INSERT INTO `TaskMigration` VALUES (11,'011_audit','2022-12-27 00:17:17.659');
INSERT INTO `TaskMigration` VALUES (12,'012_stats','2022-12-27 00:17:17.671');
INSERT INTO `TaskMigration` VALUES (13,'013_memos','2022-12-27 00:17:17.682');
INSERT INTO `TaskMigration` VALUES (14,'014_executors','2022-12-27 00:17:17.694');
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!50503 SET character_set_client = utf8mb4 */;
CREATE TABLE `TaskRequest` (
  `id` bigint NOT NULL AUTO_INCREMENT,
  `taskId` varchar(256) CHARACTER SET utf8mb4 COLLATE utf8mb4_general_ci NOT NULL,
  `roundId` char(36) COLLATE utf8mb4_bin DEFAULT NULL,
  `request` mediumtext COLLATE utf8mb4_bin NOT NULL,
  PRIMARY KEY (`id`),
  KEY `IX_TaskRequest_task` (`taskId`,`id`)
) ENGINE=InnoDB AUTO_INCREMENT=2 DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin COMMENT='Taskbell: extra rounds that operators have asked for';
/*!40101 SET character_set_client = @saved_cs_client */;
INSERT INTO `TaskRequest` VALUES (1,'running',NULL,'{\"data\":null,\"origin\":\"manual\",\"scheduled_at\":\"2022-12-27T00:17:20.793Z\",\"shards\":null,\"succeeded\":[],\"until\":null}');
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!50503 SET character_set_client = utf8mb4 */;
CREATE TABLE `TaskRun` (
  `taskId` varchar(256) CHARACTER SET utf8mb4 COLLATE utf8mb4_general_ci NOT NULL,
  `shard` int NOT NULL,
  `shards` int NOT NULL,
  `roundId` char(36) COLLATE utf8mb4_bin NOT NULL,
  `round` int NOT NULL,
  `scheduledAt` datetime(3) NOT NULL,
  `type` varchar(256) COLLATE utf8mb4_bin NOT NULL,
  `canaryVersion` varchar(20) COLLATE utf8mb4_bin DEFAULT NULL,
  `mutexId` varchar(128) COLLATE utf8mb4_bin DEFAULT NULL,
  `priority` tinyint NOT NULL,
  `origin` varchar(16) COLLATE utf8mb4_bin NOT NULL,
  `step` varchar(16) COLLATE utf8mb4_bin NOT NULL,
  `hasAfter` tinyint NOT NULL DEFAULT '0',
  `inPause` tinyint NOT NULL DEFAULT '0',
  `detour` varchar(32) COLLATE utf8mb4_bin DEFAULT NULL,
  `assignee` varchar(280) COLLATE utf8mb4_bin DEFAULT NULL,
  `failover` varchar(16) COLLATE utf8mb4_bin NOT NULL,
  `state` varchar(16) COLLATE utf8mb4_bin NOT NULL,
  `line` varchar(400) COLLATE utf8mb4_bin NOT NULL,
  `place` tinyint NOT NULL,
  `wakeAt` datetime(3) NOT NULL,
  `weight` int NOT NULL DEFAULT '1',
  `attempt` int NOT NULL DEFAULT '0',
  `failures` int NOT NULL DEFAULT '0',
  `lostLeases` int NOT NULL DEFAULT '0',
  `token` bigint DEFAULT NULL,
  `worker` varchar(280) COLLATE utf8mb4_bin DEFAULT NULL,
  `via` varchar(16) COLLATE utf8mb4_bin DEFAULT NULL,
  `startedAt` datetime(3) DEFAULT NULL,
  `lockOwner` varchar(128) COLLATE utf8mb4_bin DEFAULT NULL,
  `checkpoint` text COLLATE utf8mb4_bin,
  `callback` text COLLATE utf8mb4_bin,
  `output` text COLLATE utf8mb4_bin,
  `progressDone` bigint DEFAULT NULL,
  `progressTotal` bigint DEFAULT NULL,
  PRIMARY KEY (`taskId`,`shard`),
  KEY `IX_TaskRun_line` (`state`,`line`,`place`,`wakeAt`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin COMMENT='Taskbell: the runs of open rounds';
/*!40101 SET character_set_client = @saved_cs_client */;
INSERT INTO `TaskRun` VALUES ('canary',0,1,'01a2b4db-e31b-759d-a76f-216e9483673a',0,'2022-12-27 00:17:19.112','job','v2',NULL,2,'schedule','whole',0,0,NULL,NULL,'move','queued','job	v2',2,'2022-12-27 00:17:19.112',1,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO `TaskRun` VALUES ('cron',0,1,'01a2b4db-e30c-7391-a604-03cf4c054b3f',0,'2019-12-31 16:00:00.000','job',NULL,NULL,2,'schedule','whole',0,0,NULL,NULL,'move','leased','',2,'2022-12-27 00:17:30.162',1,1,0,0,1000,'vm-31226-afc563','sweep','2022-12-27 00:17:19.165',NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO `TaskRun` VALUES ('held',0,1,'01a2b4db-e310-7021-98c1-34b6d7b060b8',0,'2022-12-27 00:17:19.112','frozen',NULL,NULL,2,'schedule','whole',0,0,NULL,NULL,'move','held','',0,'2022-12-27 00:17:19.112',1,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO `TaskRun` VALUES ('limited-1',0,1,'01a2b4db-e31b-759d-a76f-216fe1584ed6',0,'2022-12-27 00:17:19.112','narrow',NULL,NULL,2,'schedule','whole',0,0,NULL,NULL,'move','leased','',2,'2022-12-27 00:17:30.162',1,1,0,0,1001,'vm-31226-afc563','sweep','2022-12-27 00:17:19.165',NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO `TaskRun` VALUES ('limited-2',0,1,'01a2b4db-e31b-759d-a76f-21704b624c9c',0,'2022-12-27 00:17:19.112','narrow',NULL,NULL,2,'schedule','whole',0,0,NULL,NULL,'move','limited','narrow',2,'2022-12-27 00:17:19.112',1,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO `TaskRun` VALUES ('locked-1',0,1,'01a2b4db-e319-740f-9f80-5d7464eef921',0,'2022-12-27 00:17:19.112','job',NULL,'ledger',2,'schedule','whole',0,0,NULL,NULL,'move','leased','ledger',2,'2022-12-27 00:17:30.162',1,1,0,0,2000,'vm-31226-afc563','sweep','2022-12-27 00:17:19.227','01a2b4db-e351-76c8-bf1f-df52206050f3',NULL,NULL,NULL,NULL,NULL);
INSERT INTO `TaskRun` VALUES ('locked-2',0,1,'01a2b4db-e319-740f-9f80-5d752acdff1a',0,'2022-12-27 00:17:19.112','job',NULL,'ledger',2,'schedule','whole',0,0,NULL,NULL,'move','parked','ledger',2,'2022-12-27 00:17:19.112',1,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO `TaskRun` VALUES ('queued',0,1,'01a2b4db-e31c-74ce-9a78-28f12f6b7fe6',0,'2022-12-27 00:17:19.112','unserved',NULL,NULL,2,'schedule','whole',0,0,NULL,NULL,'move','queued','unserved',2,'2022-12-27 00:17:19.112',1,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO `TaskRun` VALUES ('retrying',0,1,'01a2b4db-e319-740f-9f80-5d763d227c26',0,'2022-12-27 00:17:19.112','job',NULL,NULL,2,'schedule','whole',0,0,NULL,NULL,'move','delayed','',0,'2022-12-27 00:18:25.964',1,1,1,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO `TaskRun` VALUES ('running',0,1,'01a2b4db-e319-740f-9f80-5d77b6143adf',0,'2022-12-27 00:17:19.112','job',NULL,NULL,2,'schedule','whole',0,0,NULL,NULL,'move','leased','',2,'2022-12-27 00:17:30.162',1,1,0,0,1008,'vm-31226-afc563','sweep','2022-12-27 00:17:19.165',NULL,'2',NULL,NULL,NULL,NULL);
INSERT INTO `TaskRun` VALUES ('sharded',2,4,'01a2b4db-e319-740f-9f80-5d78b31e399b',0,'2022-12-27 00:17:19.112','job',NULL,NULL,2,'schedule','shard',0,0,NULL,NULL,'move','leased','',2,'2022-12-27 00:17:30.162',1,1,0,0,3002,'vm-31226-afc563','sweep','2022-12-27 00:17:19.268',NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO `TaskRun` VALUES ('sharded',3,4,'01a2b4db-e319-740f-9f80-5d78b31e399b',0,'2022-12-27 00:17:19.112','job',NULL,NULL,2,'schedule','shard',0,0,NULL,NULL,'move','leased','',2,'2022-12-27 00:17:30.162',1,1,0,0,3003,'vm-31226-afc563','sweep','2022-12-27 00:17:19.268',NULL,NULL,NULL,NULL,NULL,NULL);
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!50503 SET character_set_client = utf8mb4 */;
CREATE TABLE `TaskSetting` (
  `name` varchar(64) COLLATE utf8mb4_bin NOT NULL,
  `value` varchar(256) COLLATE utf8mb4_bin NOT NULL,
  PRIMARY KEY (`name`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin COMMENT='Taskbell: what every process must agree on';
/*!40101 SET character_set_client = @saved_cs_client */;
INSERT INTO `TaskSetting` VALUES ('column_time_zone','+00:00');
INSERT INTO `TaskSetting` VALUES ('oldest_release','0.1.0');
INSERT INTO `TaskSetting` VALUES ('schema_version','14');
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!50503 SET character_set_client = utf8mb4 */;
CREATE TABLE `TaskStat` (
  `minutes` int NOT NULL,
  `startsAt` datetime(3) NOT NULL,
  `type` varchar(256) COLLATE utf8mb4_bin NOT NULL,
  `succeeded` bigint NOT NULL,
  `failed` bigint NOT NULL,
  `failedAttempts` bigint NOT NULL,
  `totalMillis` bigint NOT NULL,
  `longestMillis` bigint NOT NULL,
  `lateness` text COLLATE utf8mb4_bin NOT NULL,
  PRIMARY KEY (`minutes`,`startsAt`,`type`),
  KEY `IX_TaskStat_type` (`type`,`minutes`,`startsAt`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin COMMENT='Taskbell: the history, summed by time and type';
/*!40101 SET character_set_client = @saved_cs_client */;
INSERT INTO `TaskStat` VALUES (1,'2022-12-27 00:17:00.000','',3,1,2,317,196,'{\"152\":2,\"54\":3}');
INSERT INTO `TaskStat` VALUES (15,'2022-12-27 00:15:00.000','',3,1,2,317,196,'{\"152\":2,\"54\":3}');
INSERT INTO `TaskStat` VALUES (15,'2022-12-27 00:15:00.000','job',3,1,2,317,196,'{}');
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!50503 SET character_set_client = utf8mb4 */;
CREATE TABLE `TaskToken` (
  `id` bigint NOT NULL AUTO_INCREMENT,
  PRIMARY KEY (`id`)
) ENGINE=InnoDB AUTO_INCREMENT=4 DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin COMMENT='Taskbell: its counter gives the fencing tokens, so never TRUNCATE it';
/*!40101 SET character_set_client = @saved_cs_client */;
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!50503 SET character_set_client = utf8mb4 */;
CREATE TABLE `TaskWorker` (
  `id` varchar(280) COLLATE utf8mb4_bin NOT NULL,
  `host` varchar(255) COLLATE utf8mb4_bin NOT NULL,
  `pid` bigint NOT NULL,
  `canaryVersion` varchar(20) COLLATE utf8mb4_bin DEFAULT NULL,
  `types` mediumtext COLLATE utf8mb4_bin NOT NULL,
  `slots` int NOT NULL,
  `running` int NOT NULL,
  `stopping` tinyint NOT NULL DEFAULT '0',
  `app` varchar(64) COLLATE utf8mb4_bin DEFAULT NULL,
  `lockKind` varchar(32) COLLATE utf8mb4_bin NOT NULL,
  `namespace` varchar(64) COLLATE utf8mb4_bin NOT NULL,
  `startedAt` datetime(3) NOT NULL,
  `heartbeatAt` datetime(3) NOT NULL,
  `aliveUntil` datetime(3) NOT NULL,
  PRIMARY KEY (`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin COMMENT='Taskbell: workers and their heartbeats';
/*!40101 SET character_set_client = @saved_cs_client */;
INSERT INTO `TaskWorker` VALUES ('vm-31226-afc563','vm',31226,NULL,'[\"job\",\"narrow\"]',16,6,0,NULL,'table','taskbell','2022-12-27 00:17:18.142','2022-12-27 00:17:20.648','2022-12-27 00:17:30.648');
