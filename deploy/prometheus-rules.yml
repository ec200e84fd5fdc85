# Alert rules for Prometheus. They need only the servers' metrics: see docs/reference/monitoring.md.
#
# Every server reports the same taskbell_history_* series and backlog gauges, so those take `max`.
# The other counters are per server, so they take `sum`.
groups:
  - name: taskbell
    rules:
      - alert: TaskbellHasNoServer
        expr: absent(taskbell_build_info)
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: Prometheus can scrape no Taskbell server
          description: >-
            Without a server, no new round opens and Taskbell sends no alerts of its own. Start a
            server, or read its log. If one is running, check its target in Prometheus.

      - alert: TaskbellAppIsNotServed
        expr: max by (app) (taskbell_database_up) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: No server can use the database of {{ $labels.app }}
          description: >-
            The database is down, read-only or too slow, so no new round opens. Run
            `taskbell doctor` with a server's configuration for the cause and a remedy.

      - alert: TaskbellServerCannotUseDatabase
        expr: taskbell_database_up == 0 and on (app) max by (app) (taskbell_database_up) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Server {{ $labels.instance }} cannot use the database of {{ $labels.app }}
          description: >-
            Another server still serves the app, but this one could not take over. Read its log,
            and run `taskbell doctor` on its machine.

      - alert: TaskbellBrokerIsDown
        expr: taskbell_broker_up == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Server {{ $labels.instance }} cannot use the broker
          description: >-
            Workers still find runs by polling the database, but start them later. Check that
            RabbitMQ is up and has no memory or disk alarm, and run `taskbell doctor`.

      - alert: TaskbellTypeHasNoWorker
        expr: max by (app, type) (taskbell_unserved_runs) > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No worker takes the runs of {{ $labels.type }} in {{ $labels.app }}
          description: >-
            Queued runs without a worker: {{ $value }}. `taskbell workers --app {{ $labels.app }}`
            lists the workers. Start or enable one for this type and the tasks' canary version, or
            correct the tasks' type.

      - alert: TaskbellIsLate
        expr: >-
          max by (app, type) (taskbell_oldest_queued_seconds) > 300
          or max by (app, type) (taskbell_overdue_seconds) > 300
        labels: { severity: warning }
        annotations:
          summary: Tasks of {{ $labels.type }} in {{ $labels.app }} start late
          description: >-
            One has waited {{ $value | humanizeDuration }}. If every slot is busy, add workers or
            slots. Otherwise `taskbell task why ID` says what a task waits for.

      # The timestamp also shows a type's very first failure, which `increase` can miss.
      - alert: TaskbellRunsFail
        expr: time() - max by (app, type) (taskbell_history_last_failure_timestamp_seconds) < 600
        labels: { severity: warning }
        annotations:
          summary: A run of {{ $labels.type }} in {{ $labels.app }} failed permanently
          description: >-
            It will not be retried. Read the error with
            `taskbell history --app {{ $labels.app }} --type {{ $labels.type }} --outcome failures`,
            fix the cause, and run `taskbell task rerun ID`.

      # Retries can postpone TaskbellRunsFail for hours. The first half finds a busy type. The second
      # finds a quiet one, whose retries have backed off too far to show in 10 minutes.
      - alert: TaskbellAttemptsMostlyFail
        expr: |-
          (
            max by (app, type) (increase(taskbell_history_failed_attempts_total[10m])) >= 5
            > max by (app, type) (increase(taskbell_history_succeeded_runs_total[10m]))
          ) or (
            max by (app, type) (increase(taskbell_history_failed_attempts_total[1h])) >= 5
            unless max by (app, type) (increase(taskbell_history_succeeded_runs_total[1h])) > 0
          )
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Most attempts of {{ $labels.type }} in {{ $labels.app }} fail
          description: >-
            Runs fail permanently once they use up their attempts. Read the errors with
            `taskbell history --app {{ $labels.app }} --type {{ $labels.type }} --outcome failures`,
            and check the last deployment and the services that the handler calls.

      - alert: TaskbellWorkersDie
        expr: max by (app) (increase(taskbell_history_lost_attempts_total[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: Workers of {{ $labels.app }} were lost during an attempt
          description: >-
            `taskbell history --app {{ $labels.app }} --outcome lost` lists the attempts. Check
            their workers for crashes, out-of-memory kills and broken connections to the database
            or the lock service.

      - alert: TaskbellTasksAreInvalid
        expr: sum by (app) (increase(taskbell_invalid_tasks_total[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: Invalid tasks were found in {{ $labels.app }}
          description: >-
            They do not run until they are corrected. List them with
            `taskbell task list --app {{ $labels.app }} --state invalid`; `taskbell task why ID`
            gives the cause.
