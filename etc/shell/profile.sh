# Keeps CUDA_VISIBLE_DEVICES current in interactive bash and zsh: see gpulock(1).
# shellcheck shell=sh disable=SC3028
case $- in *i*)
    if [ "${EUID:-0}" != 0 ] && command -v gpulock >/dev/null; then
        case ${ZSH_VERSION:+zsh}${BASH_VERSION:+bash} in
        zsh) eval "$(gpulock shell-init zsh)" ;;
        bash) eval "$(gpulock shell-init bash)" ;;
        esac
    fi
    ;;
esac
