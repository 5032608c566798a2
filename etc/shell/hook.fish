# gpulock's hook for fish: keeps CUDA_VISIBLE_DEVICES current at each prompt.
if status is-interactive
    # Before a command too, since a board can be reclaimed while the prompt waits.
    function _gpulock_refresh --on-event fish_prompt --on-event fish_preexec
        set -l current unset
        set -l ours unset
        set -q CUDA_VISIBLE_DEVICES; and set current "$CUDA_VISIBLE_DEVICES"
        set -q GPULOCK_DEVICES; and set ours "$GPULOCK_DEVICES"
        # A value that is not the one gpulock last set is the user's own, and is left alone.
        test "$current" = "$ours"; or return

        # A plain file, which a stopped daemon cannot make us wait for.
        set -l stamp ''
        set -l file
        for file in '@DEFAULT_STAMP@' '@STAMP@'
            test -r $file; and read stamp <$file
        end
        test "$stamp" != "$_gpulock_stamp"; and test -x '@GPULOCK@'; or return
        set -l exports ('@GPULOCK@' env --hook --shell fish); or return
        set -g _gpulock_stamp $stamp
        eval $exports
    end

    # Neither PAM nor an outer shell has been here.
    if not set -q CUDA_VISIBLE_DEVICES; and not set -q GPULOCK_DEVICES
        '@GPULOCK@' env --hook --shell fish --login $fish_pid | source
    end
end
