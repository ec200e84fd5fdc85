# What every gateway client must do. README.md explains the format.

outcomes:
  - name: a handler that returns has succeeded
    do: [{log: all is well}]
    outcomes: [succeeded]
    output_has: [all is well]
  - name: an exception fails the attempt
    do: [{fail: the bank is closed}]
    status: 4
    outcomes: [failed, failed]
    error_has: [the bank is closed]
    python:
      errors: ["ValueError: the bank is closed", "ValueError: the bank is closed"]
      output_has: ["ValueError: the bank is closed", ", in job"]
    java:
      errors:
        - "java.lang.IllegalStateException: the bank is closed"
        - "java.lang.IllegalStateException: the bank is closed"
      output_has: ["java.lang.IllegalStateException: the bank is closed", "at scripted.Main.job("]
  - name: a fatal error fails only the attempt
    do: [crash]
    status: 4
    outcomes: [failed, failed]
    python: {output_has: ["SystemExit: 3", ", in job"]}
    java: {output_has: ["java.lang.AssertionError: 3", "at scripted.Main.job("]}
  - name: giving up is final, whatever number the data holds
    data: {account: $digits}
    do: [{give_up: no such account}]
    status: 4
    outcomes: [gave_up]
    errors: [no such account]
  - name: the log keeps every line, and the output the last ones
    do: [flood]
    outcomes: [succeeded]
    output_has: [line 4998, line 4999]
    log_lines: 5000
  - name: a timeout cancels the handler
    task: {options: {timeout: 1s, max_attempts: 1}}
    do: [wait]
    status: 4
    outcomes: [timed_out]
    says: [timed_out]
  - name: deleting the task cancels the handler
    do: [{sql: "DELETE FROM Task WHERE id = '$id'", via: autocommit}, wait]
    status: deleted
    outcomes: [cancelled]
    says: [cancelled]
  - name: a handler gets its parents
    given:
      first: {type: job, nextTriggerTime: "2020-01-02 11:04:05.000"}
      unrecorded: {status: 3, round: 1}
    task: {options: {after: [$id/first, $id/unrecorded]}}
    do: [parents]
    output_has: [after $id/first 0 1577934245, "after $id/unrecorded - -"]
    rows: {first: {status: 3, round: 1, nextTriggerTime: any}}

checkpoints:
  - name: the attempt after a snooze gets the checkpoint
    do:
      - {attempt: 1, last_checkpoint: ~, returns: ~}
      - {attempt: 1, checkpoint: {after: 5120}}
      - {attempt: 1, snooze: 0.01}
      - {last_checkpoint: ~, returns: {after: 5120}}
    outcomes: [snoozed, succeeded]
  - name: a checkpoint over 64 KiB fails the run
    do: [{checkpoint: {$text: [x, 70000]}}]
    status: 4
    outcomes: [gave_up]
  - name: a checkpoint that no message can hold fails the run
    do: [{checkpoint: {$text: [x, 5242880]}}]
    status: 4
    outcomes: [gave_up]
    python: {error_has: [checkpoint is over 1 MiB]}
    java: {error_has: ["checkpoint: is too large"]}

rounds:
  - name: handlers run before and after the shards, and get their results
    task: {options: {shards: 3}}
    before: [{log: preparing}]
    do: [{shard: 0, set_result: {rows: 12, text: "报表 🔔"}}, {shard: 1, set_result: [1, null]}]
    after:
      - results: ~
        returns:
          - {shard: 0, outcome: succeeded, error: ~, result: {rows: 12, text: "报表 🔔"}}
          - {shard: 1, outcome: succeeded, error: ~, result: [1, null]}
          - {shard: 2, outcome: succeeded, error: ~, result: ~}
    outcomes: [before succeeded, succeeded, succeeded, succeeded, after succeeded]
    output_has: [preparing]
  - name: the after-round handler sees failed and disabled shards
    task: {options: {shards: 3, disabled_shards: [2]}}
    do: [{set_result: 7}, {shard: 1, give_up: no such region}]
    after:
      - results: ~
        returns:
          - {shard: 0, outcome: succeeded, error: ~, result: 7}
          - {shard: 1, outcome: gave_up, error: no such region, result: ~}
          - {shard: 2, outcome: skipped, error: ~, result: ~}
    status: 4
  - name: results come in several pages
    task: {options: {shards: 80}}
    do: [{set_result: {$text: [x, 16000]}}]
    after: [{count_results: ~, returns: {in_order: 80, characters: 1280000}}]
  - name: a result over 16 KiB fails the run
    do: [{set_result: {$text: [é, 8192]}}]
    status: 4
    error_has: [result]
  - name: no shard runs after a failed before-round handler
    before: [{fail: not ready}]
    do: [effect, commit]
    status: 4
    outcomes: [before failed, before failed]
  - name: the after-round handler is retried with its checkpoint and the results
    do: [{set_result: 1}]
    after:
      - {attempt: 1, checkpoint: half}
      - {attempt: 1, fail: not yet}
      - {last_checkpoint: ~, returns: half}
      - {results: ~, returns: [{shard: 0, outcome: succeeded, error: ~, result: 1}]}
    outcomes: [before succeeded, succeeded, after failed, after succeeded]

