#!/bin/sh
# Slurm's Prolog, TaskProlog and Epilog; see gpulock-slurm(7). It is installed under each step's name.
# Slurm drains the node if one of them fails, so this never does, and never hangs. A missing script
# is a failure too, so Slurm is given a copy, which outlasts the package.
[ -x @BINDIR@/gpulock ] || exit 0
exec 3>&1
trouble=$(/usr/bin/timeout -k 1 70 @BINDIR@/gpulock slurm @STEP@ 2>&1 >&3) ||
    /usr/bin/logger -t gpulock -p daemon.warning "@STEP@ of Slurm's job $SLURM_JOB_ID: $trouble"
exit 0
