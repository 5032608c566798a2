# gpulock's hook for bash and zsh: keeps CUDA_VISIBLE_DEVICES current at each prompt.
# shellcheck shell=bash
if [[ $- == *i* ]]; then
    _gpulock_refresh() {
        local last=$? stamp='' exports
        # A value that is not the one gpulock last set is the user's own, and is left alone.
        if [[ ${CUDA_VISIBLE_DEVICES-unset} == "${GPULOCK_DEVICES-unset}" ]]; then
            # A plain file, which a stopped daemon cannot make us wait for.
            { IFS= read -r stamp <'@STAMP@' || IFS= read -r stamp <'@DEFAULT_STAMP@'; } 2>/dev/null || true
            if [[ $stamp != "${_gpulock_stamp-}" ]] &&
                exports=$('@GPULOCK@' env --hook --shell bash 2>/dev/null); then
                _gpulock_stamp=$stamp
                eval "$exports"
            fi
        fi
        return "$last"
    }

    # Neither PAM nor an outer shell has been here.
    if [[ -z ${CUDA_VISIBLE_DEVICES+set}${GPULOCK_DEVICES+set} ]]; then
        eval "$('@GPULOCK@' env --hook --shell bash --login $$)"
    fi

    # Through a variable: a bash that inherits an exported PROMPT_COMMAND may lack the function.
    _gpulock_hook=_gpulock_refresh
    if [[ -n ${ZSH_VERSION-} ]]; then
        autoload -Uz add-zsh-hook
        add-zsh-hook precmd _gpulock_refresh
        # A board can be reclaimed while the prompt waits. bash has no such hook.
        add-zsh-hook preexec _gpulock_refresh
    elif [[ ${PROMPT_COMMAND[*]-} != *_gpulock_hook* ]]; then
        PROMPT_COMMAND="\${_gpulock_hook-}${PROMPT_COMMAND:+$'\n'$PROMPT_COMMAND}"
    fi
fi
