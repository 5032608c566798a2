# gpulock's hook for bash and zsh: keeps CUDA_VISIBLE_DEVICES current at each prompt and command.
# shellcheck shell=bash
if [[ $- == *i* ]]; then
    # Succeeds if this shell has what may be a confined job's numbers from 0, outside any job's cgroup.
    _gpulock_outside_job() {
        local cgroups=''
        [[ -z ${GPULOCK_DEVICES+set}${_gpulock_left_job-} && -n ${GPULOCK_UUIDS-} ]] || return 1
        [[ ${CUDA_VISIBLE_DEVICES-}, == 0,* ]] || return 1
        { IFS= read -r -d '' cgroups </proc/self/cgroup; } 2>/dev/null || true
        [[ $cgroups != *'@JOB_CGROUP@'* ]]
    }

    # Fails if the daemon has not answered in time.
    _gpulock_update() {
        local job='' stamp='' exports
        # A value that is not the one gpulock last set is a job's or the user's own.
        if [[ ${CUDA_VISIBLE_DEVICES-unset} != "${GPULOCK_DEVICES-unset}" ]]; then
            _gpulock_outside_job || return 0
            job=$CUDA_VISIBLE_DEVICES
        fi
        # The stamp is a plain file, which a stopped daemon cannot make us wait for.
        { IFS= read -r stamp <'@STAMP@' || IFS= read -r stamp <'@DEFAULT_STAMP@'; } 2>/dev/null || true
        [[ $job$stamp != "${_gpulock_stamp-}" ]] || return 0
        exports=$('@GPULOCK@' env --hook --shell bash 2>/dev/null) || return 1
        _gpulock_stamp=$job$stamp
        eval "$exports"
        # Once the job's numbers have been replaced, any number is the user's own.
        [[ -z $job || -z $exports ]] || _gpulock_left_job=yes
    }

    # Neither PAM nor an outer shell has been here.
    if [[ -z ${CUDA_VISIBLE_DEVICES+set}${GPULOCK_DEVICES+set} ]]; then
        eval "$('@GPULOCK@' env --hook --shell bash --login $$)"
    fi

    if [[ -n ${ZSH_VERSION-} ]]; then
        _gpulock_refresh() {
            local last=$?
            _gpulock_update || true
            return "$last"
        }
        autoload -Uz add-zsh-hook
        add-zsh-hook precmd _gpulock_refresh
        # A board can be reclaimed while the prompt waits.
        add-zsh-hook preexec _gpulock_refresh
    else
        # This part comes as a string, because zsh cannot parse it.
        eval '@BASH@'
    fi
fi