flow_control:
  - name: a handler gets its group
    task: {groupId: Acme 报}
    do: [{group: ~, returns: Acme 报}]
  - name: a task need not have a group
    do: [{group: ~, returns: ~}]
  - name: the ladder of a handler sets the number of attempts
    task: {type: ladder}
    do: [{fail: down}]
    status: 4
    outcomes: [failed, failed, failed]
  - name: a ladder, an order and an expiry are options
    do:
      - schedule: {id: $id/a, after: 1800, mutex: $id, ordered: true, backoff: [15, 60, 0.5], expires_after: 600}
      - schedule: {id: $id/b, after: 1800, backoff: [15]}
      - commit
    rows:
      a:
        nextTriggerTime: in 30m
        mutexId: $id
        options: {ordered: true, backoff: [15s, 1m, 500ms], expires_after: 10m}
      b: {nextTriggerTime: in 30m, options: {backoff: [15s]}}
  - name: a bad ladder, order or expiry is refused with its cause
    do:
      - {schedule: {backoff: []}, raises: invalid, saying: 1 to 100}
      - {schedule: {backoff: {$list: [1, 101]}}, raises: invalid, saying: 1 to 100}
      - {schedule: {backoff: [1, -1]}, raises: invalid, saying: backoff}
      - {schedule: {options: {backoff: [15s, soon]}}, raises: invalid, saying: soon}
      - {schedule: {ordered: true}, raises: invalid, saying: needs a mutex}
      - {schedule: {ordered: true, mutex: " "}, raises: invalid, saying: needs a mutex}
      - {schedule: {ordered: true, mutex: m, cron: "@daily", time_zone: UTC}, raises: invalid, saying: cron}
      - {schedule: {expires_after: 0}, raises: invalid, saying: longer than zero}
      - commit
  - name: ordered tasks run in the order of the list, also around a taken id
    given: {taken: {status: 3}}
    do:
      - schedule_many:
          - {id: $id/z, type: job, mutex: $id, ordered: true, backoff: 2, data: {do: [{attempt: 1, fail: not yet}]}}
          - {id: $id/taken}
          - {id: $id/a, type: job, mutex: $id, ordered: true, data: {do: []}}
          - {id: $id/m, type: job, mutex: $id, ordered: true, data: {do: []}}
      - commit_and_wake
    rows:
      z: {type: job, mutexId: $id, options: any, dataMap: any, nextTriggerTime: any, status: 3, round: 1}
      a: &ran_in_order
        {type: job, mutexId: $id, options: {ordered: true}, dataMap: any, nextTriggerTime: any, status: 3, round: 1}
      m: *ran_in_order
    sql:
      - - SELECT taskId FROM TaskHistory WHERE taskId LIKE '$id/%' ORDER BY id
        - $id/z
        - $id/z
        - $id/a
        - $id/m

debounce:
  - name: each debounced save replaces the task and moves its time
    given:
      cron: {cronString: "0 0 3 1 1 ? 2040", mutexId: m, priority: 4, options: {max_rounds: 3}, status: 2}
      failed: {status: 4, round: 1}
    do:
      - {schedule: {id: $id/a, data: 1, debounce: 1800, max_wait: 7200}, returns: {id: $id/a, created: true}}
      - schedule: {id: $id/a, data: 2, group: g, debounce: 3600, max_wait: 7200}
        returns: {id: $id/a, created: true}
      - schedule: {id: $id/cron, debounce: 1800, max_wait: 1800}
      - schedule: {id: $id/failed, debounce: 1800, max_wait: 1800}
      - commit
      - schedule: {id: $id/a, data: rolled back, debounce: 60, max_wait: 60}
      - rollback
    rows:
      a: {dataMap: 2, groupId: g, nextTriggerTime: in 1h}
      cron: {cronString: ~, mutexId: ~, priority: 2, options: ~, nextTriggerTime: in 30m}
      failed: {status: 0, nextTriggerTime: in 30m}
  - name: the first save of a burst sets its upper bound, also in a list
    do:
      - schedule_many:
          - {id: $id/a, data: 1}
          - {id: $id/a, data: 2, debounce: 60, max_wait: 1800}
          - {id: $id/a, data: 3, debounce: 3600, max_wait: 7200}
          - {id: $id/a, data: 4}
          - {id: $id/b, after: 1800}
        returns:
          - {id: $id/a, created: true}
          - {id: $id/a, created: true}
          - {id: $id/a, created: true}
          - {id: $id/a, created: false}
          - {id: $id/b, created: true}
      - commit
    rows: {a: {dataMap: 3, nextTriggerTime: in 30m}, b: {nextTriggerTime: in 30m}}
  - name: debounced saves during the run give one more run
    do:
      - schedule: {id: $id, type: job, data: {do: [{give_up: stale}]}, debounce: 0.1, max_wait: 1}
      - schedule: {id: $id, type: job, data: {do: [{log: the last data}]}, debounce: 0.1, max_wait: 1}
      - commit_and_wake
    round: 2
    outcomes: [succeeded, succeeded]
    output_has: [the last data]
  - name: a bad debounce is refused with its cause
    do:
      - {schedule: {debounce: 5, max_wait: 60}, raises: invalid, saying: needs an id}
      - {schedule: {id: $id/a, debounce: 0, max_wait: 60}, raises: invalid, saying: longer than zero}
      - {schedule: {id: $id/a, debounce: 5, max_wait: 4}, raises: invalid, saying: at least the quiet time}
      - {schedule: {id: $id/a, debounce: 5, max_wait: 400000000}, raises: invalid, saying: ten years}
      - {schedule: {id: $id/a, debounce: 5, max_wait: 60, after: 5}, raises: invalid, saying: no schedule}
      - schedule: {id: $id/a, debounce: 5, max_wait: 60, cron: "@daily", time_zone: UTC}
        raises: invalid
        saying: no schedule
      - schedule: {id: $id/a, debounce: 5, max_wait: 60, mutex: m, ordered: true}
        raises: invalid
        saying: cannot be combined
      - commit

