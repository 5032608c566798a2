# Has bash call `_gpulock_refresh` at each prompt.
# shellcheck shell=bash disable=SC2016

_gpulock_prepend() {
    PROMPT_COMMAND="\${_gpulock_hook-}${PROMPT_COMMAND:+$'\n'$PROMPT_COMMAND}"
}

# A bash that inherits an exported PROMPT_COMMAND may lack the function, so a variable names it.
_gpulock_hook=_gpulock_refresh _gpulock_ran=0
if [[ ${PROMPT_COMMAND[*]-} != *'${_gpulock_hook-}'* ]]; then
    _gpulock_prepend
    # From bash 5.1 on, PROMPT_COMMAND can be an array, and `PROMPT_COMMAND=...` replaces only its first
    # element. This later one puts the hook back if it has not run. Its test is a redirection that fails or
    # not, on a group without a command, because any command would fire a prompt tool's DEBUG trap.
    if ((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1] >= 501)); then
        PROMPT_COMMAND+=('{ _gpulock_test() { :; }; } 2>/dev/null <&$((_gpulock_ran ? _gpulock_ran = 0 : -1)) || { _gpulock_prepend; _gpulock_refresh; _gpulock_ran=0; } >/dev/null')
    fi
fi
