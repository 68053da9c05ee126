#!/usr/bin/env bash
# Two nodes of four GPUs each. Submit with: sbatch examples/train.sbatch runs/g1
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=16
#SBATCH --time=01:00:00
#SBATCH --requeue
set -euo pipefail

run=${1:?Name the folder of the run.}
leader=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)

# A job that Slurm has requeued finds its own run, and goes on from the last checkpoint.
if [ -f "$run/config.json" ]; then
    job=(--resume "$run")
else
    job=(g1-walk-rough --out "$run")
fi

srun torchrun --nnodes "$SLURM_NNODES" --nproc-per-node 4 --max-restarts 3 \
    --rdzv-backend c10d --rdzv-endpoint "$leader:29500" --rdzv-id "$SLURM_JOB_ID" \
    -m twinstep train "${job[@]}"