scheduling:
  - name: each argument goes to its column
    do:
      - outside:
          - schedule:
              id: $id/full
              data: {order: 9007199254740993, price: 1.5, lines: [true, ~]}
              at: "2040-01-01T00:00:00.000001Z"
              mutex: " account-7 "
              priority: 4
              group: Acme
              canary: v3
              context: {tenant: acme}
              max_attempts: 3
              backoff: 1.5
              timeout: 600
              shards: 4
              options: {description: a note, strategy: average, failover: false}
            returns: {id: $id/full, created: true}
          - schedule: {id: $id/later, after: 1800}
          - schedule: {id: $id/summer, at: "2040-07-01T12:00:00-04:00", data: [1, two]}
          - commit
    rows:
      full:
        dataMap: {order: 9007199254740993, price: 1.5, lines: [true, ~]}
        nextTriggerTime: "2040-01-01 08:00:00.001"
        mutexId: account-7
        priority: 4
        groupId: Acme
        canaryVersion: v3
        contextMap: {tenant: acme}
        options:
          {max_attempts: 3, backoff: 1500ms, timeout: 10m, shards: 4, description: a note,
           strategy: average, failover: false}
      later: {nextTriggerTime: in 30m}
      summer: {nextTriggerTime: "2040-07-02 00:00:00.000", dataMap: [1, two]}
  - name: the time zone of the session does not matter
    except: sqlite
    do:
      - sql: SET time_zone = '-03:30'
      - &at_and_after {schedule_many: [{id: $id/at, at: "2040-01-01T00:00:00Z"}, {id: $id/after, after: 1800}]}
      - commit
    postgres: {do: [{sql: "SET TIME ZONE 'America/St_Johns'"}, *at_and_after, commit]}
    rows: {at: {nextTriggerTime: &in_2040 "2040-01-01 08:00:00.000"}, after: {nextTriggerTime: in 30m}}
  - name: a server works out the first time of a cron
    do:
      - schedule: {id: $id/cron, cron: "0 0 3 1 1 ? 2040", time_zone: Asia/Tokyo}
      - {sql: "SELECT nextTriggerTime FROM Task WHERE id = '$id/cron'", returns: ["NULL"]}
      - commit
    rows:
      cron:
        {cronString: "0 0 3 1 1 ? 2040", timeZoneId: Asia/Tokyo, nextTriggerTime: "2040-01-01 02:00:00.000"}
  - name: a task with no time runs now
    do: [{schedule: {id: $id/now, type: job, data: {do: [effect, commit]}}}, commit_and_wake]
    rows: {now: {type: job, dataMap: any, nextTriggerTime: any, status: 3, round: 1}}
    sql: [["SELECT attempt FROM Effect WHERE task = '$id/now'", "1"]]
  - name: a rollback leaves no task
    do: [{schedule: {id: $id/a}}, {schedule_many: [{id: $id/b}, {id: $id/c}]}, rollback, commit]
  - name: a task can be saved in autocommit mode
    do: [{schedule: {id: $id/a, after: 1800}, via: autocommit}]
    rows: {a: &later {nextTriggerTime: in 30m}}
  - name: a taken id is a result, and changes nothing
    given: {old: &waiting {nextTriggerTime: *in_2040}}
    do:
      - effect
      - {schedule: {id: $id/old, data: 1, priority: 0}, returns: {id: $id/old, created: false}}
      - {schedule: {id: $id/new, after: 1800}, returns: {id: $id/new, created: true}}
      - {schedule: {id: $id/new, data: 2}, returns: {id: $id/new, created: false}}
      - commit
    effects: [1]
    rows: {new: *later}
  - name: an id is taken by a commit that the snapshot does not show
    except: sqlite
    do:
      - &repeatable_read {sql: SET TRANSACTION ISOLATION LEVEL REPEATABLE READ}
      - sql: SELECT COUNT(*) FROM Task
      - {schedule_many: [{id: $id/a, after: 1800}, {id: $id/b, after: 1800}], via: autocommit}
      - {schedule: {id: $id/a}, returns: {id: $id/a, created: false}}
      - schedule_many: [{id: $id/b}, {id: $id/c, after: 1800}]
        returns: [{id: $id/b, created: false}, {id: $id/c, created: true}]
      - commit
    rows: {a: *later, b: *later, c: *later}
  - name: among many tasks the first with an id wins
    given: {old: *waiting}
    do:
      - {schedule_many: [], returns: []}
      - schedule_many:
          - {id: $id/a, after: 1800, data: first}
          - {id: $id/old}
          - {id: $id/a, data: second}
          - {id: $id/b, after: 1800}
        returns:
          - {id: $id/a, created: true}
          - {id: $id/old, created: false}
          - {id: $id/a, created: false}
          - {id: $id/b, created: true}
      - commit
    rows: {a: {nextTriggerTime: in 30m, dataMap: '"first"'}, b: *later}
  - name: thousands of tasks get ids of their own
    do: [{schedule_many: {$list: [{type: many, after: 1800}, 3000]}}, commit]
    sql: [["SELECT COUNT(*) FROM Task WHERE type = 'many'", "3000"]]
  - name: many tasks may be larger than a packet of 16 MiB
    only: mysql
    do: [{schedule_many: {$list: [{type: large, after: 1800, data: {$text: [x, 60000]}}, 300]}}, commit]
    sql: [["SELECT COUNT(*), MIN(LENGTH(dataMap)) FROM Task WHERE type = 'large'", "300|60002"]]
  - name: ids are compared exactly
    given: {e: *waiting}
    do:
      - schedule_many: [{id: $id/E, after: 1800}, {id: $id/é, after: 1800}, {id: $id/e}]
        returns: [{id: $id/E, created: true}, {id: $id/é, created: true}, {id: $id/e, created: false}]
      - {schedule: {id: $id/🔔, after: 1800}, returns: {id: $id/🔔, created: true}}
      - {schedule: {id: $id/🔕, after: 1800}, returns: {id: $id/🔕, created: true}}
      - {delete: $id/É, returns: false}
      - {delete: $id/%, returns: false}
      - {delete: "$id/e ", raises: invalid}
      - {pause: $id/E, returns: true}
      - commit
    rows: {E: {nextTriggerTime: in 30m, status: 2}, é: *later, 🔔: *later, 🔕: *later}
  - name: quotes, percent signs and emoji are only text
    do:
      - schedule:
          id: "$id/'\"\\ %s %(x)s ? :x 🔔"
          after: 1800
          data: &awkward {"k'%": "'); -- \\ \" %s ? :x <&> 报表 🔔 \0 \n"}
          context: *awkward
          mutex: "100% o'clock 🔔"
          group: "%s'?"
      - {pause: "$id/'\"\\ %s %(x)s ? :x 🔔", returns: true}
      - commit
    rows:
      "'\"\\ %s %(x)s ? :x 🔔":
        {nextTriggerTime: in 30m, status: 2, dataMap: *awkward, contextMap: *awkward,
         mutexId: "100% o'clock 🔔", groupId: "%s'?"}
  - name: values at their limits are stored whole
    do:
      - schedule:
          {type: limits, after: 1800, id: {$text: [🔔, 256]}, mutex: {$text: [🔔, 128]},
           canary: {$text: [🔔, 20]}, data: {$text: [x, 65533]}, context: {$nested: 100}}
      - commit
    sql:
      - - SELECT LENGTH(HEX(id)), LENGTH(HEX(mutexId)), LENGTH(dataMap), LENGTH(contextMap) FROM Task WHERE type = 'limits'
        - "2048|1024|65535|200"
    postgres:
      sql:
        - - SELECT octet_length(id), octet_length(mutexId), length(dataMap), length(contextMap) FROM Task WHERE type = 'limits'
          - "1024|512|65535|200"
  - name: a bad argument writes nothing, and the transaction can still commit
    given: {old: *waiting}
    do:
      - effect
      - {schedule: {id: ""}, raises: invalid, saying: id}
      - {schedule: {id: " \t"}, raises: invalid, saying: id}
      - {schedule: {id: "$id/a "}, raises: invalid, saying: space}
      - {schedule: {id: {$text: [x, 257]}}, raises: invalid, saying: "256"}
      - {schedule: {id: $surrogate}, raises: invalid}
      - {schedule: {id: $id/a, type: " "}, raises: invalid, saying: type}
      - {schedule: {id: $id/a, type: {$text: [x, 257]}}, raises: invalid, saying: type}
      - {schedule: {mutex: {$text: [x, 129]}}, raises: invalid, saying: mutex}
      - {schedule: {canary: {$text: [x, 21]}}, raises: invalid, saying: canary}
      - {schedule: {group: {$text: [x, 129]}}, raises: invalid, saying: group}
      - {schedule: {priority: 5}, raises: invalid, saying: priority}
      - {schedule: {priority: -1}, raises: invalid, saying: priority}
      - {schedule: {data: {$text: [é, 32767]}}, raises: invalid, saying: data}
      - {schedule: {context: {$text: [x, 65534]}}, raises: invalid, saying: context}
      - {schedule: {data: {$nested: 101}}, raises: invalid, saying: data}
      - {schedule: {data: [$nan]}, raises: invalid}
      - {schedule: {data: [$surrogate]}, raises: invalid}
      - {schedule: {after: -1}, raises: invalid}
      - {schedule: {after: 400000000000}, raises: invalid}
      - {schedule: {at: "9999-12-31T23:00:00Z"}, raises: invalid}
      - {schedule: {at: "0001-01-02T00:00:00Z"}, raises: invalid}
      - {schedule: {cron: at dawn, time_zone: UTC}, raises: invalid, saying: cron}
      - {schedule: {cron: "0 0 25 * * ?", time_zone: UTC}, raises: invalid, saying: cron}
      - {schedule: {cron: " ", time_zone: UTC}, raises: invalid, saying: cron}
      - {schedule: {cron: "@daily", time_zone: Mars/Olympus}, raises: invalid, saying: zone}
      - {schedule: {max_attempts: 0}, raises: invalid, saying: attempts}
      - {schedule: {timeout: 0}, raises: invalid, saying: timeout}
      - {schedule: {backoff: -1}, raises: invalid}
      - {schedule: {shards: 0}, raises: invalid, saying: shards}
      - {schedule: {shards: 10001}, raises: invalid, saying: shards}
      - {schedule: {options: {retries: 3}}, raises: invalid, saying: retries}
      - {schedule: {options: {misfire: sometimes}}, raises: invalid, saying: misfire}
      - {schedule: {options: {jitter: soon}}, raises: invalid, saying: jitter}
      - {schedule: {options: {max_rounds: 3}}, raises: invalid, saying: max_rounds}
      - {schedule: {options: {shard_params: north}}, raises: invalid, saying: shard_params}
      - {schedule_many: [{id: $id/good}, {id: $id/bad, priority: 5}], raises: invalid}
      - {schedule_many: [{id: $id/good}, {after: 400000000000}], raises: invalid}
      - {reschedule: {id: $id/old, after: -1}, raises: invalid}
      - {reschedule: {id: $id/old, cron: at dawn, time_zone: UTC}, raises: invalid}
      - {reschedule: {id: "$id/old ", after: 1}, raises: invalid}
      - {pause: "$id/old ", raises: invalid}
      - {resume: "$id/old ", raises: invalid}
      - schedule: {id: $id/last, after: 1800}
      - commit
    effects: [1]
    rows: {last: *later}
  - name: a database without the tables is refused with the remedy
    do:
      - {effect: ~, via: empty}
      - {schedule: {}, via: empty, raises: refusal, saying: taskbell migrate}
      - {schedule_many: [{}], via: empty, raises: refusal, saying: taskbell migrate}
      - {delete: a, via: empty, raises: refusal, saying: taskbell migrate}
      - {commit: ~, via: empty}
      - {sql: "SELECT COUNT(*) FROM Effect WHERE task = '$id'", via: empty, returns: ["1"]}
  - name: a task from a canary inherits its version
    task: {canaryVersion: v2}
    do:
      - schedule: {id: $id/inherits, after: 1800}
      - schedule_many: [{id: $id/many, after: 1800}]
      - schedule: {id: $id/named, after: 1800, canary: v3}
      - schedule: {id: $id/stable, after: 1800, stable: true}
      - commit
    rows:
      inherits: &canary {nextTriggerTime: in 30m, canaryVersion: v2}
      many: *canary
      named: {nextTriggerTime: in 30m, canaryVersion: v3}
      stable: *later
  - name: a task from a handler continues its trace
    task: {contextMap: {traceparent: 00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01}}
    do:
      - schedule: {id: $id/plain, after: 1800}
      - schedule: {id: $id/added, after: 1800, context: {tenant: acme}}
      - schedule: {id: $id/own, after: 1800, context: {traceparent: mine}}
      - schedule: {id: $id/list, after: 1800, context: [1]}
      - schedule: {type: full, after: 1800, context: {a: {$text: [x, 65520]}}}
      - commit
    rows:
      plain: {nextTriggerTime: in 30m, contextMap: {traceparent: &trace 00-4bf92f3577b34da6a3ce929d0e0e4736-…}}
      added: {nextTriggerTime: in 30m, contextMap: {tenant: acme, traceparent: *trace}}
      own: {nextTriggerTime: in 30m, contextMap: {traceparent: mine}}
      list: {nextTriggerTime: in 30m, contextMap: [1]}
    sql: [["SELECT COUNT(*) FROM Task WHERE type = 'full' AND contextMap NOT LIKE '%trace%'", "1"]]

