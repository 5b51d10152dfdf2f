# Sets up the loop inside a lasting shell; shell.py is the other end. $__dy_mark frames our reports.
# A command arrives as its length on a line, then its bytes. It runs with no input and without our two descriptors.
exec 200<&0 201>&1 </dev/null
export -n __dy_mark
unset __dy_setup
__dy_status=0
__dy_plain=1  # no command so far could have changed an export, so reports need not list them
shopt -s expand_aliases

# Reports the last command's status, the newest pid, and what a new shell needs to carry on. Then reads a command.
__dy_next() {
    [[ $- == *x* ]] && __dy_trace='set -x; ' || __dy_trace=
    \builtin set +exv
    \builtin local IFS=$' \t\n' LC_ALL=C TMOUT= load
    \builtin read -r load </proc/loadavg
    \builtin printf '\0%s %d %d %d\ncd -- %q\n' "$__dy_mark" "$__dy_status" "$$" "${load##* }" "${PWD-/}" >&201
}
__dy_read() {
    [[ ${__dy_plain-} ]] || \builtin export -p >&201
    \builtin printf '\0' >&201
    \builtin local IFS=$' \t\n' LC_ALL=C TMOUT= size
    \builtin read -r -u 200 size && \builtin read -r -u 200 -N "$size" __dy_command || \builtin exit
    case ${__dy_plain:+$__dy_command} in
    *[=\$\`\(]* | *.[[:space:]]* | *source* | *eval* | *set* | *export* | *declare* | *read* | *-v*) __dy_plain= ;;
    esac
}

# `exit`, or a failure under `set -e` or `set -u`: leave the next shell all variables, functions and aliases.
__dy_leave() {
    \builtin set +exv
    \builtin printf '\0%s exit\ncd -- %q\n' "$__dy_mark" "${PWD-/}"
    \builtin local IFS=$' \t\n' __dy_name
    for __dy_name in $(\builtin compgen -v); do
        case $__dy_name in
        BASH* | __dy_* | _ | IFS | *PID | *UID | *RANDOM | *SECONDS | EPOCH* | FUNCNAME | LINENO | SHELLOPTS) ;;
        COMP_* | DIRSTACK | GROUPS | HISTCMD | PIPESTATUS) ;;
        *) \builtin declare -p "$__dy_name" ;;
        esac
    done
    \builtin declare -f
    \builtin alias -p
    \builtin printf '\0'
} >&201
trap '{ __dy_leave; } 2>/dev/null' EXIT

# On a timeout we get SIGUSR1. A DEBUG trap then skips every command, leaving functions and loops, until one of ours.
__dy_unwind='if [[ $BASH_COMMAND == *__dy_* || ${FUNCNAME[0]-} == __dy_* ]]; then trap - DEBUG; shopt -u extdebug
    elif [[ ${FUNCNAME[0]-}${BASH_SOURCE[0]-} ]]; then return 124; else ! continue 9999; fi'
trap 'set +e; shopt -s extdebug; trap "$__dy_unwind" DEBUG' USR1

# One line, so that errors count lines from the command's first. The outer loop catches a stray `break`.
__dy_loop='while { [[ __dy_ ]]; } 2>/dev/null; do while { __dy_next && __dy_read; } 2>/dev/null; do '
__dy_loop+='\builtin eval "$__dy_trace$__dy_command" >&201 2>&1 200<&- 201>&-; { __dy_status=$?; } 2>/dev/null; done; done'
