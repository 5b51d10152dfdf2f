# Runs a command as an ordinary user who exists only in this mount table. Start it under `unshare --mount`, as root.
# $1: a home folder. $2: the user's line for /etc/subuid and /etc/subgid. Then folders to make reachable, --, the command.
# With STAY_ROOT set, the user is made but the command runs as root.
set -eu
home=$1 ids=$2
shift 2
chown 4242:4242 "$home"
for file in passwd group subuid subgid; do
    case $file in
    passwd) cat /etc/passwd - <<<"tester:x:4242:4242::$home:/bin/sh" ;;
    group) cat /etc/group - <<<"tester:x:4242:" ;;
    *) echo "$ids" ;;
    esac >"$home/.$file"
    mount --bind "$home/.$file" "/etc/$file"
done
# Cover each closed folder on the way, such as /root, with an open one that holds only what was asked for.
mkdir -p "$home/.host"
mount --rbind / "$home/.host"
for folder in "$@"; do
    shift
    [[ $folder != -- ]] || break
    path=
    for part in $(tr ' /' '\1 ' <<<"$folder"); do
        path+=/${part//$'\1'/ }
        [[ ! -d $path || $(stat -c %A "$path") == *[xt] ]] || mount -t tmpfs -o mode=755 none "$path"
    done
    [[ $folder -ef $home/.host$folder ]] || mount --rbind --mkdir "$home/.host$folder" "$folder"
done
umount --lazy "$home/.host"
[[ -z ${STAY_ROOT-} ]] || exec "$@"
exec setpriv --reuid 4242 --regid 4242 --clear-groups env HOME="$home" DRILLYARD_CACHE="$home/cache" "$@"
