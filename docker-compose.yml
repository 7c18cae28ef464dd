# A lab on one Docker host; see docs/deploying.md. It has no secrets of its own: put them in .env.
name: opverify

x-broker: &broker
  OPVERIFY_BROKER_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379/0

x-service: &service
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]

x-lab: &lab
  <<: *service
  build: {context: ., target: lab}
  environment:
    <<: *broker
    OPVERIFY_DATABASE_URL: postgresql://opverify:${POSTGRES_PASSWORD:?set it in .env}@postgres:5432/opverify
    OPVERIFY_KEEP_DAYS: ${OPVERIFY_KEEP_DAYS:-}
    OPVERIFY_QUOTA_GB: ${OPVERIFY_QUOTA_GB:-}
    OPVERIFY_QUOTA_RESULTS: ${OPVERIFY_QUOTA_RESULTS:-}
  volumes: [home:/var/lib/opverify]
  networks: [database, workers]
  depends_on:
    migrate: {condition: service_completed_successfully}
    redis: {condition: service_healthy}

# A worker touches this file whenever the lab answers its heartbeat.
x-worker-health: &worker-health
  test: [CMD-SHELL, 'find "$$OPVERIFY_HOME/heartbeats/$$(hostname)" -mmin -1 | grep -q .']
  interval: 30s
  start_period: 60s

services:
  migrate:
    <<: *lab
    command: [migrate]
    restart: "no"
    depends_on:
      postgres: {condition: service_healthy}

  web:
    <<: *lab
    command: [serve, --host, 0.0.0.0, --port, "8000", --allow-host, web, --allow-host, "${LAB_HOST:-localhost}"]
    ports: ["${LAB_ADDRESS:-127.0.0.1}:8000:8000"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/healthz', timeout=5)"]
      interval: 10s
      start_period: 30s

  worker:
    <<: *lab
    command: [worker, --slots, "${WORKER_SLOTS:-2}"]
    healthcheck: *worker-health

  device:
    <<: *service
    profiles: [device]
    build:
      context: .
      target: device
      args: {RUNTIMES: "${DEVICE_RUNTIMES:-MNN}"}
    command: [worker, --device, "${DEVICE_NAME:-device}", --target, "${DEVICE_TARGET:-mnn}"]
    environment:
      <<: *broker
      OPVERIFY_SERVER_URL: http://web:8000
      OPVERIFY_TOKEN: ${DEVICE_TOKEN:-}
    volumes: [device:/var/lib/opverify]
    networks: [workers]
    healthcheck: *worker-health
    depends_on:
      web: {condition: service_healthy}

  redis:
    image: redis:7-alpine
    restart: unless-stopped
    user: redis
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?set it in .env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env}
    ports: ["${LAB_ADDRESS:-127.0.0.1}:6379:6379"]
    networks: [workers]
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 5s

  postgres:
    image: postgres:15-bookworm
    shm_size: 1g  # a parallel query fails in Docker's usual 64 MB
    restart: unless-stopped
    environment:
      POSTGRES_USER: opverify
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes: [postgres:/var/lib/postgresql/data]
    networks: [database]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, opverify]
      interval: 5s

networks:
  database: {internal: true}
  workers: {}

volumes:
  home: {}
  device: {}
  postgres: {}
