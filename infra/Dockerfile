# From the repository's root:  docker build -f infra/Dockerfile -t oop .
FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml README.md ./
COPY oop_kernels oop_kernels
COPY oop_dist oop_dist
COPY workflows workflows
# It must be the `rayVersion` of rayjob.yaml, and the version that runs `ray up`.
ARG RAY_VERSION=2.61.0
# Ray's `default` extra serves `ray job submit` and ray:// clients, and its autoscaler needs boto3 on AWS.
# pip takes minutes to find a boto3 that suits s3fs; uv does not.
RUN python -m pip install --no-cache-dir uv \
    && python -m venv /opt/oop \
    && python -m uv pip install --no-cache --compile-bytecode --python /opt/oop/bin/python \
        . "ray[default]==$RAY_VERSION" boto3

FROM python:3.11-slim
# rasterio's wheels need libexpat. KubeRay's probes call wget; Ray's cluster launcher calls ssh and rsync.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libexpat1 openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 --shell /bin/bash oop \
    && echo 'PATH=/opt/oop/bin:$PATH' > /etc/profile.d/oop.sh
COPY --from=build /opt/oop /opt/oop
# `ray up` mounts the cluster's token under the HOME that is set here, else under /root.
# The search is compiled for the CPU that runs them, once on each node.
ENV HOME=/home/oop PATH=/opt/oop/bin:$PATH NUMBA_CACHE_DIR=/tmp/numba RAY_USAGE_STATS_ENABLED=0
# gRPC's fork handlers sometimes abort the server that a head starts for a ray:// client.
ENV GRPC_ENABLE_FORK_SUPPORT=0
USER 1000
WORKDIR /home/oop
CMD ["oop", "--help"]
