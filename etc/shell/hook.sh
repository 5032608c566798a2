# gpulock's hook for bash and zsh: keeps CUDA_VISIBLE_DEVICES current at each prompt.
# shellcheck shell=bash
if [[ $- == *i* ]]; then
    # Fails if the daemon has not answered in time.
    _gpulock_update() {
        local stamp='' exports
        # No stamp follows a job's boards, so a job's shell asks each time.
        if [[ -z ${GPULOCK_DEVICES+set} && -n ${GPULOCK_UUIDS-} && -n ${CUDA_VISIBLE_DEVICES+set} ]]; then
            exports=$('@GPULOCK@' env --hook --shell bash ${_gpulock_renamed:+--keep-numbers} 2>/dev/null) || return 1
            [[ -z $exports ]] || _gpulock_renamed=yes
            eval "$exports"
            return
        fi
        # A value that is not the one gpulock last set is the user's own.
        [[ ${CUDA_VISIBLE_DEVICES-unset} == "${GPULOCK_DEVICES-unset}" ]] || return 0
        # The stamp is a plain file, which a stopped daemon cannot make us wait for.
        { IFS= read -r stamp <'@STAMP@' || IFS= read -r stamp <'@DEFAULT_STAMP@'; } 2>/dev/null || true
        [[ $stamp != "${_gpulock_stamp-}" ]] || return 0
        exports=$('@GPULOCK@' env --hook --shell bash 2>/dev/null) || return 1
        _gpulock_stamp=$stamp
        eval "$exports"
    }

    _gpulock_refresh() {
        local last=$?
        _gpulock_update || true
        _gpulock_ran=1
        return "$last"
    }

    # No login and no outer shell has been here.
    if [[ -z ${GPULOCK_UUIDS+set} && ${CUDA_VISIBLE_DEVICES-unset} == "${GPULOCK_DEVICES-unset}" ]]; then
        eval "$('@GPULOCK@' env --hook --shell bash --login $$)"
    fi

    # NVIDIA's profiler refuses to start beside the library that steers programs.
    if ! typeset -f ncu >/dev/null; then
        function ncu {
            (
                [[ ${CUDA_INJECTION64_PATH-} != */libgpulock_cuda.so ]] || unset CUDA_INJECTION64_PATH
                command ncu "$@"
            )
        }
    fi

    # Podman's nvidia.com/gpu=all would be everyone's boards.
    if [[ $(command -v podman) == /* ]]; then
        function podman {
            if [[ -x '@GPULOCK@' ]]; then '@GPULOCK@' podman -- "$@"; else command podman "$@"; fi
        }
    fi

    if [[ -n ${ZSH_VERSION-} ]]; then
        autoload -Uz add-zsh-hook
        add-zsh-hook precmd _gpulock_refresh
    else
        # This part comes as a string, because zsh cannot parse it.
        eval '@BASH@'
    fi
fi
