#!/usr/bin/env bash
# Runs a recipe on a Ray cluster that lasts as long as the allocation. See docs/deploying.md.
# With sentbank's environment active: sbatch [--nodes=N] [--gpus-per-node=N] deploy/slurm.sbatch RECIPE.yaml
#SBATCH --job-name=sentbank
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=12:00:00
#SBATCH --no-kill
set -euo pipefail

if [[ ! -f ${1:-} ]]; then
    echo "Name a recipe file: sbatch deploy/slurm.sbatch RECIPE.yaml" >&2
    exit 2
fi
nodes=${SLURM_JOB_NUM_NODES:?Submit this script with sbatch.}

# An inherited token would win over the file, and an inherited thread count over each actor's own.
unset RAY_ADDRESS RAY_AUTH_TOKEN OMP_NUM_THREADS
export RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled
export SLURM_EXPORT_ENV=ALL # Workers get these variables even after `sbatch --export=NONE`.

scratch=$(mktemp -d "${TMPDIR:-/tmp}/sentbank.XXXXXXXX")
export SENTBANK_CACHE=${SENTBANK_CACHE:-$scratch}
# Ray's sockets go here too, so the path must be short.
ray_folder=${RAY_TMPDIR:-/tmp}/ray-$SLURM_JOB_ID

# mktemp gives mode 600. The token never passes through the shell, so even `set -x` cannot show it.
RAY_AUTH_TOKEN_PATH=$(mktemp "$HOME/.sentbank-token.XXXXXXXX")
export RAY_AUTH_TOKEN_PATH

workers=
finish() {
    set +e
    rm -f "$RAY_AUTH_TOKEN_PATH"
    [[ -z $workers ]] || kill "$workers"
    ray stop
    srun --overlap --nodes="$nodes" --ntasks="$nodes" --immediate=10 rm -rf "$scratch"
}
trap finish EXIT
od -An -N32 -tx1 /dev/urandom | tr -d ' \n' >"$RAY_AUTH_TOKEN_PATH"

# A whole node is too much to spend on the driver, so the head works too, and keeps two CPUs back.
ray start --head --include-dashboard=false --temp-dir="$ray_folder" \
    --num-cpus=$((SLURM_CPUS_ON_NODE > 2 ? SLURM_CPUS_ON_NODE - 2 : 1))
RAY_ADDRESS=$(<"$ray_folder/ray_current_cluster")
export RAY_ADDRESS

if ((nodes > 1)); then
    # One lost worker must not end the others.
    srun --nodes=$((nodes - 1)) --ntasks=$((nodes - 1)) --exclude="$SLURMD_NODENAME" --cpu-bind=none \
        --no-kill --kill-on-bad-exit=0 --wait=0 ray start --address="$RAY_ADDRESS" --block &
    workers=$!
    python - "$nodes" "${JOIN_SECONDS:-300}" <<'PYTHON'
import sys
import time

import ray

wanted, seconds = map(int, sys.argv[1:])
ray.init(logging_level="ERROR")
deadline = time.monotonic() + seconds
while (joined := sum(node["Alive"] for node in ray.nodes())) < wanted:
    if time.monotonic() > deadline:
        sys.exit(f"Only {joined} of {wanted} nodes joined Ray in {seconds} s. Look above for why, or raise JOIN_SECONDS.")
    time.sleep(0.2)
PYTHON
fi

sentbank run "$@"
