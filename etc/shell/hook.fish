# gpulock's hook for fish: keeps CUDA_VISIBLE_DEVICES current at each prompt and command.
if status is-interactive
    # This runs before a command too, since a board can be reclaimed while the prompt waits.
    function _gpulock_refresh --on-event fish_prompt --on-event fish_preexec
        test -x '@GPULOCK@'; or return
        # No stamp follows a job's boards, so a job's shell asks each time.
        if not set -q GPULOCK_DEVICES; and test -n "$GPULOCK_UUIDS"; and set -q CUDA_VISIBLE_DEVICES
            set -l exports ('@GPULOCK@' env --hook --shell fish $_gpulock_renamed); or return
            test -n "$exports"; and set -g _gpulock_renamed --keep-numbers
            eval $exports
            return
        end
        set -l current unset
        set -l ours unset
        set -q CUDA_VISIBLE_DEVICES; and set current "$CUDA_VISIBLE_DEVICES"
        set -q GPULOCK_DEVICES; and set ours "$GPULOCK_DEVICES"
        # A value that is not the one gpulock last set is the user's own.
        test "$current" = "$ours"; or return

        # The stamp is a plain file, which a stopped daemon cannot make us wait for.
        set -l stamp ''
        set -l file
        for file in '@DEFAULT_STAMP@' '@STAMP@'
            test -r $file; and read stamp <$file
        end
        test "$stamp" != "$_gpulock_stamp"; or return
        set -l exports ('@GPULOCK@' env --hook --shell fish); or return
        set -g _gpulock_stamp $stamp
        eval $exports
    end

    # Neither PAM nor an outer shell has been here.
    if not set -q CUDA_VISIBLE_DEVICES; and not set -q GPULOCK_DEVICES
        '@GPULOCK@' env --hook --shell fish --login $fish_pid | source
    end
end
