# One image for heads, CPU workers and GPU workers: the wheels of torch and FAISS bring their own CUDA libraries.
# From the root of the repository: docker build -f deploy/Dockerfile -t registry.example.com/sentbank:0.1.0 .
FROM python:3.11-slim-bookworm

# g++ is for torch.compile, wget for KubeRay's readiness probe of Serve, and ssh and rsync for Ray's VM launcher.
# Their versions are not pinned, because Debian withdraws one at each security update.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /usr/src/sentbank
COPY README.md constraints.txt pyproject.toml ./
# sentbank/ holds symbolic links to the other four.
COPY sentbank sentbank
COPY bank bank
COPY index index
COPY retrieve retrieve
COPY train train
# The autoscaler of a VM cluster needs boto3, at whichever version suits s3fs.
RUN pip install --no-cache-dir --constraint constraints.txt . boto3

# Ray's VM launcher mounts the token into ~/.ray with mode 600, owned by the VM's first user, whose id is 1000.
RUN useradd --uid 1000 --create-home sentbank \
    && install --directory --owner sentbank --group sentbank --mode 700 /home/sentbank/.ray
USER 1000
WORKDIR /home/sentbank
# The launcher reads HOME from the image. GKE mounts NVIDIA's driver in /usr/local/nvidia.
ENV HOME=/home/sentbank \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=disabled \
    HF_HUB_DISABLE_TELEMETRY=1 \
    ORT_DISABLE_TELEMETRY=1
CMD ["sentbank", "--help"]
