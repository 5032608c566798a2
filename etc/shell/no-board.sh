# Tells a command that sshd has started that its login has no board.
#
# The PAM module exports this function to bash under the name `[`, which is the first command of the
# usual bashrc. The function removes itself at its first call, and then does what `[` does. It keeps
# silent for file transfers, for a `gpulock run`, which gets boards of its own (quoted, as `fleet run`
# sends it, or not), and for the sshrc that sshd runs ahead of the command.
# shellcheck shell=bash
no_board() {
    local message=${GPULOCK_MESSAGE-}
    unset -f '['
    unset -v GPULOCK_MESSAGE
    if [[ $- != *i* && -n ${BASH_EXECUTION_STRING-} && ${BASH_SOURCE[1]-} == *bashrc ]]; then
        case " $BASH_EXECUTION_STRING ${SSH_ORIGINAL_COMMAND-} " in
        *[\ /]scp\ -[tf]\ * | *[\ /]scp\ -*\ -[tf]\ * | *sftp-server* | *internal-sftp*) ;;
        *rsync*\ --server\ * | *git[\ -]upload-* | *git[\ -]receive-pack* | *git-lfs-*) ;;
        *gpulock\ run\ * | *"'gpulock' 'run' "*) ;;
        *sh\ /*/sshrc\ * | *sh\ *.ssh/rc\ *) ;;
        *) printf '%s\n' "$message" >&2 ;;
        esac
    fi
    builtin [ "$@"
}
