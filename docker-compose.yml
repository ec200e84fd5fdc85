# Taskbell on one machine, for trying it out: the passwords are public. See docs/reference/local-stack.md.
#
#   docker compose up --build
#   LOCK_URL=zk://zookeeper:2181/taskbell docker compose --profile zookeeper up --build
#   docker compose up --build postgres-server postgres-worker    # on PostgreSQL alone

name: taskbell

services:
  mysql:
    image: mysql:8.4
    environment:
      MYSQL_DATABASE: shop
      MYSQL_USER: taskbell
      MYSQL_PASSWORD: taskbell
      MYSQL_RANDOM_ROOT_PASSWORD: "yes"
    ports: ["127.0.0.1:${MYSQL_PORT:-3306}:3306"]
    volumes: ["mysql:/var/lib/mysql"]
    healthcheck:
      # Check over TCP, because the temporary server that sets up a new volume answers on the
      # socket.
      test: [CMD, mysql, -h127.0.0.1, -utaskbell, -ptaskbell, shop, -e, SELECT 1]
      interval: 5s
      start_period: 3m

  rabbitmq:
    image: rabbitmq:4-management
    # RabbitMQ names its data folder after the host, so the host name must not change.
    hostname: rabbitmq
    # If this ran as root, an early health check could create an Erlang cookie that the server
    # cannot read.
    user: rabbitmq
    environment:
      RABBITMQ_DEFAULT_USER: taskbell
      RABBITMQ_DEFAULT_PASS: taskbell
    ports:
      - "127.0.0.1:${AMQP_PORT:-5672}:5672"
      - "127.0.0.1:${RABBITMQ_UI_PORT:-15672}:15672"
    volumes: ["rabbitmq:/var/lib/rabbitmq"]
    healthcheck:
      test: [CMD, rabbitmq-diagnostics, -q, check_port_listener, "5672"]
      interval: 10s
      start_period: 2m

  redis:
    image: redis:7
    # Held locks must outlive a restart.
    command: [redis-server, --appendonly, "yes", --appendfsync, always]
    ports: ["127.0.0.1:${REDIS_PORT:-6379}:6379"]
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD, redis-cli, -e, ping]
      interval: 5s
      start_period: 30s

  zookeeper:
    image: zookeeper:3.9
    profiles: [zookeeper]
    ports: ["127.0.0.1:${ZOOKEEPER_PORT:-2181}:2181"]
    volumes: ["zookeeper:/data", "zookeeper-log:/datalog"]
    healthcheck:
      test: [CMD, zkServer.sh, status]
      interval: 10s
      start_period: 1m

  migrate: &migrate
    build: { context: ., target: taskbell }
    command: [migrate, --config, /etc/taskbell/compose.toml]
    # Mount the folder, because a single-file mount misses edits by an editor that replaces the
    # file.
    volumes: &configuration ["./deploy:/etc/taskbell:ro"]
    depends_on:
      mysql: { condition: service_healthy }

  server: &server
    build: { context: ., target: taskbell }
    command: [server, --config, /etc/taskbell/compose.toml]
    environment:
      TASKBELL_LOCK_URL: &lock "${LOCK_URL:-redis://redis:6379}"
    volumes: *configuration
    ports: ["127.0.0.1:${SERVER_PORT:-8420}:8420"]
    healthcheck:
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:8420/healthz"]
      interval: 5s
      start_period: 30s
    depends_on: &services
      migrate: { condition: service_completed_successfully }
      rabbitmq: { condition: service_healthy }
      redis: { condition: service_healthy }
      zookeeper: { condition: service_healthy, required: false }
    init: true
    restart: unless-stopped

  worker: &worker
    build: { context: ., target: example }
    environment: &settings
      TASKBELL_APP: shop
      TASKBELL_DATABASE_URL: mysql://taskbell:taskbell@mysql:3306/shop
      TASKBELL_BROKER_URL: amqp://taskbell:taskbell@rabbitmq:5672/%2f
      TASKBELL_LOCK_URL: *lock
      TASKBELL_NAMESPACE: compose-demo
    depends_on: *services
    init: true
    restart: unless-stopped
    # Longer than the 30 seconds that a stopping worker gives its handlers.
    stop_grace_period: 40s

  canary-worker:
    <<: *worker
    environment:
      <<: *settings
      TASKBELL_CANARY: v2

  # The same shop in two languages. They share their tables, so either may close an order.
  spring-shop: &shop
    build: { context: ., dockerfile: examples/spring/Dockerfile }
    environment:
      <<: &shop-settings
        TASKBELL_GATEWAY_URL: ws://server:8420
        TASKBELL_GATEWAY_TOKEN: a-public-token-for-trying-taskbell
        TASKBELL_APP: shop
        SECONDS_TO_PAY: "${SECONDS_TO_PAY:-30}"
      SPRING_DATASOURCE_URL: jdbc:mysql://mysql:3306/shop
      SPRING_DATASOURCE_USERNAME: taskbell
      SPRING_DATASOURCE_PASSWORD: taskbell
    ports: ["127.0.0.1:${SPRING_SHOP_PORT:-8080}:8080"]
    depends_on:
      server: { condition: service_healthy }
    init: true
    restart: unless-stopped
    stop_grace_period: 40s

  python-shop:
    <<: *shop
    build: { context: ., dockerfile: examples/python/Dockerfile }
    environment:
      <<: *shop-settings
      DATABASE_URL: mysql+pymysql://taskbell:taskbell@mysql:3306/shop
    ports: ["127.0.0.1:${PYTHON_SHOP_PORT:-8081}:8080"]

  # The profile `postgres` is a separate installation, with no broker and no lock service.
  postgres:
    image: postgres:18
    profiles: [postgres]
    environment:
      POSTGRES_DB: shop
      POSTGRES_USER: taskbell
      POSTGRES_PASSWORD: taskbell
    ports: ["127.0.0.1:${POSTGRES_PORT:-5432}:5432"]
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck:
      # Over TCP, for the same reason as MySQL's.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=taskbell, --dbname=shop]
      interval: 5s
      start_period: 1m

  postgres-migrate:
    <<: *migrate
    profiles: [postgres]
    command: [migrate, --config, /etc/taskbell/compose-postgres.toml]
    depends_on:
      postgres: { condition: service_healthy }

  postgres-server:
    <<: *server
    profiles: [postgres]
    command: [server, --config, /etc/taskbell/compose-postgres.toml]
    environment: {}
    ports: ["127.0.0.1:${POSTGRES_SERVER_PORT:-8421}:8420"]
    depends_on: &migrated
      postgres-migrate: { condition: service_completed_successfully }

  postgres-worker:
    <<: *worker
    profiles: [postgres]
    environment:
      TASKBELL_APP: shop
      TASKBELL_DATABASE_URL: postgres://taskbell:taskbell@postgres:5432/shop
    depends_on: *migrated

volumes:
  mysql:
  postgres:
  rabbitmq:
  redis:
  zookeeper:
  zookeeper-log:
