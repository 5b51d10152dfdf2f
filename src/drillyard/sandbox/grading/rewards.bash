# Runs a verifier's script. $1 is the command, and the other arguments are the reward files that count, best first.
# It prints, each ended by a NUL: the reward file's name, its text, the installs that were not prepared, and ctrf.json.
if [[ $no_proxy ]]; then # the sandbox's own services are reached directly
    while read -r address names; do
        [[ $address == [0-9]* ]] && no_proxy+=,$address,${names//[[:space:]]/,}
    done </etc/hosts
    export no_proxy NO_PROXY=$no_proxy
fi
[[ -e /.grader/lent/tools.bash ]] && export BASH_ENV=/.grader/lent/tools.bash
$1 >&2 </dev/null
shift
if [[ -f /.verifier/links ]]; then
    while read -r link; do [[ -L $link ]] && rm -f "$link"; done </.verifier/links
fi
cd /logs/verifier || exit
name=
for name; do
    [[ -f $name && ! -L $name ]] && break
    name=
done
[[ $name ]] && IFS= read -r -d '' -n 1048576 text <"$name"
[[ -f /.verifier/missed ]] && IFS= read -r -d '' -n 4096 missed </.verifier/missed
[[ -f ctrf.json ]] && IFS= read -r -d '' -n 1048576 ctrf <ctrf.json

# A program of the agent's that the tests ran may have left a process in this view, to overwrite the reward.
for process in /proc/[0-9]*; do
    if [[ $name && $process != /proc/$$ && $process/root -ef / ]]; then
        echo unread >"$name"
        sleep 0.3
        [[ -f $name && $(<"$name") == unread ]] || name=forged
        break
    fi
done
printf '%s\0' "$name" "$text" "$missed" "$ctrf"
