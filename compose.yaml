# The demo on Kafka and PostgreSQL, for one machine:
#   docker compose up --build --detach
#   docker compose exec postgres psql -U postgres -c 'TABLE revenue'
#   docker compose exec derivant derivant status
name: derivant

x-derivant: &derivant
  build: .
  read_only: true
  cap_drop: [ALL]
  environment:
    DERIVANT_SOURCE: postgres.yaml
    DERIVANT_BROKERS: kafka:19092
    DATABASE_URL: postgresql://postgres:demo@postgres/postgres
    DEMO_DATABASE: /data/report.db
  depends_on:
    kafka: { condition: service_healthy }
    postgres: { condition: service_healthy }

services:
  derivant:
    <<: *derivant
    ports: ["127.0.0.1:8484:8484"]
    volumes: ["./examples/demo:/pipeline:ro", "derivant:/data"]
    stop_grace_period: 1m
    healthcheck:
      test: [CMD, python3, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:8484/readyz')"]
      interval: 10s

  orders:
    <<: *derivant
    volumes: ["./examples/demo:/pipeline:ro"]
    entrypoint: [sh, -c, "python3 orders.py 200000 | derivant ingest demo/orders"]

  kafka:
    image: docker.io/apache/kafka:4.1.0
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,INSIDE://:19092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INSIDE://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-cluster.sh, cluster-id, --bootstrap-server, "kafka:19092"]
      interval: 10s
      timeout: 20s
      retries: 12

  postgres:
    image: docker.io/library/postgres:17
    environment: { POSTGRES_PASSWORD: demo }
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1]
      interval: 5s
      retries: 12

volumes: { derivant: {}, kafka: {}, postgres: {} }
