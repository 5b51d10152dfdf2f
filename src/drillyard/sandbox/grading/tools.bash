# Read by each bash of a verifier that installs its own tools, through BASH_ENV. It wraps the installers in functions.
#
# In the trial run (/.grader/lent/trial exists) they run with a network, and are noted in /.verifier/commands with
# their exit code. In a grading, one that the tools' layer stands for is skipped, and the others run offline.
# A line of that file is: exit code, kind, command. The kinds are `layer`, `venv`, `cached` and `local`.
[[ ${PYTEST_CURRENT_TEST-} ]] && return # what a test runs is the test's own business

_v_trial() { [[ -e /.grader/lent/trial ]]; }
_v_online() { [[ -e /.grader/lent/online ]]; }

# Sets _v_code to the exit code that the command had in the trial run.
_v_known() {
    local kind line IFS=$' \t\n'
    local asked="$*"
    while read -r _v_code kind line; do
        [[ $line == "${asked//$'\n'/ }." ]] && return
    done </.verifier/commands
    return 1
}

# Runs a command, and in the trial run notes it. In a grading, a failure that the trial run did not have is noted.
_v_run() {
    local kind=$1 code=0 IFS=' '
    shift
    local line="$*"
    if ! _v_trial; then
        builtin command "$@" || code=$?
        if ((code)) && ! _v_online && ! _v_known "$@"; then echo "$line" >>/.verifier/missed; fi
        return $code
    fi
    local mark=/.verifier/mark.$BASHPID
    echo "$line" >/.verifier/busy
    [[ $kind == layer ]] && _v_start "$mark"
    (
        # What the layer or uv's cache will hold need not be recorded as well.
        [[ $kind == layer || $1 == uv* ]] && builtin source /.grader/lent/unrecorded
        builtin command "$@"
    ) || code=$?
    [[ $kind == layer ]] && _v_end "$mark"
    : >/.verifier/busy
    echo "$code $kind ${line//$'\n'/ }." >>/.verifier/commands
    return $code
}

_v_start() {
    sleep 0.02 # file times are coarse
    : >"$1"
    sleep 0.02
}

_v_end() {
    find /usr /bin /sbin /lib* /etc /opt "$HOME" -xdev \( -path "$HOME/.cache" -o -path "$HOME/.npm" \) -prune \
        -o -cnewer "$1" ! \( -type f -path "$HOME/*" ! -path "$HOME/*/*" \) -print0 >>/.verifier/installed 2>/dev/null || :
    # The script may go on to move what an installer left, and will then do so in each grading.
    find "$HOME"/.[!.]*/bin -cnewer "$1" ! -type d -exec cp -al --parents {} /.verifier/saved \; 2>/dev/null || :
}

# Skips a command whose work is in the layer. One that failed in the trial run is tried again.
_v_once() {
    if ! _v_trial && _v_known "${@:2}" && ((_v_code == 0)); then return 0; fi
    _v_run "$@"
}

