# POSTGRES_PASSWORD=... docker compose -f deploy/compose.yaml up --build
#
# The witness is here to show the wiring. One that you run yourself proves nothing against you.

x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  agent:
    <<: *confined
    build: {context: .., dockerfile: deploy/Dockerfile, target: agent}
    volumes:
      - socket:/run/recorderd:ro
      - hook:/var/lib/hook
    # It is on the default network, which the recorder and the witness are not.
    depends_on:
      recorder: {condition: service_healthy}

  recorder:
    <<: *confined
    build: {context: .., dockerfile: deploy/Dockerfile}
    command: [serve, --close-on-exit]
    environment:
      HIVE_ADMISSION: /etc/recorderd/admission.json
      HIVE_WITNESS_URL: ${HIVE_WITNESS_URL:-http://witness:8787/v1/witness}
      HIVE_TSA_URL: ${HIVE_TSA_URL:-http://timestamp.digicert.com}
    volumes:
      - socket:/run/recorderd
      - records:/var/lib/recorderd
      - ./admission.json:/etc/recorderd/admission.json:ro
    networks: [vouching]
    healthcheck:
      test: [CMD, recorderd, health]
      interval: 5s
    restart: unless-stopped
    stop_grace_period: 45s  # it waits for the last statements and tokens
    depends_on:
      witness: {condition: service_healthy}

  witness:
    <<: *confined
    build: {context: .., dockerfile: deploy/Dockerfile}
    command: [witness, serve, --listen, "0.0.0.0:8787"]
    environment:
      DATABASE_URL: postgresql://witness@postgres/witness
      PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
    volumes:
      - witness:/var/lib/witness
    networks: [vouching, database]
    ports: ["127.0.0.1:8787:8787"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as u; u.build_opener(u.ProxyHandler({})).open('http://127.0.0.1:8787/health')"]
      interval: 5s
    restart: unless-stopped
    depends_on:
      postgres: {condition: service_healthy}

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: witness
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
    volumes:
      - postgres:/var/lib/postgresql/data
    networks: [database]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, witness]  # over TCP, which opens only after its set-up
      interval: 2s
      retries: 30
    restart: unless-stopped

networks:
  vouching: {}
  database: {internal: true}

volumes:
  socket: {}
  hook: {}  # the agent's fingerprint key and spool
  records: {}  # the recorder's keys and records
  witness: {}  # the witness's key
  postgres: {}
