# Keeps a program running between Harbor's `exec` calls; relay.py is the other end. $1: what to do. $2: its name.
code=
folder=/dev/shm/$2
[[ -w /dev/shm ]] || folder=/tmp/$2
alive() { kill -0 "$(<"$folder/pid")" 2>/dev/null; }

case $1 in
start)
    mkdir -m 700 "$folder" && mkfifo -m 666 "$folder"/{in,out,idle} || exit
    set -m # so that it is not ended along with this call
    (
        exec 4<>"$folder/out" # a pipe keeps its bytes only while it is open
        set +m
        (echo "$BASHPID" >"$folder/pid" && exec "${@:3}" <>"$folder/in" >&4 2>&4 4>&-)
        echo $? >"$folder/code"
        while read -rt 0 -u 4; do sleep 1; done
    ) </dev/null >/dev/null 2>&1 &
    until [[ -s $folder/pid ]] || ((SECONDS > 30)); do sleep 0.02; done
    ;;
write)
    alive && printf %s "$3" | base64 -d 1<>"$folder/in"
    ;;
read) # Waits a few seconds for output. Prints the exit code, if there is one and no output is left, and the output.
    [[ -p $folder/out ]] || exec echo '<relay:137:>'
    exec 3<>"$folder/out" 4<>"$folder/idle"
    while alive && ((SECONDS < 5)) && ! read -rt 0 -u 3; do read -rt 0.02 -u 4; done
    if ! alive && ! read -rt 0 -u 3; then
        [[ -s $folder/code ]] || sleep 1
        code=$(<"$folder/code") || code=137
    fi
    data=$(for _ in {1..32}; do read -rt 0 -u 3 && dd bs=65536 count=1 <&3 2>/dev/null; done | base64) || exit
    echo "<relay:$code:$data>"
    ;;
kill)
    kill -KILL "$(<"$folder/pid")"
    ;;
discard) # A server that the agent left running must not block on its output while the tests run.
    set -m
    cat <>"$folder/out" >/dev/null 2>&1 &
    ;;
esac
