# Ends a command that timed out. $1: the shell. $2: the newest pid before the command began.
# A process belongs to the command if it is newer than that, and so is each ancestor below the shell or process 1.
# What an earlier command left running, and whatever that has started since, is spared.
shell=$1 before=$2
kill -USR1 "$shell"
for _ in {1..20}; do
    read -r load </proc/loadavg
    newest=${load##* }
    declare -A parent=()
    for stat in /proc/[0-9]*/stat; do
        read -r line <"$stat" || continue
        set -- ${line##*) }
        [[ $1 == Z ]] || parent[${line%% *}]=$2
    done 2>/dev/null
    doomed=()
    for pid in "${!parent[@]}"; do
        up=$pid
        # Pids wrap around.
        while ((up != shell && up > 1 && (before <= newest ? up > before : up > before || up <= newest))); do
            up=${parent[$up]:-0}
            ((up == shell || up == 1)) && doomed+=("$pid")
        done
    done
    ((${#doomed[@]})) || break
    kill -KILL "${doomed[@]}" 2>/dev/null
done