edits:
  - name: rescheduling replaces the schedule, and revives a task that has ended
    given:
      moved: *waiting
      same: *waiting
      paused: &paused {nextTriggerTime: *in_2040, status: 2}
      done: &done {status: 3, round: 1}
      failed: {status: 4, round: 1}
      to_cron: *waiting
      from_cron: {cronString: "0 0 3 1 1 ? 2040", timeZoneId: Asia/Tokyo, firstTriggerTime: *in_2040}
    do:
      - {reschedule: {id: $id/moved, after: 1800}, returns: true}
      - {reschedule: {id: $id/same, at: "2040-01-01T00:00:00Z"}, returns: true}
      - {reschedule: {id: $id/same, at: "2040-01-01T00:00:00Z"}, returns: true}
      - {reschedule: {id: $id/paused, after: 1800}, returns: true}
      - {reschedule: {id: $id/done, after: 1800}, returns: true}
      - {reschedule: {id: $id/failed, after: 1800}, returns: true}
      - {reschedule: {id: $id/to_cron, cron: "0 0 3 1 1 ? 2041", time_zone: "+09:00"}, returns: true}
      - {reschedule: {id: $id/from_cron, after: 1800}, returns: true}
      - {reschedule: {id: $id/missing, after: 1800}, returns: false}
      - commit
    rows:
      moved: *later
      paused: *later
      done: {nextTriggerTime: in 30m, status: 0}
      failed: {nextTriggerTime: in 30m, status: 0}
      to_cron:
        {cronString: "0 0 3 1 1 ? 2041", timeZoneId: "+09:00", nextTriggerTime: "2041-01-01 02:00:00.000"}
      from_cron: {cronString: ~, timeZoneId: GMT, firstTriggerTime: ~, nextTriggerTime: in 30m}
  - name: pausing and resuming say whether the task is unfinished
    given: {waiting: *waiting, paused: *paused, done: *done}
    do:
      - {pause: $id/waiting, returns: true}
      - {pause: $id/waiting, returns: true}
      - {resume: $id/paused, returns: true}
      - {resume: $id/paused, returns: true}
      - {pause: $id/done, returns: false}
      - {resume: $id/done, returns: false}
      - {pause: $id/missing, returns: false}
      - {resume: $id/missing, returns: false}
      - commit
    rows: {waiting: {status: 2}, paused: {status: 0}}
  - name: results are the same whether the driver counts changed or matched rows
    only: mysql
    given: {waiting: *waiting, paused: *paused, done: *done}
    via: other_count
    do:
      - {schedule: {id: $id/waiting}, returns: {id: $id/waiting, created: false}}
      - schedule_many: [{id: $id/done}, {id: $id/new, after: 1800}]
        returns: [{id: $id/done, created: false}, {id: $id/new, created: true}]
      - {reschedule: {id: $id/waiting, at: "2040-01-01T00:00:00Z"}, returns: true}
      - {pause: $id/paused, returns: true}
      - {resume: $id/waiting, returns: true}
      - {pause: $id/done, returns: false}
      - {mark_checkpoint: same}
      - {mark_checkpoint: same}
      - complete
      - commit
    outcomes: [succeeded]
    rows: {new: *later}
  - name: resuming a task with an open round lets that round go on
    do:
      - {pause: $id, returns: true}
      - {resume: $id, returns: true}
      - commit
    outcomes: [succeeded]
  - name: deleting says whether there was a task
    given: {waiting: *waiting, done: *done}
    do:
      - {delete: $id/waiting, returns: true}
      - {delete: $id/waiting, returns: false}
      - {delete: $id/done, returns: true}
      - commit
    rows: {waiting: ~, done: ~}
  - name: a rollback undoes edits
    given: {a: *waiting, b: *waiting, c: *paused, d: *waiting}
    do: [{delete: $id/a}, {pause: $id/b}, {resume: $id/c}, {reschedule: {id: $id/d, after: 1}}, rollback]

