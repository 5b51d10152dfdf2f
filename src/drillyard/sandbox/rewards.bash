# Runs /tests/test.sh, then prints the name and text of the first reward file among the arguments.
/tests/test.sh >&2 </dev/null
cd /logs/verifier || exit
for name; do
    [[ -f $name && ! -L $name ]] && break
    name=
done
[[ $name ]] || exit 1
IFS= read -r -d '' -n 65536 text <"$name"

# A program of the agent's that the tests ran may have left a process in this view, to overwrite the reward.
for process in /proc/[0-9]*; do
    if [[ $process != /proc/$$ && $process/root -ef / ]]; then
        echo unread >"$name"
        sleep 0.3
        [[ -f $name && $(<"$name") == unread ]] || name=forged
        break
    fi
done
printf '%s\n%s' "$name" "$text"
