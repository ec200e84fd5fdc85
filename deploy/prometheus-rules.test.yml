# Run with `promtool test rules prometheus-rules.test.yml`.
#
# Series have one sample a minute, from the servers a and b. Each check lists every alert that is
# firing, so it also shows that the others are quiet.
rule_files: [prometheus-rules.yml]
evaluation_interval: 1m

tests:
  - name: two healthy servers, with a short queue, some retries and old failures
    interval: 1m
    input_series:
      - &server { series: 'taskbell_build_info{instance="a"}', values: 1x120 }
      - { series: 'taskbell_broker_up{instance="a"}', values: 1x120 }
      - { series: 'taskbell_broker_up{instance="b"}', values: 1x120 }
      - { series: 'taskbell_database_up{instance="a", app="shop"}', values: 1x120 }
      - { series: 'taskbell_database_up{instance="b", app="shop"}', values: 1x120 }
      - { series: 'taskbell_unserved_runs{instance="a", app="shop", type="mail"}', values: 0x120 }
      - { series: 'taskbell_unserved_runs{instance="b", app="shop", type="mail"}', values: 0x120 }
      - series: 'taskbell_oldest_queued_seconds{instance="a", app="shop", type="mail"}'
        values: 200x120
      - series: 'taskbell_oldest_queued_seconds{instance="b", app="shop", type="mail"}'
        values: 200x120
      - series: 'taskbell_overdue_seconds{instance="a", app="shop", type="mail"}'
        values: 200x120
      - series: 'taskbell_overdue_seconds{instance="b", app="shop", type="mail"}'
        values: 200x120
      - series: 'taskbell_history_succeeded_runs_total{instance="a", app="shop", type="mail"}'
        values: 900+10x120
      - series: 'taskbell_history_succeeded_runs_total{instance="b", app="shop", type="mail"}'
        values: 900+10x120
      - series: 'taskbell_history_failed_attempts_total{instance="a", app="shop", type="mail"}'
        values: 50+6x120
      - series: 'taskbell_history_failed_attempts_total{instance="b", app="shop", type="mail"}'
        values: 50+6x120
      - series: 'taskbell_history_last_failure_timestamp_seconds{instance="a", app="shop", type="mail"}'
        values: -3600x120
      - series: 'taskbell_history_last_failure_timestamp_seconds{instance="b", app="shop", type="mail"}'
        values: -3600x120
      - { series: 'taskbell_history_lost_attempts_total{instance="a", app="shop"}', values: 3x120 }
      - { series: 'taskbell_history_lost_attempts_total{instance="b", app="shop"}', values: 3x120 }
      - { series: 'taskbell_invalid_tasks_total{instance="a", app="shop"}', values: 2x120 }
      - { series: 'taskbell_invalid_tasks_total{instance="b", app="shop"}', values: 2x120 }
    promql_expr_test:
      - expr: &firing count without (alertstate) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: []
      - { expr: *firing, eval_time: 30m, exp_samples: [] }
      - { expr: *firing, eval_time: 2h, exp_samples: [] }

  - name: one server stops, and then the other
    interval: 1m
    input_series:
      - { series: 'taskbell_build_info{instance="a"}', values: 1x4 stale }
      - { series: 'taskbell_build_info{instance="b"}', values: 1x9 stale }
    promql_expr_test:
      - { expr: *firing, eval_time: 9m, exp_samples: [] }
      - { expr: *firing, eval_time: 10m, exp_samples: [] }
      - expr: *firing
        eval_time: 11m
        exp_samples:
          - labels: '{alertname="TaskbellHasNoServer", severity="critical"}'
            value: 1

  - name: one server loses the database, and then the other
    interval: 1m
    input_series:
      - *server
      - { series: 'taskbell_database_up{instance="a", app="shop"}', values: 1 0x14 1x5 }
      - { series: 'taskbell_database_up{instance="b", app="shop"}', values: 1x9 0x5 1x5 }
    promql_expr_test:
      - { expr: *firing, eval_time: 5m, exp_samples: [] }
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - labels: '{alertname="TaskbellServerCannotUseDatabase", severity="warning", app="shop", instance="a"}'
            value: 1
      - { expr: *firing, eval_time: 10m, exp_samples: [] }
      - expr: *firing
        eval_time: 11m
        exp_samples:
          - labels: '{alertname="TaskbellAppIsNotServed", severity="critical", app="shop"}'
            value: 1
      - { expr: *firing, eval_time: 16m, exp_samples: [] }

  - name: one server loses the broker
    interval: 1m
    input_series:
      - *server
      - { series: 'taskbell_broker_up{instance="a"}', values: 1x10 }
      - { series: 'taskbell_broker_up{instance="b"}', values: 1 0x6 1x2 }
    promql_expr_test:
      - { expr: *firing, eval_time: 5m, exp_samples: [] }
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - labels: '{alertname="TaskbellBrokerIsDown", severity="warning", instance="b"}'
            value: 1
      - { expr: *firing, eval_time: 8m, exp_samples: [] }

  - name: a worker restarts, and later stays away
    interval: 1m
    input_series:
      - *server
      - series: 'taskbell_unserved_runs{instance="a", app="shop", type="mail"}'
        values: 0 3 3 0 3 3 3 0
      - series: 'taskbell_unserved_runs{instance="b", app="shop", type="mail"}'
        values: 0 3 3 0 3 3 3 0
    promql_expr_test:
      - { expr: *firing, eval_time: 2m, exp_samples: [] }
      - { expr: *firing, eval_time: 5m, exp_samples: [] }
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - labels: '{alertname="TaskbellTypeHasNoWorker", severity="critical", app="shop", type="mail"}'
            value: 1
      - { expr: *firing, eval_time: 7m, exp_samples: [] }
    alert_rule_test:
      - alertname: TaskbellTypeHasNoWorker
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: critical, app: shop, type: mail }
            exp_annotations:
              summary: No worker takes the runs of mail in shop
              description: >-
                Queued runs without a worker: 3. `taskbell workers --app shop` lists the workers.
                Start or enable one for this type and the tasks' canary version, or correct the
                tasks' type.

  - name: a type is queued too long, then overdue, then both
    interval: 1m
    input_series:
      - *server
      - series: 'taskbell_oldest_queued_seconds{instance="a", app="shop", type="mail"}'
        values: 300 360 0 0 400 0
      - series: 'taskbell_oldest_queued_seconds{instance="b", app="shop", type="mail"}'
        values: 300 360 0 0 400 0
      - series: 'taskbell_overdue_seconds{instance="a", app="shop", type="mail"}'
        values: 0 0 0 360 420 0
      - series: 'taskbell_overdue_seconds{instance="b", app="shop", type="mail"}'
        values: 0 0 0 360 420 0
    promql_expr_test:
      - { expr: *firing, eval_time: 0m, exp_samples: [] }
      - expr: *firing
        eval_time: 1m
        exp_samples:
          - labels: '{alertname="TaskbellIsLate", severity="warning", app="shop", type="mail"}'
            value: 1
      - { expr: *firing, eval_time: 2m, exp_samples: [] }
      - expr: *firing
        eval_time: 3m
        exp_samples:
          - labels: '{alertname="TaskbellIsLate", severity="warning", app="shop", type="mail"}'
            value: 1
      - expr: *firing
        eval_time: 4m
        exp_samples:
          - labels: '{alertname="TaskbellIsLate", severity="warning", app="shop", type="mail"}'
            value: 1
      - { expr: *firing, eval_time: 5m, exp_samples: [] }

  - name: a type's first run fails permanently
    interval: 1m
    input_series:
      - *server
      - series: 'taskbell_history_last_failure_timestamp_seconds{instance="a", app="shop", type="mail"}'
        values: _x5 290x20
      - series: 'taskbell_history_last_failure_timestamp_seconds{instance="b", app="shop", type="mail"}'
        values: _x5 290x20
    promql_expr_test:
      - { expr: *firing, eval_time: 4m, exp_samples: [] }
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - labels: '{alertname="TaskbellRunsFail", severity="warning", app="shop", type="mail"}'
            value: 1
      - expr: *firing
        eval_time: 14m
        exp_samples:
          - labels: '{alertname="TaskbellRunsFail", severity="warning", app="shop", type="mail"}'
            value: 1
      - { expr: *firing, eval_time: 15m, exp_samples: [] }

  - name: most attempts of a busy type fail for half an hour
    interval: 1m
    input_series:
      - *server
      - series: 'taskbell_history_succeeded_runs_total{instance="a", app="shop", type="mail"}'
        values: 0+100x30 3020+20x29 3700+100x30
      - series: 'taskbell_history_succeeded_runs_total{instance="b", app="shop", type="mail"}'
        values: 0+100x30 3020+20x29 3700+100x30
      - series: 'taskbell_history_failed_attempts_total{instance="a", app="shop", type="mail"}'
        values: 0x30 80+80x29 2400x30
      - series: 'taskbell_history_failed_attempts_total{instance="b", app="shop", type="mail"}'
        values: 0x30 80+80x29 2400x30
    promql_expr_test:
      - { expr: *firing, eval_time: 45m, exp_samples: [] }
      - expr: *firing
        eval_time: 48m
        exp_samples:
          - labels: '{alertname="TaskbellAttemptsMostlyFail", severity="warning", app="shop", type="mail"}'
            value: 1
      - expr: *firing
        eval_time: 60m
        exp_samples:
          - labels: '{alertname="TaskbellAttemptsMostlyFail", severity="warning", app="shop", type="mail"}'
            value: 1
      - { expr: *firing, eval_time: 66m, exp_samples: [] }

  - name: one run keeps failing with the default backoff, and succeeds at its last attempt
    interval: 1m
    input_series:
      - *server
      - series: 'taskbell_history_succeeded_runs_total{instance="a", app="shop", type="mail"}'
        values: 7x43 8x20
      - series: 'taskbell_history_succeeded_runs_total{instance="b", app="shop", type="mail"}'
        values: 7x43 8x20
      - series: 'taskbell_history_failed_attempts_total{instance="a", app="shop", type="mail"}'
        values: 0 4 5 6x2 7x4 8x10 9x42
      - series: 'taskbell_history_failed_attempts_total{instance="b", app="shop", type="mail"}'
        values: 0 4 5 6x2 7x4 8x10 9x42
    promql_expr_test:
      - { expr: *firing, eval_time: 11m, exp_samples: [] }
      - expr: *firing
        eval_time: 12m
        exp_samples:
          - labels: '{alertname="TaskbellAttemptsMostlyFail", severity="warning", app="shop", type="mail"}'
            value: 1
      - expr: *firing
        eval_time: 40m
        exp_samples:
          - labels: '{alertname="TaskbellAttemptsMostlyFail", severity="warning", app="shop", type="mail"}'
            value: 1
      - { expr: *firing, eval_time: 44m, exp_samples: [] }

  - name: a burst of failures ends when the retries succeed
    interval: 1m
    input_series:
      - *server
      - series: 'taskbell_history_succeeded_runs_total{instance="a", app="shop", type="mail"}'
        values: 0x5 20x60
      - series: 'taskbell_history_succeeded_runs_total{instance="b", app="shop", type="mail"}'
        values: 0x5 20x60
      - series: 'taskbell_history_failed_attempts_total{instance="a", app="shop", type="mail"}'
        values: 0x4 60x61
      - series: 'taskbell_history_failed_attempts_total{instance="b", app="shop", type="mail"}'
        values: 0x4 60x61
    promql_expr_test:
      - { expr: *firing, eval_time: 6m, exp_samples: [] }
      - { expr: *firing, eval_time: 14m, exp_samples: [] }
      - { expr: *firing, eval_time: 15m, exp_samples: [] }
      - { expr: *firing, eval_time: 16m, exp_samples: [] }
      - { expr: *firing, eval_time: 1h, exp_samples: [] }

  - name: three failures are too few, although two servers report them and one restarts
    interval: 1m
    input_series:
      - *server
      - series: 'taskbell_history_succeeded_runs_total{instance="a", app="shop", type="mail"}'
        values: 0x60
      - series: 'taskbell_history_succeeded_runs_total{instance="b", app="shop", type="mail"}'
        values: 0x19 stale _x2 0x37
      - series: 'taskbell_history_failed_attempts_total{instance="a", app="shop", type="mail"}'
        values: 40x14 41 42 43x43
      - series: 'taskbell_history_failed_attempts_total{instance="b", app="shop", type="mail"}'
        values: 40x14 41 42 43x2 stale _x2 43x37
    promql_expr_test:
      - { expr: *firing, eval_time: 20m, exp_samples: [] }
      - { expr: *firing, eval_time: 27m, exp_samples: [] }
      - { expr: *firing, eval_time: 35m, exp_samples: [] }
      - { expr: *firing, eval_time: 1h, exp_samples: [] }

  - name: an attempt is lost
    interval: 1m
    input_series:
      - *server
      - series: 'taskbell_history_lost_attempts_total{instance="a", app="shop"}'
        values: 3x4 4x20
      - series: 'taskbell_history_lost_attempts_total{instance="b", app="shop"}'
        values: 3x4 4x20
    promql_expr_test:
      - { expr: *firing, eval_time: 4m, exp_samples: [] }
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - labels: '{alertname="TaskbellWorkersDie", severity="warning", app="shop"}'
            value: 1
      - { expr: *firing, eval_time: 16m, exp_samples: [] }

  - name: one server finds an invalid task, and the other restarts
    interval: 1m
    input_series:
      - *server
      - { series: 'taskbell_invalid_tasks_total{instance="a", app="shop"}', values: 0x4 1x20 }
      - { series: 'taskbell_invalid_tasks_total{instance="b", app="shop"}', values: 2 2 0x23 }
    promql_expr_test:
      - { expr: *firing, eval_time: 4m, exp_samples: [] }
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - labels: '{alertname="TaskbellTasksAreInvalid", severity="warning", app="shop"}'
            value: 1
      - { expr: *firing, eval_time: 16m, exp_samples: [] }