# Whether the arguments name files, which may be the agent's.
_v_is_local() {
    local word
    for word; do
        case $word in
        *://localhost* | *://127.* | file:*) return 0 ;;
        *://*) ;;
        -e* | --editable* | -r* | --requirement* | -c | --constraint* | -t | --target* | --prefix* | --user) return 0 ;;
        .* | */* | *.whl | *.tar.gz | *.zip | *.deb) return 0 ;;
        esac
    done
    return 1
}

_v_apt() {
    local IFS=' '
    if [[ " $* " == *" update "* ]]; then
        if _v_trial; then (builtin source /.grader/lent/unrecorded && builtin command "$@"); fi
    elif [[ " $* " != *" install "* && " $* " != *" add "* ]]; then
        builtin command "$@"
    elif _v_is_local "${@:2}"; then
        _v_run local "$@"
    else
        if ! _v_trial && _v_online && ! _v_known "$@"; then builtin command "$1" update || :; fi
        DEBIAN_FRONTEND=noninteractive _v_once layer "$@"
    fi
}

_v_pip() {
    local IFS=' '
    if [[ " $* " != *" install "* ]]; then
        builtin command "$@"
    elif _v_is_local "${@:2}"; then
        _v_run local "$@"
    elif ((EUID == 0)) && [[ $(builtin type -P "$1") == /usr/* || $(builtin type -P "$1") == /bin/* ]]; then
        _v_once layer "$@"
    else
        _v_run cached "$@"
    fi
}

_v_python() {
    if [[ ${2-} == -m && ${3-} == pip ]]; then _v_pip "$@"; else builtin command "$@"; fi
}

# The environment is made where the agent's processes cannot reach it, and a link to it is left in its place.
_v_venv() {
    local options=() folder=.venv
    while (($#)); do
        case $1 in
        -p | -i | -f | --python | --prompt | --*index | --*-url | --link-mode | --python-preference | --exclude-newer)
            options+=("$1" "${2-}")
            shift
            ;;
        -*) options+=("$1") ;;
        *) folder=${1%/} ;;
        esac
        shift
    done
    [[ $folder == /* ]] || folder=${PWD%/}/${folder#./}
    if [[ ! -e /.verifier/venvs$folder/pyvenv.cfg ]] || _v_trial; then
        _v_run venv uv venv ${options[@]+"${options[@]}"} "/.verifier/venvs$folder" || return
    fi
    rm -rf "$folder" && mkdir -p "${folder%/*}/" && ln -s "/.verifier/venvs$folder" "$folder" || return
    echo "$folder" >>/.verifier/links
    source() { _v_source "$@"; }
    .() { _v_source "$@"; }
}

# Stands in for `source` until the environment is activated, since the agent's processes could replace the link.
_v_source() {
    local _v_file=$1
    [[ $_v_file == /* ]] || _v_file=${PWD%/}/${_v_file#./}
    if [[ -f /.verifier/venvs$_v_file ]]; then
        unset -f source .
        set -- "/.verifier/venvs$_v_file"
    fi
    builtin source "$@"
}

uv() {
    local IFS=' '
    case "$* " in
    "venv "*) _v_venv "${@:2}" ;;
    "pip install "*)
        if _v_is_local "$@"; then
            _v_run local uv "$@"
        elif [[ " $* " == *" --system "* && ! ${VIRTUAL_ENV-} ]]; then
            UV_LINK_MODE=copy _v_once layer uv "$@"
        elif [[ ${VIRTUAL_ENV-} == /.verifier/* && -e /.grader/lent/venvs ]]; then
            _v_once venv uv "$@"
        else
            _v_run venv uv "$@"
        fi
        ;;
    "run "*)
        # The agent's pyproject.toml must not choose what the verifier runs, unless the task came with one.
        if [[ ${VIRTUAL_ENV-} == /.verifier/* && ! -e /.verifier/project ]] && ! _v_trial; then
            builtin command uv run --no-project --no-config "${@:2}"
        else
            _v_in_project _v_tool uv "$@"
        fi
        ;;
    "add "* | "sync "*) _v_in_project _v_run local uv "$@" ;;
    "tool run "*) UV_NO_CONFIG=1 _v_tool uv "$@" ;;
    "tool install "* | "python install "*) _v_once layer uv "$@" ;;
    *) builtin command uv "$@" ;;
    esac
}

# A project's environment is the verifier's own, unless the image came with one, which may hold what the tests need.
_v_in_project() {
    if _v_trial && [[ -d .venv && ! -L .venv && ! -e /.verifier/project ]]; then : >/.verifier/project; fi
    if [[ -f /.verifier/project ]]; then "$@"; else UV_PROJECT_ENVIRONMENT=/.verifier/project "$@"; fi
}

# Both installs and runs. Its exit code is that of the tests, so its own failure is read from what it prints.
_v_tool() {
    if _v_trial; then
        _v_run cached "$@"
    elif _v_known "$@"; then
        builtin command "$1" --offline "${@:2}"
    else
        builtin command "$@"
    fi
}

# An installer that is piped into a shell runs in the trial run only. Other downloads are replayed by the proxy.
_v_fetch() {
    local word url= IFS=' '
    for word in "${@:2}"; do
        if [[ -p /dev/stdout && $word == http* && " $(</.grader/lent/installers) " == *" $word "* ]]; then url=$word; fi
    done
    if [[ ! $url ]]; then
        builtin command "$@"
    elif _v_trial; then
        local file=/.verifier/installer.$BASHPID
        (builtin source /.grader/lent/unrecorded && _v_run cached "$@" >"$file") || return
        echo "exec bash -c '_v_run layer \"\$@\"' - \"\$(readlink /proc/\$\$/exe)\" $file \"\$@\" </dev/null"
    elif ! _v_known "$@"; then
        _v_run cached "$@"
    fi
}

_v_other() {
    case ${2-} in
    install | i | ci | add | get) _v_run local "$@" ;;
    *) builtin command "$@" ;;
    esac
}

uvx() { UV_NO_CONFIG=1 _v_tool uvx "$@"; }
sudo() {
    if ((EUID == 0)) && declare -F -- "${1-}" >/dev/null; then "$@"; else builtin command sudo "$@"; fi
}
_v_wrapped="uv uvx sudo"
read -r _v_background </.grader/lent/background || :
for _v_pair in apt:{apt,apt-get,apk,dnf,yum} pip:pip{,3} python:python{,3} fetch:{curl,wget} \
    other:{npm,yarn,pnpm,cargo,gem,go,conda}; do
    # In the background, a function would keep `kill $!` from reaching the program.
    [[ " $_v_background " == *" ${_v_pair#*:} "* ]] && continue
    eval "${_v_pair#*:}() { _v_${_v_pair%:*} ${_v_pair#*:} \"\$@\"; }"
    _v_wrapped+=" ${_v_pair#*:}"
done

# A script that asks whether it has a program must not be told of our function.
command() {
    if [[ ${1-} == -[vV] ]]; then (IFS=' ' && unset -f $_v_wrapped && builtin command "$@"); else builtin command "$@"; fi
}
type() { (IFS=' ' && unset -f $_v_wrapped && builtin type "$@"); }
hash() {
    if [[ ${1--} == -* ]]; then builtin hash "$@"; else type "$@" >/dev/null; fi
}