marks:
  - name: a committed mark makes the run succeed
    do: [effect, {schedule: {id: $id/next, after: 1800}}, complete, commit]
    outcomes: [succeeded]
    effects: [1]
    rows: {next: *later}
  - name: an exception after the commit changes nothing
    do: [effect, complete, commit, {fail: too late}]
    outcomes: [succeeded]
    effects: [1]
  - name: a snooze after the commit changes nothing
    do: [{transaction: [effect]}, {snooze: 0.01}]
    outcomes: [succeeded]
    effects: [1]
  - name: the mark carries the result
    task: {options: {shards: 2}}
    do:
      - {shard: 0, set_result: "it's 100% 🔔"}
      - {shard: 0, complete: ~}
      - {shard: 0, commit: ~}
      - {shard: 1, transaction: [{set_result: {rows: 12}}]}
      - give_up: too late
    after:
      - results: ~
        returns:
          - {shard: 0, outcome: succeeded, error: ~, result: "it's 100% 🔔"}
          - {shard: 1, outcome: succeeded, error: ~, result: {rows: 12}}
  - name: a mark that is rolled back is no success
    do: [effect, complete, {attempt: 1, rollback: ~}, {attempt: 2, commit: ~}]
    outcomes: [failed, succeeded]
    effects: [2]
  - name: a mark that is never committed is no success
    do: [effect, complete]
    status: 4
    outcomes: [failed, failed]
  - name: a second transaction can mark after a rollback, as after a deadlock
    do: [effect, complete, rollback, effect, complete, commit]
    outcomes: [succeeded]
    effects: [1]
  - name: an exception rolls back the transaction that the client runs
    do:
      - {transaction: [effect, {fail: deadlock}], raises: any, saying: deadlock}
      - commit
      - transaction: [effect]
    outcomes: [succeeded]
    effects: [1]
  - name: a run is completed only once
    do: [effect, complete, commit, effect, {complete: ~, raises: refusal, saying: complete}, commit]
    outcomes: [succeeded]
    effects: [1]
  - name: a second transaction of the client is refused too
    do: [{transaction: [effect]}, {transaction: [effect], raises: refusal, saying: complete}, commit]
    outcomes: [succeeded]
    effects: [1]
  - name: the run of a deleted task commits nothing
    do:
      - {sql: "DELETE FROM Task WHERE id = '$id'", via: autocommit}
      - effect
      - {complete: ~, raises: cancelled}
      - commit
    status: deleted
    outcomes: [cancelled]
  - name: the run of a replaced task commits nothing
    postgres:
      do:
        - sql: "DELETE FROM Task WHERE id = '$id'; INSERT INTO Task (id, type, status) VALUES ('$id', 'job', 2)"
          via: autocommit
        - effect
        - {complete: ~, raises: cancelled}
        - commit
    do:
      - &replace {sql: "REPLACE INTO Task (id, type, status) VALUES ('$id', 'job', 2)", via: autocommit}
      - effect
      - {complete: ~, raises: cancelled}
      - commit
    status: 2
    round: 0
    outcomes: [cancelled]
  - name: an old snapshot does not hide that the task was replaced
    only: mysql
    do:
      - transaction: [{sql: "SELECT COUNT(*) FROM Task, TaskRun WHERE Task.id = '$id'"}, effect, *replace]
        raises: cancelled
      - commit
    status: 2
    round: 0
    outcomes: [cancelled]
  - name: a checkpoint of a deleted task commits nothing
    do:
      - {sql: "DELETE FROM Task WHERE id = '$id'", via: autocommit}
      - effect
      - {mark_checkpoint: 1, raises: cancelled}
      - commit
    status: deleted
    outcomes: [cancelled]
  - name: a handler can delete its own task
    do: [effect, {delete: $id, returns: true}, complete, commit]
    status: deleted
    outcomes: [succeeded]
    effects: [1]
  - name: a handler can reschedule its own task
    do: [{transaction: [effect, {reschedule: {id: $id, at: "2040-01-01T00:00:00Z"}, returns: true}]}]
    status: 0
    outcomes: [succeeded]
    effects: [1]
    sql: [["SELECT COUNT(*) FROM Task WHERE id = '$id' AND nextTriggerTime > '2039-12-31'", "1"]]
  - name: a mark in autocommit mode is refused
    via: autocommit
    do: [{mark_checkpoint: 1, raises: refusal, saying: auto}, {last_checkpoint: ~, returns: ~}, complete]
    status: 4
    outcomes: [failed, failed]
    error_has: [auto]
  - name: the client can run a transaction on a connection in autocommit mode
    via: autocommit
    do:
      - {transaction: [effect, {fail: deadlock}], raises: any, saying: deadlock}
      - transaction: [effect]
      - effect
    outcomes: [succeeded]
    effects: [1, 1]
  - name: a mark in the database of another app is refused
    via: migrated
    do: &wrong_database
      - effect
      - {attempt: 1, complete: ~}
      - {attempt: 2, complete: ~, raises: refusal, saying: database}
      - commit
      - {sql: "SELECT COUNT(*) FROM Effect WHERE task = '$id'", returns: ["0"]}
      - fail: refused again
    status: 4
    outcomes: [failed, failed]
    error_has: [database, refused again]
  - name: a mark in a database without the tables is refused
    via: empty
    do: *wrong_database
    status: 4
    outcomes: [failed, failed]
    error_has: [database, refused again]
  - name: a mark in a database of another engine is refused
    except: sqlite
    via: sqlite
    do: *wrong_database
    status: 4
    outcomes: [failed, failed]
    error_has: [database, refused again]
  - name: a handler that catches such a refusal has still not succeeded
    do: [{complete: ~, via: migrated, raises: refusal}]
    status: 4
    outcomes: [failed, failed]
    error_has: [database]
  - name: a checkpoint commits with its writes or not at all
    do:
      - {attempt: 2, last_checkpoint: ~, returns: {after: 1}}
      - {attempt: 2, give_up: enough}
      - effect
      - mark_checkpoint: {after: 1}
      - commit
      - effect
      - mark_checkpoint: {after: 2}
      - rollback
      - fail: the bank is closed
    status: 4
    outcomes: [failed, gave_up]
    effects: [1]
  - name: batches commit one by one, and the last completes the run
    do:
      - {attempt: 1, transaction: [effect], with_checkpoint: 1}
      - {attempt: 1, transaction: [effect], with_checkpoint: 2}
      - {attempt: 1, transaction: [effect, {fail: bad batch}], with_checkpoint: 3}
      - {last_checkpoint: ~, returns: 2}
      - transaction: [effect]
    outcomes: [failed, succeeded]
    effects: [1, 1, 2]
  - name: the handlers before and after a round can be marked
    task: {options: {shards: 2}}
    before: [effect, complete, commit, {fail: too late}]
    after: [{transaction: [effect]}, {fail: too late}]
    outcomes: [before succeeded, succeeded, succeeded, after succeeded]
    effects: [1, 1]
  - name: no named lock is left on a connection
    only: mysql
    via: kept
    before:
      # The first transaction shows that this query would find a lock.
      - {transaction: [{sql: SELECT RELEASE_ALL_LOCKS(), returns: ["1"]}], with_checkpoint: 1}
      - {transaction: [effect], with_checkpoint: 2}
      - &no_lock {sql: SELECT RELEASE_ALL_LOCKS(), returns: ["0"]}
      - {transaction: [{fail: deadlock}], raises: any}
      - *no_lock
      - transaction: [effect]
    do: [*no_lock, effect, complete, {attempt: 1, rollback: ~}, {attempt: 2, commit: ~}]
    after: [*no_lock]
    outcomes: [before succeeded, failed, succeeded, after succeeded]
    effects: [1, 1, 2]

