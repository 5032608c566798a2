# Has bash call `_gpulock_update` at each prompt and before each command.
# shellcheck shell=bash disable=SC2016

_gpulock_version=$((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1]))
# Enter sends this key sequence, which no terminal does, ahead of its own action.
_gpulock_key='\e[9870~'

# This is on for the first line after a prompt only. A binding that runs amid a command of several
# lines upsets bash's parser, and under `read -e` it would redraw the line.
_gpulock_enter() {
    local map
    for map in emacs vi-insert vi-command; do
        bind -m "$map" "\"$_gpulock_key\": \"\""
    done
    _gpulock_update || true
}

_gpulock_prompt() {
    local last=$? map
    _gpulock_update || true
    _gpulock_ran=$_gpulock_trap_seen
    if [[ -n $_gpulock_erase && (-o emacs || -o vi) ]]; then
        for map in emacs vi-insert vi-command; do
            # The argument keeps `$_`. bash-preexec overlooks a command whose output is no terminal.
            bind -m "$map" -x "\"$_gpulock_key\": "'{ _gpulock_enter "$_"; } >/dev/null'
        done
        # Enter redraws the prompt's line, which would wipe out output that lacks its last newline.
        # A line's worth of spaces wraps only after such output, as in zsh.
        [[ ! -t 2 ]] || printf '%*s\r%s' "${COLUMNS:-0}" '' "$_gpulock_erase" >&2
    fi
    return "$last"
}

# Makes Enter and Ctrl-J send `_gpulock_key`, and then do whatever they did before.
_gpulock_bind() {
    local map line key action own
    while IFS= read -r line; do
        key=${line%%: *} action=${line#*: }
        case $line in
        emacs | vi-*) map=$line ;;
        *"$_gpulock_key"*) ;;
        *': "'*) bind -m "$map" "$key: \"$_gpulock_key${action#\"}" ;;
        *)
            [[ $key == *m\" ]] && own='\e[9871~' || own='\e[9872~'
            bind -m "$map" "\"$own\": $action"
            bind -m "$map" "$key: \"$_gpulock_key$own\""
            ;;
        esac
    done <<<"$(
        for map in emacs vi-insert vi-command; do
            echo "$map"
            bind -m "$map" -p -s
        done | GREP_OPTIONS='' command grep -aE '^(emacs$|vi-|"\\C-[jm]": )'
    )"
}

# This is the DEBUG trap of a bash in which Enter cannot be bound. It acts once for each command line.
_gpulock_trap() {
    local number='\#'
    [[ ${number@P} != "${_gpulock_number-}" ]] || return 0
    _gpulock_number=${number@P}
    _gpulock_update || true
}

# This waits for the first prompt, by when the start-up files have set INPUTRC, keys and traps.
_gpulock_first_prompt() {
    local last=$? trap
    # On a terminal that cannot erase a line, a bound Enter would show each line twice.
    if [[ -z $_gpulock_erase && (-o emacs || -o vi) ]] && ((_gpulock_version >= 404)); then
        ! _gpulock_erase=$(command tput el 2>/dev/null) || _gpulock_bind
    fi
    # Inside a prompt tool's function the DEBUG trap is hidden, so that is left to the second call.
    if ((${#FUNCNAME[@]} == 1)); then
        _gpulock_trap_seen=1
        eval "trap=($(trap -p DEBUG))"
        if [[ -n ${trap[2]-} && ${trap[2]} != *_gpulock_* ]]; then
            # Prompt tools take the first command that their trap sees after a prompt for the user's.
            # shellcheck disable=SC2064
            trap 'case $BASH_COMMAND in _gpulock_* | ?{_gpulock_*) ;; *) '"${trap[2]}"$'\n;; esac' DEBUG
        elif [[ -z ${trap[2]+set}$_gpulock_erase ]] && ((_gpulock_version >= 404)); then
            trap '_gpulock_trap "$_"' DEBUG
        fi
    fi
    ((!_gpulock_trap_seen && _gpulock_version >= 501)) || _gpulock_hook=_gpulock_prompt
    _gpulock_prompt
    return "$last"
}
# Only a traced function sees the DEBUG trap.
declare -ft _gpulock_first_prompt

# A bash that inherits an exported PROMPT_COMMAND may lack the function, so a variable names it.
_gpulock_hook=_gpulock_first_prompt _gpulock_erase='' _gpulock_ran=0 _gpulock_trap_seen=0
if [[ ${PROMPT_COMMAND[*]-} != *'${_gpulock_hook-}'* ]]; then
    PROMPT_COMMAND="\${_gpulock_hook-}${PROMPT_COMMAND:+$'\n'$PROMPT_COMMAND}"
fi
# From bash 5.1 on, PROMPT_COMMAND can be an array, and `PROMPT_COMMAND=...` replaces only its first
# element. This later element calls the hook if the first has not. Its test is a redirection that
# fails or not, on a group without a command, because any command would fire a DEBUG trap.
if ((_gpulock_version >= 501)) && [[ ${PROMPT_COMMAND[*]} != *_gpulock_ran* ]]; then
    PROMPT_COMMAND+=('{ _gpulock_test() { :; }; } 2>/dev/null <&$((_gpulock_ran ? _gpulock_ran = 0 : -1)) || { ${_gpulock_hook:-}; _gpulock_ran=0; } >/dev/null')
fi
