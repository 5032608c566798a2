# gpulock's hook for fish: keeps CUDA_VISIBLE_DEVICES current at each prompt and command.
if status is-interactive
    # Succeeds if this shell has what may be a confined job's numbers from 0, outside any job's cgroup.
    function _gpulock_outside_job
        not set -q GPULOCK_DEVICES; and not set -q _gpulock_left_job; or return
        test -n "$GPULOCK_UUIDS"; and string match -q -- '0,*' "$CUDA_VISIBLE_DEVICES,"; or return
        set -l cgroups ''
        test -r /proc/self/cgroup; and read -z cgroups </proc/self/cgroup
        not string match -q -- '*''@JOB_CGROUP@''*' "$cgroups"
    end

    # This runs before a command too, since a board can be reclaimed while the prompt waits.
    function _gpulock_refresh --on-event fish_prompt --on-event fish_preexec
        set -l current unset
        set -l ours unset
        set -q CUDA_VISIBLE_DEVICES; and set current "$CUDA_VISIBLE_DEVICES"
        set -q GPULOCK_DEVICES; and set ours "$GPULOCK_DEVICES"
        # A value that is not the one gpulock last set is a job's or the user's own.
        set -l job ''
        if test "$current" != "$ours"
            _gpulock_outside_job; or return
            set job "$current"
        end

        # The stamp is a plain file, which a stopped daemon cannot make us wait for.
        set -l stamp ''
        set -l file
        for file in '@DEFAULT_STAMP@' '@STAMP@'
            test -r $file; and read stamp <$file
        end
        test "$job$stamp" != "$_gpulock_stamp"; and test -x '@GPULOCK@'; or return
        set -l exports ('@GPULOCK@' env --hook --shell fish); or return
        set -g _gpulock_stamp "$job$stamp"
        eval $exports
        # Once the job's numbers have been replaced, any number is the user's own.
        test -n "$job"; and test -n "$exports"; and set -g _gpulock_left_job yes
    end

    # Neither PAM nor an outer shell has been here.
    if not set -q CUDA_VISIBLE_DEVICES; and not set -q GPULOCK_DEVICES
        '@GPULOCK@' env --hook --shell fish --login $fish_pid | source
    end
end
