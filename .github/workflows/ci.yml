name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints.txt
      - run: bash .ci/run

  docker:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    env:
      COMPOSE_FILE: docker/compose.yaml
    steps:
      - uses: actions/checkout@v4
      - name: Make room for torch's CUDA libraries
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - run: docker compose build
      - run: docker compose up --detach
      - name: Every container ends well, and a site has the model
        run: |
          for service in server site-1 site-2 site-3; do
            test "$(docker wait "$(docker compose ps --all --quiet "$service")")" = 0
          done
          docker compose run --rm --no-deps site-1 \
            sh -c 'test "$(id -u)" != 0 && test -s /runs/demo/model.safetensors'
      - if: always()
        run: docker compose logs