steps:
  - name: a later attempt gets the stored values
    do:
      - {attempt: 1, step: plain, value: {text: "it's 100% 🔔"}, returns: {text: "it's 100% 🔔"}}
      - {attempt: 1, step: nothing, returns: ~}
      - {attempt: 1, step: written, in_transaction: true, work: [effect], value: [1, 2], returns: [1, 2]}
      - {attempt: 1, fail: not yet}
      - {step: written, in_transaction: true, work: [effect], value: other, returns: [1, 2]}
      - {step: nothing, work: [{give_up: called again}], returns: ~}
      - {step: plain, value: other, returns: {text: "it's 100% 🔔"}}
    outcomes: [failed, succeeded]
    effects: [1]
  - name: failed work stores nothing and writes nothing
    do:
      - {attempt: 1, step: a, in_transaction: true, work: [effect, {fail: deadlock}], raises: any, saying: deadlock}
      - {attempt: 1, commit: ~}
      - {attempt: 1, fail: not yet}
      - {step: a, in_transaction: true, work: [effect], value: 2, returns: 2}
    outcomes: [failed, succeeded]
    effects: [2]
  - name: a step of a deleted task commits nothing
    do:
      - {sql: "DELETE FROM Task WHERE id = '$id'", via: autocommit}
      - {step: a, in_transaction: true, work: [effect], raises: cancelled}
      - commit
    status: deleted
    outcomes: [cancelled]
  - name: a repeated name fails the run
    do: [{step: a}, {step: A}, {step: a, work: [{fail: called again}]}]
    status: 4
    outcomes: [gave_up]
    error_has: ["step `a`: "]
  - name: a name that another kind of call stored fails the run
    do: [{attempt: 1, step: a}, {attempt: 1, fail: not yet}, {delay: a, for: 0}]
    status: 4
    outcomes: [failed, gave_up]
    error_has: ["step `a`: "]
  - name: a step inside a step fails the run
    do: [{step: outer, work: [{step: inner}]}]
    status: 4
    outcomes: [gave_up]
    error_has: ["step `inner`: "]
  - name: a value over 64 KiB fails the run
    do: [{step: large, in_transaction: true, work: [effect], value: {$text: [x, 65534]}}]
    status: 4
    outcomes: [gave_up]
    error_has: ["step `large`: "]
  - name: the idempotency key comes from the run and the name
    task: {nextTriggerTime: "2020-01-02 11:04:05.250"}
    before: [{step: 退款 1, value: $key, returns: "2416c725a7dbabfb927bbdffeb9fa73b"}]
    do: [{step: 退款 1, value: $key, returns: "4507426339d849ed49932f24af2519c2"}]
    after: [{step_once: bank, value: $key, returns: "eabeef8dc8a96e5412020bf320d75ecd"}]
    outcomes: [before succeeded, succeeded, after succeeded]
  - name: a call that must not repeat is unknown if it began and has no value
    do:
      - {attempt: 1, step_once: mail, in_transaction: true, work: [effect], value: sent, returns: sent}
      - {attempt: 1, step_once: bank, work: [{fail: no answer}]}
      - {step_once: mail, in_transaction: true, work: [effect], returns: sent}
      - {step_once: bank, work: [{give_up: called again}], raises: unknown, saying: "step `bank`: "}
    outcomes: [failed, succeeded]
    effects: [1]
  - name: a call that is unknown is not repeated as a plain step either
    do:
      - {attempt: 1, step_once: bank, work: [{fail: no answer}]}
      - {step: bank, work: [{give_up: called again}], raises: unknown, saying: "step `bank`: "}
    outcomes: [failed, succeeded]
  - name: a delay suspends the run once
    do:
      - {step: a, in_transaction: true, work: [effect]}
      - {delay: cool off, for: 2}
      - transaction: [effect]
    outcomes: [suspended, succeeded]
    effects: [1, 2]
  - name: a signal that came early is taken once, and a timeout gives nothing
    do:
      - {attempt: 1, signal: {id: $id, name: bank, data: {ok: true}}}
      - {attempt: 1, signal: {id: $id, name: bare}}
      - commit
      - {attempt: 1, signal: {id: $id, name: never}}
      - rollback
      - {wait_for_signal: bank, for: 600, returns: {ok: true}}
      - {wait_for_signal: bare, for: 600, returns: {}}
      - {attempt: 1, wait_for_signal: never, for: 2}
      - {wait_for_signal: never, for: 2, returns: ~}
    outcomes: [suspended, succeeded]
  - name: a swallowed suspension still suspends, and misses no signal
    do:
      - {attempt: 1, wait_for_signal: bank, for: 600, raises: suspended}
      - {attempt: 1, step: late, value: 1, raises: any}
      - {attempt: 1, checkpoint: late, raises: any}
      - {attempt: 1, transaction: [effect], raises: any}
      - {attempt: 1, signal: {id: $id, name: bank, data: 7}}
      - commit_and_wake
      - {attempt: 2, wait_for_signal: bank, for: 600, returns: 7}
      - {attempt: 2, step: late, value: 2, returns: 2}
      - {attempt: 2, last_checkpoint: ~, returns: ~}
    outcomes: [suspended, succeeded]
  - name: a bad signal is refused
    do:
      - {signal: {id: "$id ", name: a}, raises: invalid}
      - {signal: {id: $id, name: ""}, raises: invalid, saying: name}
      - {signal: {id: $id, name: "a "}, raises: invalid, saying: name}
      - {signal: {id: $id, name: {$text: [x, 129]}}, raises: invalid, saying: name}
      - {signal: {id: $id, name: a, data: {$text: [x, 65534]}}, raises: invalid, saying: data}
      - commit
    sql: [["SELECT COUNT(*) FROM TaskSignal WHERE taskId = '$id'", "0"]]

postgres:
  - name: a swallowed error fails the transaction that the client runs
    only: postgres
    do: [{transaction: [effect, &bad_statement {sql: SELECT 1 / 0, raises: any}]}]
    status: 4
    outcomes: [failed, failed]
  - name: a swallowed error after the mark is no success
    only: postgres
    do: [effect, complete, *bad_statement, commit]
    status: 4
    outcomes: [failed, failed]
  - name: work goes on after a step whose statement has failed
    only: postgres
    do:
      - {step: a, in_transaction: true, work: [effect, {sql: SELECT 1 / 0}], raises: any}
      - transaction: [effect]
    outcomes: [succeeded]
    effects: [1]
  - name: a mark under repeatable read names the remedy once the lease was renewed
    only: postgres
    do:
      - *repeatable_read
      - effect
      - sql: "UPDATE TaskRun SET wakeAt = wakeAt + interval '1 second' WHERE taskId = '$id'"
        via: autocommit
      - complete
      - commit
    status: 4
    outcomes: [failed, failed]
    error_has: [READ COMMITTED]
  - name: a NUL in an id is refused, and one in an error is replaced
    only: postgres
    do:
      - effect
      - {schedule: {id: "$id/\0"}, raises: invalid, saying: NUL}
      - {delete: "$id/\0", raises: invalid, saying: NUL}
      - commit
      - give_up: "a\0b"
    status: 4
    errors: ["a\ufffdb"]
    effects: [1]

languages:
  - name: data that does not fit the class fails the run
    only: java
    data: {size: big}
    do: [decode]
    status: 4
    outcomes: [gave_up]
    error_has: [the data does not fit Details]
  - name: a forked child can be terminated
    only: python
    do: [fork]
    outcomes: [succeeded]
  - name: a coroutine succeeds
    only: python
    task: {type: coroutine}
    outcomes: [succeeded]
  - name: a coroutine that exits fails only its attempt
    only: python
    task: {type: coroutine}
    do: [crash]
    status: 4
    outcomes: [failed]
    output_has: ["SystemExit: 3", ", in coroutine"]
  - name: a coroutine is cancelled at its timeout
    only: python
    task: {type: coroutine, options: {timeout: 1s}}
    do: [wait]
    status: 4
    outcomes: [timed_out]
