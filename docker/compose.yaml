# A server and three sites on synthetic audio: docker compose -f docker/compose.yaml up --build
# Each container sees only its own keys. docs/deployment.md says what to change for real sites.
name: fl-peft

x-service: &service
  image: fl-peft
  pull_policy: never
  init: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]

x-site: &site
  <<: *service
  restart: on-failure:3
  depends_on:
    server: { condition: service_healthy }
  healthcheck:
    # A site has a SuperNode only while it can reach its server.
    test: [CMD-SHELL, "grep -qas 'flower-super[n]ode' /proc/[0-9]*/cmdline"]
    interval: 15s
    start_period: 5m

services:
  setup:
    <<: *service
    build: { context: .., dockerfile: docker/Dockerfile }
    pull_policy: build
    command:
      - sh
      - -ec
      - |
        [ -d /keys/server ] || fl-peft keys init /keys --address server:9092 --sites site-1 site-2 site-3
        python -c 'import pathlib, fl_peft.data.synthetic as s; s.write_corpus(pathlib.Path("/data"))'
    volumes: [keys:/keys, data:/data]

  server:
    <<: *service
    restart: on-failure:3
    depends_on:
      setup: { condition: service_completed_successfully }
    command: flower-server --keys /keys --out /runs/demo --config demo
    healthcheck:
      test: [CMD, python, -c, "import socket; socket.create_connection(('127.0.0.1', 9092), 3)"]
      interval: 5s
      start_period: 5m
    volumes:
      - { type: volume, source: keys, target: /keys, read_only: true, volume: { subpath: server } }
      - server-runs:/runs
      - server-cache:/home/fl/.cache

  site-1:
    <<: *site
    command: flower-client --kit /keys --data /data/synthetic.csv --share 1 --out /runs/demo
    volumes:
      - { type: volume, source: keys, target: /keys, read_only: true, volume: { subpath: kits/site-1 } }
      - data:/data:ro
      - site-1-runs:/runs
      - site-1-cache:/home/fl/.cache

  site-2:
    <<: *site
    command: flower-client --kit /keys --data /data/synthetic.csv --share 2 --out /runs/demo
    volumes:
      - { type: volume, source: keys, target: /keys, read_only: true, volume: { subpath: kits/site-2 } }
      - data:/data:ro
      - site-2-runs:/runs
      - site-2-cache:/home/fl/.cache

  site-3:
    <<: *site
    command: flower-client --kit /keys --data /data/synthetic.csv --share 3 --out /runs/demo
    volumes:
      - { type: volume, source: keys, target: /keys, read_only: true, volume: { subpath: kits/site-3 } }
      - data:/data:ro
      - site-3-runs:/runs
      - site-3-cache:/home/fl/.cache

volumes:
  keys:
  data:
  server-runs:
  server-cache:
  site-1-runs:
  site-1-cache:
  site-2-runs:
  site-2-cache:
  site-3-runs:
  site-3-cache:
