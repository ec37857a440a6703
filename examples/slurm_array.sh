#!/bin/bash
#SBATCH --array=0-7
#SBATCH --cpus-per-task=16
#SBATCH --time=01:00:00
#SBATCH --requeue
# Each task plays one shard, and resumes it if it is killed and requeued. Afterwards:
#   jaxrl-tab merge part*.nc --out study.nc
jaxrl-tab sweep examples/study.yaml --shard "$SLURM_ARRAY_TASK_ID/8" --out "part$SLURM_ARRAY_TASK_ID.nc"
