# One image for kernelmesh-node, kernelmesh-fusion and the kernelmesh command, on amd64 or arm64.
# From the top of the checkout: docker build -f deploy/docker/Dockerfile -t kernelmesh:local .
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
WORKDIR /source
ENV PATH=/opt/kernelmesh/bin:$PATH
COPY deploy/docker/requirements.txt .
RUN python3 -m venv /opt/kernelmesh \
    && pip install --no-cache-dir --no-deps --only-binary :all: -r requirements.txt
COPY . .
RUN pip install --no-cache-dir --no-deps . && pip check

FROM ${BASE}
# A new volume takes its owner from the directory that it covers. Those under /fleet are where
# the set-up step of docker-compose.yml mounts the other containers' volumes.
RUN useradd --uid 10001 --user-group --home-dir /data kernelmesh \
    && install -d -o kernelmesh -g kernelmesh /data /fleet \
    && for name in fusion feeder admin prometheus $(seq -f node-%02g 20); do \
        install -d -o kernelmesh -g kernelmesh "/fleet/$name"; \
    done
COPY deploy/docker/healthy /usr/local/bin/
COPY --from=build /opt/kernelmesh /opt/kernelmesh
ENV PATH=/opt/kernelmesh/bin:$PATH \
    OPENBLAS_NUM_THREADS=1 \
    GRPC_VERBOSITY=NONE \
    KERNELMESH_STATE=/data/state \
    KERNELMESH_LISTEN=0.0.0.0:7070 \
    KERNELMESH_METRICS=0.0.0.0:9464
USER 10001:10001
WORKDIR /data
EXPOSE 7070 9464
HEALTHCHECK --interval=30s --timeout=15s --start-period=60s CMD ["bash", "/usr/local/bin/healthy"]
CMD ["kernelmesh-node"]
