# POSTGRES_PASSWORD=... docker compose -f deploy/compose.yaml -f deploy/compose.gateway.yaml up --build
#
# Adds the gateway. The agent becomes a sandbox, whose model calls are recorded and journaled outside its reach.

x-ours: &ours
  build: {context: .., dockerfile: deploy/Dockerfile}
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  agent:
    entrypoint: [sh, -c, 'set -a; . /var/lib/sandboxes/agent.env; exec "$$@"', sh]
    command: [sample-agent]
    volumes:
      - sandboxes:/var/lib/sandboxes
    network_mode: service:gateway  # for its loopback
    depends_on:
      open: {condition: service_completed_successfully}

  recorder:
    environment:
      HIVE_RECORDER_CONTROL: /run/recorderd-control/control.sock
      HIVE_RECORDER_CONTROL_GROUP: "10001"
      HIVE_SANDBOX_DIR: /var/lib/sandboxes
    volumes:
      - control:/run/recorderd-control
      - sandboxes:/var/lib/sandboxes

  gateway:
    <<: *ours
    command: [gateway, serve]
    user: "10003:10001"
    environment:
      HIVE_RECORDER_CONTROL: /run/recorderd-control/control.sock
      HIVE_GATEWAY_UPSTREAMS: ${HIVE_GATEWAY_UPSTREAMS:-anthropic openai gemini}
    volumes:
      - control:/run/recorderd-control:ro
      - gateway:/var/lib/gateway
    restart: unless-stopped
    stop_grace_period: 60s
    depends_on:
      recorder: {condition: service_healthy}

  open:
    <<: *ours
    entrypoint: [sh, -c]
    command: ['recorderd sandbox open "agent-$$(date +%s)" --root /work --journal >/var/lib/sandboxes/agent.env']
    environment:
      HIVE_RECORDER_CONTROL: /run/recorderd-control/control.sock
    volumes:
      - control:/run/recorderd-control:ro
      - sandboxes:/var/lib/sandboxes
    network_mode: none
    depends_on:
      gateway: {condition: service_started}

volumes:
  control: {}
  sandboxes: {}
  gateway: {}  # the journals
