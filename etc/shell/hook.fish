# gpulock's hook for fish: keeps CUDA_VISIBLE_DEVICES current at each prompt.
if status is-interactive
    function _gpulock_refresh --on-event fish_prompt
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

    # No login and no outer shell has been here.
    if not set -q GPULOCK_UUIDS; and test (count $CUDA_VISIBLE_DEVICES)"$CUDA_VISIBLE_DEVICES" = (count $GPULOCK_DEVICES)"$GPULOCK_DEVICES"
        '@GPULOCK@' env --hook --shell fish --login $fish_pid | source
    end

    # NVIDIA's profiler refuses to start beside the library that steers programs.
    if not functions -q ncu
        function ncu
            set -l ours (string match -q '*/libgpulock_cuda.so' -- "$CUDA_INJECTION64_PATH"; and echo -uCUDA_INJECTION64_PATH)
            env $ours ncu $argv
        end
    end

    # Podman's nvidia.com/gpu=all would be everyone's boards.
    if command -q podman; and not functions -q podman
        function podman
            if test -x '@GPULOCK@'
                '@GPULOCK@' podman -- $argv
            else
                command podman $argv
            end
        end
    end
end
