-- The tasks that scripts/snapshot runs on a server and a test-worker, with the gate `go` closed.
CREATE TABLE Effect (task char(32), round int, shard int, attempt int) /*! COLLATE utf8mb4_bin */;

INSERT INTO Task (id, type, dataMap, options) VALUES
  ('done', 'job', '{"do": [{"log": "结算完成 🔔"}, "effect"]}', NULL),
  ('failed', 'job', '{"do": [{"give_up": "no such account"}]}', NULL),
  ('invalid', 'job', NULL, '{"shards": 0}'),
  ('running', 'job', '{"do": [{"count_to": 2}, {"gate": "go"}, {"count_to": 3}]}', NULL),
  ('child', 'job', '{"do": ["effect"]}', '{"after": ["retrying", "done"]}'),
  ('retrying', 'job', '{"attempts": [[{"fail": "busy"}]], "do": ["effect"]}', '{"backoff": "60s"}'),
  ('queued', 'unserved', '{"do": ["effect"]}', NULL),
  ('held', 'frozen', '{"do": ["effect"]}', NULL),
  ('limited-1', 'narrow', '{"do": [{"gate": "go"}, "effect"]}', NULL),
  ('limited-2', 'narrow', '{"do": [{"gate": "go"}, "effect"]}', NULL);

INSERT INTO Task (id, type, mutexId, dataMap) VALUES
  ('locked-1', 'job', 'ledger', '{"do": [{"gate": "go"}, "effect"]}'),
  ('locked-2', 'job', 'ledger', '{"do": [{"gate": "go"}, "effect"]}');

INSERT INTO Task (id, type, status, canaryVersion, dataMap) VALUES
  ('paused', 'job', 2, NULL, '{"do": ["effect"]}'),
  ('canary', 'job', 0, 'v2', '{"do": ["effect"]}');

INSERT INTO Task (id, type, cronString, dataMap, options) VALUES
  ('sharded', 'job', '@every 1h',
   '{"shards": [{"do": ["effect"]}, {"do": ["effect"]}], "do": [{"gate": "go"}, "effect"]}',
   '{"shards": 4, "max_rounds": 1}');

INSERT INTO Task (id, type, cronString, timeZoneId, nextTriggerTime, dataMap) VALUES
  ('cron', 'job', '0 0 0 1 1 ? 2020,2090', 'Asia/Shanghai', '2019-12-31 16:00:00',
   '{"do": [{"gate": "go"}, "effect"]}');

INSERT INTO Task (id, type, cronString, timeZoneId, firstTriggerTime, options) VALUES
  ('future', 'job', '0 0 3 * * ?', 'Asia/Shanghai', '2099-01-01 00:00:00', '{"calendar": "bank"}');
