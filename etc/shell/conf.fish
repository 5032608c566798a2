# Keeps CUDA_VISIBLE_DEVICES current in interactive fish: see gpulock(1).
if status is-interactive; and test "$USER" != root; and command -q gpulock
    gpulock shell-init fish | source
end
