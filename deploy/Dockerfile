# From the repository's root:
#   docker build -f deploy/Dockerfile -t recorderd .                        the daemon, gateway, witness and checker
#   docker build -f deploy/Dockerfile -t recorderd-agent --target agent .   the hook alone, with a sample agent

FROM python:3.13-slim AS build
COPY . /src
RUN python -m venv /opt/recorderd \
 && /opt/recorderd/bin/pip install --no-cache-dir --constraint /src/constraints.txt '/src[postgres,store]'

# A stage of its own, so that the agent's image waits for none of the daemon's libraries.
FROM python:3.13-slim AS build-hook
COPY . /src
RUN python -m venv /opt/hook \
 && /opt/hook/bin/pip install --no-cache-dir --no-deps /src

FROM python:3.13-slim AS agent
COPY --from=build-hook /opt/hook /opt/hook
COPY deploy/sample-agent /opt/hook/bin/sample-agent
RUN useradd --uid 10002 --user-group --no-create-home agent \
 && install -d -o agent -g agent -m 0700 /var/lib/hook
ENV PATH=/opt/hook/bin:$PATH
ENV HIVE_RECORDER_SOCKET=/run/recorderd/recorderd.sock
ENV HIVE_HOOK_DIR=/var/lib/hook
USER 10002:10002
CMD ["sample-agent"]

FROM python:3.13-slim AS recorderd
COPY --from=build /opt/recorderd /opt/recorderd
# A new named volume takes its owner and mode from these.
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /var/lib/recorderd recorderd \
 && install -d -o recorderd -g recorderd -m 0700 /var/lib/recorderd /var/lib/witness \
 && install -d -o recorderd -g recorderd -m 0755 /run/recorderd /run/recorderd-control \
 && install -d -o recorderd -g recorderd -m 0711 /var/lib/sandboxes \
 && install -d -o 10003 -g recorderd -m 0700 /var/lib/gateway
ENV PATH=/opt/recorderd/bin:$PATH
ENV HIVE_RECORDER_DIR=/var/lib/recorderd
ENV HIVE_RECORDER_SOCKET=/run/recorderd/recorderd.sock
ENV HIVE_GATEWAY_DIR=/var/lib/gateway
ENV WITNESS_DIR=/var/lib/witness
USER 10001:10001
ENTRYPOINT ["recorderd"]
CMD ["serve"]
