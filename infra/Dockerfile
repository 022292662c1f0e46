# From the repository's root:  docker build -f infra/Dockerfile -t oop .
FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml README.md ./
COPY oop_kernels oop_kernels
COPY oop_dist oop_dist
COPY workflows workflows
# Ray's `default` extra serves `ray job submit`, and its autoscaler needs boto3 on AWS.
RUN python -m venv /opt/oop \
    && /opt/oop/bin/pip install --no-cache-dir . "ray[default]" boto3

FROM python:3.11-slim
# KubeRay's probes call wget; Ray's cluster launcher calls ssh and rsync.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 --shell /bin/bash oop \
    && echo 'PATH=/opt/oop/bin:$PATH' > /etc/profile.d/oop.sh
COPY --from=build /opt/oop /opt/oop
# Kernels are compiled for the CPU that runs them, once on each node.
ENV PATH=/opt/oop/bin:$PATH NUMBA_CACHE_DIR=/tmp/numba RAY_USAGE_STATS_ENABLED=0
USER 1000
WORKDIR /home/oop
CMD ["oop", "--help"]
